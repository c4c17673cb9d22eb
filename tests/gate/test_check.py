import errno
import json
import re
import shlex
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from hf_dedup import assert_clean, check
from hf_dedup.cli import main
from hf_dedup.errors import DedupError
from hf_dedup.io.files import FORMATS

ITEM = "A baker fills 14 trays with 9 rolls entry and sells all but 17 of the rolls before noon. How many did he sell?"
SECOND = "A cyclist rides 18 km before lunch and twice as far after it. How far does she ride in all?"
CLEAN = ["How do I proof dough overnight?", "Name a river in Peru.", "Write a haiku about frost."]
EXAM = [{"question": ITEM}, {"question": SECOND}]


@pytest.fixture
def run_cli(monkeypatch, capsys, tmp_path):
    """Run the command in `tmp_path`, and return its exit status and captured output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)

    def run_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["hf-dedup", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, capsys.readouterr()

    return run_main


@pytest.fixture
def run_check(run_cli, jsonl):
    """Check `texts` against `EXAM`."""

    def check_texts(texts, *flags, name="train.jsonl"):
        jsonl([{"text": text} for text in texts], name)
        jsonl(EXAM, "exam.jsonl")
        return run_cli("check", name, "--against", "exam.jsonl", "--layers", "exact,near,template", *flags)

    return check_texts


def test_clean_data_passes_and_nothing_is_written(run_check, tmp_path):
    status, output = run_check(CLEAN)
    assert (status, output.out.splitlines()[-1]) == (0, "Passed: 3 rows checked")
    assert {path.name for path in tmp_path.iterdir()} == {"train.jsonl", "exam.jsonl"}


def test_one_leak_fails_and_is_shown_by_file_and_line_without_its_text(run_check):
    status, output = run_check([*CLEAN, ITEM])
    assert status == 1
    assert "train.jsonl:4" in output.out
    assert "exam[0]" in output.out
    assert "baker" not in output.out


def test_max_leaks_counts_rows(run_check):
    assert run_check([f"{ITEM} {SECOND}"], "--max-leaks", 1)[0] == 0
    assert run_check([ITEM, SECOND], "--max-leaks", 1)[0] == 1


def test_a_leak_at_review_level_is_listed_and_fails_only_when_strict(run_check):
    status, output = run_check([ITEM], "--leak-threshold", 1)
    assert (status, "review" in output.out) == (0, True)
    assert run_check([ITEM], "--leak-threshold", 1, "--strict")[0] == 1


def test_a_leak_fails_even_where_clean_would_not_drop_it(run_check):
    assert run_check([ITEM], "--drop", "exact")[0] == 1


def test_shares_fail_only_over_a_given_limit(run_check):
    template = "Parcel {} has left our depot and should reach {} within two working days."
    family = [template.format(*slots) for slots in [(4410, "Leeds"), (913, "Porto"), (68, "Riga")]]
    for rows, flag, share in (([*CLEAN, CLEAN[0]], "duplicate", 0.25), (CLEAN + family, "template", 0.5)):
        limits = [], [f"--max-{flag}-share", share], [f"--max-{flag}-share", share - 0.01]
        assert [run_check(rows, *limit)[0] for limit in limits] == [0, 0, 1]


def test_an_evaluation_split_is_a_reference():
    result = check({"train": [*CLEAN, ITEM], "test": [ITEM]}, layers=["exact"])
    assert (result.passed, result.rows, result.findings[0].match) == (False, 4, "test[0]")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--against", "missing.jsonl"], "cannot load the reference missing"),
        (["--baseline", "missing.json"], "--write-baseline"),
        (["--baseline", "exam.jsonl"], "cannot read the baseline"),
        (["--max-leaks", -1], "0 or more"),
        (["--max-duplicate-share", 5], "5% is 0.05"),
        (["--max-duplicate-share", 0, "--drop", "leak"], "could never fail"),
        (["--json", "train.jsonl"], "is an input"),
        (["--junit", "train.jsonl/report.xml"], "train.jsonl"),
        (["--size", 2], "`size` selects"),
        (["--json", "a.out", "--junit", "./a.out"], "two outputs"),
        (["--no-such-flag"], "no-such-flag"),
    ],
)
def test_a_check_that_cannot_run_exits_2(run_check, flags, message):
    status, output = run_check([ITEM], *flags)
    assert (status, message in output.err, "Traceback" in output.err) == (2, True, False)


def test_a_file_with_no_rows_or_a_truncated_archive_does_not_pass(run_check, run_cli, tmp_path):
    assert run_check([])[0] == 2
    (tmp_path / "cut.jsonl.gz").write_bytes(b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\xabV*I")
    assert run_cli("check", "cut.jsonl.gz", "--against", "exam.jsonl", "--layers", "exact")[0] == 2


def test_a_template_limit_needs_its_layer():
    with pytest.raises(DedupError, match="could never fail"):
        check(CLEAN, max_template_share=0, layers=["exact"])


def test_json_on_standard_output_is_the_only_output_and_gives_the_span(run_check):
    status, output = run_check([CLEAN[0], f"Quiz: {ITEM}"], "--json", "-")
    report = json.loads(output.out)
    (finding,) = report["findings"]
    assert (status, report["passed"], report["references"][0]["leaked_ids"]) == (1, False, [0])
    assert f"Quiz: {ITEM}"[finding["start"] : finding["end"]] == ITEM.removesuffix("?")


def test_junit_has_a_case_for_each_limit(run_check, tmp_path):
    run_check([ITEM], "--junit", "reports/check.xml", "--max-duplicate-share", 0, name="a<b&\x01.jsonl")
    suite = ElementTree.parse(tmp_path / "reports/check.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert "a<b&\\x01.jsonl:1" in suite.find("testcase[@name='leaking rows']/failure").text


def test_the_step_summary_is_appended_and_names_are_escaped(run_check, tmp_path, monkeypatch):
    summary = tmp_path / "summary.md"
    summary.write_text("An earlier step\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    run_check([ITEM], name="a|`<img>.jsonl")
    assert summary.read_text().startswith("An earlier step\n### hf-dedup: Failed")
    assert "| `a\\|'<img>.jsonl:1` |" in summary.read_text()


def test_a_baseline_survives_reordering_and_accepts_nothing_new(run_check, tmp_path):
    rows, flags = [ITEM, *CLEAN, CLEAN[0].upper()], ("--max-duplicate-share", 0)
    assert run_check(rows, *flags, "--write-baseline", "accepted.json")[0] == 0
    assert "baker" not in (tmp_path / "accepted.json").read_text()
    flags += ("--baseline", "accepted.json")
    assert run_check(rows[::-1], *flags, name="moved.jsonl")[0] == 0
    for new in (SECOND, ITEM, CLEAN[0], CLEAN[1]):
        assert run_check([*rows, new], *flags)[0] == 1


def test_a_baseline_survives_reordering_of_the_reference(tmp_path):
    check([ITEM], against=EXAM, layers=["exact"]).baseline.write_file(tmp_path / "accepted.json")
    result = check([ITEM], against=EXAM[::-1], layers=["exact"], baseline=tmp_path / "accepted.json")
    assert (result.passed, result.accepted) == (True, 1)


def test_assert_clean_fails_with_the_table_and_refuses_to_assert_nothing():
    assert assert_clean(CLEAN, against=EXAM, layers=["exact"]).passed
    with pytest.raises(AssertionError, match=r"reference\[0\]"):
        assert_clean([ITEM], against=EXAM, layers=["exact"])
    with pytest.raises(DedupError, match="nothing to assert"):
        assert_clean(CLEAN, layers=["exact"])


def test_the_commands_in_the_recipes_catch_a_leak(run_cli, jsonl, tmp_path, request):
    def read_yaml(name):
        return yaml.safe_load((request.config.rootpath / name).read_text(encoding="utf-8"))

    for directory in ("data", "evals"):
        (tmp_path / directory).mkdir()
    jsonl([{"text": ITEM}], "data/train.jsonl")
    jsonl(EXAM, "evals/benchmark.jsonl")
    (hook,), (shipped,) = read_yaml("recipes/pre-commit.yaml")["repos"][0]["hooks"], read_yaml(".pre-commit-hooks.yaml")
    steps = read_yaml("recipes/github-actions.yml")["jobs"]["check"]["steps"]
    commands = [shlex.split(step["run"]) for step in steps if step.get("run", "").startswith("hf-dedup")]
    commands += [[*entry["entry"].split(), *hook["args"]] for entry in (hook, shipped)]
    assert [run_cli(*command[1:])[0] for command in commands] == [1, 1, 1]
    assert (tmp_path / "reports/check.xml").exists()


def test_the_shipped_hook_runs_for_every_format_that_can_be_read(request):
    (hook,) = yaml.safe_load((request.config.rootpath / ".pre-commit-hooks.yaml").read_text(encoding="utf-8"))
    names = [*(f"data{suffix}" for suffix in FORMATS), "data.jsonl.zst", "DATA.CSV"]
    assert [name for name in names if not re.search(hook["files"], name)] == []


@pytest.mark.parametrize("flag", ["--json", "--junit", "--summary", "--write-baseline"])
def test_a_report_never_replaces_data(run_check, run_cli, jsonl, tmp_path, flag):
    (tmp_path / "data").mkdir()
    files = [jsonl([{"text": "Precious."}], name) for name in ("other.jsonl", "data/train.jsonl")]
    before = [file.read_bytes() for file in files]
    status, output = run_check(CLEAN, flag, "other.jsonl")  # what a shell makes of `--json *.jsonl`
    assert (status, "--overwrite" in output.err) == (2, True)
    for source in ("data", "data/*.jsonl", "named=data/train.jsonl"):
        status, output = run_cli("check", source, "--layers", "exact", flag, "data/train.jsonl", "--overwrite")
        assert (status, "is an input" in output.err) == (2, True)
    assert [file.read_bytes() for file in files] == before
    assert run_check(CLEAN, flag, "other.jsonl", "--overwrite")[0] == 0
    assert files[0].read_bytes() != before[0]


def test_a_second_check_replaces_its_own_reports(run_check, tmp_path):
    flags = ("--json", "a.json", "--junit", "a.xml", "--summary", "a.txt", "--write-baseline", "b.json")
    assert [run_check(texts, *flags, "--baseline", "b.json")[0] for texts in (CLEAN, [ITEM])] == [0, 0]
    assert json.loads((tmp_path / "a.json").read_text())["rows"] == 1
    assert run_check([ITEM], "--baseline", "b.json")[0] == 0
    assert run_check([ITEM], "--baseline", "b.json", "--json", "b.json", "--overwrite")[0] == 2


def test_a_failed_write_preserves_the_earlier_baseline(run_check, tmp_path, monkeypatch):
    run_check([ITEM], "--write-baseline", "accepted.json")
    before = (tmp_path / "accepted.json").read_bytes()

    def fill_disk(path, content):
        path.open("wb").close()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_disk)
    status, output = run_check([SECOND], "--write-baseline", "accepted.json")
    assert (status, "No space left" in output.err, (tmp_path / "accepted.json").read_bytes()) == (2, True, before)


def test_rows_that_a_filter_drops_fail_the_check(run_check):
    rows = [*CLEAN, "Write to deals@shop.example for a discount."]
    status, output = run_check(rows, "--recipe", "adverts")
    assert (status, "rules.email" in output.out, "train.jsonl:4" in output.out) == (1, True, True)
    assert "deals@" not in output.out
    assert run_check(rows, "--recipe", "adverts", "--max-filtered-rows", 1)[0] == 0
    assert [run_check(CLEAN, "--min-length", length)[0] for length in (5, 25)] == [0, 1]
    run_check(rows, "--recipe", "adverts", "--write-baseline", "accepted.json")
    assert run_check(rows[::-1], "--recipe", "adverts", "--baseline", "accepted.json")[0] == 0


def test_a_filter_at_review_level_fails_only_when_strict():
    options = {"rules": {"river": "river"}, "drop": ["exact"], "layers": "exact"}
    assert [check(CLEAN, strict=strict, **options).passed for strict in (False, True)] == [True, False]


def test_drops_that_no_limit_counts_are_reported(run_check):
    status, output = run_check([*CLEAN, CLEAN[0], ""])
    assert status == 0
    assert re.search("no limit counts: (exact 1, empty 1|empty 1, exact 1)", output.out)


def test_data_that_was_not_read_never_passes(run_cli, jsonl, tmp_path):
    (tmp_path / "data").mkdir()
    jsonl([{"text": text} for text in CLEAN], "data/train.jsonl")
    arguments = ("check", "data", "--against", jsonl(EXAM, "exam.jsonl"), "--layers", "exact")
    assert run_cli(*arguments)[0] == 0
    (tmp_path / "data/old.xls").write_bytes(b"\xd0\xcf\x11\xe0")
    status, output = run_cli(*arguments)
    assert (status, "old.xls" in output.err) == (2, True)
    (tmp_path / "data/old.xls").unlink()
    with (tmp_path / "data/train.jsonl").open("a") as file:
        file.write(f'{{"text": "{ITEM}\n')
    status, output = run_cli(*arguments, "--bad-lines", "set_aside")
    assert (status, "1 malformed lines" in output.err) == (2, True)


def test_a_recipe_provides_references_and_limits_and_arguments_override_it(run_cli, jsonl, tmp_path):
    (tmp_path / "ci").mkdir()
    jsonl(EXAM, "ci/exam.jsonl")
    jsonl([{"text": text} for text in (ITEM, *CLEAN, CLEAN[0])])
    recipe = tmp_path / "ci/check.toml"
    recipe.write_text('against = ["exam.jsonl"]\nmax_leaks = 1\nmax_duplicate_share = 0.2\nlayers = ["exact"]\n')
    arguments = ("check", "train.jsonl", "--recipe", "ci/check.toml")
    overrides = (), ("--max-leaks", 0), ("--max-duplicate-share", 0.1), ("--json", "ci/exam.jsonl", "--overwrite")
    assert [run_cli(*arguments, *flags)[0] for flags in overrides] == [0, 1, 1, 2]
    recipe.write_text('max_leaks = "none"\n')
    status, output = run_cli(*arguments)
    assert (status, "max_leaks" in output.err) == (2, True)
