"""Measure a judge: whether it passes the built-in questions, and its agreement with labelled pairs.

    python benchmarks/judge.py MODEL PAIRS... [--url URL] [--count 24]

Each PAIRS file holds sentence pairs: {"a": ..., "b": ..., "same": 0 or 1}. From each, the first COUNT / 2 pairs of each
label are asked, whether or not the model passed.
"""

import argparse
from collections import Counter
from functools import partial
from itertools import product

from hf_dedup.io import read_part
from hf_dedup.review.chat_models import EndpointModel, LocalModel
from hf_dedup.review.judge import ask_question
from hf_dedup.review.prompts import Question
from hf_dedup.review.screening import find_screening_failure
from hf_dedup.settings import Settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("pairs", nargs="+")
    parser.add_argument("--url")
    parser.add_argument("--count", type=int, default=24)
    arguments = parser.parse_args()
    model = EndpointModel(arguments.model, arguments.url, 120) if arguments.url else LocalModel(arguments.model)
    ask = partial(ask_question, model)
    for language, kind in product(("English", "Chinese"), ("pair", "leak", "row")):
        print(f"built-in {language} {kind}: {find_screening_failure(ask, language, kind, 1) or 'passed'}", flush=True)
    for path in arguments.pairs:
        pairs = read_part("pairs", path, Settings()).table.to_pylist()
        for same in (True, False):
            selected = [pair for pair in pairs if bool(pair["same"]) == same][: arguments.count // 2]
            questions = (Question.from_pair({"prompt": pair["a"]}, {"prompt": pair["b"]}) for pair in selected)
            counts = Counter(ask(question).is_yes for question in questions)
            label = "same" if same else "different"
            print(f"{path}, {label}: {counts[True]} yes, {counts[False]} no, {counts[None]} no answer", flush=True)


if __name__ == "__main__":
    main()
