"""Workbooks: the values that are read, what the copy holds, and what is rejected."""

import datetime
import io
import zipfile

import openpyxl
import pyarrow as pa
import pytest
from openpyxl.comments import Comment
from openpyxl.styles import Font
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from hf_dedup import check, clean
from hf_dedup.errors import DedupError
from hf_dedup.io.conversion import to_records
from hf_dedup.io.files import read_file
from hf_dedup.io.sheets import archive, table
from hf_dedup.io.values import to_array
from hf_dedup.settings import Settings

MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
BOOK, SHEET, STRINGS = "xl/workbook.xml", "xl/worksheets/sheet1.xml", "xl/sharedStrings.xml"
HEADER = '<row r="1"><c r="A1" t="str"><v>text</v></c></row>'
DAY = datetime.datetime(2024, 1, 31)


def unzip_members(source):
    with zipfile.ZipFile(source) as file:
        return {name: file.read(name) for name in file.namelist()}


def zip_members(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", method, compresslevel=1) as file:
        for name, part in members.items():
            file.writestr(name, part)
    return content.getvalue()


def save_to_bytes(book):
    book.save(content := io.BytesIO())
    return content.getvalue()


def create_book(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


BASE_MEMBERS = unzip_members(
    io.BytesIO(save_to_bytes(create_book([DAY, datetime.timedelta(1)])))
)  # style 1 is a date, 2 a duration
BASE_MEMBERS["[Content_Types].xml"] = BASE_MEMBERS["[Content_Types].xml"].replace(
    b"</Types>",
    b'<Override PartName="/xl/sharedStrings.xml" ContentType="application/vnd.openxmlformats-officedocument.'
    b'spreadsheetml.sharedStrings+xml"/></Types>',
)


def create_members(rows, strings="", after=""):
    """Return the members of a workbook whose one sheet has the header `text`, followed by the XML `rows`."""
    return BASE_MEMBERS | {
        SHEET: f'<worksheet xmlns="{MAIN}"><sheetData>{HEADER}{rows}</sheetData>{after}</worksheet>'.encode(),
        STRINGS: f'<sst xmlns="{MAIN}">{strings}</sst>'.encode(),
    }


def read_with_openpyxl(source):
    sheet = openpyxl.load_workbook(source, read_only=True, data_only=True).worksheets[0]
    sheet.reset_dimensions()
    return [row[0] for row in sheet.values if row and row[0] is not None and str(row[0]).strip()][1:]


def test_a_workbook_keeps_its_cells_and_other_sheets(read_content, write_kept, tmp_path):
    day = datetime.datetime(2024, 1, 31)
    cells = [["Export"], [], ["text", "code", "day"], ["=1+1", "007", day], ["b", 5, day], [], ["c", 0.25]]
    book = openpyxl.Workbook()
    book.active.append(["notes"])
    sheet = book.create_sheet("rows")
    for row in cells:
        sheet.append(row)
    sheet["A4"].data_type, sheet["B7"].number_format = "s", "0%"
    book.save(tmp_path / "a.xlsx")
    part = read_content("a.xlsx")
    assert [list(row.values()) for row in to_records(part.table)] == [cells[3], cells[4], ["c", 0.25, None]]
    assert part.get_location(2).endswith("a.xlsx:7")
    notes, copy = openpyxl.load_workbook(write_kept(part, 1, 0, 1))
    assert [[cell for cell in row if cell is not None] for row in copy.values] == cells[:4] + cells[5:]
    assert (copy["A4"].data_type, copy["B6"].number_format, notes["A1"].value) == ("s", "0%", "notes")


COLUMNS = {
    "text": ["007", "NA", " spaced ", "a<b>&\"c'\n\t好😀", "1e3", "2024-01-31"],
    "whole": [5, -3, None, 0, 2**53, 7],
    "mixed numbers": [5, 0.25, 1e-12, None, 1e22, -1],
    "truth": [True, False, None, True, True, False],
    "day": [DAY, None, DAY.replace(hour=23, minute=59, second=59), DAY.replace(year=1950), DAY, DAY],
    "time": [datetime.time(0, 0), datetime.time(13, 5, 7), None, None, None, None],
    "duration": [datetime.timedelta(hours=30), datetime.timedelta(milliseconds=1500), None, None, None, None],
    "anything": ["5", 5, 0.5, True, DAY, "#N/A"],
    "nothing": [None] * 6,
}


@pytest.mark.parametrize("option", [{}, {"epoch": CALENDAR_MAC_1904}, {"iso_dates": True}], ids=str)
def test_every_kind_of_cell_keeps_its_value_in_the_table_and_the_copy(read_content, write_kept, monkeypatch, option):
    monkeypatch.setattr(table, "BLOCK_BYTES", 200)
    book = create_book(list(COLUMNS), *zip(*COLUMNS.values(), strict=True))
    for name, value in option.items():
        setattr(book, name, value)
    part = read_content("a.xlsx", save_to_bytes(book))
    assert part.table == pa.table({name: to_array(cells) for name, cells in COLUMNS.items()})
    header, first, _, *rest = book.active.values
    assert list(openpyxl.load_workbook(write_kept(part, 1, 0, 1, 1, 1, 1)).active.values) == [header, first, *rest]


@pytest.mark.parametrize("numbers", [[0.1 + 0.2, 1 / 3, 1e22], [2**63 - 1, 2**53 + 1]])
def test_numbers_keep_all_their_digits_in_the_copy(read_content, write_kept, numbers):
    part = read_content(
        "a.xlsx", zip_members(create_members("".join(f"<row><c><v>{number!r}</v></c></row>" for number in numbers)))
    )
    assert part.table["text"].to_pylist() == read_with_openpyxl(write_kept(part, *[1] * len(numbers))) == numbers


CELL_XML = {
    "references": ('<c t="str"><v>&#22909;&#x1F600;&#xe9;&lt;&gt;&amp;&quot;&apos;&#13;</v></c>', "好😀é<>&\"'\r"),
    "prefixed": (f'<x:c xmlns:x="{MAIN}" r="A2"><x:v>3</x:v></x:c>', 3),
    "formula": ('<c t="str"><f>"a"&amp;B7</f><v>saved</v></c>', "saved"),
    "error": ('<c t="e"><f>1/0</f><v>#DIV/0!</v></c>', "#DIV/0!"),
    "runs and readings": ('<c t="s"><v>1</v></c>', "東京 tower"),
    "escaped underscore": ('<c t="s"><v>2</v></c>', "_x0041_"),
    "longer than Excel allows": (f'<c t="str"><v>={"a " * 20_000}</v></c>', "=" + "a " * 20_000),
}
SHARED_STRINGS = (
    '<si><t/></si><si><r><rPr><b/></rPr><t>東京</t></r><r><t xml:space="preserve"> tower</t></r>'
    '<rPh sb="0" eb="2"><t>トウキョウ</t></rPh></si><si><t>_x005F_x0041_</t></si>'
)


@pytest.mark.parametrize("name", CELL_XML)
def test_every_kind_of_cell_xml_is_read_and_copied(read_content, write_kept, name):
    cell, value = CELL_XML[name]
    part = read_content("a.xlsx", zip_members(create_members(f'<row r="2.0">{cell}</row>', SHARED_STRINGS)))
    assert to_records(part.table) == [{"text": value}]
    assert read_content(write_kept(part, 1)).table == part.table


def test_a_merged_cells_value_belongs_to_every_row_that_it_spans(tmp_path):
    book = create_book(
        ["Reading test"],
        ["context", "question", "answer"],
        ["Text on owls.", "Is it long?", "No"],
        [None, "Is it long?", "No"],
        ["Text on moths.", "What flies?", "Moths"],
        [None, "Is it long?", "No"],
        [],
        [None, "Is it long?", "Yes"],
    )
    for cells in ("A1:C1", "A3:A4", "A5:A7"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "a.xlsx")
    result = clean(tmp_path / "a.xlsx", layers=["exact"])
    result.save(tmp_path / "out")
    assert result.scored["context"][:] == ["Text on owls."] * 2 + ["Text on moths."] * 2 + [None]
    assert [reason == "exact" for reason in result.scored["reason"]] == [False, True, False, False, False]
    assert read_with_openpyxl(tmp_path / "out/kept/a.xlsx") == [
        "context",
        "Text on owls.",
        "Text on moths.",
        "Text on moths.",
    ]


@pytest.mark.parametrize(
    ("cell", "recalculates", "expected"),
    [
        ("<c><f>SUM(B1:B2)</f><v/></c>", "0", "=SUM(B1:B2)"),
        ('<c><f t="array" ref="A2">B1*2</f></c>', "0", "=B1*2"),
        ("<c><f>B1-B1</f><v>0</v></c>", "1", "=B1-B1"),
        ("<c><f>B1-B1</f><v>0</v></c>", "0", 0),
        ("<c><f>1+1</f><v>2</v></c>", "1", 2),
        ('<c t="str"><f>""</f><v></v></c>', "0", None),
    ],
)
def test_a_formula_without_a_saved_value_is_its_text(read_content, write_kept, cell, recalculates, expected):
    members = create_members(f'<row>{cell}<c t="str"><v>note</v></c></row>')
    assert b'fullCalcOnLoad="1"' in members[BOOK]
    members[BOOK] = members[BOOK].replace(b'fullCalcOnLoad="1"', f'fullCalcOnLoad="{recalculates}"'.encode())
    part = read_content("a.xlsx", zip_members(members))
    assert part.table["text"].to_pylist() == [expected]
    copied_cell = openpyxl.load_workbook(write_kept(part, 1)).active["A2"]
    assert (copied_cell.value, copied_cell.data_type == "f") == (expected, False)


QUESTION, OTHER = "Which strait separates Sicily from the mainland?", "Name a tree that keeps its needles."
LEAK_OPTIONS = {"against": {"exam": [QUESTION]}, "layers": ["exact"]}


def save_sheets(path, **rows_by_sheet):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in rows_by_sheet.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def load_sheets(path):
    return {sheet.title: [row[0] for row in sheet.values] for sheet in openpyxl.load_workbook(path)}


@pytest.mark.parametrize(("sheet", "column", "suffix"), [("b", "text", "xlsx"), ("hidden", "prompt", "xlsm")])
def test_a_leak_on_another_sheet_is_found_and_left_out_of_the_copy(tmp_path, sheet, column, suffix):
    sheets = {
        "a": [["text"], [OTHER], ["One."], ["Two."]],
        sheet: [[column], [QUESTION], ["Three."]],
        "sums": [["n"], [5]],
    }
    path = save_sheets(tmp_path / f"a.{suffix}", **sheets)
    (finding,) = check(path, **LEAK_OPTIONS).findings
    assert finding.location == f"{path}:2 (sheet {sheet})"
    clean(path, **LEAK_OPTIONS).save(tmp_path / "out")
    kept_path = tmp_path / "out/kept" / path.name
    assert load_sheets(kept_path) == {"a": ["text", OTHER, "One.", "Two."], sheet: [column, "Three."], "sums": ["n", 5]}
    assert (b"macroEnabled" in unzip_members(kept_path)["[Content_Types].xml"]) == (suffix == "xlsm")
    with pytest.raises(DedupError, match="several sheets"):
        read_file(path, Settings())


def test_sheet_names_give_the_splits(tmp_path):
    path = save_sheets(tmp_path / "a.xlsx", Test=[["text"], [QUESTION]], Train=[["text"], [QUESTION], [OTHER]])
    clean(path, layers=["exact"]).save(tmp_path / "out")
    assert load_sheets(tmp_path / "out/kept/a.xlsx") == {"Test": ["text", QUESTION], "Train": ["text", OTHER]}
    assert clean([QUESTION, OTHER], against=path, layers=["exact"]).scored["reason"][:] == ["leak", None]


def test_a_sheet_without_the_selected_columns_fails_the_check(tmp_path):
    path = save_sheets(tmp_path / "a.xlsx", rows=[["text"], [OTHER]], notes=[["note"], [QUESTION], ["More."]])
    with pytest.raises(DedupError, match="'notes' lacks"):
        check(path, columns=["text"], **LEAK_OPTIONS)


@pytest.mark.parametrize("cell", ['<c t="s"><v>0</v></c>', '<c t="inlineStr"><is><t>{}</t></is></c>'])
def test_excels_escapes_are_decoded_and_stay_escaped_in_the_copy(read_content, write_kept, cell):
    escaped = "a_x000D_\nb_x0007__xD83D__xDE00_ _x005F_x000D_ x005F_"
    part = read_content(
        "a.xlsx", zip_members(create_members(f"<row>{cell.format(escaped)}</row>", f"<si><t>{escaped}</t></si>"))
    )
    assert to_records(part.table) == [{"text": "a\r\nb\x07😀 _x000D_ x005F_"}]
    assert read_content("b.xlsx", zip_members(unzip_members(write_kept(part, 1)))).table == part.table


@pytest.mark.parametrize("number", [31, 57])
def test_the_built_in_chinese_date_formats_give_dates(read_content, number):
    members = create_members('<row><c s="1"><v>45322</v></c></row>')
    members["xl/styles.xml"] = members["xl/styles.xml"].replace(b'<xf numFmtId="164"', b'<xf numFmtId="%d"' % number)
    assert members["xl/styles.xml"] != BASE_MEMBERS["xl/styles.xml"]
    assert to_records(read_content("a.xlsx", zip_members(members)).table) == [{"text": DAY}]
    assert read_legacy_text(read_content("a.xlsx", zip_members(members))) == 45322


def read_legacy_text(part):
    return part.shards[0].read_legacy_table()["text"][0].as_py()


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ('<c t="s"><v>0</v></c>', "a_x000D_\n_x0041_"),
        ('<c t="inlineStr"><is><t>{}</t></is></c>', "a_x000D_\n_x005F_x0041_"),
    ],
)
def test_the_legacy_table_has_the_escapes_that_release_0_1_0_read(read_content, cell, text):
    escaped = "a_x000D_\n_x005F_x0041_"
    part = read_content(
        "a.xlsx", zip_members(create_members(f"<row>{cell.format(escaped)}</row>", f"<si><t>{escaped}</t></si>"))
    )
    assert read_legacy_text(part) == text


