import random
from itertools import permutations

import numpy as np
import pyarrow as pa
import pytest

from hf_dedup import clean
from hf_dedup.layers.template import compute_template_keys, find_families, select_most_varied
from hf_dedup.settings import Settings
from hf_dedup.tables import FAMILIES
from hf_dedup.text.skeleton import compute_skeletons

PARCEL = "Parcel {} has left our depot and should reach {} within two working days, please keep your phone on."
PARCELS = [PARCEL.format(*filling) for filling in [(4410, "Leeds"), (913, "New York"), (68, "Riga")]]
SUBJECTS = "数学 物理 化学 生物 历史 地理 英语 语文 政治 音乐 美术 体育".split()  # noqa: SIM905
PASSAGE = (
    "The town library opened in 1911 in two rooms above a hardware shop. It moved to Mill Street after a flood, gained"
    " a children's wing in the sixties, and now lends tools and musical instruments as well as books."
)
CHINESE_PASSAGE = (
    "镇上的图书馆最早开在一家五金店楼上。洪水之后它搬到了磨坊街，后来增设了儿童阅览室，如今还出借工具和乐器。"
)
QUESTIONS = ["When did it open?", "Why did it move?", "What does it lend?", "Who runs the evening hours?"]


def find_in_texts(texts, **options):
    settings, array = Settings.from_options(**options), pa.array(texts, pa.large_string())
    ids, families = find_families(compute_skeletons(array, settings), array, settings)
    assert families.schema == FAMILIES
    return ids.tolist(), families.to_pylist()


def make_words(generator, count):
    return ["".join(generator.choices("bcdfgklmnprvz", k=7)) for _ in range(count)]


