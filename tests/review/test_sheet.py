import csv
import gc
import re
import zipfile

import openpyxl
import pytest

from hf_dedup import DedupError, clean
from hf_dedup.review.answers import Answers
from hf_dedup.review.queue import Entry, build_queue
from hf_dedup.review.sheet import export_sheet, import_sheet
from hf_dedup.scoring.labels import read_label_records

TYPED_ANSWERS = ["Same ", "d", None, "BAD", "g", "s"]
EXPECTED_ANSWERS = ["same", "different", None, "bad", "good", "same"]


@pytest.fixture
def entries(answers):
    queue = build_queue(answers.run, reasons=["leak", "conflict", "template"])
    return [*queue, Entry("row", 8), Entry("pair", 9, (8,), 1e-05)]


def read_rows(path):
    if path.suffix == ".xlsx":
        return [list(row) for row in openpyxl.load_workbook(path).active.values]
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def export_and_fill(answers, entries, path, typed_answers=TYPED_ANSWERS):
    """Return the sheet's rows with answers and an added column of notes."""
    export_sheet(answers, entries, path, blind=False)
    header, *rows = read_rows(path)
    return [[*header, "notes"], *([answer, *row[1:], "看过"] for answer, row in zip(typed_answers, rows, strict=True))]


def save_reversed_xlsx(rows, path):
    workbook = openpyxl.Workbook()
    for row in [rows[0], *rows[:0:-1]]:
        workbook.active.append(row)
    workbook.save(path)


def test_an_xlsx_sheet_gives_the_same_labels_as_the_page(answers, entries, labels, tmp_path):
    save_reversed_xlsx(export_and_fill(answers, entries, tmp_path / "q.xlsx"), tmp_path / "q.xlsx")
    assert import_sheet(answers, tmp_path / "q.xlsx") == 5
    from_page = Answers(answers.run, tmp_path / "page.jsonl")
    from_page.record_answers((entry, answer) for entry, answer in zip(entries, EXPECTED_ANSWERS, strict=True) if answer)
    assert read_label_records(labels) == read_label_records(from_page.path)

    first_content = labels.read_bytes()
    import_sheet(answers, tmp_path / "q.xlsx")
    assert labels.read_bytes() == first_content
    export_sheet(answers, entries, tmp_path / "again.xlsx", blind=True)
    header, *rows = read_rows(tmp_path / "again.xlsx")
    assert [row[0] for row in rows] == EXPECTED_ANSWERS and "verdict" not in header


