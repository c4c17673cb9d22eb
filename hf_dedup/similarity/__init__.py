"""Text similarity without a cleaning run: pairwise measures, top-k search and clustering."""

from hf_dedup.similarity.clustering import Grouping, group
from hf_dedup.similarity.inverted_index import NgramIndex, search
from hf_dedup.similarity.pairs import MEASURES, compare

__all__ = ["MEASURES", "Grouping", "NgramIndex", "compare", "group", "search"]
