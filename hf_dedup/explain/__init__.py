"""Explain the verdict of a row in a terminal, a notebook or an HTML page."""

from hf_dedup.explain.explanation import Explanation, explain_row
from hf_dedup.explain.nearest import Neighbour, find_neighbours

__all__ = ["Explanation", "Neighbour", "explain_row", "find_neighbours"]