@pytest.mark.parametrize(
    ("encoding", "delimiter"), [("utf-8-sig", ","), ("gbk", ","), ("cp1252", ";"), ("utf-16", "\t")]
)
def test_a_csv_sheet_is_imported_in_each_format_that_excel_saves(answers, entries, tmp_path, encoding, delimiter):
    rows = export_and_fill(answers, entries, tmp_path / "q.csv")
    with (tmp_path / "q.csv").open("w", encoding=encoding, errors="replace", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    import_sheet(answers, tmp_path / "q.csv")
    assert list(map(answers.get_answer, entries)) == EXPECTED_ANSWERS


def test_a_sheet_shows_every_match_and_a_number_selects_one(clean_similar, labels, tmp_path):
    answers = Answers(clean_similar().run, labels)
    (entry,) = (entry for entry in build_queue(answers.run) if entry.row == 3)
    header, row = export_and_fill(answers, [entry], tmp_path / "q.xlsx", [3])
    assert re.search(rf"\(3\) .*{answers.run.get_text(entry.matches[2])}", row[header.index("other_matches")])
    save_reversed_xlsx([header, row], tmp_path / "q.xlsx")
    import_sheet(answers, tmp_path / "q.xlsx")
    assert clean_similar().run.scores["match_row"][3].as_py() == entry.matches[2]
    export_sheet(answers, [entry], tmp_path / "again.csv", blind=False)
    assert read_rows(tmp_path / "again.csv")[1][0] == "3"


def test_an_export_and_import_does_not_turn_a_models_label_into_a_persons(answers, entries, labels, tmp_path):
    answers.record_answers([(entries[0], "same")], model="judge")
    export_sheet(answers, entries, tmp_path / "q.csv", blind=False)
    assert import_sheet(answers, tmp_path / "q.csv") == 0
    assert [label.model for label in read_label_records(labels).values()] == ["judge"]


def test_no_cell_is_a_formula(labels, tmp_path):
    texts = ["=1+1", '=HYPERLINK("x");=2\n@a \x1b\uffff', "-1 b", "+1 c", "#N/A", "a" * 40_000]
    answers = Answers(clean({"=part": texts}, layers="exact").run, labels)
    entries = [Entry("pair", row, (row - 1, 0)) for row in range(1, 6)] + [Entry("row", row) for row in range(6)]
    for name in ("q.xlsx", "q.csv"):
        export_sheet(answers, entries, tmp_path / name, blind=False)
    cells = [cell for row in openpyxl.load_workbook(tmp_path / "q.xlsx").active for cell in row if cell.value]
    assert {cell.data_type for cell in cells} == {"s"}
    assert {"=1+1", "#N/A"} <= {cell.value for cell in cells}
    assert not re.search(r"<t>\s+</t>", zipfile.ZipFile(tmp_path / "q.xlsx").read("xl/worksheets/sheet1.xml").decode())
    content = (tmp_path / "q.csv").read_text(encoding="utf-8-sig")
    assert "'=1+1" in content and not re.search(r'[,;\n]"*[=+\-@]', content)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (0, "maybe", "must be same or different"),
        (0, "good", "must be same or different"),
        (0, 1, "must be same or different"),
        (-2, "pair:1:2:", "not from this run"),
    ],
)
def test_an_invalid_row_is_named_and_nothing_is_imported(answers, entries, labels, tmp_path, column, value, message):
    rows = export_and_fill(answers, entries, tmp_path / "q.xlsx")
    rows[1][column] = value
    save_reversed_xlsx(rows, tmp_path / "q.xlsx")
    with pytest.raises(DedupError, match=rf"q\.xlsx:7: .*{message}"):
        import_sheet(answers, tmp_path / "q.xlsx")
    assert not labels.exists()


def test_an_export_replaces_a_file_only_with_overwrite(answers, entries, tmp_path):
    (tmp_path / "q.csv").write_text("a day's work")
    with pytest.raises(DedupError, match="--overwrite"):
        export_sheet(answers, entries, tmp_path / "q.csv", blind=False)
    assert (tmp_path / "q.csv").read_text() == "a day's work"
    export_sheet(answers, entries, tmp_path / "q.csv", blind=False, overwrite=True)
    assert len(read_rows(tmp_path / "q.csv")) == len(entries) + 1


def test_an_export_never_replaces_an_input(labels, tmp_path):
    (data := tmp_path / "data.csv").write_text("text\nGood soup.\nCold tea.\n")
    answers = Answers(clean(data, layers="exact").run, labels)
    with pytest.raises(DedupError, match="is an input"):
        export_sheet(answers, [Entry("row", 0)], data, blind=False, overwrite=True)
    assert data.read_text() == "text\nGood soup.\nCold tea.\n"


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", ["q.csv", "q.xlsx"])
def test_a_failed_export_gives_an_error_and_leaves_no_file(answers, entries, tmp_path, limit_file_size, name):
    export_sheet(answers, entries, tmp_path / f"first_{name}", blind=False)
    with pytest.raises(DedupError, match=f"could not write .*{name}"), limit_file_size(200):
        export_sheet(answers, entries, tmp_path / "sheets" / name, blind=False)
    gc.collect()
    assert list((tmp_path / "sheets").iterdir()) == []


@pytest.mark.parametrize("typed_answers", [TYPED_ANSWERS, [None, "d", None, None, None, None]])
def test_a_failed_import_leaves_the_labels_unchanged(
    answers, entries, labels, tmp_path, limit_file_size, typed_answers
):
    answers.record_answers([(Entry("row", 0), "good")])
    original_content = labels.read_bytes()
    save_reversed_xlsx(export_and_fill(answers, entries, tmp_path / "q.xlsx", typed_answers), tmp_path / "q.xlsx")
    with (
        pytest.raises(DedupError, match=r"could not write .*labels\.jsonl"),
        limit_file_size(len(original_content) + 20),
    ):
        import_sheet(answers, tmp_path / "q.xlsx")
    assert labels.read_bytes() == original_content
    assert answers.get_answer(entries[1]) is None
