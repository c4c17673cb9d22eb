"""Files as people save them: the values that are read, and the records that are copied."""

import bz2
import gzip
import json
import lzma
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_dedup.errors import DedupError
from hf_dedup.io import limits, read_parts, text_stream
from hf_dedup.io.conversion import to_dataset, to_records
from hf_dedup.settings import Settings

ROWS = [
    {"question": "请问印度的首都是哪里？", "answer": "印度的首都是新德里。"},
    {"question": "Add 2, 3 and 4", "answer": "007"},
    {"question": "写一首关于春天的诗", "answer": "NA"},
]
JSON = [json.dumps(row, ensure_ascii=False) for row in ROWS]
CSV = [f'"{row["question"]}",{row["answer"]}\n' for row in ROWS]
TSV = [f"{row['question']}\t{row['answer']}\r\n" for row in ROWS]
PRETTY_PRINTED = [json.dumps(row, indent=2) + "\n" for row in ROWS]

# The file's name, its header, its three records and its footer.
FORMS = {
    "jsonl": ("a.jsonl", "", [line + "\n" for line in JSON], ""),
    "byte order mark and crlf": ("a.jsonl", "\ufeff", [line + "\r\n" for line in JSON], ""),
    "carriage returns": ("a.jsonl", "", [line + "\r" for line in JSON], ""),
    "no last newline": ("a.JSONL", "", [JSON[0] + "\n", JSON[1] + "\n", JSON[2]], ""),
    "joined files": ("a.jsonl", "", [f"\ufeff{line}\n" for line in JSON], ""),
    "lines called json": ("a.json", "", [line + "\n" for line in JSON], ""),
    "printed objects": ("a.json", "", PRETTY_PRINTED, ""),
    "array": ("a.json", "[", [f"\n  {JSON[0]},", f"\n  {JSON[1]},", f"\n  {JSON[2]}"], "\n]\n"),
    "array called jsonl": ("a.jsonl", "[", [JSON[0] + ",", JSON[1] + ",", JSON[2]], "]"),
    "wrapped array": ("a.json", '{"v": [1], "data": [', [JSON[0] + ",", JSON[1] + ",", JSON[2]], '], "n": 3}'),
    "csv": ("a.csv", "question,answer\n", CSV, ""),
    "semicolons": ("a.csv", "sep=;\n question ;answer\n", [line.replace('",', '";') for line in CSV], ""),
    "title": ("a.csv", "Export of March,\n\nfrom the shop\nquestion,answer\n", CSV, ""),
    "trailing commas": ("a.csv", "question,answer,,\n", [line.replace("\n", ",\n") for line in CSV], ""),
    "tsv": ("a.tsv", "question\tanswer\r\n", TSV, ""),
    "tabs called csv": ("a.csv", "question\tanswer\r\n", TSV, ""),
}
COMPRESSORS = {
    ".gz": (gzip.compress, gzip.decompress),
    ".bz2": (bz2.compress, bz2.decompress),
    ".xz": (lzma.compress, lzma.decompress),
    ".zst": (
        lambda data: pa.compress(data, "zstd", asbytes=True),
        lambda data: pa.CompressedInputStream(pa.BufferReader(data), "zstd").read(),
    ),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("encoding", ["utf-8", "gb18030", "utf-16-le", "utf-16-be"])
def test_every_form_gives_the_same_rows_and_copies_them_byte_for_byte(read_content, write_kept, form, encoding):
    name, header, lines, footer = FORMS[form]
    header = "\ufeff" + header if encoding == "utf-16-be" and "\ufeff" not in header + lines[0] else header
    part = read_content(name, (header + "".join(lines) + footer).encode(encoding))
    assert to_records(part.table) == ROWS
    assert write_kept(part, 1, 0, 1).read_bytes() == (header + lines[0] + lines[2] + footer).encode(encoding)


@pytest.mark.parametrize("form", ["jsonl", "array", "wrapped array", "title"])
@pytest.mark.parametrize("keep_flags", [(0, 0, 0), (1, 0, 0), (0, 1, 0)])
def test_the_copy_is_a_valid_file_whichever_rows_are_dropped(read_content, write_kept, form, keep_flags):
    name, header, lines, footer = FORMS[form]
    kept_copy = write_kept(read_content(name, header + "".join(lines) + footer), *keep_flags)
    expected = [row for row, is_kept in zip(ROWS, keep_flags, strict=True) if is_kept]
    if name == "a.json":
        loaded = json.loads(kept_copy.read_text())
        assert loaded == (expected if form == "array" else {"v": [1], "data": expected, "n": 3})
    else:
        assert to_records(read_content(kept_copy).table) == expected


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_multi_member_compressed_files_are_read_and_copied_compressed(read_content, write_kept, suffix):
    compress, decompress = COMPRESSORS[suffix]
    part = read_content("a.jsonl" + suffix, b"".join(compress(f"{line}\n".encode()) for line in JSON))
    assert to_records(part.table) == ROWS
    assert decompress(write_kept(part, 0, 1, 0).read_bytes()) == f"{JSON[1]}\n".encode()


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_truncated_compressed_file_is_rejected(read_content, suffix):
    with pytest.raises(DedupError, match=r"a\.jsonl.*damaged"):
        read_content("a.jsonl" + suffix, COMPRESSORS[suffix][0]("\n".join(JSON).encode())[:-12])


@pytest.mark.parametrize(
    "values",
    [
        ["007", "NA", "null", "a\u2028b"],
        ["2024-01-31", "2024-01-31T10:00:00Z"],
        [{"at": ["2024-01-31 10:00:00"]}],
        [1e-12, 3, None],
        [2**63 - 1, -5],
        [2**64 - 1, 1],
        [2**60 + 1, 0.5],
        ["42", 42, True, None, [1]],
        [{}, {}],
        [{"a": 1}, {}],
        [[{"role": "user"}, {"role": "tool", "name": None}]],
        [[], [[]], None],
    ],
    ids=str,
)
@pytest.mark.parametrize("block_bytes", [8, 1 << 20], ids=["a block a row", "one block"])
def test_json_values_survive_the_table_parquet_and_datasets(read_content, tmp_path, monkeypatch, values, block_bytes):
    monkeypatch.setattr(text_stream, "BLOCK_BYTES", block_bytes)
    rows = [{"v": value} for value in values]
    part = read_content("a.jsonl", "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    pq.write_table(part.table, tmp_path / "a.parquet")
    assert to_records(part.table) == rows
    assert list(to_dataset(pq.read_table(tmp_path / "a.parquet"))) == rows


def test_integers_past_64_bits_keep_their_digits(read_content):
    part = read_content("a.jsonl", f'{{"id": {10**30 + 1}, "mixed": [{10**30 + 1}, "a"]}}')
    assert list(to_dataset(part.table)) == [{"id": Decimal(10**30 + 1), "mixed": [str(10**30 + 1), "a"]}]


def test_a_lone_surrogate_is_replaced_in_the_table_and_kept_in_the_copy(read_content, write_kept):
    line = r'{"text": "cut \ud83d", "any": ["\udc00", 1], "loss": NaN}'
    part = read_content("a.jsonl", line)
    assert to_records(part.table.select(["text", "any"])) == [{"text": "cut \ufffd", "any": ["\ufffd", 1]}]
    assert write_kept(part, 1).read_text() == line


def test_a_key_may_first_appear_after_many_spilled_blocks(read_content, write_kept, monkeypatch):
    monkeypatch.setattr(limits, "HEAP_BYTES", 0)
    content = '{"text": "early", "n": 1}\n' * 400_000 + '{"text": "late", "n": 0.5, "tags": ["x"]}\n'
    before = pa.total_allocated_bytes()
    part = read_content("a.jsonl", content)
    assert pa.total_allocated_bytes() - before < len(content) / 20
    assert to_records(part.table[399_999:]) == [
        {"text": "early", "n": 1, "tags": None},
        {"text": "late", "n": 0.5, "tags": ["x"]},
    ]
    assert part.get_location(400_000).endswith("a.jsonl:400001")
    assert write_kept(part, *[True] * 400_001).read_text() == content


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "one\r\n\n  \n two\u2028more", {"text": ["one", " two\u2028more"]}),
        ("a.json", '["one", "two, [three]"]', {"text": ["one", "two, [three]"]}),
        ("a.csv", "text\nyes, please\nno; thanks, really\n", {"text": ["yes, please", "no; thanks, really"]}),
        ("a.csv", 'Shop reviews\n\nText\n"a ""b""\nc"\n', {"Text": ['a "b"\nc']}),
        ("a.csv", ",x,x\n0,a,b\n\n,,\n1,c\n", {"Unnamed: 0": ["0", "1"], "x": ["a", "c"], "x.2": ["b", ""]}),
        ("a.csv", "Report\n\nleft,right\na,b\nc,d\n", {"left": ["a", "c"], "right": ["b", "d"]}),
        ("a.csv", 'x;y\n"[1, 2, 3, 4]";"{""a"": 1, ""b"": 2}"\n', {"x": ["[1, 2, 3, 4]"], "y": ['{"a": 1, "b": 2}']}),
        ("a.csv", "x,y\na\0,12345678901234567890123\n", {"x": ["a\0"], "y": ["12345678901234567890123"]}),
        ("a.tsv", 'x\ty\n"Hi" he said\t1\n"open\t2\n', {"x": ['"Hi" he said', '"open'], "y": ["1", "2"]}),
        (
            "a.tsv",
            'x\ty\n"Nice, she says\t1\nfine\t0\n\nIt is 6"\t1\nend\t0\n',
            {"x": ['"Nice, she says', "fine", 'It is 6"', "end"], "y": ["1", "0", "1", "0"]},
        ),
        ("a.tsv", 'x\ty\r\na\t"open\r\nb\t6"\r\n', {"x": ["a", "b"], "y": ['"open', '6"']}),
        ("a.tsv", 'x\ty\n"open\t6"\n"a"\t"b"\n', {"x": ['"open', "a"], "y": ['6"', "b"]}),
        (
            "a.tsv",
            'x\ty\ncode\t"def f():\n\treturn 1"\n"a\nb"\tc\n',
            {"x": ["code", "a\nb"], "y": ["def f():\n\treturn 1", "c"]},
        ),
        ("a.tsv", "好吃\t1\n难吃\t0\n", {"column_1": ["好吃", "难吃"], "column_2": ["1", "0"]}),
        ("a.csv", "text,label\n", {"text": [], "label": []}),
        ("a.csv", "", {}),
        ("a.json", " [ ]\n", {}),
        ("a.jsonl", "\n", {}),
        ("a.json", '{"messages": [{"role": "user"}]}', {"messages": [[{"role": "user"}]]}),
    ],
)
def test_cells_are_parsed_and_survive_the_copy(read_content, write_kept, name, content, expected):
    part = read_content(name, content)
    assert part.table.to_pydict() == expected
    assert read_content(write_kept(part, *[True] * len(part.table))).table.to_pydict() == expected


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        ("shift_jis", ["とても丁寧な対応でした", "箱がつぶれていました"]),
        ("cp949", ["포장이 깔끔하고 좋아요", "배송이 너무 늦었습니다"]),
        ("cp950", ["包裝很完整，出貨也快", "味道不太好"]),
        ("gb18030", ["包装很完整，发货也快", "难吃"]),
        ("cp1252", ["It’s a “nice” café", "naïve"]),
        ("utf-32", ["好吃", "fine"]),
    ],
)
def test_legacy_encodings_are_detected(read_content, write_kept, encoding, texts):
    content = "".join(f"{line}\n" for line in ["text,label", *(f"{text},1" for text in texts)]).encode(encoding)
    part = read_content("a.csv", content)
    assert part.table["text"].to_pylist() == texts
    assert write_kept(part, 1, 1).read_bytes() == content


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "очень хороший товар, быстрая доставка"),
        ("euc_jp", "とても丁寧な対応でした"),
        ("cp1250", "szybka wysyłka, świetna jakość, żadnych zastrzeżeń"),
    ],
)
def test_another_encoding_needs_the_option(read_content, encoding, text):
    with pytest.raises(DedupError, match=r"a\.txt.*set the option `encoding`"):
        read_content("a.txt", text.encode(encoding))
    assert read_content("a.txt", encoding=encoding).table["text"].to_pylist() == [text]


