import os
import subprocess
import sys
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_dedup.text.arrays import split_by_size, take_values
from hf_dedup.text.tokens import normalise_texts, tokenize_texts


def split_tokens(text, **options):
    tokens = tokenize_texts([text], **options)
    return [text.encode()[start:end].decode() for start, end in zip(tokens.starts, tokens.ends, strict=True)]


def hash_tokens(text):
    return tokenize_texts([text]).hashes.tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("iPhone15的电池，很耐用！", "iPhone 15 的 电 池 很 耐 用"),
        ("Don't pay $1,250.50 (really).", "Don't pay $ 1,250.50 really"),
        ("a well-known 10-year rule", "a well known 10 year rule"),
        ("x-y = -2", "x - y = - 2"),
        ("- first\n- second", "first second"),
        ("ls -l", "ls - l"),
        ("मुझे चाय", "मुझे चाय"),
        ("???", "? ? ?"),
        ("fine :)", "fine )"),
    ],
)
def test_tokens_are_characters_words_numbers_and_operators(text, expected):
    assert split_tokens(text) == expected.split()


def test_by_character_splits_words_and_numbers():
    assert split_tokens("ab 12好", by_character=True) == ["a", "b", "1", "2", "好"]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("ｉＰｈｏｎｅ　１５", "IPHONE15"),
        ("Straße", "STRASSE"),
        ("café", unicodedata.normalize("NFD", "café")),
        ("ze\u200bro\u00a0width", "zero width"),
        ("為什麼要瞭解牛肉麵", "为什么要了解牛肉面"),
        ("想像一下，看著傢俱", "想象一下看着家具"),
        ("1,000 apples", "1000 apples"),
        ("Title - subtitle", "Title  -  subtitle"),
        ("1337 - war", "1337  -  war"),
        ("it’s", "it's"),
        ("好吃~~", "好吃"),
    ],
)
def test_formatting_is_folded(a, b):
    assert hash_tokens(a) == hash_tokens(b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("10²", "102"),
        ("1½", "11/2"),
        ("12.7", "127"),
        ("take .5", "take 5"),
        ("1,2,3", "123"),
        ("(1+2)*3", "1+2*3"),
        ("2(x+1)", "2x+1"),
        ("[0, 1]", "[0, 1)"),
        ("what is 5!", "what is 5"),
        ("a != b", "a = b"),
        ("f'(x)", "f(x)"),
        ("3:4", "3 4"),
        ("C++", "C#"),
        ("grade A-", "grade A"),
        ("fine :)", "fine :("),
        ("mā", "mǎ"),
        ("が", "か"),
    ],
)
def test_signs_that_carry_meaning_are_kept(a, b):
    assert hash_tokens(a) != hash_tokens(b)


@given(st.text(st.sampled_from("AbZ éÉßﬁ한글ＡＢ12.,!")))
def test_normalise_is_case_folding_and_compatibility_decomposition(text):
    assert normalise_texts([text])[0].as_py() == unicodedata.normalize("NFKD", text.casefold())


@given(st.lists(st.text(), max_size=8))
def test_a_texts_tokens_do_not_depend_on_its_neighbours(texts):
    together = tokenize_texts(pa.array(["padding", *texts])[1:])
    assert [part.tolist() for part in np.split(together.hashes, together.offsets[1:-1])][: len(texts)] == [
        hash_tokens(text) for text in texts
    ]


@given(st.lists(st.lists(st.text(max_size=3), max_size=4), min_size=1), st.randoms())
def test_take_equals_arrows_own(chunks, random):
    column = pa.chunked_array(chunks, pa.large_string())
    rows = np.array([random.randrange(len(column)) for _ in range(len(column))], np.int64)
    assert take_values(column, rows).to_pylist() == column.take(rows).to_pylist()


@given(st.lists(st.integers(0, 5000)))
def test_slices_cover_every_item_once(sizes):
    covered = [
        index for span in split_by_size(np.array(sizes, np.int64), 1000) for index in range(span.start, span.stop)
    ]
    assert covered == list(range(len(sizes)))


FUZZ = """
import random
import numpy as np, pyarrow as pa
from hf_dedup import clean
from hf_dedup.text.arrays import from_buffers
from hf_dedup.text.tokens import normalise_texts, tokenize_texts

random.seed(1)
PARTS = [*"()[]{}-.,:;!'~`=\\\\ \\n\\r\\x1e\\x00", "```", "a", "the", "not", "to", "Oslo", "1", "000", "的",
         "请问", "谢谢", "可以", "👍", "\\u200b", "\\u0301", "ﷺ", "한", "\\U0010ffff", "project", "projjject",
         "running", "run", "(" * 40]
def draw_parts():
    return random.choices(PARTS, k=random.randrange(12))
def edit_parts(parts):
    parts = list(parts)
    for _ in range(random.randrange(3)):
        part = parts.pop() if parts and random.random() < 0.5 else random.choice(PARTS)
        parts.insert(random.randint(0, len(parts)), part)
    return random.choice(["", " "]).join(parts)
pairs = [(draw_parts(), draw_parts()) for _ in range(250)] * 4
rows = [{"prompt": edit_parts(p), "completion": edit_parts(random.choice([p, r]))} for p, r in pairs]
assert len(clean(rows, layers="exact,near", near_threshold=0.2).run.pairs) > 100
for _ in range(300):  # Arrow does not promise valid UTF-8
    data = np.frombuffer(random.randbytes(random.randrange(1, 9)), np.uint8)
    for read in (tokenize_texts, normalise_texts):
        read(from_buffers(data, np.array([0, len(data) // 2, len(data)])))
"""


def test_kernels_stay_within_their_arrays_on_random_text(tmp_path):
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", FUZZ], env=os.environ | checked, check=True)
