import json
import re
import shlex
import zipfile

import huggingface_hub
import pytest
from datasets import Dataset, DatasetDict
from datasets.exceptions import DatasetNotFoundError
from huggingface_hub.errors import GatedRepoError
from huggingface_hub.utils import httpx
from typer.testing import CliRunner

from hf_dedup import clean
from hf_dedup.cli import app
from hf_dedup.errors import DedupError
from hf_dedup.leaks.references import BENCHMARKS, load_references
from hf_dedup.settings import Settings

QUESTION, OTHER = "Which gas do the leaves of a beech absorb in daylight?", "Which metal is liquid at room temperature?"
CHOICES = ["pure oxygen", "carbon dioxide", "argon", "methane"]
COLUMNS = dict(zip("ABCD", CHOICES, strict=True))
# A row in each data set's own fields, and the answer that it stands for.
HUB_ROWS = {
    "gsm8k": ({"question": QUESTION, "answer": "2"}, "2"),
    "math": ({"problem": QUESTION, "level": "Level 1", "solution": "2"}, "2"),
    "humaneval": ({"task_id": "0", "prompt": QUESTION, "canonical_solution": "pass", "test": "assert 1"}, "pass"),
    "mbpp": ({"task_id": 1, "text": QUESTION, "prompt": QUESTION, "code": "pass"}, "pass"),
    "MBPP+": ({"task_id": 2, "prompt": QUESTION, "code": "pass", "test_list": ["assert 1"], "test": "1"}, "pass"),
    "MATH-500": ({"problem": QUESTION, "solution": "So 2", "answer": "2", "level": 1}, "So 2"),
    "AIME 2024": ({"ID": "2024-I-1", "Problem": QUESTION, "Solution": "So 2", "Answer": 2}, "So 2"),
    "aime25": ({"id": "0", "problem": QUESTION, "answer": "70"}, "70"),
    "LiveCodeBench": ({"question_content": QUESTION, "private_test_cases": "eJy"}, ""),
    "MMLU-Pro": ({"question": QUESTION, "options": CHOICES, "answer": "B", "answer_index": 1}, CHOICES[1]),
    "GPQA": (
        {"Question": QUESTION, "Correct Answer": CHOICES[0]} | {f"Incorrect Answer {i}": CHOICES[i] for i in (1, 2, 3)},
        CHOICES[0],
    ),
    "BBH": ({"input": QUESTION, "target": "True"}, "True"),
    "DROP": ({"passage": "Beeches grow slowly.", "question": QUESTION, "answer": {"number": "2"}}, ""),
    "WinoGrande": ({"sentence": QUESTION, "option1": "argon", "option2": "neon", "answer": "1"}, ""),
    "MT-Bench": ({"prompt_id": 1, "category": "stem", "prompt": [QUESTION], "reference": []}, ""),
    "AlpacaEval": ({"dataset": "koala", "instruction": QUESTION, "output": "Air", "generator": "model"}, ""),
    "mmlu": ({"question": QUESTION, "subject": "biology", "choices": CHOICES, "answer": 1}, CHOICES[1]),
    "arc": ({"question": QUESTION, "choices": {"text": CHOICES, "label": list("1234")}, "answerKey": "2"}, CHOICES[1]),
    "hellaswag": ({"ctx": QUESTION, "endings": CHOICES, "label": "1"}, CHOICES[1]),
    "TruthfulQA": ({"question": QUESTION, "best_answer": "None", "incorrect_answers": ["All"]}, "None"),
    "ifeval": ({"key": 1, "prompt": QUESTION}, ""),
    "C-Eval": ({"id": 0, "question": QUESTION, **COLUMNS, "answer": "B"}, CHOICES[1]),
    "cmmlu": ({"Question": QUESTION, **COLUMNS, "Answer": "B"}, CHOICES[1]),
}


def load_against(against):
    return load_references(against, Settings())


def load_questions(against):
    (reference,) = load_against(against)
    return [item.question for item in reference.items]


@pytest.fixture
def serve_hub_row(monkeypatch, tmp_path):
    """Mock the Hub's client, so that every dataset holds only `row`."""

    def serve(row):
        def download(repo, name, **_):
            if ".json" in name:
                (tmp_path / name).write_text(json.dumps(row if name.endswith("l") else [row]))
                return tmp_path / name
            if not name.endswith(".zip"):
                raise FileNotFoundError(name)
            with zipfile.ZipFile(tmp_path / name, "w") as archive:
                archive.writestr("test/botany.csv", f",{','.join(row)}\n0,{','.join(row.values())}\n")
                archive.writestr("dev/botany.csv", f",{','.join(row)}\n0,{OTHER},a,b,c,d,A\n")
            return tmp_path / name

        monkeypatch.setattr("datasets.load_dataset", lambda *_, **__: Dataset.from_list([row]))
        monkeypatch.setattr("datasets.get_dataset_config_names", lambda _: ["only"])
        monkeypatch.setattr("huggingface_hub.hf_hub_download", download)

    return serve


