"""`clean(engine="ray")`: run the pipeline on the driver with a `RayBackend`, and write the output directory."""

import os
import tempfile
import weakref
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from hf_dedup.distributed.backend import RayBackend
from hf_dedup.distributed.output import check_output, write_output
from hf_dedup.distributed.reading import read_corpus
from hf_dedup.distributed.remote import UrlMirror, is_url, resolve_url
from hf_dedup.distributed.session import connect_to_ray
from hf_dedup.errors import DedupError
from hf_dedup.io.sources import has_named_parts
from hf_dedup.layers.backend import Backend, LocalBackend
from hf_dedup.pipeline import StepTimer, run_pipeline
from hf_dedup.pipeline.filtering import CORPUS_FILTERS
from hf_dedup.publish.output_directory import list_input_paths, load_run
from hf_dedup.result import Result
from hf_dedup.run import Run
from hf_dedup.settings import Settings
from hf_dedup.typing import PathLike

TEMPLATE_MEMORY_FACTOR = 12  # bytes of memory that the template layer needs per byte of text


class ClusterResult(Result):
    """The output directory of a cluster run. Any attribute other than `report` loads all rows into this process."""

    def __init__(self, out: str, report: dict[str, Any], several: bool) -> None:
        self.out, self.report, self._has_named_parts = out, report, several

    @cached_property
    def run(self) -> Run:  # type: ignore[override]
        if not is_url(self.out):
            return load_run(self.out)
        file_system, path = resolve_url(self.out)
        with tempfile.TemporaryDirectory(prefix="hf-dedup-") as directory:
            file_system.get(f"{path}/", directory, recursive=True)
            return load_run(directory)


def clean_on_ray(
    data: Any,
    *,
    against: Any = None,
    address: str | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    **options: Any,
) -> ClusterResult:
    """Clean `data` on a Ray cluster.

    Args:
        data: As in `clean`, or fsspec URLs.
        against: As in `clean`, or fsspec URLs.
        address: The cluster's address. Default: an existing connection, or a private node on this machine.
        out: The output directory or URL. Default: a temporary directory that is deleted with the result.
        overwrite: Replace an earlier output directory.
        **options: `recipe` and the fields of `Settings`.
    """
    settings = Settings.from_options(**options)
    if unsupported := [name for name in CORPUS_FILTERS if getattr(settings, name)]:
        raise DedupError(
            f"engine='ray' does not support {unsupported[0]}; apply it to the output with the local engine"
        )
    if address and not out:
        raise DedupError("`address` requires `out` (-o): a directory or URL that every node can write to")
    with ExitStack() as cleanup:
        out = out or Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="hf-dedup-")), "out")
        out = str(out) if is_url(out) else os.path.abspath(os.path.expanduser(out))
        report = _run_and_write(data, against, settings, address, out, overwrite)
        result = ClusterResult(out, report, has_named_parts(data, report["parts"]))
        weakref.finalize(result, cleanup.pop_all().close)
    return result


def _run_and_write(
    data: Any, against: Any, settings: Settings, address: str | None, out: str, overwrite: bool
) -> dict[str, Any]:
    """Return the content of `report.json`."""
    inputs, timer = [str(data)] if isinstance(data, str | os.PathLike) else [], StepTimer()
    check_output(out, inputs, overwrite)
    with tempfile.TemporaryDirectory(prefix="hf-dedup-") as directory, connect_to_ray(address):
        mirror = UrlMirror(Path(directory))
        with timer("read"):
            against, ray_backend = mirror.replace_urls(against, download=True), read_corpus(data, mirror, settings)
        _check_memory(ray_backend)
        # A corpus without rows has no partitions, and no values that the driver lacks.
        backend: Backend = ray_backend if len(ray_backend.row_bytes) else LocalBackend(ray_backend.corpus, settings)
        run = run_pipeline(backend, against, timer=timer)
        references = [summary | {"origin": mirror.get_origin(summary["origin"])} for summary in run.references]
        run = replace(run, references=references)
        return write_output(run, ray_backend, mirror, out, [*inputs, *list_input_paths(run)], overwrite)


def _check_memory(backend: RayBackend) -> None:
    required, available = TEMPLATE_MEMORY_FACTOR * int(backend.row_bytes.sum()), backend.get_max_task_memory()
    if "template" in backend.settings.layers and required > available:
        raise DedupError(
            f"the template layer runs on one node and needs about {required / 1e9:,.1f} GB for this data, but the "
            f"largest node has {available / 1e9:,.1f} GB; use --layers exact,near,semantic"
        )
