"""datatrove's four MinHash stages, one task for each core: with_datatrove.py INPUT OUTPUT_DIRECTORY"""

import os
import sys
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from datatrove.utils.text import TextNormConfig
from datatrove.utils.word_tokenizers import WordTokenizer
from shingles import get_text, split_tokens


class Tokens(WordTokenizer):
    sent_tokenize = span_tokenize = None

    def word_tokenize(self, text):
        return split_tokens(text)


def as_document(_, row, *__):
    return {"text": get_text(row), "id": row["id"]}


if __name__ == "__main__":
    directory, cores = Path(sys.argv[2]), os.cpu_count()
    lines = Path(sys.argv[1]).read_bytes().splitlines(keepends=True)
    (directory / "shards").mkdir()
    for core in range(cores):  # a file is one task
        share = lines[len(lines) * core // cores : len(lines) * (core + 1) // cores]
        (directory / "shards" / f"{core}.json").write_bytes(b"".join(share))
    reader = JsonlReader(f"{directory}/shards", adapter=as_document)
    config = minhash.MinhashConfig(n_grams=2, norm_config=TextNormConfig(norm_numbers=False))
    stages = [
        (cores, [reader, minhash.MinhashDedupSignature(f"{directory}/signatures", config, Tokens())]),
        (
            config.num_buckets,
            [minhash.MinhashDedupBuckets(f"{directory}/signatures", f"{directory}/pairs", config=config)],
        ),
        (1, [minhash.MinhashDedupCluster(f"{directory}/pairs", f"{directory}/gone", config)]),
        (
            cores,
            [reader, minhash.MinhashDedupFilter(f"{directory}/gone"), JsonlWriter(str(directory), compression=None)],
        ),
    ]
    for index, (tasks, steps) in enumerate(stages):
        LocalPipelineExecutor(steps, tasks, min(tasks, cores), logging_dir=f"{directory}/logs/{index}").run()