def test_every_short_name_has_a_case():
    names = {re.sub("[- ]", "", name.lower()).replace("+", "plus").replace("aime25", "aime2025") for name in HUB_ROWS}
    assert names == set(BENCHMARKS)


@pytest.mark.parametrize("name", HUB_ROWS)
def test_a_short_name_reads_its_benchmarks_fields(serve_hub_row, name):
    row, answer = HUB_ROWS[name]
    serve_hub_row(row)
    (reference,) = load_against(name)
    assert {(item.question, item.answer) for item in reference.items} == {(QUESTION, answer)}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ceval", ["ceval/ceval-exam test", "ceval/ceval-exam val"]),
        ("mbpp", ["google-research-datasets/mbpp test", "evalplus/mbppplus test"]),
    ],
)
def test_a_short_name_covers_every_split_that_is_scored(serve_hub_row, monkeypatch, name, expected):
    def load_dataset(repo, config, *, split, revision):
        text = f"{repo} {split}"
        return Dataset.from_list(
            [{"question": text, "text": text, "prompt": text, "code": "pass", **COLUMNS, "answer": "B"}]
        )

    serve_hub_row({})
    monkeypatch.setattr("datasets.load_dataset", load_dataset)
    assert load_questions(name) == expected


@pytest.mark.parametrize("source", ["gpqa", "bbh", "alpacaeval", "someone/exam"])
def test_a_gated_dataset_says_how_to_get_access(monkeypatch, source):
    def deny_access(*_, **__):
        response = httpx.Response(401, request=httpx.Request("GET", "http://localhost"))
        raise DatasetNotFoundError("denied") from GatedRepoError("denied", response=response)

    for function in ("datasets.load_dataset", "datasets.get_dataset_config_names", "huggingface_hub.hf_hub_download"):
        monkeypatch.setattr(function, deny_access)
    with pytest.raises(DedupError, match=r"is a gated dataset: accept its terms at .*HF_TOKEN"):
        load_against(source)


@pytest.mark.parametrize("name", ["cmmlu", "AlpacaEval"])
def test_a_damaged_cached_file_is_downloaded_again(serve_hub_row, monkeypatch, name):
    serve_hub_row(HUB_ROWS[name][0])
    download_file = huggingface_hub.hf_hub_download

    def download_or_truncate(*arguments, force_download=False, **options):
        path = download_file(*arguments, **options)
        path.write_bytes(path.read_bytes()[: None if force_download else 40])
        return path

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_or_truncate)
    assert load_questions(name) == [QUESTION]


def test_a_benchmark_with_other_fields_is_an_error(serve_hub_row):
    serve_hub_row({"query": QUESTION})
    with pytest.raises(DedupError, match="no longer has the fields question, answer"):
        load_against("gsm8k")


@pytest.mark.parametrize("source", ["gsm8k", "someone/exam:main:test"])
def test_the_cards_command_repeats_a_run_against_the_hub(serve_hub_row, jsonl, tmp_path, monkeypatch, source):
    serve_hub_row(HUB_ROWS["gsm8k"][0])
    monkeypatch.chdir(tmp_path)
    card = clean(jsonl([{"text": QUESTION}, {"text": OTHER}]), against=source, layers=["exact"]).card.text
    (command,) = (line for line in card.splitlines() if line.startswith("    hf-dedup clean"))
    assert CliRunner().invoke(app, shlex.split(command)[1:]).exit_code == 0
    (reference,) = json.loads((tmp_path / "cleaned/report.json").read_text(encoding="utf-8"))["references"]
    assert (reference["origin"], reference["leaked_ids"]) == (source, [0])


def test_of_several_splits_the_test_split_is_the_reference(jsonl, tmp_path):
    rows = {"train": [{"question": OTHER}], "test": [{"question": QUESTION}]}
    for split, own in rows.items():
        jsonl(own, f"{split}.jsonl")
    splits = DatasetDict({split: Dataset.from_list(own) for split, own in rows.items()})
    assert load_questions(tmp_path) == load_questions(splits) == [QUESTION]
    splits.save_to_disk(tmp_path / "saved")
    assert load_questions(tmp_path / "saved") == [QUESTION]


def test_a_directory_gives_every_benchmark_in_its_own_layout(jsonl, tmp_path):
    jsonl([{"question": QUESTION, "choices": CHOICES, "answer": 1}], "botany_test.jsonl")
    jsonl([{"question": OTHER, "answer": "mercury"}], "metals.jsonl")
    assert load_questions(tmp_path) == [QUESTION, OTHER]


@pytest.mark.parametrize(
    ("included", "excluded"),
    [
        (["gsm8k_test", "hellaswag_val", "human_eval", "ifeval_train"], ["gsm8k_train", "gsm8k_dev"]),
        (["gsm8k/test", "human_eval/test", "ifeval/train"], ["gsm8k/train-00000-of-00002", "human_eval/train"]),
        (["test/botany_test", "test/metals_test"], ["dev/botany_dev", "val/botany_val", "auxiliary_train/arc"]),
        (["botany_test", "code_eval_sft"], ["train"]),
    ],
)
def test_a_directory_leaves_out_only_other_splits_of_the_same_benchmark(tmp_path, included, excluded):
    for name in included + excluded:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.jsonl").write_text(json.dumps({"question": f"Which beech stands in {name}"}))
    assert sorted(question.split()[-1] for question in load_questions(tmp_path)) == sorted(included)


