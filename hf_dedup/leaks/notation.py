"""Tokenize text so that the LaTeX, Unicode and ASCII spellings of a formula are equal."""

import tomllib
import unicodedata
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from hf_dedup.kernels import leak_notation as kernels
from hf_dedup.text.arrays import from_buffers, to_buffers
from hf_dedup.text.tokens import Tokens, tokenize_texts


def tokenize_canonical(texts: pa.Array, *, with_spans: bool = True) -> Tokens:
    r"""Tokenize `texts` after rewriting their notation by notation.toml.

    Args:
        texts: The texts.
        with_spans: Map the tokens' byte offsets back to `texts`. Without it they refer to the rewritten texts.

    >>> tokens = tokenize_canonical(pa.array([r"$\frac{x^{2}}{4} \le \pi$", "x²/4 <= π"]))
    >>> tokens.hashes[:7].tolist() == tokens.hashes[7:].tolist()
    True
    """
    data, offsets = to_buffers(texts)
    capacity = kernels.MAX_GROWTH * (offsets[-1] - offsets[0]) + len(offsets)
    output, sources = np.empty(capacity, np.uint8), np.empty(capacity * with_spans, np.int32)
    output_offsets = kernels.rewrite_notation(data, offsets, _build_rule_table(), output, sources)
    tokens = tokenize_texts(from_buffers(output[: output_offsets[-1]], output_offsets))
    if not with_spans:
        return tokens
    text_starts = np.repeat(output_offsets[:-1], np.diff(tokens.offsets))
    return tokens._replace(starts=sources[text_starts + tokens.starts], ends=sources[text_starts + tokens.ends])


@cache
def _build_rule_table() -> kernels.RuleTable:
    notation = tomllib.loads(Path(__file__).with_name("notation.toml").read_text(encoding="utf-8"))
    replacements = dict.fromkeys(notation["ignored"].split(), " ")
    replacements |= {
        f"\\{edge}{{{name}}}": " " for edge in ("begin", "end") for name in notation["environments"].split()
    }
    for letter in notation["greek"]:
        replacements[letter] = f" {unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')} "
    for canonical, spellings in notation["equivalents"].items():
        replacements |= dict.fromkeys(spellings.split(), f" {canonical} ")

    def is_command(pattern: str) -> bool:
        return pattern.startswith("\\") and pattern[-1].isalpha()

    rules = [(old, new, kernels.COMMAND if is_command(old) else kernels.REPLACE) for old, new in replacements.items()]
    rules = [("**", "^", kernels.POWER), *rules, ("\\n", "\n", kernels.REPLACE), ("\\", " ", kernels.OTHER_COMMAND)]
    rules += [("{", " ", kernels.OPEN_GROUP), ("}", " ", kernels.CLOSE_GROUP)]
    rules += [(command, " ", kernels.FRACTION) for command in notation["fractions"].split()]
    rules += [(sign, "* ", kernels.PRODUCT) for sign in notation["products"].split()]
    for sign, name in (("^", "superscripts"), (" ", "subscripts")):
        rules += [(script, sign + unicodedata.normalize("NFKC", script), kernels.SCRIPT) for script in notation[name]]
    rules.sort(key=lambda rule: (rule[0].encode()[0], -len(rule[0].encode())))
    first_rules = np.searchsorted([pattern.encode()[0] for pattern, _, _ in rules], np.arange(257))
    strings, offsets = to_buffers([string for rule in rules for string in rule[:2]])
    return first_rules, strings, offsets, np.array([action for _, _, action in rules])
