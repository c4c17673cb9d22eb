"""Find copies, template families and benchmark leaks in Chinese and English fine-tuning data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hf_dedup.errors import DedupError
from hf_dedup.version import __version__

if TYPE_CHECKING:
    from hf_dedup.calibration import calibrate, draw_sample, sweep
    from hf_dedup.cleaning import clean
    from hf_dedup.columns.contamination import add_contamination
    from hf_dedup.columns.features import add_embedding, add_fingerprint, add_skeleton
    from hf_dedup.columns.minhash import add_minhash, build_lsh_index, to_minhash
    from hf_dedup.columns.search import build_index
    from hf_dedup.columns.verdict_columns import is_clean
    from hf_dedup.columns.verdicts import add_verdict
    from hf_dedup.filters.passages import repeated_passages
    from hf_dedup.gate import assert_clean, check
    from hf_dedup.index import Index
    from hf_dedup.publish.export import convert_layout, export_dataset
    from hf_dedup.result import Result
    from hf_dedup.review.judge import judge_queue
    from hf_dedup.settings import Settings
    from hf_dedup.similarity import compare, group, search

# Each name is imported on first use, so that `hf-dedup --help` loads neither Arrow nor Numba.
_DEFINING_MODULES = {
    "Index": "index",
    "Result": "result",
    "Settings": "settings",
    "add_contamination": "columns.contamination",
    "add_embedding": "columns.features",
    "add_fingerprint": "columns.features",
    "add_minhash": "columns.minhash",
    "add_skeleton": "columns.features",
    "add_verdict": "columns.verdicts",
    "assert_clean": "gate",
    "build_index": "columns.search",
    "build_lsh_index": "columns.minhash",
    "calibrate": "calibration",
    "check": "gate",
    "clean": "cleaning",
    "compare": "similarity",
    "convert_layout": "publish.export",
    "draw_sample": "calibration",
    "export_dataset": "publish.export",
    "group": "similarity",
    "is_clean": "columns.verdict_columns",
    "judge_queue": "review.judge",
    "repeated_passages": "filters.passages",
    "search": "similarity",
    "sweep": "calibration",
    "to_minhash": "columns.minhash",
}

__all__ = [
    "DedupError",
    "Index",
    "Result",
    "Settings",
    "__version__",
    "add_contamination",
    "add_embedding",
    "add_fingerprint",
    "add_minhash",
    "add_skeleton",
    "add_verdict",
    "assert_clean",
    "build_index",
    "build_lsh_index",
    "calibrate",
    "check",
    "clean",
    "compare",
    "convert_layout",
    "draw_sample",
    "export_dataset",
    "group",
    "is_clean",
    "judge_queue",
    "repeated_passages",
    "search",
    "sweep",
    "to_minhash",
]


def __getattr__(name: str) -> Any:
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_DEFINING_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