def make_template_rows(seed):
    """Return shuffled rows of 30 templates and of free text, and each row's template."""
    generator, rows = random.Random(seed), []
    vocabulary = make_words(generator, 400)
    for template in range(30):
        frame = generator.choices(vocabulary, k=generator.randint(12, 90))
        slots = generator.sample(range(0, len(frame), 2), generator.randint(1, len(frame) // 4))
        for _ in range(generator.choice([3, 4, 15, 60])):
            rows.append(
                (
                    " ".join(
                        make_words(generator, 1)[0] if position in slots else w for position, w in enumerate(frame)
                    ),
                    template,
                )
            )
    rows += [(" ".join(generator.choices(vocabulary, k=generator.randint(1, 60))), -1) for _ in range(500)]
    generator.shuffle(rows)
    return [text for text, _ in rows], [template for _, template in rows]


def test_family_has_its_leader_pattern_and_fillings():
    ids, [family] = find_in_texts(["Something else entirely.", *PARCELS])
    assert ids == [-1, 0, 0, 0]
    assert (family["template_id"], family["leader"], family["size"]) == (0, 1, 3)
    assert family["pattern"] == PARCEL.format("▁", "▁")
    assert family["slots"] == [["4410", "913", "68"], ["Leeds", "New York", "Riga"]]
    assert family["name"] == "parcel depot within"


def test_short_frame_needs_ten_rows():
    texts = [f"老师，我{subject}成绩上不去" for subject in SUBJECTS]
    ids, [family] = find_in_texts(texts)
    assert (ids, family["pattern"]) == ([0] * 12, "老师，我▁成绩上不去")
    assert find_in_texts(texts[:4])[1] == []


@pytest.mark.parametrize("frame", ["What is {} + {}?", "{}×{}", "第{}章共有{}页"])
@pytest.mark.parametrize("threshold", [0.55, 1])
def test_rows_that_differ_only_in_numbers_are_a_family(frame, threshold):
    ids, [family] = find_in_texts([frame.format(n, n + 1) for n in (1, 2, 3)], template_threshold=threshold)
    assert (ids, family["pattern"]) == ([0, 0, 0], frame.format("▁", "▁"))


def test_long_frame_with_one_slot_is_a_family():
    ids, [family] = find_in_texts([f"Dear {name},\n{PASSAGE}" for name in ("Ana Ruiz", "Tom Bell", "Wei Chen")])
    assert (ids, family["pattern"]) == ([0, 0, 0], f"Dear ▁,\n{PASSAGE}")


@pytest.mark.parametrize(
    "texts",
    [
        pytest.param([], id="no rows"),
        pytest.param(["", "", "", " "], id="blank rows"),
        pytest.param(PARCELS[:2], id="two rows"),
        pytest.param(PARCELS[:1] * 12, id="one text"),
        pytest.param([str(number) for number in range(20)], id="bare numbers"),
        pytest.param(["好吃", "很好吃", "好吃啊", "真好吃", "非常好吃", "好吃好吃"], id="short reviews"),
        pytest.param([f"What is {word}?" for word in make_words(random.Random(0), 50)], id="a generic question"),
        pytest.param([f"什么是{subject}？" for subject in SUBJECTS], id="a generic Chinese question"),
        pytest.param([f"{question}\n{PASSAGE}" for question in QUESTIONS], id="questions before a passage"),
        pytest.param([f"{PASSAGE} Question: {question}" for question in QUESTIONS], id="questions after it"),
        pytest.param(
            [CHINESE_PASSAGE + question for question in ("它最早在哪里？", "为什么要搬家？", "现在能借什么？")],
            id="questions on a Chinese passage",
        ),
        pytest.param(
            [
                f"The old coastal railway ran from {a} through {b} to {c} until the storm closed its last tunnel."
                for a, b, c in permutations(["Aston", "Bray", "Corby"])
            ],
            id="reordered words",
        ),
    ],
)
def test_rows_without_a_template_are_not_a_family(texts):
    assert find_in_texts(texts) == ([-1] * len(texts), [])


def test_distinct_requests_after_one_long_instruction_are_not_a_family():
    generator = random.Random(2)
    instruction = " ".join(make_words(generator, 600))
    assert (
        find_in_texts(
            [f"{instruction}: {' '.join(make_words(generator, generator.randint(3, 12)))}" for _ in range(200)]
        )[1]
        == []
    )


@pytest.mark.parametrize(
    ("instruction", "requests"),
    [
        (f"{PASSAGE} With that in mind, ", ("how do I {} a {}", "where is my {} of {}", "is it {} to be {}")),
        (f"{CHINESE_PASSAGE}请回答，", ("怎样学好{}和{}", "我的{}不如{}", "{}比{}难在哪")),
    ],
)
def test_requests_that_continue_the_instruction_sentence_are_not_a_family(instruction, requests):
    generator = random.Random(8)
    nouns = make_words(generator, 12) if instruction.isascii() else SUBJECTS
    texts = [instruction + request.format(*generator.sample(nouns, 2)) for _ in range(10) for request in requests]
    ids, _ = find_in_texts(texts)
    assert all(len({row % 3 for row, n in enumerate(ids) if n == family}) == 1 for family in set(ids) - {-1})


@pytest.mark.parametrize("seed", range(3))
def test_generated_families_are_found_and_numbered_by_first_member(seed):
    texts, expected_templates = make_template_rows(seed)
    numbers = {template: n for n, template in enumerate(dict.fromkeys(t for t in expected_templates if t >= 0))}
    ids, families = find_in_texts(texts)
    assert ids == [numbers.get(template, -1) for template in expected_templates]
    assert [(f["leader"], f["size"]) for f in families] == [(ids.index(n), ids.count(n)) for n in range(30)]


def test_result_does_not_depend_on_threads_or_chunks(monkeypatch):
    texts, _ = make_template_rows(3)
    expected, chunks = find_in_texts(texts), pa.chunked_array([texts[:100], [], texts[100:]], pa.large_string())
    monkeypatch.setenv("HF_DEDUP_THREADS", "1")
    ids, families = find_families(compute_skeletons(chunks, Settings()), chunks, Settings())
    assert (ids.tolist(), families.to_pylist()) == expected


def test_higher_threshold_puts_fewer_rows_in_families():
    texts, _ = make_template_rows(4)
    members = [sum(n >= 0 for n in find_in_texts(texts, template_threshold=t)[0]) for t in (0, 0.55, 0.8, 0.9, 1)]
    assert members == sorted(members, reverse=True)
    assert members[1] > members[3] > members[4] == 0


def test_families_do_not_chain_through_small_edits():
    generator = random.Random(5)
    words, texts = make_words(generator, 20), []
    for step in range(300):
        words[step * 7 % 20] = make_words(generator, 1)[0]
        texts.append(" ".join(words))
    ids, _ = find_in_texts(texts, template_threshold=0.3)
    members = [[set(t.split()) for t, n in zip(texts, ids, strict=True) if n == family] for family in set(ids) - {-1}]
    assert members
    assert all(set.intersection(*family) for family in members)


def test_template_with_30000_fillings_is_one_family():
    names = make_words(random.Random(6), 30_000)
    ids, [family] = find_in_texts([PARCEL.format(number, name) for number, name in enumerate(names)])
    assert (set(ids), family["size"], family["pattern"]) == ({0}, 30_000, PARCEL.format("▁", "▁"))


def test_masks_allow_long_fillings():
    generator = random.Random(7)
    texts = [f"{text} See https://{'/'.join(make_words(generator, 9))}" for text in PARCELS]
    assert find_in_texts(texts)[1] == []
    assert find_in_texts(texts, masks=[r"https://\S+"])[0] == [0, 0, 0]


def test_pattern_has_one_marker_per_slot():
    [family] = find_in_texts([f"▁ {text}" for text in PARCELS])[1]
    assert family["pattern"].count("▁") == len(family["slots"]) == 2


def test_template_keys_depend_on_one_row_only():
    texts = pa.array([*PARCELS, "Unrelated words here"])
    keys = compute_template_keys(texts)
    assert (compute_template_keys(texts[1:2])[:, 0] == keys[:, 1]).all()
    assert (keys[:, 0] == keys[:, 2]).any()
    assert not (keys[:, 0] == keys[:, 3]).any()
    assert compute_template_keys(texts[:0]).shape == (len(keys), 0)


def test_select_most_varied_keeps_the_leader_and_rows_with_new_words():
    rows = pa.array(["a b", "free", "a b", "a c", "x y", "a d e", "x y", "x z"])
    ids = np.array([0, -1, 0, 0, 1, 0, 1, 1])
    assert np.flatnonzero(select_most_varied(rows, ids, 1)).tolist() == [0, 1, 4]
    assert np.flatnonzero(select_most_varied(rows, ids, 2)).tolist() == [0, 1, 4, 5, 7]
    assert select_most_varied(rows, ids, 9).all()
    assert select_most_varied(rows, np.full(8, -1), 1).all()


def test_family_members_are_dropped_only_above_max_per_template():
    def get_verdicts(**options):
        return clean(PARCELS, layers=["exact", "template"], **options).scored["verdict"][:]

    assert get_verdicts() == ["keep"] * 3
    assert get_verdicts(max_per_template=2) == ["keep", "keep", "drop"]
