import subprocess
import sys
import threading

import jieba
import pytest
import rjieba

from hf_dedup import DedupError
from hf_dedup.settings import Settings
from hf_dedup.text.words import get_segmenter, get_segmenter_identity

SENTENCE = "我想买云朵猫窝"


def segment_text(text, **options):
    return get_segmenter(Settings.from_options(**options))(text)


def get_identity(**options):
    return get_segmenter_identity(Settings.from_options(**options))


@pytest.fixture
def dictionary(tmp_path):
    path = tmp_path / "words.txt"
    path.write_text("\ufeff雲朵貓窩 100000 n\r\n\n别的词\n想买 0\n", encoding="utf-8")
    return path


@pytest.mark.parametrize("tokenizer", [None, "jieba"])
def test_chinese_is_cut_into_words_and_other_alphabets_stay_whole(tokenizer):
    words = segment_text("我喜欢 café 和 Привет，真的", tokenizer=tokenizer)
    assert words == ["我", "喜欢", "café", "和", "Привет", "，", "真的"]


def test_other_text_is_cut_at_spaces_and_punctuation():
    assert segment_text("Don't pay 3.50, मुझे!") == ["Don't", "pay", "3.50", ",", "मुझे", "!"]


def test_text_without_chinese_loads_no_segmenter():
    script = (
        "import sys; from hf_dedup.settings import Settings; from hf_dedup.text.skeleton import compute_skeletons\n"
        "print(compute_skeletons(['Two cats'], Settings())[0], {'jieba', 'rjieba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "cat set()\n"


@pytest.mark.parametrize("tokenizer", [None, "jieba"])
def test_a_dictionary_applies_in_either_script_and_changes_nothing_global(tokenizer, dictionary, capfd):
    before = rjieba.cut(SENTENCE)
    assert "云朵猫窝" in segment_text(SENTENCE, tokenizer=tokenizer, dictionaries=[dictionary])
    assert "云朵猫窝" not in segment_text(SENTENCE, tokenizer=tokenizer)
    assert rjieba.cut(SENTENCE) == before
    assert "云朵猫窝" not in jieba.dt.FREQ
    assert not jieba.finalseg.Force_Split_Words
    assert capfd.readouterr().err == ""


def test_added_words_stay_whole_but_not_inside_other_words():
    words = segment_text("云朵猫窝 in new york, not renew yorkshire", words=["云朵猫窝", "New York"])
    assert words == ["云朵猫窝", "in", "new york", ",", "not", "renew", "yorkshire"]


@pytest.mark.parametrize("tokenizer", [None, "jieba"])
def test_search_mode_adds_the_parts_of_long_words(tokenizer):
    assert segment_text("中国科学院", tokenizer=tokenizer) == ["中国科学院"]
    assert {"科学", "中国科学院"} < set(segment_text("中国科学院", tokenizer=tokenizer, search_mode=True))


def test_own_jieba_tokenizer_is_used_and_identified_by_its_words(tmp_path):
    (tmp_path / "small.txt").write_text("我想 5\n", encoding="utf-8")
    own = jieba.Tokenizer(tmp_path / "small.txt")
    own.tmp_dir = tmp_path
    before = get_identity(tokenizer=own)
    own.add_word("买云朵猫窝", 100)
    assert segment_text(SENTENCE, tokenizer=own) == ["我想", "买云朵猫窝"]
    assert get_identity(tokenizer=own) != before


def test_a_function_may_be_given_or_named():
    assert segment_text("a-b c", tokenizer=lambda text: iter(text.split("-"))) == ["a", "b c"]
    assert segment_text("'a b' c", tokenizer="shlex:split") == ["a b", "c"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizer": "no_such_module:cut"}, "cannot import the tokenizer"),
        ({"tokenizer": "math:pi"}, "must be jieba"),
        ({"tokenizer": str.upper}, "list of strings"),
        ({"tokenizer": lambda text: [1, 2]}, "list of strings"),
        ({"tokenizer": str.split, "search_mode": True}, "search_mode needs jieba"),
        ({"tokenizer": str.split, "dictionaries": ["a.txt"]}, "built-in segmenters"),
        ({"dictionaries": ["missing.txt"]}, "cannot read the dictionary missing.txt"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(DedupError, match=message):
        segment_text("text", **options)


def test_an_edited_dictionary_changes_the_words_and_the_identity(dictionary):
    before = get_identity(dictionaries=[dictionary])
    assert get_identity(dictionaries=[dictionary]) == before
    assert "云朵猫窝" in segment_text(SENTENCE, dictionaries=[dictionary])
    dictionary.write_text("别的词\n", encoding="utf-8")
    assert "云朵猫窝" not in segment_text(SENTENCE, dictionaries=[dictionary])
    assert get_identity(dictionaries=[dictionary]) != before


def test_every_word_option_changes_the_identity():
    options = [{}, {"words": ["a"]}, {"stop_words": ["a"]}, {"search_mode": True}, {"tokenizer": "jieba"}]
    options += [{"tokenizer": lambda text, sign=sign: text.split(sign)} for sign in "-+"]
    assert len({get_identity(**each) for each in options}) == len(options)


def test_an_edited_tokenizer_module_changes_the_identity(tmp_path, monkeypatch):
    module = tmp_path / "house_words.py"
    module.write_text("def cut(text):\n    return text.split()\n")
    monkeypatch.syspath_prepend(tmp_path)
    before = get_identity(tokenizer="house_words:cut")
    assert get_identity(tokenizer="house_words:cut") == before
    module.write_text("def cut(text):\n    return text.split('-')\n")
    assert get_identity(tokenizer="house_words:cut") != before


def test_a_tokenizer_that_cannot_be_hashed_never_hits_a_cache():
    state = (threading.get_ident() for _ in "ab")  # a generator does not pickle

    def tokenizer(text):
        return [text, str(state)]

    assert get_identity(tokenizer=tokenizer) != get_identity(tokenizer=tokenizer)