@pytest.mark.parametrize(
    "content",
    [
        "Which river flows through Lima?,Rimac\nWhere is my parcel?,delivery\n",
        "my parcel has not arrived,delivery\nrefund,billing\n",
        "Too salty.,negative\nLovely,positive\n",
        "tasty,positive\nbland,negative\nlovely,positive\n",
        "送餐很快，味道也好,好评\n难吃,差评\n",
        "How do I reset it?,question\nThanks,praise\nIs it on?,question\n",
        "Name a bird that cannot fly\nName a fish\n",
    ],
)
def test_the_first_row_of_a_file_without_a_header_is_data(read_content, content):
    assert read_content("a.csv", content).table["column_1"].to_pylist() == [
        line.split(",")[0] for line in content.splitlines()
    ]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("sentence1,sentence2\nA dog runs.,A cat sleeps.\n", {}),
        ("Customer name,Free text\nAnn,Too salty.\nCustomer name,Free text\n", {}),
        ("id,How was your meal?\n1,Fine\n2,Cold\n3,Good\n", {}),
        ("comment,How was your meal?\nFine,Cold\n", {}),
        ("Who?,How was your meal?\nAnn,Cold\n", {"columns": ["How was your meal?"]}),
    ],
)
def test_a_header_is_recognised_by_its_names_or_by_the_rows_below(tmp_path, content, options):
    (tmp_path / "a.csv").write_text(content)
    (part,) = read_parts(tmp_path / "a.csv", Settings.from_options(**options))
    assert part.table.column_names == content.splitlines()[0].split(",")


