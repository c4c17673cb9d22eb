import numpy as np
import pyarrow as pa

from hf_dedup.io import limits
from hf_dedup.io.arrow_tables import drop_table_rows, spill_table


def test_dropping_rows_from_a_spilled_table_keeps_it_off_the_heap(monkeypatch):
    monkeypatch.setattr(limits, "HEAP_BYTES", 0)
    numbers = np.arange(400_000)
    table = pa.concat_tables(spill_table(pa.table({"n": chunk})) for chunk in np.split(numbers, 4))
    drop_mask = (numbers % 7 == 0) & (numbers > 150_000)
    before = pa.total_allocated_bytes()
    remaining = drop_table_rows(table, drop_mask)
    assert pa.total_allocated_bytes() - before < table.nbytes / 20
    assert np.array_equal(remaining["n"], numbers[~drop_mask])
