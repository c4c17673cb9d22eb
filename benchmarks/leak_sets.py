"""Labelled sets for fitting and evaluating the leak score: three public ones, and variations made from them by rule."""

import builtins
import gzip
import json
import keyword
import random
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from hf_dedup.leaks.references import load_references
from hf_dedup.rows.sides import detect_layout, to_sides
from hf_dedup.settings import Settings

WRAPPERS = (
    "{}", "{}", "{}", "Can you help with my homework? {}", "{} Show your working.", "Question 4\n{}\nAnswer:",
    "I got stuck on this one: {} Any ideas?", "请解答：{}",
    "{}\n只给出最终答案。", "老师今天留了一道题。{}谁能帮帮我？",
)  # fmt: skip
PREAMBLES = (
    "You are an expert tutor. Think about the problem below in detail, explain each step of your reasoning, and put "
    "the result at the very end of your reply. {}",
    "Answer the question that follows as concisely as you can, using plain language and no lists.\n\n{}\n\nState how "
    "confident you are in a single closing word.",
    "Below is an instruction that describes a task. Write a response that appropriately completes the request.\n{}",
    "请仔细阅读下面的题目，逐步分析其中的条件，写出完整的推理过程，并在最后一行单独给出结论。\n{}",
)
EXERCISES = (
    "What is the remainder when {}^{} is divided by {}?", "Find the greatest common divisor of {} and {}.",
    "How many positive divisors does {} have?", "Convert {} from base ten to base {}.", "What is {}% of {}?",
    "Solve for $x$: ${}x + {} = {}$.", "Simplify $\\frac{{{}}}{{{}}}$.", "What is the units digit of ${}^{{{}}}$?",
    "Find the area of a triangle with sides {}, {} and {}.", "Compute the derivative of $f(x) = {}x^3 - {}x + {}$.",
    "What is the least common multiple of {} and {}?", "Round {}.{} to the nearest integer.", "{} * {} =",
    "Find the sum of the first {} positive even integers.", "Convert {} degrees Celsius to Fahrenheit.",
    "What is the distance between the points ({}, {}) and ({}, {})?", "How many prime numbers are less than {}?",
    "计算：{}×{}-{}=", "求{}和{}的最小公倍数。", "解方程：{}x+{}={}", "{}除以{}的余数是多少？", "把{}分解质因数。",
)  # fmt: skip
MENTIONS = (
    "Sorry, I can't help with that. All I can do is {}", "I am a tool built to {} Other requests are beyond me.",
    "Unfortunately that is not possible. My only function is to {}",
)  # fmt: skip
CHINESE, CAPITALISED = re.compile("[一-鿿]"), re.compile(r"\b[A-Z][a-z]+")
CHANGED_KINDS = "rephrased", "translated"


class Example(NamedTuple):
    turns: list[str]  # user and assistant alternately
    kind: str
    source: str | None = None  # the reference of the leaked item, or the benchmark that a clean row comes from
    row: int | None = None  # the leaked item; None for a clean row


@dataclass
class LeakSet:
    """References and labelled rows. A reference is named BENCHMARK or BENCHMARK:SUFFIX."""

    name: str
    against: dict[str, list[dict]]
    examples: list[Example]
    weight: float = 1.0  # in the fit
    is_semantic: bool = True

    @cached_property
    def references(self):
        return load_references({name: pa.Table.from_pylist(items) for name, items in self.against.items()}, Settings())

    @property
    def settings(self):
        return Settings() if self.is_semantic else Settings(layers=("exact", "near"))

    @cached_property
    def tables(self):
        """The rows and their sides."""
        chats = [
            [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(example.turns)]
            for example in self.examples
        ]
        table = pa.table({"messages": chats})
        return table, to_sides(table, detect_layout(table.schema))


