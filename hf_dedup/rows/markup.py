"""Markup inside a message's text: think blocks, special tokens and inline media."""

import re

from hf_dedup.rows.layouts import NAMES

START_TOKENS: tuple[str, ...] = tuple(NAMES["tokens"]["start"])
END_TOKENS: tuple[str, ...] = tuple(NAMES["tokens"]["end"])
MEDIA_PLACEHOLDER: str = NAMES["tokens"]["media"]
START_TOKEN = "|".join(map(re.escape, START_TOKENS))
LEADING_TOKENS = re.compile(rf"\s*(?:(?:{START_TOKEN})\s*)*")
INLINE_MEDIA = re.compile(r"<(img|audio|video)>([^<>\n./]*[./][^<>\n]*)</\1>")

# An RE2 prefilter: the functions below leave a text without a match unchanged.
_TAGS = ["<think>", "</think>", "<img>", "<audio>", "<video>", *START_TOKENS, *END_TOKENS]
MARKUP_PATTERN = f"<(?:{'|'.join(re.escape(tag[1:]) for tag in _TAGS if tag.startswith('<'))})"


def split_think_block(text: str) -> tuple[str, str]:
    """Split an assistant's text into its reasoning and its answer. An unclosed block stays in the answer.

    >>> split_think_block("<think> Six sevens. </think> 42")
    ('Six sevens.', '42')
    """
    reasoning, closing_tag, answer = text.partition("</think>")
    if closing_tag and (stripped := reasoning.lstrip()).startswith("<think>"):
        return stripped.removeprefix("<think>").strip(), answer.lstrip()
    # A template that puts the opening tag in the prompt leaves only the closing tag, on a line of its own.
    if closing_tag and reasoning.endswith("\n") and answer.startswith("\n") and "<think>" not in reasoning:
        return reasoning.strip(), answer.lstrip()
    return "", text


def remove_think_tags(reasoning: str) -> str:
    """Return the text of a reasoning column, which may have its own think tags."""
    return "\n".join(filter(None, split_think_block(reasoning)))


def add_think_block(reasoning: str, answer: str) -> str:
    """Return `answer` preceded by `reasoning` in think tags, or unchanged if `reasoning` is blank."""
    return f"<think>\n{reasoning.strip()}\n</think>\n\n{answer}" if reasoning.strip() else answer


def strip_end_tokens(text: str) -> str:
    """Remove all trailing end tokens, start tokens and whitespace from a turn of a rendered chat."""
    end, tokens = len(text), END_TOKENS + START_TOKENS
    while end and (text[end - 1].isspace() or text.endswith(tokens, 0, end)):
        end -= next((len(token) for token in tokens if text.endswith(token, 0, end)), 1)
    return text[:end]


def strip_special_tokens(text: str) -> str:
    """Remove the start and end tokens around an ordinary text, unless they may be its subject.

    >>> [strip_special_tokens(text) for text in ("<bos><bos>Hi.<eos>", "It is <eos>", "<s>old</s>")]
    ['Hi.', 'It is <eos>', '<s>old</s>']
    """
    if text.startswith(START_TOKENS) and (match := LEADING_TOKENS.match(text)) and match.end() < len(text):
        if match[0].rstrip().endswith("<s>"):  # also an HTML tag, so only repeats are removed
            text = text[match[0].rindex("<s>") :]
        elif not match[0][-1].isspace() or text[match.end()].isupper():
            text = text[match.end() :]
    if text.rstrip().endswith(END_TOKENS) and "<s>" not in text and (body := strip_end_tokens(text)):
        is_attached = not text[len(body)].isspace()
        if is_attached or body[-1] in ".!?。！？":
            return body
    return text


def extract_inline_media(text: str) -> tuple[str, list[str]]:
    """Return `text` without tags such as `<img>photo.jpg</img>`, and the paths that they hold."""
    paths = [match[2] for match in INLINE_MEDIA.finditer(text)]
    return INLINE_MEDIA.sub(" ", text).strip() if paths else text, paths
