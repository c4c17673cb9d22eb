"""The three-layer method in plain `map` and `filter`: n-grams, skeletons and embeddings, and the classic formula.

python recipes/minimal.py recipes/sample.jsonl

It shows the idea. `clean` adds what real data needs: it compares a row side by side, and never drops one whose
numbers, names or negation differ. Watch this script drop such a row of the sample.
"""

import sys

import numpy as np
from datasets import load_dataset

from hf_dedup import add_embedding, add_fingerprint, add_skeleton, build_index, compare

WEIGHTS = {"ngram": 0.4, "skeleton": 0.3, "semantic": 0.3}
REVIEW, DROP = 0.65, 0.7
NEIGHBOURS = 8

rows = load_dataset("json", data_files=sys.argv[1], split="train")
rows = rows.map(
    lambda row, index: {"text": "\n".join(value for value in row.values() if isinstance(value, str)), "row": index},
    with_indices=True,
)
rows = rows.filter(lambda row: row["text"].strip())

# Rows that differ only in case, width, spacing, punctuation or Chinese script have one fingerprint.
rows = rows.map(add_fingerprint(columns=["text"]), batched=True)
first_row_by_fingerprint = {}
for fingerprint, index in zip(rows["fingerprint"], rows["row"], strict=True):
    if first_row_by_fingerprint.setdefault(fingerprint, index) != index:
        print(f"row {index}: drop, an exact copy of row {first_row_by_fingerprint[fingerprint]}")
rows = rows.filter(lambda row: first_row_by_fingerprint[row["fingerprint"]] == row["row"])

# The embeddings propose each row's neighbours, through the dataset's own FAISS index.
rows = rows.map(add_skeleton(columns=["text"]), batched=True).map(add_embedding(columns=["text"]), batched=True)
vectors = np.array(rows["embedding"][:], np.float32)
cosines, neighbours = build_index(rows).search_batch("embedding", vectors, k=NEIGHBOURS + 1)


def compute_similarities(row, other, cosine):
    """Return each layer's similarity of two rows, from 0 to 1."""
    lexical = compare(row["text"], other["text"], measures=["jaccard", "skeleton"])
    return {"ngram": lexical["jaccard"], "skeleton": lexical["skeleton"], "semantic": max(float(cosine), 0)}


def compute_score(similarities):
    return sum(WEIGHTS[layer] * similarity for layer, similarity in similarities.items())


# A row is judged against earlier rows that stay, so every dropped row names a kept one.
dropped = set()
for position, row in enumerate(rows):
    candidates = [
        (compute_similarities(row, rows[other], cosine), rows[other])
        for other, cosine in zip(neighbours[position].tolist(), cosines[position], strict=True)
        if 0 <= other < position and other not in dropped
    ]
    similarities, match = max(candidates, key=lambda pair: compute_score(pair[0]), default=({}, None))
    if compute_score(similarities) > REVIEW:
        verdict = "drop" if compute_score(similarities) > DROP else "review"
        if verdict == "drop":
            dropped.add(position)
        terms = " + ".join(f"{WEIGHTS[layer]} × {value:.2f} {layer}" for layer, value in similarities.items())
        print(f"row {row['row']}: {verdict}, {terms} = {compute_score(similarities):.2f} with row {match['row']}")
        for shown_row in (row, match):
            print(f"  {shown_row['text'][:70]!r}\n    skeleton: {shown_row['skeleton'][:60]}")

kept = rows.filter(lambda _, position: position not in dropped, with_indices=True)
print(f"Kept {len(kept)} rows")
