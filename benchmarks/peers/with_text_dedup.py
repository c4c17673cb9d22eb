"""with_text_dedup.py INPUT OUTPUT_DIRECTORY. It splits at spaces, so its input is the joined tokens."""

import os
import sys
from pathlib import Path

import orjson
from datasets import load_from_disk
from shingles import PERMUTATIONS, THRESHOLD, get_text, split_tokens
from text_dedup.config.base import load_config_from_toml
from text_dedup.minhash import main

CONFIG = """
[input]
input_type = "local_files"
file_type = "json"
[input.read_arguments]
path = "json"
data_files = "{directory}/tokens.json"
split = "train"
cache_dir = "{directory}/cache"
[algorithm]
algorithm_name = "minhash"
text_column = "text"
num_proc = {cores}
num_perm = {permutations}
threshold = {threshold}
ngram_size = 2
min_length = 1
[output]
output_dir = "{directory}/saved"
[debug]
"""

if __name__ == "__main__":
    directory = Path(sys.argv[2])
    lines = Path(sys.argv[1]).read_bytes().splitlines(keepends=True)
    with (directory / "tokens.json").open("wb") as file:
        for row in map(orjson.loads, lines):
            file.write(orjson.dumps({"id": row["id"], "text": " ".join(split_tokens(get_text(row)))}) + b"\n")
    config = CONFIG.format(directory=directory, cores=os.cpu_count(), permutations=PERMUTATIONS, threshold=THRESHOLD)
    (directory / "config.toml").write_text(config)
    main(load_config_from_toml(directory / "config.toml"))
    (directory / "kept.jsonl").write_bytes(b"".join(lines[row] for row in load_from_disk(directory / "saved")["id"][:]))
