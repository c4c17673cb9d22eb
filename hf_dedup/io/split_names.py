"""Decide from the name of a file, directory, sheet or split whether it holds training or evaluation rows."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

# Matches gsm8k_test, test2, devset, testmini and devtest, but not testimonials, values, devices or latest.
SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:dev(?=test))?(?P<word>train|test|validation|valid|val|dev|eval|h[eo]ld[-_ ]?out)"
    r"(?:(?<=test)[ab]|(?P<inflection>(?<=test)s|(?<=eval)s|ing|uation))?"
    r"(?P<noun>set|data(?:set)?|mini|split)?(?![a-z])"
    r"|(?P<chinese>训练|测试|验证|开发|评测|评估|留出)(?:(?P<chinese_noun>集)|数据|(?<=^..)(?![^\W\d_]))"
)
CHINESE_WORDS = {
    "训练": "train", "测试": "test", "验证": "validation", "开发": "dev", "评测": "eval", "评估": "eval",
    "留出": "holdout",
}  # fmt: skip
# Topics that end in a split word, and that need no question to the user: web_dev, unit_tests, form_validation.
COMMON_TOPIC = re.compile(
    r"(?<![a-z])(?:(?:web|game|app|software|mobile|front_?end|back_?end|full_?stack|android|ios|self|personal|career)"
    r"[-_ ]dev"
    r"|(?:unit|integration|pen|penetration|software|load|stress|blood|a_?b|turing|personality)[-_ ]test(?:s|ing)?"
    r"|(?:form|input|schema)[-_ ]validation|self[-_ ]eval(?:uation)?)(?![a-z])"
    r"|(?:(?:软件|游戏|前端|后端|网站|应用)开发|(?:单元|软件|渗透|压力|性格)测试|(?:风险|绩效)评估)数据"
)
# A word that describes a split without turning its name into a topic: test_hard, dev_v2, test_zh.
QUALIFIER = re.compile(
    r"\w*\d\w*|[a-z]|en|zh|cn|of|part|shard|sets?|data(set)?|split|mini|small|tiny|full|all|final|new|old|raw|clean(ed)?"
    r"|easy|hard|public|private|hidden|(un)?seen|ood|iid|(mis)?matched|(un)?labell?ed|数据|集|"
)
UNCERTAIN_NAME = re.compile(r"bench(marks?)?|unseen|ood|tst|gold(en)?[-_ ]?set")
WORD_SEPARATOR = re.compile(r"[\W_]+")


class Split(NamedTuple):
    name: str  # train, test, dev and so on; if `is_ambiguous`, the name in question
    is_ambiguous: bool = False


def find_split_words(name: str, sibling_names: Iterable[str] = ()) -> list[str]:
    """Return the splits that `name` mentions, in English.

    A common topic such as `web_dev` mentions one only if `sibling_names` has its `web_train`.

    >>> find_split_words("gsm8k_testset"), find_split_words("web_dev"), find_split_words("web_dev", ["web_train"])
    (['test'], [], ['dev'])
    """
    name = name.lower()
    if COMMON_TOPIC.search(name) and _to_training_name(name) not in _get_training_names(sibling_names):
        name = COMMON_TOPIC.sub("", name)
    return list(map(_get_word, SPLIT_WORD.finditer(name)))


def is_eval_split_name(name: str, sibling_names: Iterable[str] = ()) -> bool:
    """Return whether the part called `name` is an evaluation split.

    A name that also says `train`, as `human_eval_train` does, must start with its evaluation word.
    """
    words = find_split_words(name, sibling_names)
    return bool(words) and words[0] != "train" and ("train" not in words or bool(SPLIT_WORD.match(name.lower())))


def classify_names(names: Iterable[str]) -> dict[str, Split | None]:
    """Map each of `names`, which are siblings, to the split that it stands for, or to None if it mentions none.

    >>> classify_names(["train", "test_v2", "test_generation", "chat"])
    ... # doctest: +NORMALIZE_WHITESPACE
    {'train': Split(name='train', is_ambiguous=False), 'test_v2': Split(name='test', is_ambiguous=False),
     'test_generation': Split(name='test_generation', is_ambiguous=True), 'chat': None}
    """
    names = list(names)
    training_names = _get_training_names(names)
    return {name: _classify_name(name, training_names) for name in names}


def classify_paths(paths: Sequence[Sequence[str]]) -> list[Split]:
    """Return the split of each path, given as its components. The last component that is unambiguous decides."""
    splits_by_name = classify_names({component for path in paths for component in path})

    def classify_path(path: Sequence[str]) -> Split:
        splits = [split for component in reversed(path) if (split := splits_by_name[component])]
        return min(splits, key=lambda split: split.is_ambiguous, default=Split("train"))

    return list(map(classify_path, paths))


def _classify_name(name: str, training_names: set[str]) -> Split | None:
    text, ambiguous = name.lower(), Split(name, is_ambiguous=True)
    has_training_split = _to_training_name(text) in training_names
    if not has_training_split:
        text = COMMON_TOPIC.sub("", text)
    if not (matches := list(SPLIT_WORD.finditer(text))):
        return ambiguous if UNCERTAIN_NAME.fullmatch(text) else None
    last_match, words = matches[-1], list(map(_get_word, matches))
    if "train" in words:
        has_only_split_words = not _has_topic(SPLIT_WORD.sub("", text))  # train_val
        return (
            ambiguous
            if set(words) != {"train"} and (has_only_split_words or is_eval_split_name(text))
            else Split("train")
        )
    split, prefix = Split(words[-1]), SPLIT_WORD.sub("", text[: last_match.start()])
    if has_training_split:
        return split
    if _has_topic(text[last_match.end() :]):  # test_generation, dev_ops
        return ambiguous
    is_plain_test = last_match["word"] in ("test", "valid") and not last_match["inflection"]
    has_topic = _has_topic(prefix) or ("data" in prefix and not is_plain_test)  # data_validation, but not data_test
    if not has_topic or last_match["noun"] or last_match["chinese_noun"] or split.name in ("val", "holdout"):
        return split
    # After a topic, these words are also ordinary nouns: drug_testing, code_eval, driving_test. A plain `test` is a
    # split where the data is visibly organised by split.
    return split if is_plain_test and training_names else ambiguous


def _get_word(match: re.Match[str]) -> str:
    if match["chinese"]:
        return CHINESE_WORDS[match["chinese"]]
    return "holdout" if match["word"].endswith("out") else match["word"]


def _has_topic(text: str) -> bool:
    return not all(map(QUALIFIER.fullmatch, WORD_SEPARATOR.split(text)))


def _to_training_name(name: str) -> str:
    return SPLIT_WORD.sub("train", name.lower())


def _get_training_names(names: Iterable[str]) -> set[str]:
    """Return the normalised form of each name whose only split word is `train`."""
    return {
        _to_training_name(name) for name in names if set(map(_get_word, SPLIT_WORD.finditer(name.lower()))) == {"train"}
    }
