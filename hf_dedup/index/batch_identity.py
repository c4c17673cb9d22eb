"""The ids, content digest and default name of a batch."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128

from hf_dedup.corpus import Corpus
from hf_dedup.io.files import split_format_suffix
from hf_dedup.rows.cells import column_to_text
from hf_dedup.tables import PartOffsets
from hf_dedup.text.arrays import to_buffers


def get_row_ids(batch: Corpus) -> pa.ChunkedArray:
    """Return the `id` column of all parts as strings, with nulls for missing and empty values."""
    chunks = []
    for table in (part.table for part in batch.parts):
        if "id" in table.column_names:
            chunks += [pc.if_else(pc.equal(ids, ""), None, ids) for ids in map(column_to_text, table["id"].chunks)]
        else:
            chunks.append(pa.nulls(len(table), pa.large_string()))
    return pa.chunked_array(chunks, pa.large_string())


def compute_digest(offsets: PartOffsets, sides: pa.Table, ids: pa.ChunkedArray, previous_batch: str) -> str:
    """Return a hash of a batch that does not depend on how its columns are chunked. Digests are stored."""
    digest = xxh3_128(ascii([previous_batch, list(offsets.names), offsets.starts.tolist()]).encode())
    for column in (*sides.columns, ids):
        lengths_digest = xxh3_128()
        for data, text_offsets in map(to_buffers, column.chunks):
            digest.update(data[text_offsets[0] : text_offsets[-1]].data)
            lengths_digest.update(np.diff(text_offsets).astype("<i8").data)
        digest.update(lengths_digest.digest())
    return digest.hexdigest()


def get_default_name(batch: Corpus, digest: str, is_stream: bool) -> str:
    """Return the input's file name without its suffix, or "stream", followed by a prefix of `digest`."""
    stem = "stream" if is_stream else split_format_suffix(Path(batch.parts[0].origin or "batch"))[0]
    return f"{''.join(filter(str.isprintable, stem))}-{digest[:12]}"
