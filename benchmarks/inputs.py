"""The files that the speed benchmarks read, made once from public corpora. Each row has its position as `id`."""

import csv
import gzip
import json
import random
from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice
from pathlib import Path
from string import ascii_lowercase

from timing import WORK

LARGE_BYTES = 90_000_000
COPY_SHARE = 0.1
SYSTEM = "You are a careful assistant. Answer in the language of the question, and say so when you are unsure."
PARAMETERS = {"type": "object", "properties": {"query": {"type": "string"}}}
TOOL = {"type": "function", "function": {"name": "search", "description": "Search the web.", "parameters": PARAMETERS}}
ACKNOWLEDGED = {"role": "assistant", "content": "See the result above."}


def read_corpus(data: Path, name: str) -> list[dict]:
    with gzip.open(data / "corpora" / f"{name}.jsonl.gz") as lines:
        return [json.loads(line) for line in lines]


def write_input(name: str, rows: Callable[[], Iterable[dict]], max_bytes: float = float("inf")) -> Path:
    path = WORK / "inputs" / f"{name}.jsonl"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".part").open("wb") as file:
            for index, row in enumerate(rows()):
                file.write(json.dumps({"id": index} | row, ensure_ascii=False).encode() + b"\n")
                if file.tell() > max_bytes:
                    break
        path.with_suffix(".part").rename(path)
    return path


def make_short_chinese(data: Path) -> Path:
    return write_input("short_chinese", lambda: read_corpus(data, "prompts_zh"))


def make_long_english(data: Path) -> Path:
    """Write rows of twelve Alpaca answers each."""

    def iter_rows() -> Iterator[dict]:
        answers = [row["output"] for row in read_corpus(data, "alpaca_en")]
        return ({"text": "\n\n".join(texts)} for texts in _iter_with_copies(lambda rng: rng.sample(answers, 12)))

    return write_input("long_english", iter_rows, LARGE_BYTES)


def make_chats(data: Path) -> Path:
    """Write chats of three exchanges, in English or Chinese, under one system prompt."""

    def iter_rows() -> Iterator[dict]:
        languages = [read_corpus(data, "alpaca_en"), read_corpus(data, "alpaca_zh")]

        def draw_turns(rng: random.Random) -> list[str]:
            return [text for row in rng.sample(rng.choice(languages), 3) for text in (get_prompt(row), row["output"])]

        for texts in _iter_with_copies(draw_turns):
            roles = ["system", *["user", "assistant"] * 3]
            yield {"messages": [{"role": r, "content": text} for r, text in zip(roles, [SYSTEM, *texts], strict=True)]}

    return write_input("chats", iter_rows, LARGE_BYTES)


def make_tool_chats(data: Path) -> Path:
    """Write the chats with one tool. Half of them call it, so their messages differ in their keys."""

    def iter_rows() -> Iterator[dict]:
        for line in make_chats(data).open("rb"):
            row = json.loads(line)
            system, question, answer, *rest = row["messages"]
            if len(question["content"]) % 2:
                name, arguments = f"call_{row['id']}", json.dumps({"query": question["content"][:40]})
                call = {"id": name, "type": "function", "function": {"name": "search", "arguments": arguments}}
                rest[:0] = [{"role": "tool", "tool_call_id": name, "content": answer["content"]}, ACKNOWLEDGED]
                answer = {"role": "assistant", "content": "", "tool_calls": [call]}
            yield {"messages": [system, question, answer, *rest], "tools": [TOOL]}

    return write_input("tool_chats", iter_rows, LARGE_BYTES)


