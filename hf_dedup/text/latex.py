"""Rewrite equivalent LaTeX notations to one form."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.text.arrays import contains_ascii

# (RE2 expression, replacement), applied in order
REWRITES = (
    (r"\\\(\s*(.*?)\s*\\\)", r"$\1$"),
    (r"(?s)\\\[\s*(.*?)\s*\\\]", r"$\1$"),
    (r"(?s)\$\$\s*(.*?)\s*\$\$", r"$\1$"),
    (r"\\(?:left|right|[bB]igg?[lr]?)\s*([()\[\]|]|\\[{}])", r"\1"),
    (r"\\[dt](frac|binom)", r"\\\1"),
    (r"\\displaystyle\s*", ""),
    (r"([\^_])\{([[:alnum:]])\}([^[:alnum:]]|$)", r"\1\2\3"),
)
MATH_OPENINGS = ("$", r"\(", r"\[")


def normalise_latex(texts: pa.Array) -> pa.Array:
    r"""Unify math delimiters, sized brackets and braces around one character, in the texts that contain a formula.

    Example:
        >>> normalise_latex(pa.array([r"\(\left(x+1\right)^{2}\)"])).to_pylist()
        ['$(x+1)^2$']
    """
    has_formula = pa.array(np.logical_or.reduce([contains_ascii(texts, opening) for opening in MATH_OPENINGS]))
    formulas = texts.filter(has_formula)
    if not len(formulas):
        return texts
    for pattern, replacement in REWRITES:
        formulas = pc.replace_substring_regex(formulas, pattern, replacement)
    return pc.replace_with_mask(texts, has_formula, formulas)
