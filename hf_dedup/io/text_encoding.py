"""Choose the text encoding of a file, and convert between it and UTF-8 without loss."""

import codecs
from pathlib import Path

import pyarrow as pa

from hf_dedup.errors import DedupError
from hf_dedup.runtime.progress import print_notice

# The detector's names for the encodings, other than UTF, that need no option, and the codec for each.
CODECS_BY_DETECTED_NAME = {
    "ascii": "utf-8", "gb18030": "gb18030", "big5hkscs": "cp950", "cp932": "cp932", "cp949": "cp949",
    "cp1252": "cp1252",
}  # fmt: skip
MIN_CONFIDENCE_RATIO = 0.5  # an encoding is plausible from this fraction of the best confidence


def choose_encoding(path: Path, sample: bytes, encoding: str | None) -> str:
    """Return the name of a codec that neither removes nor adds a byte order mark.

    Args:
        path: The file, for messages.
        sample: Its first bytes.
        encoding: The user's option, or None to detect the encoding.
    """
    encoding = encoding or ("utf-8" if _is_mostly_utf8(sample) else _detect_encoding(path, sample))
    try:
        "".encode(encoding)
    except (LookupError, UnicodeError):
        raise DedupError(f"encoding={encoding!r} is not a text encoding; try utf-8, gb18030, big5 or utf-16") from None
    codec = codecs.lookup(encoding).name.removesuffix("-sig")
    if codec in ("utf-16", "utf-32"):
        codec += "-be" if sample.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else "-le"
    return codec


def _is_mostly_utf8(sample: bytes) -> bool:
    """Accept a few damaged bytes, which break only their lines. A detector would rule out UTF-8 and garble all rows."""
    text = sample.decode("utf-8", "ignore")
    valid_bytes, ascii_bytes = len(text.encode()), len(text.encode("ascii", "ignore"))
    return 4 * (len(sample) - valid_bytes) <= valid_bytes - ascii_bytes and 50 * sample.count(0) <= len(sample)


def _detect_encoding(path: Path, sample: bytes) -> str:
    from chardet import detect_all

    results = detect_all(sample, ignore_threshold=True, compat_names=False, max_bytes=len(sample))
    min_confidence = MIN_CONFIDENCE_RATIO * results[0]["confidence"]
    plausible = [name for result in results if (name := result["encoding"]) and result["confidence"] >= min_confidence]
    accepted = [codec for name in plausible if (codec := name if "utf" in name else CODECS_BY_DETECTED_NAME.get(name))]
    if len(accepted) != 1:
        candidates = ", ".join(plausible[:4]) or "none"
        raise DedupError(
            f"{path} is not UTF-8, and its text encoding is ambiguous (candidates: {candidates}); "
            "set the option `encoding`, or save the file as UTF-8"
        )
    if not accepted[0].startswith("utf"):
        print_notice(f"reading {path} as {accepted[0]}; the option `encoding` overrides that")
    return accepted[0]


def get_error_handler(encoding: str) -> str:
    """Return the codec error handler under which invalid bytes survive decoding and encoding."""
    return "surrogatepass" if encoding.startswith("utf-") else "surrogateescape"


def encode_from_utf8(data: bytes | pa.Buffer, encoding: str) -> bytes | pa.Buffer:
    """Convert the UTF-8 `data` of a `TextStream` back to the bytes of its file."""
    if encoding == "utf-8":
        return data
    return str(data, "utf-8", "surrogatepass").encode(encoding, get_error_handler(encoding))
