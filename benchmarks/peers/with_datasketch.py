"""with_datasketch.py INPUT OUTPUT_DIRECTORY"""

import sys
from itertools import tee
from pathlib import Path

import orjson
from datasketch import MinHash, MinHashLSH
from shingles import PERMUTATIONS, THRESHOLD, get_text, list_bigrams

index = MinHashLSH(THRESHOLD, PERMUTATIONS)
with open(sys.argv[1], "rb") as source, Path(sys.argv[2], "kept.jsonl").open("wb") as kept:
    lines, text_lines = tee(source)
    sets = ([gram.encode() for gram in list_bigrams(get_text(orjson.loads(line)))] for line in text_lines)
    for row_index, (line, sketch) in enumerate(zip(lines, MinHash.generator(sets, num_perm=PERMUTATIONS), strict=True)):
        if not index.query(sketch):
            index.insert(row_index, sketch)
            kept.write(line)