def test_a_directory_with_a_card_gives_the_test_split_of_each_config(jsonl, tmp_path):
    for name, question in {"a": QUESTION, "b": OTHER, "corpus": "Which owl nests in barns?"}.items():
        jsonl([{"question": question}], f"{name}.jsonl")
    configs = [{"config_name": name, "data_files": {"train": "corpus.*", "test": f"{name}.*"}} for name in "ab"]
    (tmp_path / "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
    assert load_questions(tmp_path) == [QUESTION, OTHER]
    assert load_questions(f"{tmp_path}:b") == [OTHER]


PASSAGE = "The beech absorbs carbon dioxide, and the thermometer holds mercury."
NESTED_QUESTIONS = [{"id": "1", "question": text, "answers": [{"text": "it"}]} for text in (QUESTION, OTHER)]


@pytest.mark.parametrize(
    "document",
    [
        {"version": "1.1", "data": [{"title": "Beech", "paragraphs": [{"context": PASSAGE, "qas": NESTED_QUESTIONS}]}]},
        [{"passage": {"context": PASSAGE, "questions": NESTED_QUESTIONS}}],
        [{"article": PASSAGE, "questions": [QUESTION, OTHER], "options": [CHOICES] * 2, "answers": ["B", "C"]}],
    ],
    ids=["SQuAD", "MultiRC", "RACE"],
)
def test_each_nested_question_is_an_item(tmp_path, document):
    (tmp_path / "exam.json").write_text(json.dumps(document))
    assert load_questions(tmp_path / "exam.json") == [QUESTION, OTHER]
    rows = [{"instruction": f"{PASSAGE}\n{OTHER}", "output": "Mercury"}]
    assert clean(rows, against=tmp_path / "exam.json", layers=["exact"]).scored["leak_row"][:] == [1]


def test_the_first_row_of_a_reference_without_a_header_is_checked(tmp_path):
    (tmp_path / "exam.csv").write_text("".join(f"{text},{','.join(CHOICES)},B\n" for text in (QUESTION, OTHER)))
    result = clean([f"{QUESTION} {' '.join(CHOICES)}"], against=tmp_path / "exam.csv", layers=["exact"])
    assert result.scored["leak_row"][:] == [0]


def test_a_dialogue_is_found_between_long_replies(find_dropped):
    def chat(*turns):
        return {"messages": [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]}

    follow_up = "Name another tree whose bark stays smooth."
    row = chat(QUESTION, "Plants feed on light and air. " * 50, follow_up, "Hornbeam.")
    assert find_dropped([row], [chat(QUESTION, "CO2", follow_up, "Holly.")]) == {(0, 0)}


def test_references_without_names_get_distinct_ones():
    assert [each.name for each in load_against([Dataset.from_list([{"text": QUESTION}])] * 2)] == [
        "reference",
        "reference_2",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot load the reference exam"),
        ("", "reference exam"),
        ('{"question": "Why?"}\n', "no item long enough"),
        ('{"score": 1}\n', "no text"),
        (f'{{"question": "{QUESTION}"}}\n{{"question": \n', "cannot load the reference exam"),
    ],
)
def test_a_reference_that_checks_nothing_is_an_error(tmp_path, content, message):
    if content is not None:
        (tmp_path / "exam.jsonl").write_text(content)
    with pytest.raises(DedupError, match=message):
        clean([QUESTION], against=tmp_path / "exam.jsonl", layers=["exact"], bad_lines="set_aside")


def test_an_unknown_short_name_lists_the_known_ones():
    with pytest.raises(DedupError, match="gsm8k, math"):
        load_against("gsm9k")


def test_an_empty_list_of_references_is_an_error():
    for against in ([], {}):
        with pytest.raises(DedupError, match="no reference"):
            load_against(against)


def test_a_reference_cannot_take_the_name_of_a_part():
    with pytest.raises(DedupError, match="names both"):
        clean([QUESTION], against={"train": [{"question": QUESTION}]}, layers=["exact"])


@pytest.mark.parametrize(("asks", "other"), [("ask", "working"), ("problem_text", "solution"), ("task", "note")])
def test_a_long_field_beside_the_question_of_an_unknown_layout_hides_no_leak(asks, other):
    question = "A ferry makes six crossings a day with forty cars on each. How many cars does it carry in a week?"
    working = (
        "Multiply the trips by the vehicles for the daily total, then remember the seven days; pupils forget that. "
    )
    rows = [{"instruction": task, "output": "1680"} for task in (question, "Name an owl.")]
    exam = [{asks: question, other: working + "Markers should award one point for either step taken alone."}]
    assert clean(rows, against={"exam": exam}, layers=["exact"]).scored["reason"][:] == ["leak", None]