def make_chats_with_many_tools(data: Path) -> Path:
    """Write the chats with tool calls, each with a few of 3,000 tools. Arguments are objects, not strings."""

    def iter_rows() -> Iterator[dict]:
        rng = random.Random(0)
        words = sorted({word for row in read_corpus(data, "alpaca_en")[:3000] for word in row["instruction"].split()})

        def draw_phrase(length: int) -> str:
            return " ".join(rng.choices(words, k=length))

        def create_tool(index: int) -> dict:
            fields = {
                draw_phrase(1): {"type": "string", "description": draw_phrase(6)} for _ in range(rng.randint(1, 4))
            }
            parameters = {"type": "object", "properties": fields, "required": list(fields)[:1]}
            return {"name": f"tool_{index}", "description": draw_phrase(10), "parameters": parameters}

        tools = list(map(create_tool, range(3000)))
        for line in make_tool_chats(data).open("rb"):
            messages = json.loads(line)["messages"]
            rng.seed(messages[1]["content"])  # so that a repeated chat has the same tools
            offered = rng.sample(tools, rng.randint(1, 3))
            for call in (call for message in messages for call in message.get("tool_calls", ())):
                arguments = {name: draw_phrase(1) for name in offered[0]["parameters"]["properties"]}
                call["function"] = {"name": offered[0]["name"], "arguments": arguments}
            yield {"messages": messages, "tools": [{"type": "function", "function": schema} for schema in offered]}

    return write_input("many_tools", iter_rows, LARGE_BYTES)


def make_alpaca(data: Path, language: str) -> Path:
    return write_input(f"alpaca_{language}", lambda: islice(read_corpus(data, f"alpaca_{language}"), 50_000))


def make_prompts(data: Path, language: str, rows: int = 50_000) -> Path:
    def iter_english() -> Iterator[dict]:
        return ({"text": get_prompt(row)} for row in read_corpus(data, "alpaca_en")[:rows])

    def sample_chinese() -> list[dict]:
        return random.Random(0).sample(read_corpus(data, "prompts_zh"), rows)

    return write_input(f"prompts_{language}_{rows}", iter_english if language == "en" else sample_chinese)


def make_t0(data: Path, row_count: int | None = None, copy_count: int = 1) -> Path:
    """Write T0 prompts with their answers as one `text` column. Each further copy rotates the letters of the text."""

    def iter_rows() -> Iterator[dict]:
        rows = read_corpus(data, "t0_en")[:row_count]
        for shift in range(copy_count):
            rotation = str.maketrans(ascii_lowercase, ascii_lowercase[shift:] + ascii_lowercase[:shift])
            yield from ({"text": "\n".join(row.values()).translate(rotation)} for row in rows)

    return write_input(f"t0_{row_count}_{copy_count}", iter_rows)


def make_banking77(data: Path) -> Path:
    with (data / "corpora/banking77_train.csv").open(encoding="utf-8", newline="") as file:
        return write_input("banking77", lambda: ({"text": row["text"]} for row in csv.DictReader(file)))


def make_maths(data: Path) -> Path:
    rows = json.loads(gzip.decompress((data / "corpora/llm_adapters_math.json.gz").read_bytes()))
    return write_input("maths", lambda: ({"instruction": row["instruction"], "output": row["output"]} for row in rows))


def make_reasoning_traces(data: Path) -> Path:
    """Write maths questions, each with a think block of 40 worked solutions."""

    def iter_rows() -> Iterator[dict]:
        problems = [json.loads(line) for line in make_maths(data).open("rb")]
        for question, *steps in _iter_with_copies(
            lambda rng: [rng.choice(problems)["instruction"], *(row["output"] for row in rng.sample(problems, 40))]
        ):
            yield {"instruction": question, "output": f"<think>{''.join(steps)}</think>{steps[0]}"}

    return write_input("reasoning", iter_rows, LARGE_BYTES)


def get_prompt(row: dict) -> str:
    return f"{row['instruction']}\n{row['input']}".strip()


def _iter_with_copies(draw: Callable[[random.Random], list[str]]) -> Iterator[list[str]]:
    """Yield rows without end. A tenth repeat an earlier one: as it is, with a pleasantry, or with another last text."""
    rng, earlier = random.Random(0), []
    for _ in count():
        texts = draw(rng)
        if earlier and rng.random() < COPY_SHARE:
            *start, last = rng.choice(earlier)
            texts = [*start, rng.choice([last, f"{last} Thanks!", texts[-1]])]
        earlier.append(texts)
        yield texts
