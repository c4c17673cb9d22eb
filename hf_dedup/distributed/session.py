"""The connection to Ray: an existing cluster, or a private node that listens on loopback only."""

import logging
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from hf_dedup.distributed.collection import WORKER_ENVIRONMENT
from hf_dedup.errors import DedupError
from hf_dedup.runtime.resources import get_cpu_count

NO_USAGE_STATS = {"RAY_USAGE_STATS_ENABLED": "0"}
# Despite its name, this makes Ray listen on loopback only, and not open a route to find its own address.
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# A worker needs seconds to import modules and load the model. By default Ray ends it after one idle second.
REUSE_WORKERS = {"RAY_idle_worker_killing_time_threshold_ms": "600000", "RAY_prestart_worker_first_driver": "0"}


@contextmanager
def isolate_nodes() -> Iterator[None]:
    """Make the Ray nodes that start and end in this block listen on loopback only, and require a random token.

    Ray has no setting that disables its two requests to cloud metadata services, so their code is replaced: the API
    server, which does nothing else when the dashboard and usage statistics are off, and the lookup of the TPU type.
    """
    from ray._private import node, ray_constants
    from ray._private.accelerators import tpu
    from ray._private.authentication_test_utils import reset_auth_token_state

    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}  # other users can reach loopback
    try:
        with (
            _patch_environment(NO_USAGE_STATS | LOOPBACK_ONLY | REUSE_WORKERS | token),
            _patch_attribute(ray_constants, "ENABLE_RAY_CLUSTER", False),  # Ray read the variable at import
            _patch_attribute(node.Node, "start_api_server", _do_nothing),
            _patch_attribute(tpu, "_get_tpu_metadata", _do_nothing),
        ):
            reset_auth_token_state()
            yield
    finally:
        reset_auth_token_state()


@contextmanager
def connect_to_ray(address: str | None) -> Iterator[None]:
    """Connect to `address`, or start a private node, for this block. An existing connection is used and left open."""
    if not find_spec("ray"):
        raise DedupError('engine="ray" needs Ray; in a clone of hf-dedup, run: pip install -e ".[ray]"')
    import ray

    if address and ray.is_initialized():
        raise DedupError("this process is already connected to Ray; omit `address`, or call ray.shutdown()")
    if address and address.startswith("ray://"):
        raise DedupError("Ray Data does not support ray://; run on a cluster node, with the address HOST:PORT or auto")
    if address == "local":  # Ray would start a node that is not isolated
        address = None
    with ExitStack() as stack:
        # Set for the whole block: Ray Data reads it for every job, and would otherwise poll localhost:9090 for metrics.
        stack.enter_context(_patch_environment(NO_USAGE_STATS))
        if not ray.is_initialized():
            if not address:
                stack.enter_context(isolate_nodes())
            stack.callback(setattr, sys, "excepthook", sys.excepthook)  # Ray replaces it permanently
            stack.callback(ray.shutdown)
            _initialise_ray(address)
        yield


def _initialise_ray(address: str | None) -> None:
    import ray

    # With the same environment for the whole job, Ray Data's own tasks share their processes with ours.
    runtime_env = {"env_vars": dict(WORKER_ENVIRONMENT)}
    options = {"logging_level": logging.ERROR, "log_to_driver": False, "runtime_env": runtime_env}
    if not address:
        ray.init("local", num_cpus=get_cpu_count(), include_dashboard=False, **options)
        return
    try:
        ray.init(address, **options)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise DedupError(f"cannot connect to the Ray cluster at {address}: {error}") from None


@contextmanager
def _patch_environment(variables: dict[str, str]) -> Iterator[None]:
    """Set `variables` for the block, and then restore the environment, including variables that Ray has set."""
    original = os.environ.copy()
    try:
        os.environ.update(variables)
        yield
    finally:
        for name in os.environ.keys() - original.keys():
            del os.environ[name]
        os.environ.update(original)


@contextmanager
def _patch_attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Replace an attribute for the block. If a Ray release lacks it, this raises before any node starts."""
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _do_nothing(*_: Any, **__: Any) -> None:
    return None
