"""Divide a part by a column such as `split`, whose values say which rows are for evaluation."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.io.arrow_tables import drop_table_rows
from hf_dedup.io.part import Part
from hf_dedup.io.split_names import Split, classify_paths
from hf_dedup.typing import BoolArray

SPLIT_COLUMN_NAME = re.compile(r"(?i)(data_?|dataset_?)?split(_?name)?|(数据集?)?划分")
GENERIC_COLUMN_NAME = re.compile(r"(?i)(sub|data_?)?set|partition|fold|usage|数据集")  # only with a value `train`
MAX_DISTINCT_VALUES = 64
TRAIN = Split("train")


class SplitColumn(NamedTuple):
    name: str
    values_by_split: dict[Split, list[str | None]]

    @property
    def has_training_rows(self) -> bool:
        return TRAIN in self.values_by_split


def find_split_column(table: pa.Table) -> SplitColumn | None:
    """Find a column that assigns some row of `table` to an evaluation split."""
    for name, column in zip(table.column_names, table.columns, strict=True):
        is_generic = bool(GENERIC_COLUMN_NAME.fullmatch(name))
        data_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if not (is_generic or SPLIT_COLUMN_NAME.fullmatch(name)) or data_type not in (pa.string(), pa.large_string()):
            continue
        if len(distinct := pc.unique(column.cast(data_type))) > MAX_DISTINCT_VALUES:
            continue
        values = distinct.to_pylist()
        if is_generic and not any(str(value).strip().lower() in ("train", "training", "训练集") for value in values):
            continue
        values_by_split: dict[Split, list[str | None]] = {}
        for value, split in zip(values, classify_paths([[value or ""] for value in values]), strict=True):
            values_by_split.setdefault(split, []).append(value)
        if values_by_split.keys() - {TRAIN}:
            return SplitColumn(name, dict(sorted(values_by_split.items(), key=lambda item: item[0] != TRAIN)))
    return None


def divide_part(part: Part, column: SplitColumn, *, is_declared_training: bool) -> list[Part]:
    """Return one part for each split in `column`, training rows first.

    With `is_declared_training`, the source calls all these rows training data. The column may then only record where
    a row was taken from, so its evaluation splits are marked ambiguous.
    """
    values = part.table[column.name]
    parts = []
    for index, (split, split_values) in enumerate(column.values_by_split.items()):
        mask = pc.is_in(values, pa.array(split_values, values.type)).to_numpy()
        selection = _select_rows(part, mask, is_first=index == 0)
        if split != TRAIN:
            name = split.name if part.name == "train" else f"{split.name}_{part.name.removeprefix('train_')}"
            selection = replace(selection, name=name, is_split_ambiguous=split.is_ambiguous or is_declared_training)
        parts.append(selection)
    return parts


def _select_rows(part: Part, mask: BoolArray, *, is_first: bool) -> Part:
    """Select the rows in `mask`. What is reported once for each file stays with the first selection."""
    shard_masks = np.split(mask, np.cumsum([shard.row_count for shard in part.shards], dtype=np.int64))
    shards = [
        shard.select_rows(np.flatnonzero(shard_mask))
        for shard, shard_mask in zip(part.shards, shard_masks, strict=False)
    ]
    return replace(
        part,
        table=drop_table_rows(part.table, ~mask),
        shards=tuple(shard if is_first else replace(shard, broken_records=()) for shard in shards),
        unread=part.unread if is_first else (),
    )
