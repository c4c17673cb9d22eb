from unittest.mock import Mock

import pytest

from hf_dedup.encoders import ENGLISH, MULTILINGUAL, STATIC, load_encoder
from hf_dedup.encoders.sources import locate_model
from hf_dedup.encoders.tokenization import ModelTokenizer, load_tokenizer


@pytest.fixture(params=[ENGLISH, MULTILINGUAL])
def model_tokenizer(request):
    return ModelTokenizer(load_tokenizer(locate_model(request.param).directory / "tokenizer.json"), 128)


def test_ids_are_those_of_the_whole_text_cut_at_the_window(model_tokenizer, texts):
    texts += ["internationalisation " * 500, ("far" + " " * 40) * 300, "一二三四五六七" * 900]
    ids = model_tokenizer.encode_texts(texts)
    model_tokenizer.tokenizer.enable_truncation(128)
    assert ids == [encoding.ids for encoding in model_tokenizer.tokenizer.encode_batch(texts)]


def test_only_a_prefix_of_a_huge_text_is_tokenised(model_tokenizer):
    model_tokenizer.tokenizer = Mock(wraps=model_tokenizer.tokenizer)
    huge = [piece * 10_000_000 for piece in ("a", " ", "字", "a ")]
    assert model_tokenizer.reads(huge) == [False] * 4
    assert (
        max(len(text) for call in model_tokenizer.tokenizer.encode_batch_fast.call_args_list for text in call.args[0])
        < 10_000
    )


@pytest.mark.parametrize(
    ("model", "text", "read"),
    [
        (ENGLISH, "A plain question?", True),
        (ENGLISH, "the " * 254, True),
        (ENGLISH, "the " * 255, False),
        (ENGLISH, "What does 饕餮 mean?", False),
        (ENGLISH, "It was 👎", False),
        (ENGLISH, "Really ⸮", True),
        (MULTILINGUAL, "饕餮是什么意思？", True),
        (MULTILINGUAL, "What is 𓀀?", False),
        (STATIC, "饕餮是什么意思？", True),
        (STATIC, "What is 𓀀?", False),
        (STATIC, "the " * 513, False),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_text_is_read_unless_it_passes_the_window_or_the_vocabulary(model, text, read):
    assert load_encoder(model, "cpu").reads(["yes", text, ""]).tolist() == [True, read, True]


@pytest.mark.parametrize("model", [ENGLISH, STATIC])
def test_odd_texts_and_no_texts_are_encoded(model):
    encoder = load_encoder(model, "cpu")
    assert encoder.encode([]).shape == (0, encoder.dimension)
    assert encoder.reads([]).shape == (0,)
    assert encoder.encode(["half \ud83d a pair", "a\0b", "x " * 5_000_000]).any(axis=1).all()
