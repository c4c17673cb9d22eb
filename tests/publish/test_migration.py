"""Output directories of earlier releases open with the current columns."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from hf_dedup import Result
from hf_dedup.tables import LEAKS, SCORES

RELEASED = Path(__file__).parents[1] / "released"


@pytest.mark.parametrize("name", ["0.1.0/out", "0.1.0-against-an-index", "0.2.0/out", "0.2.1/out"])
def test_an_earlier_output_keeps_its_rows_and_gains_groups_and_leak_kinds(name, tmp_path):
    result = Result.load(RELEASED / name)
    run, stored = result.run, json.loads((RELEASED / name / "report.json").read_text(encoding="utf-8"))
    assert (result.report["verdicts"], result.report["reasons"]) == (stored["verdicts"], stored["reasons"])
    assert result.report.keys() >= stored.keys()
    assert (run.scores.select(SCORES.names).schema.types, run.leaks.column_names) == (SCORES.types, LEAKS.names)
    rows = run.scores.select(SCORES.names).to_pylist()
    group_ids = [row["group_id"] for row in rows]
    for index, row in enumerate(rows):
        assert (row["leak_kind"] is None) == (row["leak_source"] is None)
        assert row["group_size"] == (None if row["group_id"] is None else group_ids.count(row["group_id"]))
        match = run.find_row(row["match_source"], row["match_row"])
        if row["reason"] in ("exact", "near") and row["verdict"] == "drop" and match is not None:
            assert row["group_id"] == group_ids[match] is not None
        part, source_row = run.locate_row(index)
        assert row["verdict"] in str(result.explain(source_row, part.name))

    result.save(tmp_path / "out")
    assert "group_id" in pq.read_schema(next((tmp_path / "out/data").iterdir())).names
    assert Result.load(tmp_path / "out").run.scores.select(SCORES.names).to_pylist() == rows


def test_the_kinds_of_stored_leaks_are_inferred_from_their_evidence():
    kinds = Result.load(RELEASED / "0.1.0/out").run.scores["leak_kind"].to_pylist()
    assert kinds[21:24] == ["verbatim", "renumbered", "translated"]
