"""The class and the folded form of every character. Folding covers case, width, accents and Chinese script."""

import unicodedata

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import tokens as token_kernels
from hf_dedup.text.table_cache import cache_table

# Scripts written without spaces, where each character is a token: Thai, Lao, Myanmar, Khmer, kana and Han.
UNSPACED_RANGES = (
    (0x0E00, 0x0EFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x3005, 0x3007), (0x3040, 0x312F), (0x3400, 0x9FFF),
    (0xF900, 0xFAFF), (0x20000, 0x3FFFF),
)  # fmt: skip
EMOJI_RANGES = ((0x2600, 0x27BF), (0x2B00, 0x2BFF), (0x1F000, 0x1FAFF))
MEANINGFUL_PUNCTUATION = "#%&*/@\\_‰‱′″§"
LOOKALIKES = str.maketrans("‘’ʼ‐‑‒–−。〜【】", "'''-----.~[]")
# Variant characters that stay distinct under character-by-character simplification.
VARIANTS = str.maketrans(
    "著瞭藉覆彷像伕俱甦锺揹迳暱薰炼馀谘钜簷痺衞敍枱妳", "着了借复仿象夫具苏钟背径昵熏链余咨巨檐痹卫叙台你"
)
FIRST_UNUSED = 0x34000  # nothing but tags, selectors and private use lies beyond


@cache_table
def get_character_table() -> NDArray[np.uint32]:
    """Return the character table that `kernels.tokens` describes."""
    import opencc

    han = [chr(point) for low, high in UNSPACED_RANGES[-3:] for point in range(low, min(high + 1, FIRST_UNUSED))]
    simplified = opencc.OpenCC("t2s").convert("\n".join(han)).translate(VARIANTS).split("\n")
    script = {ord(old): new for old, new in zip(han, simplified, strict=True) if old != new}

    table = np.arange(token_kernels.CODE_POINTS, dtype=np.uint32) | np.uint32(
        token_kernels.OPERATOR << token_kernels.CLASS_SHIFT
    )
    table[0xD800:0xE000] = 0xFFFD | token_kernels.OPERATOR << token_kernels.CLASS_SHIFT
    table[0xE0100:0xE01F0] = token_kernels.INVISIBLE << token_kernels.CLASS_SHIFT
    expansions: list[int] = []
    for point in (*range(0xD800), *range(0xE000, FIRST_UNUSED)):
        original = chr(point)
        entries = [
            ord(character) | _classify_character(character) << token_kernels.CLASS_SHIFT
            for character in _fold_character(original).translate(script)
        ]
        entries[0] |= token_kernels.UPPER if original.isupper() else 0
        if len(entries) == 1:
            table[point] = entries[0]
        else:
            table[point] = (
                token_kernels.CODE_POINTS + len(expansions) | token_kernels.EXPANDS << token_kernels.CLASS_SHIFT
            )
            expansions += [*entries, 0]
    return np.concatenate([table, np.array(expansions, np.uint32)])


def _fold_character(character: str) -> str:
    if unicodedata.category(character) == "Nd":
        return str(unicodedata.digit(character))
    if unicodedata.decomposition(character).startswith(("<super>", "<sub>", "<fraction>", "<circle>")):
        return character  # 10² is not 102, and 1½ is not 11/2
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    if len(folded) > len(character.encode()):
        folded = character.lower()[0]
    return folded.translate(LOOKALIKES)


def _classify_character(character: str) -> int:
    point, category = ord(character), unicodedata.category(character)
    if character == "\x1e":
        return token_kernels.BREAK
    if category == "Cf" or 0xFE00 <= point <= 0xFE0F:
        return token_kernels.INVISIBLE
    if category == "Cc" or character.isspace():
        return token_kernels.SPACE
    if category == "Nd":
        return token_kernels.NUMBER
    if category[0] == "M":
        return token_kernels.MARK
    if (category[0] == "P" and character not in MEANINGFUL_PUNCTUATION) or character in "~`":
        return token_kernels.PUNCTUATION
    if any(low <= point <= high for low, high in UNSPACED_RANGES):
        return token_kernels.CJK
    if category[0] == "L":
        return token_kernels.WORD
    is_emoji = category in ("So", "Sk", "Cn") and any(low <= point <= high for low, high in EMOJI_RANGES)
    return token_kernels.EMOJI if is_emoji else token_kernels.OPERATOR
