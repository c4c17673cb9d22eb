"""A daily job: clean each new file in a directory against all earlier ones.

    python recipes/daily.py INBOX INDEX OUT [--against BENCHMARK...] [--recipe NAME|FILE]

INBOX/2027-01-04.jsonl becomes the batch 2027-01-04.jsonl of INDEX, and the output directory OUT/2027-01-04.jsonl. Move
a file into INBOX only when it is complete. The job can be killed and restarted at any time.
"""

import argparse
import sys
from pathlib import Path

from hf_dedup import DedupError, clean


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("inbox", "index", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--against", nargs="+")
    parser.add_argument("--recipe")
    arguments = parser.parse_args()
    if not arguments.inbox.is_dir():
        parser.error(f"{arguments.inbox} is not a directory")

    has_failed = False
    for file in sorted(arguments.inbox.glob("[!.]*")):
        # An output directory is written atomically. If the job was killed before that, the index already has the batch,
        # and gives the same verdicts again.
        if (output_directory := arguments.out / file.name).exists():
            continue
        try:
            result = clean(
                file, index=arguments.index, batch=file.name, against=arguments.against, recipe=arguments.recipe
            )
            result.save(output_directory)
            print(f"{file.name}: kept {result.report['rows_kept']:,} of {result.report['rows_in']:,} rows")
        except DedupError as error:  # one invalid file must not block the later ones
            print(f"{file.name}: {error}", file=sys.stderr)
            has_failed = True
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
