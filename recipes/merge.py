"""Merge instruction sets of any layouts and languages into one file without duplicates and leaks, and publish.

python recipes/merge.py cleaned alpaca_zh.json sharegpt.jsonl --against gsm8k ceval --push me/clean-data

The training file is cleaned.jsonl, and on the Hub the config `messages`.
"""

import argparse
import sys
from pathlib import Path

from hf_dedup import DedupError, clean

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("out", type=Path, help="the output directory; each input becomes one split of it")
parser.add_argument("data", nargs="+", help="files, directories or Hub ids, the most trusted first: its copy stays")
parser.add_argument(
    "--against", nargs="+", required=True, help="benchmarks: short names, files, directories or Hub ids"
)
parser.add_argument("--push", metavar="REPO", help="a Hub repository; a new one is private")
parser.add_argument("--overwrite", action="store_true", help="run again, as after `hf-dedup review OUT`")
arguments = parser.parse_args()
labels, merged = arguments.out / "labels.jsonl", f"{arguments.out}.jsonl"

try:
    result = clean(arguments.data, against=arguments.against, labels=labels if labels.exists() else None)
    result.save(arguments.out, overwrite=arguments.overwrite)
    for part in result.report["parts"]:
        print(f"{part['name']} ({part['layout']}): kept {part['rows_kept']} of {part['rows_in']}")
    for overlap in result.report["overlap"]:
        if overlap["rows_dropped"]:
            print(f"{overlap['part']} repeats {overlap['repeats']} in {overlap['rows_dropped']} rows")
    for reference in result.report["references"]:
        print(f"{reference['name']}: {reference['items_leaked']} of {reference['items_checked']} items had leaked")
    print(f"{result.export(merged, overwrite=arguments.overwrite)} conversations are in {merged}")
    if arguments.push:
        print(f"Pushed to {result.push_to_hub(arguments.push, layout='messages')}")
except DedupError as error:
    sys.exit(f"error: {error}")
