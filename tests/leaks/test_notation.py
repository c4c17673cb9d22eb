import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_dedup.leaks.notation import tokenize_canonical


def hash_tokens(text):
    return tokenize_canonical(pa.array([text])).hashes.tolist()


@pytest.mark.parametrize(
    "spellings",
    [
        [r"$2x^{2} - 7x + 3 \le 0$", r"\( 2x^2-7x+3 \leqslant 0 \)", "2x² − 7x + 3 ≤ 0", "2*x**2-7*x+3<=0"],
        [r"\left(\dfrac{3}{4}\right)^{-2} \cdot \sqrt[3]{27}", r"(\frac34)^{-2}\times\sqrt[3]{27}", "(3/4)⁻² · ∛27"],
        [r"\frac{\frac{a}{b}+1}{\sqrt{50}}", "(a/b + 1) ÷ √50", "(a/b+1)/sqrt(50)"],
        [r"\sin \theta \neq \pi r_{12}", "sin θ ≠ πr₁₂", "sin(theta) != pi*r_12"],
        [r"\angle B = 60^\circ", r"\angle B=60^{\circ}", "∠B = 60°"],
        ["one\ntwo **3** four", r"one\ntwo 3 four"],
    ],
)
def test_spellings_of_a_formula_have_equal_tokens(spellings):
    assert list(map(hash_tokens, spellings)) == [hash_tokens(spellings[0])] * len(spellings)


def test_different_formulas_have_different_tokens():
    formulas = ["12*11", "12/11", "12-11", "12+11", "12^11", "1211", "12 11", "12<11", "12<=11"]
    assert len({tuple(hash_tokens(formula)) for formula in formulas}) == len(formulas)


@given(st.lists(st.lists(st.sampled_from([*"{}\\*²θ∛ a3中", r"\frac", r"\le", r"\sin"]), max_size=12).map("".join)))
def test_spans_refer_to_the_original_text(prefixes):
    texts = [f"{prefix} a zebra" for prefix in prefixes]
    tokens = tokenize_canonical(pa.array(texts, pa.string()))
    for text, first, end in zip(texts, tokens.offsets, tokens.offsets[1:], strict=False):
        assert text.encode()[tokens.starts[end - 1] : tokens.ends[end - 1]] == b"zebra"
        assert tokens.starts[first:end].tolist() == sorted(tokens.starts[first:end])
