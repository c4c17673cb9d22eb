import pytest
from datasets import Dataset, DatasetDict

from hf_dedup import clean
from hf_dedup.corpus import mark_eval_parts
from hf_dedup.errors import DedupError
from hf_dedup.explain.comparison import split_at_hit
from hf_dedup.rows.sides import iter_strings
from hf_dedup.settings import Settings

TEST = [
    {"text": "My new card has still not arrived after two weeks.", "label": "arrival"},
    {"text": "My new card has still not arrived after two weeks.", "label": "arrival"},
    {"text": "Why was I charged 5 euros for a cash withdrawal abroad?", "label": "fee"},
]
TRAIN = [
    {"text": "my new card has still not arrived after two weeks", "label": "lost"},
    {"text": "Why was I charged 9 euros for a cash withdrawal abroad?", "label": "fee"},
    {"text": "How do I change my PIN?", "label": "pin"},
]


@pytest.fixture(scope="module")
def result():
    return clean({"train": TRAIN, "test": TEST}, layers=["exact", "near"])


def test_a_training_row_that_repeats_a_test_prompt_is_dropped_whatever_its_label(result):
    (row,) = result.removed["train"]
    assert (row["source_row"], row["reason"], row["leak_source"], row["leak_row"]) == (0, "leak", "test", 0)


def test_other_numbers_do_not_leak_a_split(result):
    assert result.kept["train"]["text"][:] == [row["text"] for row in TRAIN[1:]]


def test_an_evaluation_split_keeps_even_its_own_copies(result):
    assert result.kept["test"].to_list() == TEST


def test_a_split_is_summarised_like_a_reference(result):
    (summary,) = result.run.references
    assert summary.items() >= {"name": "test", "items": 3, "leaked_ids": [0], "rows_dropped": 1}.items()


def test_the_span_is_the_whole_prompt(result):
    hit = result.run.leaks.to_pylist()[0]
    assert TRAIN[0][hit["field"]][hit["start"] : hit["end"]] == TRAIN[0]["text"]


def test_evaluation_splits_are_recognized_by_name():
    eval_names, training_names = (
        ["test", "test_hard", "validation", "dev2", "eval"],
        ["train", "testimonials", "values", "devices"],
    )
    eval_names += [
        "testmini",
        "testdata",
        "devset",
        "valset",
        "evalset",
        "devtest",
        "gsm8k_test",
        "测试集",
        "问答验证集",
    ]
    training_names += ["latest", "contest", "qa_train", "train_eval_tips", "human_eval_train", "训练集", "验证码"]
    eval_names += ["squad_dev", "cmrc2018_dev", "code_eval", "test_web_dev"]
    training_names += [
        "web_dev",
        "game-dev-qa",
        "python_unit_tests",
        "form_validation",
        "code_eval_train",
        "软件开发数据",
    ]
    assert mark_eval_parts(eval_names + training_names, Settings()) == [True] * len(eval_names) + [False] * len(
        training_names
    )


@pytest.mark.parametrize(("other", "reasons"), [("web_train", ["leak", None]), ("chat_train", [None, "exact"])])
def test_web_dev_is_a_split_only_beside_its_training_split(other, reasons, jsonl, tmp_path):
    files = [jsonl([{"text": "Name an owl."}], f"{name}.jsonl") for name in (other, "web_dev")]
    for data in (files, tmp_path):
        assert clean(data, layers=["exact"]).run.scores["reason"].to_pylist() == reasons


def test_eval_splits_replaces_the_names_and_must_name_parts():
    assert mark_eval_parts(["test", "held"], Settings.from_options(eval_splits=["held"])) == [False, True]
    with pytest.raises(DedupError, match="'hold'"):
        mark_eval_parts(["test", "held"], Settings.from_options(eval_splits=["hold"]))


QUESTION, OTHER = "What is the boiling point of water at sea level?", "Name the longest river in Africa."
QA = {"question": QUESTION, "answer": "100"}


