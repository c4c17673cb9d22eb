"""Measure the shipped recipes' drops on labelled sentence pairs and on planted copies.

    python benchmarks/quality.py DATA [RECIPE ...]

DATA/pairs holds *.jsonl.gz files of {"a", "b", "same"}. DATA/copies holds train.jsonl.gz and truth.jsonl.gz.
"""

import argparse
from pathlib import Path

import numpy as np
from fit_pair_examples import read_jsonl
from timing import print_header, print_row

from hf_dedup import clean

RECIPES = "safe", "aggressive", "classic", "fast"
COPY_KINDS = "form_en", "form_zh", "small_edit_en", "small_edit_zh"
DISTINCT_KINDS = "other_numbers", "shared_passage", "shared_system_prompt"


def measure_pairs(data: Path, recipe: str) -> list[float]:
    """Clean each file as one corpus. A pair is merged if its second sentence is dropped in favour of its first."""
    labels, merges = [], []
    for pairs in map(read_jsonl, sorted(data.glob("pairs/*.gz"))):
        scored = clean([pair[side] for side in "ab" for pair in pairs], recipe=recipe).scored[len(pairs) :]
        labels += [bool(pair["same"]) for pair in pairs]
        outcomes = enumerate(zip(scored["verdict"], scored["match_row"], strict=True))
        merges += [verdict == "drop" and match == index for index, (verdict, match) in outcomes]
    is_same, is_merged = np.array(labels), np.array(merges)
    return [is_same[is_merged].mean(), is_merged[is_same].mean(), is_merged[~is_same].mean()]


def measure_copies(data: Path, recipe: str) -> list[float]:
    kinds = np.array([row["kind"] for row in read_jsonl(data / "copies/truth.jsonl.gz")])
    is_dropped = np.array(clean(data / "copies/train.jsonl.gz", recipe=recipe).scored["verdict"][:]) == "drop"
    return [is_dropped[np.isin(kinds, selected)].mean() for selected in (COPY_KINDS, *DISTINCT_KINDS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("recipes", nargs="*", default=RECIPES)
    arguments = parser.parse_args()
    for measure, headings in (
        (measure_pairs, ("Precision", "Same pairs merged", "Different pairs merged")),
        (
            measure_copies,
            ("Copies", "Other numbers", "Other question on one passage", "Other chat, same system prompt"),
        ),
    ):
        print_header("Recipe", *headings)
        for recipe in arguments.recipes:
            print_row(f"`{recipe}`", *(f"{share:.3f}" for share in measure(arguments.data, recipe)))


if __name__ == "__main__":
    main()