@pytest.mark.parametrize(
    "modify_members",
    [
        lambda members: members | {SHEET: members[SHEET].decode().encode("utf-16")},
        lambda members: (
            members | {SHEET: b'<?xml version="1.0" encoding="ISO-8859-1"?>' + members[SHEET].decode().encode("latin")}
        ),
        lambda members: members | {SHEET: members[SHEET].replace(b"<sheetData>", b'<dimension ref="A1"/><sheetData>')},
        lambda members: {name: xml for name, xml in members.items() if "styles" not in name and "theme" not in name},
    ],
    ids=["utf-16", "latin-1", "wrong dimension", "no styles"],
)
def test_packages_of_other_programs_are_read_and_copied(read_content, write_kept, modify_members):
    members = create_members('<row><c t="str"><v>café</v></c></row><row><c t="s"><v>1</v></c></row>', SHARED_STRINGS)
    part = read_content("a.xlsx", zip_members(modify_members(members)))
    assert part.table["text"].to_pylist() == read_with_openpyxl(write_kept(part, 1, 1)) == ["café", "東京 tower"]


def test_a_table_far_down_and_a_stray_cell_in_the_last_column_are_read(read_content, write_kept):
    book = create_book(*[[]] * 99, ["text"], ["a"], ["b"])
    book.active["XFD5000"] = "stray"
    part = read_content("a.xlsx", save_to_bytes(book))
    assert part.table.to_pydict() == {"text": ["a", "b", None], "Unnamed: 16383": [None, None, "stray"]}
    assert [part.get_location(row).rpartition(":")[2] for row in (0, 2)] == ["101", "5000"]
    assert openpyxl.load_workbook(write_kept(part, 0, 1, 1)).active["XFD4999"].value == "stray"


