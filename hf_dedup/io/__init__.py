"""Read files, Hub datasets and in-memory data into Arrow tables, and write the kept records back."""

from hf_dedup.io.part import Part
from hf_dedup.io.sources import read_part, read_parts

__all__ = ["Part", "read_part", "read_parts"]
