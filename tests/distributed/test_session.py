"""The start of a private Ray node, and the checks before it."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pyarrow.parquet as pq
import pytest

from hf_dedup import DedupError, clean
from hf_dedup.distributed import cluster as engine
from hf_dedup.distributed.session import isolate_nodes

pytest.importorskip("ray")
pytestmark = pytest.mark.xdist_group("ray")


def test_private_ray_listens_on_loopback_and_stops_after_the_run(tmp_path, sample):
    script = """
import json, sys
from hf_dedup.cli import main
from hf_dedup.distributed import cluster

def write_output(*arguments, write=cluster.write_output):
    import psutil
    from ray.data._internal.usage.collector import usage_collection_disabled
    assert usage_collection_disabled()
    children = psutil.Process().children(recursive=True)
    listening = {c.laddr.ip for child in children for c in child.net_connections() if c.status == "LISTEN"}
    commands = [" ".join(child.cmdline()) for child in children]
    print(json.dumps([[child.pid for child in children], commands, list(listening)]))
    return write(*arguments)

cluster.write_output = write_output
main()
"""
    arguments = ["clean", sample, "--engine", "ray", "--layers", "exact", "-o", tmp_path / "out"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    run = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, env=environment)
    assert run.returncode == 0, run.stderr
    pids, commands, listening = json.loads(run.stdout.splitlines()[0])
    assert {address.removeprefix("::ffff:") for address in listening} <= {"127.0.0.1", "::1"}
    assert not any("dashboard.py" in command for command in commands)
    assert any("gcs_server" in command for command in commands)
    assert not Path(f"/proc/{pids[['gcs_server' in command for command in commands].index(True)]}").exists()
    assert pq.read_table(tmp_path / "out" / "removed")["reason"].to_pylist() == ["exact", "exact", "empty"]


def test_isolated_node_makes_no_tpu_metadata_request(monkeypatch):
    from ray._private.accelerators import tpu

    monkeypatch.setattr(tpu, "requests", requests := mock.Mock())
    for name in ("KUBERNETES_SERVICE_HOST", "TPU_NAME"):
        monkeypatch.delenv(name, raising=False)
    with isolate_nodes():
        tpu.TPUAcceleratorManager.get_current_node_tpu_name()
    assert not requests.get.called
    tpu.TPUAcceleratorManager.get_current_node_tpu_name()
    assert requests.get.called


def test_isolate_nodes_restores_ray_and_the_environment():
    from ray._private import node, ray_constants

    def get_state():
        return dict(os.environ), ray_constants.ENABLE_RAY_CLUSTER, node.Node.start_api_server

    before = get_state()
    with pytest.raises(ZeroDivisionError), isolate_nodes():
        assert (os.environ["RAY_AUTH_MODE"], ray_constants.ENABLE_RAY_CLUSTER) == ("token", False)
        os.environ["RAY_SET_MEANWHILE"] = "1"
        raise ZeroDivisionError
    assert get_state() == before


def test_no_node_starts_if_ray_lacks_a_patched_attribute(monkeypatch):
    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    with pytest.raises(AttributeError, match="start_api_server"), isolate_nodes():
        pytest.fail("the block ran")


def test_failed_run_leaves_no_temporary_directory(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(engine, "connect_to_ray", mock.Mock(side_effect=DedupError("no Ray")))
    with pytest.raises(DedupError, match="no Ray"):
        clean(["Good soup."], engine="ray")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"topics": ["cooking"]}, "does not support topics"),
        ({"address": "127.0.0.1:6379"}, "requires `out`"),
        ({"index": "index"}, "local engine"),
    ],
)
def test_unsupported_options_are_rejected_before_ray_starts(monkeypatch, options, cause):
    monkeypatch.delattr(engine, "connect_to_ray")
    with pytest.raises(DedupError, match=cause):
        clean(["Good soup."], engine="ray", **options)
