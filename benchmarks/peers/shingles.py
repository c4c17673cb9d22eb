"""The text and the tokens that every peer is given: words, with each Chinese character alone, in bigrams."""

import re
from itertools import pairwise

TOKEN = re.compile(r"[一-鿿]|[^\W_一-鿿]+")
THRESHOLD, PERMUTATIONS = 0.8, 128


def get_text(row: dict) -> str:
    if "messages" in row:
        return "\n".join(message["content"] for message in row["messages"] if message["role"] != "system")
    return "\n".join(value for name, value in row.items() if name != "id")


def split_tokens(text: str) -> list[str]:
    return TOKEN.findall(text.lower())


def list_bigrams(text: str) -> list[str]:
    return list(map(" ".join, pairwise(["", *split_tokens(text), ""])))
