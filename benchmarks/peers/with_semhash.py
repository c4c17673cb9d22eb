"""with_semhash.py INPUT OUTPUT_DIRECTORY MODEL_DIRECTORY"""

import sys
from pathlib import Path

import orjson
from model2vec import StaticModel
from semhash import SemHash

rows = [orjson.loads(line) for line in Path(sys.argv[1]).read_bytes().splitlines()]
kept = SemHash.from_records(rows, columns=["text"], model=StaticModel.from_pretrained(sys.argv[3])).self_deduplicate()
Path(sys.argv[2], "kept.jsonl").write_bytes(b"".join(orjson.dumps(row) + b"\n" for row in kept.selected))