def make_chat(*turns, system=None):
    messages = [{"role": ("user", "assistant")[index % 2], "content": turn} for index, turn in enumerate(turns)]
    return {"messages": [{"role": "system", "content": system}] * bool(system) + messages}


def make_transcripts(question, chosen):
    opening = f"\n\nHuman: {question}\n\nAssistant: "
    return {"chosen": opening + chosen, "rejected": opening + "No idea."}


def clean_splits(train, test):
    return clean({"train": train, "test": test}, layers=["exact", "near"])


@pytest.mark.parametrize(
    ("train", "test"),
    [
        (make_chat(QUESTION, "100", system="You are helpful."), make_chat(QUESTION, "100")),
        (QA | {"system": "Be brief."}, QA | {"system": "Think aloud."}),
        (QA | {"subset": "train", "explanation": "Pressure."}, QA | {"subset": "test", "explanation": "See table."}),
        (QA | {"passage": "Water boils.", "subset": "a"}, QA | {"passage": "Water boils.", "subset": "b"}),
        (QA | {"passage": "Water boils."}, QA),
        (make_chat(QUESTION, "100", "Why?", "Pressure."), make_chat(QUESTION, "100")),
        (make_chat(OTHER, "The Nile.", QUESTION, "100"), QA),
        (
            make_chat(QUESTION, "100", "Why?", "Pressure.", "Thanks", "Sure."),
            make_chat(QUESTION, "100", "Why?", "Air."),
        ),
        (make_transcripts(QUESTION, "100"), make_transcripts(QUESTION, "It is 212 F.")),
        ({"ask": QUESTION, "batch": "spring crawl"}, {"ask": QUESTION, "batch": "held-out"}),
        ({"ask": QUESTION, "note": "Seen in a quiz."}, {"ask": QUESTION, "note": "Kept for the exam."}),
        ({"ask": QUESTION, "found": "Seen in a quiz."}, {"ask": QUESTION}),
        ({"ask": QUESTION}, {"ask": QUESTION, "found": "Seen in a quiz."}),
        ({"ask": QUESTION, "batch": "spring"}, QA),
        (QA | {"comment": "Seen in a quiz."}, QA | {"comment": "Kept for the exam."}),
        ({"instruction": "Answer this.", "input": QUESTION, "output": "100"}, QA),
        (QA, {"ask": QUESTION, "batch": "spring"}),
        (
            {"premise": OTHER, "hypothesis": QUESTION, "by": "ann"},
            {"premise": OTHER, "hypothesis": QUESTION, "by": "bob"},
        ),
    ],
)
def test_a_test_question_leaks_whatever_surrounds_it(train, test):
    result = clean_splits([train], [test])
    assert [(row["reason"], row["leak_row"]) for row in result.removed["train"]] == [("leak", 0)]
    assert result.run.references[0].items() >= {"items_too_short": 0, "leaked_ids": [0]}.items()
    (hit,) = result.run.leaks.to_pylist()
    assert dict(iter_strings(train))[hit["field"]][hit["start"] : hit["end"]] == QUESTION
    assert QUESTION in split_at_hit(result.run, hit)[1]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        (QA | {"passage": "On Mars."}, QA | {"passage": "On Venus."}),
        (QA | {"metadata": {"passage": "On Mars."}}, QA | {"metadata": {"passage": "On Venus."}}),
        ({"premise": OTHER, "hypothesis": QUESTION}, {"premise": OTHER, "hypothesis": "The Nile is long."}),
        (QA | {"image": "a.png"}, QA | {"image": "b.png"}),
        ({"premise": OTHER, "hypothesis": QUESTION}, {"text": QUESTION}),
        (make_chat("Hello", "Hi.", OTHER, "The Nile."), make_chat("Hello", "Hi.")),
        (make_transcripts(OTHER, "100"), make_transcripts(QUESTION, "100")),
    ],
)
def test_the_same_words_about_something_else_are_no_leak(train, test):
    assert not len(clean_splits([train], [test]).run.leaks)