def test_the_copy_keeps_styles_and_hidden_sheets_and_nothing_that_names_a_moved_row(read_content, write_kept):
    book = create_book(["text", "n"], ["secret", 1], ["stays", 2], ["last", "=B3*2"])
    rows, hidden = book.active, book.create_sheet('a "hidden" & longer one', 0)
    rows["A2"].comment, rows["A2"].hyperlink = Comment("a secret note", "me"), "secret.txt"
    rows["A3"].font, rows.column_dimensions["A"].width = Font(bold=True), 60
    rows.merge_cells("C3:C4")
    hidden.sheet_state, book.active = "hidden", 1
    for number in range(9):
        hidden.append([number + 5])
    members = unzip_members(io.BytesIO(save_to_bytes(book)))
    sheet = members["xl/worksheets/sheet2.xml"].replace(b"<v />", b"<v>4</v>").replace(b"<v></v>", b"<v>4</v>")
    path = write_kept(read_content("a.xlsx", zip_members(members | {"xl/worksheets/sheet2.xml": sheet})), 0, 1, 1)
    assert [name for name, xml in unzip_members(path).items() if b"secret" in xml] == []
    copy = openpyxl.load_workbook(path)
    assert list(copy.active.values) == [("text", "n"), ("stays", 2), ("last", 4)]
    assert (copy.active["A2"].font.b, copy.active.column_dimensions["A"].width) == (True, 60)
    assert not copy.active.merged_cells.ranges
    assert (copy[hidden.title].sheet_state, list(copy[hidden.title].values)) == ("hidden", list(hidden.values))


