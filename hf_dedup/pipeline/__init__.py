"""The steps of a run. They are the same locally, against an index and on Ray: only the `Backend` differs."""

from hf_dedup.pipeline.steps import run_pipeline
from hf_dedup.pipeline.timing import StepTimer

__all__ = ["StepTimer", "run_pipeline"]
