import zlib

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_dedup.leaks.references import load_references
from hf_dedup.leaks.scanner import Scanner
from hf_dedup.rows.sides import detect_layout, to_sides
from hf_dedup.settings import Settings

QUESTION = "A cooper bends 14 staves for each of 9 barrels. How many staves does he bend?"
SOLUTION = "def count_staves(barrels, size):\n    total = 0\n    for barrel in barrels:\n        total += barrel * size"
ITEMS = [
    {"question": QUESTION, "answer": "126"},
    {"question": "\nA. oak staves\nB. iron hoops\nC. pine lids", "answer": "oak staves"},
    {"question": "木桶匠做九个木桶要用多少块木板？", "answer": ""},
    {"question": "Write a function to count the staves.", "answer": f"{SOLUTION}\n    return total + 1"},
    {"question": "", "answer": ""},
]
FRAGMENTS = [
    *(item["question"] for item in ITEMS),
    *QUESTION.split("."),
    SOLUTION,
    *["", " ", "\n", "?", "？", "A.", "B.", "()", "\\frac", "{", '"""', "/*", "木桶", "staves", "14", "²", "😀"],
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS), max_size=5).map("".join)


def embed_characters(texts):
    vectors = np.zeros((len(texts), 64), np.float32)
    for row, text in enumerate(texts):
        np.add.at(vectors[row], [zlib.crc32(text[end - 2 : end].encode()) % 64 for end in range(len(text) + 1)], 1)
    return vectors


SETTINGS = Settings(model=embed_characters)


def test_a_row_has_the_same_hits_alone_and_in_any_batch():
    scanner = Scanner(load_references({"exam": pa.Table.from_pylist(ITEMS)}, SETTINGS), SETTINGS)

    def scan_rows(rows):
        table = pa.table({"instruction": [row[0] for row in rows], "output": [row[1] for row in rows]})
        return scanner.scan(table, to_sides(table, detect_layout(table.schema))).to_pylist()

    @settings(max_examples=60)
    @given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=4))
    def check_batch(rows):
        alone = [hit | {"row": number} for number, row in enumerate(rows) for hit in scan_rows([row])]
        assert scan_rows(rows) == alone
        assert {number for number, row in enumerate(rows) if row[0].startswith(QUESTION)} <= {
            hit["row"] for hit in alone
        }

    check_batch()