@pytest.mark.parametrize("keep", [(0, 1, 0, 1), (1, 0, 1, 0), (0, 0, 0, 0)])
def test_only_the_shared_strings_of_kept_rows_are_copied(read_content, write_kept, keep):
    texts = ["owlet", "bravo", "charlie", "unused"]
    rows = "".join(f'<row><c t="s"><v>{number}</v></c></row>' for number in (0, 2, 1, 2))
    path = write_kept(
        read_content("a.xlsx", zip_members(create_members(rows, "".join(f"<si><t>{text}</t></si>" for text in texts)))),
        *keep,
    )
    expected = [texts[number] for number, is_kept in zip((0, 2, 1, 2), keep, strict=True) if is_kept]
    assert read_with_openpyxl(path) == expected
    assert {text for text in texts if text.encode() in b"".join(unzip_members(path).values())} == set(expected)


def test_an_empty_workbook_has_no_rows(read_content, write_kept):
    part = read_content("a.xlsx", save_to_bytes(create_book()))
    assert (part.table.shape, list(openpyxl.load_workbook(write_kept(part)).active.values)) == ((0, 0), [])


def create_with_cell(xml):
    return zip_members(create_members(f'<row r="2">{xml}</row>'))


VALID_MEMBERS = create_members("")
DAMAGED = {
    "truncated": (zip_members(VALID_MEMBERS | {SHEET: VALID_MEMBERS[SHEET][:-12]}), "no element found"),
    "missing sheet": (zip_members({name: xml for name, xml in VALID_MEMBERS.items() if name != SHEET}), "sheet1.xml"),
    "entities": (
        zip_members(VALID_MEMBERS | {SHEET: b'<!DOCTYPE a [<!ENTITY a "aa">]>' + VALID_MEMBERS[SHEET]}),
        "document type",
    ),
    "bare ampersand": (create_with_cell('<c t="str"><v>a & b</v></c>'), "not well-formed"),
    "column past ZZZ": (create_with_cell('<c r="AAAA2"><v>1</v></c>'), "AAAA"),
    "missing string": (create_with_cell('<c t="s"><v>0</v></c>'), "out of range"),
    "not a number": (create_with_cell("<c><v>abc</v></c>"), "abc"),
    "repeated cell": (create_with_cell('<c r="A2"><v>1</v></c><c r="A2"><v>2</v></c>'), "row 2 are repeated"),
    "rows out of order": (zip_members(create_members('<row r="3"/><row r="2"><c><v>1</v></c></row>')), "out of order"),
    "deep styles": (zip_members(VALID_MEMBERS | {"xl/styles.xml": b"<a>" * 9999}), ""),
    "strict edition": (
        zip_members(
            {
                name: xml.replace(MAIN.encode(), b"http://purl.oclc.org/ooxml/spreadsheetml/main")
                for name, xml in VALID_MEMBERS.items()
            }
        ),
        "Strict",
    ),
    "another zip": (zip_members({"a.txt": b""}), "Content_Types"),
    "bzip2": (zip_members(VALID_MEMBERS, zipfile.ZIP_BZIP2), "method"),
    "flipped byte": (zip_members(VALID_MEMBERS, zipfile.ZIP_STORED).replace(b">text<", b">taxt<"), "CRC"),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_workbook_is_rejected_with_the_cause(read_content, name):
    content, cause = DAMAGED[name]
    with pytest.raises(DedupError, match=rf"a\.xlsx is not a readable xlsx workbook .*{cause}"):
        read_content("a.xlsx", content)


@pytest.mark.parametrize(
    ("module", "limit", "cause"),
    [
        (archive, "MAX_CELLS", "over 50 cells"),
        (table, "MAX_CELLS", "over 50 cells"),
        (archive, "MAX_WORKBOOK_BYTES", "unpacks to over"),
        (archive, "MAX_ROW_BYTES", "a cell of over"),
        (archive, "MAX_METADATA_BYTES", "its member"),
    ],
)
def test_a_workbook_past_a_limit_is_rejected(read_content, monkeypatch, module, limit, cause):
    monkeypatch.setattr(module, limit, 50)
    with pytest.raises(DedupError, match=f"too large: .*{cause}.*CSV"):
        read_content(
            "a.xlsx",
            zip_members(create_members('<row><c t="s"><v>0</v></c></row>' * 100, f"<si><t>{'a' * 500}</t></si>")),
        )


def test_small_workbooks_that_stand_for_huge_tables_are_rejected_within_a_memory_limit(
    tmp_path, read_with_memory_limit
):
    diagonal = f"<row>{'<c><v>1</v></c>' * 10_000}</row>" + "<row><c><v>1</v></c></row>" * 6_000
    books = {
        "one string.xlsx": create_members('<row><c t="s"><v>0</v></c></row>' * 9000, f"<si><t>{'a' * 10**6}</t></si>"),
        "sparse.xlsx": create_members(diagonal),
        "one cell.xlsx": create_members(f'<row><c t="str"><v>{"a" * (70 << 20)}</v></c></row>'),
    }
    for name, members in books.items():
        (tmp_path / name).write_bytes(zip_members(members))
    text, sparse, cell = read_with_memory_limit(*books)
    assert "the text of its cells comes to over 4 GiB" in text
    assert "6,001 rows of 10,000 columns" in sparse
    assert "a cell of over 64 MiB" in cell
