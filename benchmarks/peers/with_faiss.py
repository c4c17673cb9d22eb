"""sentence-transformers and an exact FAISS search: with_faiss.py INPUT OUTPUT_DIRECTORY MODEL THRESHOLD"""

import json
import sys
from pathlib import Path

import faiss
import numpy as np
from sentence_transformers import SentenceTransformer

NEIGHBOURS = 8
lines = Path(sys.argv[1]).read_bytes().splitlines(keepends=True)
vectors = SentenceTransformer(sys.argv[3]).encode(
    [json.loads(line)["text"] for line in lines], normalize_embeddings=True
)
index = faiss.IndexFlatIP(vectors.shape[1])
index.add(vectors)
cosines, neighbours = index.search(vectors, NEIGHBOURS + 1)
repeats = ((cosines >= float(sys.argv[4])) & (neighbours < np.arange(len(lines))[:, None])).any(axis=1)
Path(sys.argv[2], "kept.jsonl").write_bytes(b"".join(lines[row] for row in np.flatnonzero(~repeats)))
np.savez(Path(sys.argv[2], "neighbours.npz"), cosines=cosines, neighbours=neighbours)
