"""rensa's batch interface, its fastest on whole token sets: with_rensa.py INPUT OUTPUT_DIRECTORY"""

import sys
from itertools import batched
from pathlib import Path

import orjson
from rensa import RMinHash, RMinHashLSH
from shingles import PERMUTATIONS, THRESHOLD, get_text, list_bigrams

BATCH = 1024
index = RMinHashLSH(THRESHOLD, PERMUTATIONS, 16)
with open(sys.argv[1], "rb") as source, Path(sys.argv[2], "kept.jsonl").open("wb") as kept:
    for batch_index, lines in enumerate(batched(source, BATCH)):
        sets = [list_bigrams(get_text(orjson.loads(line))) for line in lines]
        digests = RMinHash.digest_matrix_from_token_sets(sets, PERMUTATIONS, 1)
        repeats = index.insert_matrix_and_query_duplicate_flags(digests, batch_index * BATCH)
        kept.writelines(line for line, repeat in zip(lines, repeats, strict=True) if not repeat)