def test_the_options_override_what_is_detected(read_content):
    part = read_content("a.csv", "текст:b\nда, нет:x,y\n".encode("cp1251"), encoding="cp1251", delimiter=":")
    assert to_records(part.table) == [{"текст": "да, нет", "b": "x,y"}]
    assert read_content("a.txt", "好".encode("utf-16"), encoding="UTF-16").table["text"].to_pylist() == ["好"]
    for option in ({"encoding": "klingon"}, {"encoding": "zip"}, {"delimiter": "::"}):
        with pytest.raises(DedupError, match=next(iter(option))):
            read_content("a.csv", "a,b", **option)


@pytest.mark.parametrize(
    ("name", "header", "valid_line", "broken_line", "footer", "cause"),
    [
        ("a.jsonl", b"\n", b'{"a": 1}\n', b'{"a": "cut\n', b"", "not valid JSON"),
        ("a.jsonl", b"\n", b'{"a": 1}\n', b'{"a": 1}{"a": 2}\n', b"", "Extra data"),
        ("a.jsonl", b"\n", b'{"a": 1}\n', b"null\n", b"", "must be a JSON object"),
        ("a.jsonl", b"\n", '{"a": "很好吃"}\n'.encode(), b'{"a": "\xe5\xbe"}\n', b"", "encoding"),
        ("a.jsonl", b"\n", b'{"a": 1}\n', b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}\n", b"", "200 levels"),
        ("a.json", b"[", b'\n{"a": 1},', b"\n{'a': 2},", b"]", "not valid JSON"),
        ("a.csv", b"a,b\n", b"x,y\n", b"x,y,z\n", b"", "more cells"),
        ("a.csv", b"a,b\n", b'"x",y\n', b'x,"open\n', b"", "quote"),
        ("a.txt", b"\n", "很好吃\n".encode(), b"\xff\n", b"", "encoding"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_line_is_named_or_set_aside(
    read_content, write_kept, tmp_path, name, header, valid_line, broken_line, footer, cause
):
    with pytest.raises(DedupError, match=f"{name}:3: .*{cause}.*set_aside"):
        read_content(name, header + valid_line + broken_line + valid_line + footer)
    part = read_content(name, bad_lines="set_aside")
    assert (len(part.table), part.set_aside_count) == (2, 1)
    assert part.get_location(1).endswith(f"{name}:4")
    assert len(read_content(write_kept(part, 1, 1)).table) == 2
    set_aside_directory = tmp_path / "out" / "set_aside"
    assert (set_aside_directory / f"{name}.txt").read_bytes() == broken_line
    assert json.loads((set_aside_directory / f"{name}.causes.json").read_text())[0]["line"] == 3


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", '[{"a": 1},\n{"a": 2},\n{"a": "cu', "a.json:3: .*truncated"),
        ("a.json", '[{"a": 1},', "truncated"),
        ("a.json", '[{"a": 1}]\n[{"a": 2}]', "more follows"),
        ("a.json", '{"train": [{"a": 1}], "test": [{"a": 2}]}', "another list of objects under 'test'"),
        ("a.json", '{"text": {"0": "a", "1": "b"}}', "orient"),
        ("a.json", '{"text": ["a", "b"]}', "orient"),
        ("a.jsonl", "".join(f'{{"key{index}": 1}}\n' for index in range(20_000)), "limit of 1000"),
        ("a.parquet", "version https://git-lfs", "damaged"),
        ("a.arrow", "", "damaged"),
        ("a.xlsx", "a,b", "not a readable xlsx"),
        ("a.xls", "a,b", r"save it as \.xlsx"),
        ("a.zip", "a,b", "extract it"),
        ("a.dat", "a,b", r"must end in .*\.xlsx"),
        ("a.csv", "x," * 16_384 + "x\n", "limit of 16,384"),
    ],
    ids=lambda value: value[:30],
)
def test_an_unreadable_or_ambiguous_file_names_the_cause(read_content, name, content, cause):
    with pytest.raises(DedupError, match=cause):
        read_content(name, content)


@pytest.mark.parametrize(
    ("name", "form"),
    [("a.jsonl", '{"text": "%s"}\n'), ("a.json", '[{"text": "%s"}]'), ("a.csv", 'text\n"%s"\n'), ("a.txt", "%s")],
)
def test_a_row_of_ten_megabytes_works_and_one_past_the_limit_is_rejected(read_content, monkeypatch, name, form):
    text = "long, row " * 1_000_000
    assert to_records(read_content(name, form % text).table) == [{"text": text}]
    monkeypatch.setattr(text_stream, "MAX_ROW_BYTES", 5 << 20)
    with pytest.raises(DedupError, match=f"{name}:[12]: the row is over the limit"):
        read_content(name)


def test_nesting_up_to_the_limit_survives_parquet(read_content, tmp_path):
    line = '{"a":' * limits.MAX_DEPTH + "1" + "}" * limits.MAX_DEPTH
    pq.write_table(read_content("a.jsonl", line).table, tmp_path / "a.parquet")
    assert to_records(read_content("a.parquet").table) == [json.loads(line)]


@pytest.mark.parametrize(
    ("name", "writer", "reader"),
    [
        ("a.parquet", pq.ParquetWriter, pq.read_table),
        ("a.arrow", pa.ipc.new_stream, lambda path: pa.ipc.open_stream(path).read_all()),
        ("a.feather", pa.ipc.new_file, lambda path: pa.ipc.open_file(path).read_all()),
    ],
)
def test_columnar_files_keep_their_schema_and_load_as_datasets(
    read_content, write_kept, tmp_path, name, writer, reader
):
    columns = {
        "text": pa.array(["a", "b"], pa.string_view()),
        "kind": pa.array(["x", "y"]).dictionary_encode(),
        "scores": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())),
    }
    with writer(str(tmp_path / name), (table := pa.table(columns, metadata={"by": "me"})).schema) as output:
        output.write_table(table)
    part = read_content(name)
    assert to_dataset(part.table)[0] == {"text": "a", "kind": "x", "scores": [{"key": "k", "value": 1}]}
    kept_copy = reader(write_kept(part, 0, 1))
    assert kept_copy.schema.equals(reader(tmp_path / name).schema, check_metadata=True)
    assert kept_copy.to_pylist() == table[1:].to_pylist()
    assert len(read_content(write_kept(part, 0, 0)).table) == 0


