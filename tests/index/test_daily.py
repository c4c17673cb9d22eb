import runpy
import shutil
import sys
from pathlib import Path

from hf_dedup import Index

DAILY = Path(__file__).parents[2] / "recipes" / "daily.py"


def test_daily_job_cleans_new_files_skips_a_broken_one_and_resumes_after_a_crash(tmp_path, jsonl, monkeypatch, capsys):
    def run_job():
        status = runpy.run_path(DAILY)["main"]()
        return status, capsys.readouterr().out

    leak = "A ferry makes 6 crossings a day and carries 45 cars on each. How many cars does it carry in a day?"
    inbox, index, out, recipe = (tmp_path / name for name in ("inbox", "index", "out", "recipe.toml"))
    recipe.write_text('layers = ["exact", "near"]')
    arguments = [DAILY, inbox, index, out, "--recipe", recipe, "--against", jsonl([{"text": leak}], "exam.jsonl")]
    monkeypatch.setattr(sys, "argv", list(map(str, arguments)))
    inbox.mkdir()

    jsonl([{"text": "Good soup."}, {"text": leak}], "inbox/1.jsonl")
    assert run_job() == (0, "1.jsonl: kept 1 of 2 rows\n")
    assert run_job() == (0, "")

    (inbox / "2.jsonl").write_text('{"text": "Tea."}\n{"text": \n')
    jsonl([{"text": "good soup"}, {"text": "Warm bread."}], "inbox/3.jsonl")
    assert run_job() == (1, "3.jsonl: kept 1 of 2 rows\n")

    (inbox / "2.jsonl").unlink()
    shutil.rmtree(out / "3.jsonl")  # as if the job had died between storing and saving
    assert run_job() == (0, "3.jsonl: kept 1 of 2 rows\n")
    assert (out / "3.jsonl" / "kept" / "3.jsonl").read_text() == '{"text": "Warm bread."}\n'
    assert [row["prompt"] for row in Index(index).rows()] == ["Good soup.", "Warm bread."]