def read_records(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as lines:
        return [json.loads(line) for line in lines]


def get_question(item):
    return item.get("question") or item.get("prompt") or item.get("text") or item["problem"]


def format_choices(item):
    """Return the question with its choices in reverse order."""
    choices = zip("ABCDE", item.get("choices", [])[::-1], strict=False)
    return "\n".join([get_question(item), *(f"{letter}. {choice}" for letter, choice in choices)])


def load_public_set(data, name):
    against = {path.stem: read_records(path) for path in sorted((data / name / "references").iterdir())}
    rows, labels = read_records(data / name / "train.jsonl.gz"), read_records(data / name / "truth.jsonl.gz")
    turns = ([message["content"] for message in row["messages"]] for row in rows)
    return LeakSet(name, against, [Example(own, **label) for own, label in zip(turns, labels, strict=True)])


def load_dense_set(data):
    examples = [
        Example([row["problem"], row["solution"]], "same_domain", "math")
        for row in read_records(data / "dense/train.jsonl.gz")
    ]
    return LeakSet("dense", {"math": read_records(data / "dense/reference.jsonl.gz")}, examples)


def disguise_rows(base, replies):
    """Put changed items and clean rows in wrappers, prose, later turns or replies, half without their answers."""
    rng = random.Random(1)
    prose = {
        is_chinese: [text for text in replies if bool(CHINESE.search(text)) == is_chinese]
        for is_chinese in (False, True)
    }

    def disguise_example(example):
        question, answer = [*example.turns, ""][:2]
        before, after, other = rng.sample(prose[bool(CHINESE.search(question))], 3)
        text, reply = rng.choice(WRAPPERS).format(question), f"{other} {answer}" if rng.random() < 0.5 else other
        kind, turns = rng.choice(
            [
                *[("wrapped", [text, reply])] * 3,
                ("wrapped", [before, after, text, reply]),
                *[("buried", [f"{before} {question} {after}", reply])] * 2,
                ("buried", [before[:80], f"{after}\n\n{question}\n\n{other}"]),
            ]
        )
        return example._replace(turns=turns, kind=example.kind if example.row is None else f"{example.kind}, {kind}")

    plain = [
        e
        for e in base.examples
        if len(e.turns) <= 2 and 30 < len(e.turns[0].encode()) < 900 and "function" not in e.turns[0][:30]
    ]
    leaks, clean = ([e for e in plain if e.kind in kinds] for kinds in (CHANGED_KINDS, ["same_domain"]))
    examples = rng.sample(leaks, 500) + rng.sample(clean, 600)
    return LeakSet(f"{base.name}, disguised", base.against, list(map(disguise_example, examples)), weight=0.7)


def split_references(base):
    """Cut each reference into references of ten items, where an item has no close neighbours."""
    against = {
        f"{name}:{start}": items[start : start + 10]
        for name, items in base.against.items()
        for start in range(0, len(items), 10)
    }
    examples = [
        e if e.row is None else e._replace(source=f"{e.source}:{e.row - e.row % 10}", row=e.row % 10)
        for e in base.examples[::3]
    ]
    return LeakSet("ten items", against, examples, weight=0.3)


def mirror_translations(base):
    """Use the Chinese translations as references, and their English originals as leaks."""
    against, examples = (
        defaultdict(list),
        [e for e in base.examples if e.kind == "same_domain" and not CHINESE.search(e.turns[0])][::3],
    )
    for turns, kind, source, row in base.examples[::2]:
        if kind == "translated":
            original = base.against[source][row]
            examples.append(Example([format_choices(original), "?"], kind, source, len(against[source])))
            against[source].append({"question": turns[0]})
    return LeakSet("Chinese references", dict(against), examples, weight=0.5)


def vary_choices(base):
    """Make multiple-choice items without their choices, and short stems with the choices of other items."""
    rng, examples = random.Random(2), []
    for name in ("mmlu", "cmmlu"):
        for row, item in enumerate(items := base.against[name]):
            question, other = item["question"], rng.choice(items)
            if len(question.encode()) < 45:
                examples.append(
                    Example([format_choices(item | {"choices": other["choices"]}), "B"], "other_choices", name)
                )
                examples.append(Example([f"{question} {' '.join(item['choices'])}", "?"], "inline_choices", name, row))
            elif row % 6 == 0:
                examples.append(Example([question, item["choices"][item["answer"]]], "question_and_answer", name, row))
            elif row % 6 == 1 and len(question.encode()) > 70:
                examples.append(Example([question, "?"], "question_alone", name, row))
    return LeakSet("choices", base.against, examples, weight=0.5)


def split_passages(base):
    """Turn all but the last sentence of each word problem into a passage, and ask its question of another passage."""
    rng, items = random.Random(7), []
    for item in base.against["gsm8k"]:
        *story, question = re.split(r"(?<=[.?!])\s+", item["question"])
        items.append({"context": " ".join(story), "question": question, "answer": item["answer"].split()[-1]})
    examples = [e for e in base.examples if e.source == "gsm8k" and e.kind in CHANGED_KINDS and len(e.turns[0]) < 600][
        ::2
    ]
    examples += [e for e in base.examples if e.kind == "same_domain" and "####" in e.turns[-1]][::4]
    for row, item in rng.sample(list(enumerate(items)), 200):
        if item["context"] and len(item["question"]) < 50:
            examples.append(
                Example([f"{rng.choice(items)['context']}\n{item['question']}", "?"], "other_passage", "gsm8k")
            )
            examples.append(Example([f"{item['context']}\n{item['question']}", "?"], "own_passage", "gsm8k", row))
    return LeakSet("passages", {"gsm8k": items}, examples, weight=0.5)


def share_preambles(base):
    """Make references of one item with a stock instruction, and rows that have that instruction too."""
    rng, against, examples = random.Random(8), {}, []
    leaks = [
        e
        for e in base.examples
        if e.kind == "rephrased" and e.source in ("alpacaeval", "spider") and len(e.turns[0]) < 120
    ]
    clean = [e for e in base.examples if e.kind == "same_domain" and 30 < len(e.turns[0]) < 120]
    for number, leak in enumerate(rng.sample(leaks, 32)):
        preamble, name = PREAMBLES[number % len(PREAMBLES)], f"{leak.source}:{number}"
        question = get_question(base.against[leak.source][leak.row])
        against[name] = [{"question": preamble.format(question)}]
        examples.append(Example([preamble.format(leak.turns[0]), "?"], "rephrased", name, 0))
        examples += [
            Example([preamble.format(e.turns[0]), "?"], "same_preamble", e.source) for e in rng.sample(clean, 2)
        ]
    return LeakSet("preambles", against, examples, weight=0.3)


def generate_exercises():
    """Make a small reference of generic exercises, and rows with the same wording and other numbers."""
    rng, items, examples = random.Random(9), [], []
    for row, template in enumerate(EXERCISES):
        numbers = rng.sample(range(2, 130), 4)
        items.append({"question": template.format(*numbers)})
        examples.append(
            Example([f"Now try {items[-1]['question'].rstrip('.?。？')} for me", "?"], "same_numbers", "exercises", row)
        )
        for kept_count in (0, 0, 1, template.count("{}") - 1):
            kept = numbers[: max(0, min(kept_count, template.count("{}") - 1))]
            examples.append(
                Example([template.format(*kept, *rng.sample(range(130, 300), 4)), "?"], "other_numbers", "exercises")
            )
    return LeakSet("exercises", {"exercises": items}, examples, weight=0.5)


def edit_items(base):
    """Make items with one word in twenty lost, stories with other names and numbers, and the mere openings of items."""
    rng, examples = random.Random(5), []
    for name, items in base.against.items():
        for row, item in rng.sample(list(enumerate(items)), min(80, len(items))):
            words = re.findall(r"[一-鿿]{1,2}|[^一-鿿\s]+\s*", get_question(item))
            if len(words) > 12:
                lost = rng.sample([index for index, word in enumerate(words) if word.strip().isalpha()] or [0], 1)
                text = "".join(
                    word
                    for index, word in enumerate(words)
                    if index not in lost and (rng.random() > 0.05 or not word.strip().isalpha())
                )
                examples.append(Example([format_choices(item | {"question": text}), "?"], "edited", name, row))
            if len(words) > 24 and name != "humaneval":  # whose opening is its whole description
                examples.append(Example(["".join(words[: len(words) // 3]), "?"], "opening_only", name))
    items = base.against.get("gsm8k", [])
    lower = {word for item in items for word in re.findall(r"\b[a-z]+", item["question"] + item["answer"])}
    names = sorted({w for item in items for w in CAPITALISED.findall(item["question"]) if w.lower() not in lower})
    for row, item in list(enumerate(items))[::4]:
        other = dict(zip(names, rng.sample(names, len(names)), strict=True))
        text = CAPITALISED.sub(lambda word, other=other: other.get(word[0], word[0]), item["question"])
        examples.append(
            Example([re.sub(r"\d+", lambda _: str(rng.randrange(100)), text), "?"], "renamed", "gsm8k", row)
        )
    return LeakSet(f"{base.name}, edited", base.against, examples, weight=0.5, is_semantic=False)


def rename_identifiers(code, rng):
    """Rename the functions and variables of Python `code`."""
    assigned = re.findall(r"(?<![.\w'\"])([A-Za-z_]\w*)(?![\w('\".])|def (\w+)", code)
    names = {name for pair in assigned for name in pair} - {"", *keyword.kwlist, *dir(builtins)}
    renamed = {name: f"v{rng.randrange(1000)}" for name in sorted(names)}
    return re.sub(r"(?<![.\w])\w+", lambda name: renamed.get(name[0], name[0]), code)


def strip_solutions(leaks, transfer):
    """Make solutions without their questions, and refusals that mention a coding task."""
    rng, examples = random.Random(10), []
    against = {"humaneval": leaks.against["humaneval"], "mbpp": transfer.against["mbpp"]}
    for name, items in against.items():
        for row, item in enumerate(items):
            code = item.get("code") or re.sub(r"(?s)(\"{3}|'{3}).*?\1", "", item["prompt"]) + item["canonical_solution"]
            if len(code.split()) > 20:  # anybody could write a shorter one
                examples.append(Example(["Show me some code.", code], "solution_alone", name, row))
                examples.append(
                    Example(["Show me some code.", rename_identifiers(code, rng)], "solution_renamed", name, row)
                )
            if name == "mbpp" and (task := re.sub(r"^Write a.*?function to ", "", item["text"])) != item["text"]:
                examples.append(
                    Example(
                        ["Can you book me a table for tonight?", rng.choice(MENTIONS).format(task)], "mention", name
                    )
                )
    for example in leaks.examples + transfer.examples:
        if example.kind == "code_rewritten":
            code = re.sub(r"(?s)(\"{3}|'{3}).*?\1|/\*.*?\*/|(#|// )[^\n]*", "", example.turns[-1])
            examples.append(example._replace(turns=["Show me some code.", code], kind="rewritten_alone"))
    examples += [e for e in transfer.examples if e.kind == "same_domain" and e.source == "mbpp" and len(e.turns) > 1]
    return LeakSet("solutions", against, examples, weight=0.5)


def load_word_problems(data):
    """Use one wording of half of the word problems as the reference. Many differ in little but their numbers."""
    wordings = defaultdict(list)
    rows, labels = read_records(data / "selection/en.jsonl.gz"), read_records(data / "selection/en.truth.jsonl.gz")
    for row, label in zip(rows, labels, strict=True):
        wordings[label["task"]].append(row["text"])
    tasks = [
        texts
        for texts in wordings.values()
        if all(len(re.findall(r"\d+", text)) >= 2 and len(text) < 400 and "\n" not in text for text in texts)
    ]
    items, examples = [], []
    for number, (first, *others) in enumerate(tasks):
        if number % 2:
            examples += [Example([text], "same_domain", "mawps") for text in [first, *others][:2]]
        else:
            examples += [Example([text], "rephrased", "mawps", len(items)) for text in others[:3]]
            items.append({"question": first})
    return LeakSet("word problems", {"mawps": items}, examples, weight=0.5)


def load_short_questions(data):
    """Pair everyday questions with ones that the sets' authors labelled as the same, or as only similar."""
    against, examples = {}, []
    for name in ("qqp", "lcqmc"):
        pairs = read_records(data / f"pairs/fit/{name}.jsonl.gz")[:500:2]
        against[name] = [{"question": pair["a"]} for pair in pairs]
        examples += [
            Example([pair["b"], "?"], "same_question", name, row)
            if pair["same"]
            else Example([pair["b"], "?"], "lookalike", name)
            for row, pair in enumerate(pairs)
        ]
    return LeakSet("short questions", against, examples, weight=0.15)


def load_ordinary_rows(data, against):
    """Read enough ordinary rows to meet rare coincidences of wording, without a model."""
    rows = read_records(data / "corpora/prompts_zh.jsonl.gz")[::8] + read_records(data / "corpora/t0_en.jsonl.gz")[::4]
    examples = [Example([text for text in row.values() if isinstance(text, str)], "unrelated") for row in rows]
    return LeakSet("ordinary rows", against, examples, is_semantic=False)


def iter_leak_sets(data):
    leaks, transfer, dense = load_public_set(data, "leaks"), load_public_set(data, "transfer"), load_dense_set(data)
    unrelated = [example for example in leaks.examples if example.kind == "unrelated"]
    replies = [example.turns[-1] for example in unrelated if 60 < len(example.turns[-1]) < 700]
    yield from (transfer, leaks, dense, disguise_rows(transfer, replies), disguise_rows(leaks, replies))
    yield from (split_references(transfer), mirror_translations(transfer), vary_choices(leaks), split_passages(leaks))
    yield from (share_preambles(transfer), generate_exercises(), strip_solutions(leaks, transfer))
    yield from (
        edit_items(leaks),
        edit_items(transfer),
        edit_items(dense),
        load_word_problems(data),
        load_short_questions(data),
    )
    yield LeakSet("transfer, unrelated", transfer.against, unrelated[::2])
    yield load_ordinary_rows(data, leaks.against | transfer.against | dense.against)