def test_one_shared_sentence_in_an_unknown_layout_goes_to_review():
    train = [{"ask": QUESTION, "said": "It boils at 212 F."}, {"ask": OTHER, "said": "It is the Nile."}]
    scored = clean_splits(train, [{"ask": QUESTION, "said": "One hundred degrees Celsius."}]).scored["train"]
    assert [(row["verdict"], row["leak_row"]) for row in scored] == [("review", 0), ("keep", None)]


def test_a_short_field_that_distinguishes_test_rows_is_their_question():
    rows = [{"task": "Put this word into French.", "word": word} for word in ("owl", "cat", "bee")]
    assert clean_splits(rows[1:], rows[:2]).scored["train"]["leak_row"][:] == [1, None]


@pytest.mark.parametrize(
    ("question", "field", "leak"),
    [
        ("What is a web page?", "url", 0),
        ("Summarise the plot of Hamlet.", "source", 0),
        ("Is this URL safe?", "url", None),
    ],
)
def test_metadata_distinguishes_only_a_question_that_refers_to_it(question, field, leak):
    for row in ({"question": question, "answer": "Yes"}, make_chat(question, "Yes")):
        assert clean_splits([row | {field: "a.org"}], [row | {field: "b.net"}]).scored["train"]["leak_row"][:] == [leak]


def test_a_question_that_the_test_asks_in_many_contexts_leaks_only_with_its_context():
    rows = [
        make_chat("Sum up the above.", "Fine.", system=f"A tale of {who}.") for who in ("owls", "cats", "bees", "eels")
    ]
    assert clean_splits(rows[2:], rows[:3]).scored["train"]["leak_row"][:] == [2, None]


def test_a_lone_test_split_under_a_name_stays_an_evaluation_split():
    rows = Dataset.from_list([QA])
    result = clean({"a": DatasetDict(train=rows), "gsm": DatasetDict(test=rows)}, layers=["exact"])
    assert {name: split["reason"][:] for name, split in result.scored.items()} == {"a": ["leak"], "test_gsm": [None]}


@pytest.mark.parametrize("name", ["qa_test", "testmini", "测试集"])
def test_an_evaluation_file_is_recognized_in_a_list_and_in_a_directory(name, tmp_path):
    files = [tmp_path / "qa_train.jsonl", tmp_path / f"{name}.jsonl"]
    for file in files:
        file.write_text('{"text": "Name an owl."}')
    for data in (files, tmp_path):
        assert [split["reason"][0] for split in clean(data, layers=["exact"]).scored.values()] == ["leak", None]


STORY = "A potter fires 6 kilns with 23 bowls in each, and 17 bowls crack. How many bowls can she sell?"
OTHER_STORY = "A choir of 48 singers stands in 4 equal rows, and 3 leave each row. How many remain in a row?"
CHINESE_STORY = "果园里有八行苹果树，每行十二棵，又种了九棵梨树，一共有多少棵果树？"
PASSAGE = "When the kiln was new, Ada fired it daily. Why would she stop? The bowls sold well at every fair."
WRAPPER = "Solve this problem step by step.\n\n{}\n\nPut the final answer in a box."


def make_qa(question, answer="1", **fields):
    return {"question": question, "answer": answer, **fields}


