"""The pipeline on a Ray cluster. Only `session` and `collection` use Ray, and they import it lazily."""

from hf_dedup.distributed.cluster import ClusterResult, clean_on_ray

__all__ = ["ClusterResult", "clean_on_ray"]
