"""The "static" model: one vector for each token, distilled from the multilingual default by Model2Vec's method.

Its directory is also a Model2Vec model. It runs on kernels over memory-mapped tables, because the libraries take
longer to load a vocabulary of 250,000 pieces than the kernels take to embed 50,000 rows.
"""

import json
import sys
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hf_dedup.encoders.int8 import CONVERSION_VERSION, load_int8
from hf_dedup.encoders.model_cache import prepare_model_directory
from hf_dedup.encoders.sources import ModelSource
from hf_dedup.errors import DedupError
from hf_dedup.kernels.pieces import (
    SPACE,
    CodePoints,
    PieceIds,
    index_pieces,
    normalise_code_points,
    pool_vectors,
    segment_texts,
)
from hf_dedup.runtime.progress import show_progress
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.typing import IntArray

DIMENSION = 256
WINDOW = 512
MAX_CHARACTERS = 8 * WINDOW
SMOOTHING = 1e-3  # a token of this probability counts half; commoner ones count less
TOKENS_PER_STEP, TEXTS_PER_JOB = 8192, 256


class StaticBackend:
    name = "static"
    dimension, window = DIMENSION, WINDOW
    cache_key = None  # embedding is faster than a cache lookup

    def __init__(self, source: ModelSource) -> None:
        name = f"{source.revision}-static-{CONVERSION_VERSION}"
        self.directory, _ = prepare_model_directory(
            name, "distilling static token vectors", lambda directory: _distil_model(source, directory)
        )
        self.arrays = {path.stem: np.asarray(np.load(path, mmap_mode="r")) for path in self.directory.glob("*.npy")}

    def embed(self, texts: list[str]) -> NDArray[np.float32]:
        def embed_batch(start: int) -> NDArray[np.float32]:
            ids, offsets = self.tokenize(texts[start : start + TEXTS_PER_JOB])
            return pool_vectors(ids, offsets, WINDOW, self.arrays["embeddings"], self.arrays["weights"])

        return np.concatenate(list(map_in_threads(embed_batch, range(0, len(texts), TEXTS_PER_JOB))))

    def reads(self, texts: list[str]) -> Sequence[bool]:
        ids, offsets = self.tokenize(texts)
        unknown = np.diff(np.searchsorted(np.flatnonzero(ids < 0), offsets))
        return list((np.diff(offsets) <= WINDOW) & (unknown == 0) & [len(text) <= MAX_CHARACTERS for text in texts])

    def tokenize(self, texts: list[str]) -> tuple[PieceIds, IntArray]:
        prefixes = _to_code_points([unicodedata.normalize("NFC", text[:MAX_CHARACTERS]) for text in texts])
        normalised = normalise_code_points(*prefixes, self.arrays["spellings"], self.arrays["starts"])
        return segment_texts(*normalised, self.arrays["keys"], self.arrays["pieces"], self.arrays["scores"])


def _distil_model(source: ModelSource, directory: Path) -> None:
    """Embed each token alone, keep the principal components, and weight tokens by their rarity."""
    from safetensors.numpy import save_file

    if (teacher := load_int8(source)) is None:
        raise DedupError("static vectors are distilled in int8, which failed here; use a Model2Vec model instead")
    tokenizer = teacher.tokenizer
    tables = _build_tokenizer_tables(tokenizer.tokenizer)
    vectors = np.empty((len(tables["scores"]), teacher.dimension), np.float32)
    with show_progress("distilling", len(vectors), "tokens") as advance:
        for start in range(0, len(vectors), TOKENS_PER_STEP):
            tokens = range(len(vectors))[start : start + TOKENS_PER_STEP]
            vectors[tokens] = teacher.embed_ids(
                [[*tokenizer.prefix_ids, token, *tokenizer.suffix_ids] for token in tokens]
            )
            advance(len(tokens))
    vectors -= vectors.mean(axis=0, dtype=np.float64)
    _, components = np.linalg.eigh(np.cov(vectors, rowvar=False))
    vectors = vectors @ components[:, -DIMENSION:].astype(np.float32)
    scales = np.abs(vectors).max(axis=1) / 127
    model = {
        "embeddings": np.rint(vectors / scales[:, None]).astype(np.int8),
        "weights": scales * SMOOTHING / (SMOOTHING + np.exp(tables["scores"])),
    }
    for name, array in (model | tables).items():
        np.save(directory / name, array)
    save_file(model, directory / "model.safetensors")
    tokenizer.tokenizer.save(str(directory / "tokenizer.json"), pretty=False)
    config = {"model_type": "model2vec", "normalize": True, "max_length": WINDOW}
    (directory / "config.json").write_text(json.dumps(config))


def _build_tokenizer_tables(tokenizer: Any) -> dict[str, NDArray[Any]]:
    """Convert a unigram `tokenizer` to the arrays that `kernels.pieces` takes."""
    vocabulary, scores = zip(*json.loads(tokenizer.to_str())["model"]["vocab"], strict=True)
    codes, offsets = _to_code_points(vocabulary)
    slots = 1 << len(codes).bit_length()
    keys, pieces = np.zeros(slots, np.uint64), np.full(slots, -1, np.int32)
    index_pieces(codes, offsets, keys, pieces)

    def normalise_character(character: str) -> str:
        if unicodedata.category(character) in ("Cs", "Co", "Cn"):  # surrogate, private or unassigned
            return character
        return "".join(chr(SPACE) if c.isspace() else c for c in tokenizer.normalizer.normalize_str(character))

    spellings, starts = _to_code_points([normalise_character(chr(code)) for code in range(sys.maxunicode + 1)])
    return {
        "keys": keys,
        "pieces": pieces,
        "scores": np.array(scores, np.float32),
        "spellings": spellings,
        "starts": starts,
    }


def _to_code_points(texts: Sequence[str]) -> tuple[CodePoints, IntArray]:
    codes = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
    return codes, np.cumsum([0, *map(len, texts)], dtype=np.int64)
