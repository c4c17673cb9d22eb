import random
import sys

import numpy as np
from model2vec import StaticModel

from hf_dedup.encoders import ENGLISH, MULTILINGUAL, STATIC, load_encoder
from hf_dedup.encoders.sources import locate_model
from hf_dedup.encoders.static import _to_code_points
from hf_dedup.encoders.tokenization import load_tokenizer
from hf_dedup.kernels import pieces


def test_the_kernels_give_the_tokens_and_vectors_of_the_libraries(texts):
    texts += ["Ｆｕｌｌ　width… ½ cup", "  tabs\tand\r\nbreaks  ", "cafe\u0301 naïve Привет مرحبا こんにちは 한국어 🙂"]
    encoder = load_encoder(STATIC)
    static, tokenizer = encoder.implementation, load_encoder(MULTILINGUAL, "cpu").implementation.tokenizer.tokenizer
    expected = [encoding.ids for encoding in tokenizer.encode_batch(texts, add_special_tokens=False)]
    ids, offsets = static.tokenize(texts)
    assert [part.tolist() for part in np.split(ids, offsets[1:-1])] == expected
    table, weights = static.arrays["embeddings"], static.arrays["weights"]
    sums = np.array([weights[row[:512]] @ table[row[:512]] for row in expected])
    np.testing.assert_allclose(
        encoder.encode(texts) * np.linalg.norm(sums, axis=1)[:, None], sums, atol=1e-3, rtol=1e-3
    )


def test_the_kernels_stay_within_their_arrays_on_random_text(monkeypatch):
    """Run as plain Python, where NumPy checks every index."""
    for step in (pieces._find_prefix_slot, pieces._extend_hash):
        monkeypatch.setattr(pieces, step.__name__, step.py_func)
    rng, arrays = random.Random(0), load_encoder(STATIC).implementation.arrays
    letters = ["a", " ", "▁", "\0", "ﷺ", "¨", "字", "\ud800", "\u0301", chr(sys.maxunicode)]
    for _ in range(150):
        texts = ["".join(rng.choices(letters, k=rng.randrange(6))) for _ in range(rng.randint(1, 3))]
        with np.errstate(over="ignore"):
            normalised = pieces.normalise_code_points.py_func(
                *_to_code_points(texts), arrays["spellings"], arrays["starts"]
            )
            ids, offsets = pieces.segment_texts.py_func(*normalised, arrays["keys"], arrays["pieces"], arrays["scores"])
        assert len(offsets) == len(texts) + 1
        assert len(pieces.pool_vectors.py_func(ids, offsets, 1, arrays["embeddings"], arrays["weights"])) == len(texts)


def test_static_vectors_put_a_rewording_over_the_threshold_and_another_subject_under():
    encoder = load_encoder(STATIC)
    question, *others = encoder.encode(["How can I learn to cook?", "How do I learn cooking?", "How can I sell a car?"])
    reworded, unrelated = np.vecdot(others, question)
    assert reworded > encoder.threshold > unrelated


def test_a_model2vec_directory_gives_the_vectors_of_its_library(tmp_path, texts):
    tokenizer = load_tokenizer(locate_model(ENGLISH).directory / "tokenizer.json")
    tokenizer.no_padding()
    table = np.random.default_rng(0).normal(size=(tokenizer.get_vocab_size(), 16)).astype(np.float32)
    model = StaticModel(table, tokenizer, normalize=True)
    model.save_pretrained(tmp_path)
    encoder = load_encoder(tmp_path)
    assert (encoder.backend, encoder.dimension) == ("model2vec", 16)
    np.testing.assert_allclose(encoder.encode(texts), model.encode(texts), atol=1e-6)
    assert encoder.reads(["plain", "饕餮", "the " * 513]).tolist() == [True, False, False]