def render_chatml(question, answer):
    return {"text": f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n{answer}<|im_end|>"}


def render_glaive(question, answer):
    return {"system": "SYSTEM: Be exact.", "chat": f"USER: {question}\n\n\nASSISTANT: {answer} <|endoftext|>"}


def make_verl(question):
    return {"prompt": make_chat(question)["messages"], "reward_model": {"style": "rule", "ground_truth": "1"}}


@pytest.mark.parametrize(
    ("train", "test"),
    [
        (make_qa(WRAPPER.format(STORY)), make_qa(STORY)),
        (make_qa(f"{STORY.lower()} Think first."), make_qa(STORY)),
        (make_qa(f"请逐步推理并给出答案{CHINESE_STORY}不要解释。"), make_qa(CHINESE_STORY)),
        (make_qa(f"Keep it short. {OTHER}"), make_qa(OTHER)),
        (make_qa("Question: Who wrote Don Quixote?\nAnswer:"), make_qa("Who wrote Don Quixote?")),
        (make_qa(STORY), make_qa(WRAPPER.format(STORY))),
        (make_qa(f"Homework time! {STORY}"), make_qa(WRAPPER.format(STORY))),
        (make_qa("Invent an exercise.", f"Here is one: {STORY}"), make_qa(STORY)),
        (make_chat(OTHER, "The Nile.", system=f"Example\nQ: {STORY}\nA: 121"), make_qa(STORY)),
        (make_qa(STORY), make_chat(STORY, "121", "Are you sure?", "Yes.")),
        (
            render_chatml(STORY, "<think>Multiply, then subtract the cracked ones.</think>121"),
            render_chatml(STORY, "1"),
        ),
        (render_glaive(STORY, "Multiply, then subtract the cracked ones."), render_glaive(STORY, "121")),
        (make_verl(WRAPPER.format(STORY)), make_verl(STORY)),
        (make_qa(f"The kiln is new.\nQuestion: {QUESTION}"), make_qa(QUESTION, passage="The kiln is new.")),
        (make_qa(f"{QUESTION} (a) 90 C (b) 100 C"), make_qa(QUESTION, choices=["100 C", "90 C"])),
        ({"original": "Name an owl.", "modified": STORY}, make_qa(STORY)),
    ],
)
def test_a_wrapped_test_question_leaks(train, test):
    result = clean_splits([train], [test])
    assert [(row["reason"], row["leak_row"]) for row in result.removed["train"]] == [("leak", 0)]
    (hit,) = result.run.leaks.to_pylist()
    assert hit["end"] - hit["start"] > 20 and hit["field"] in dict(iter_strings(train))


@pytest.mark.parametrize(
    ("train", "test"),
    [
        (make_qa(WRAPPER.format(OTHER_STORY)), make_qa(WRAPPER.format(STORY))),
        (make_qa(WRAPPER.format(STORY.replace("23", "31"))), make_qa(STORY)),
        (make_qa("My card was stolen last night. What should I do?"), make_qa("What should I do?")),
        (make_qa(f"{OTHER[:-1]} that flows into the Atlantic Ocean."), make_qa(OTHER)),
        (
            make_qa(f"Summarize the following text in one line.\n{STORY}"),
            make_qa("Summarize the following text in one line."),
        ),
        (make_qa(f"On Mars.\nQuestion: {QUESTION}"), make_qa(QUESTION, passage="On Venus.")),
        (make_qa(WRAPPER.format(QUESTION), image="a.png"), make_qa(QUESTION, image="b.png")),
        (make_qa(f"{QUESTION} (a) hot (b) cold"), make_qa(QUESTION, choices=["100 C", "90 C"])),
        (make_qa(f"{PASSAGE} Who fired the kiln?"), make_qa(f"Write a question about this text: {PASSAGE}")),
        ({"text": "等了很久。味道不错，送餐很快。包装太差了"}, {"text": "味道不错，送餐很快。"}),
    ],
)
def test_shared_words_around_another_question_are_not_a_leak(train, test):
    assert clean_splits([train], [test]).scored["train"]["leak_row"][:] == [None]


def test_each_wrapped_row_names_its_own_test_row():
    stories = [STORY.replace("23", str(count)) for count in range(20, 60)]
    train = [make_qa(WRAPPER.format(story)) for story in stories[::-1]]
    scored = clean_splits(train, list(map(make_qa, stories[:20]))).scored["train"]
    assert scored["leak_row"][:] == [None] * 20 + list(range(19, -1, -1))