def test_rows_too_large_or_deep_for_a_memory_limit_are_rejected_within_it(tmp_path, read_with_memory_limit):
    oversized_files = {"a.jsonl.gz": (b'{"a": "', b"xx"), "a.json.gz": (b"[", b"[["), "a.csv.gz": (b'a,b\n"', b"\n\n")}
    for name, (header, pair) in oversized_files.items():
        (tmp_path / name).write_bytes(gzip.compress(header) + gzip.compress(pair * (1 << 20)) * 2000)
    (tmp_path / "deep.jsonl").write_bytes(b'{"a":' + b"[" * 10_000_000 + b"]" * 10_000_000 + b"}")
    deep, *long = read_with_memory_limit("deep.jsonl", *oversized_files)
    assert "deep.jsonl:1: nested deeper than the limit" in deep
    assert ["the row is over the limit of 64 MiB" in message for message in long] == [True] * 3


def test_csv_files_that_are_nearly_all_newlines_or_commas_are_read_within_a_memory_limit(
    tmp_path, read_with_memory_limit
):
    byte_count = 30_000_000
    (tmp_path / "cell.csv").write_bytes(b'text,b\n"' + b"\n" * byte_count + b'x",y\nx,y\n')
    (tmp_path / "stray quote.tsv").write_bytes(b'text\tb\n"x' + b"\n" * byte_count + b"x\ty\n")
    (tmp_path / "commas.csv").write_bytes(b"text,b\n" + b"x,y\n" * 99 + b"x" + b"," * 2 * byte_count)
    assert read_with_memory_limit("cell.csv", "stray quote.tsv", "commas.csv") == [
        f"2 rows up to cell.csv:{byte_count + 3}",
        f"2 rows up to stray quote.tsv:{byte_count + 2}",
        "100 rows up to commas.csv:101",
    ]
