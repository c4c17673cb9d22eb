"""Clean a Chinese corpus: drop copies and paraphrases, then rows off the topics, and mark anomalies for review.

python recipes/chinese.py reviews.csv cleaned --topics 很好吃，送餐很快 太难吃了，等了很久
"""

import argparse
import sys

from hf_dedup import DedupError, Settings, clean

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("data", help="a file, directory or Hub id")
parser.add_argument("out", help="the output directory")
parser.add_argument("--topics", nargs="+", required=True, help="phrases worded like the rows to keep")
parser.add_argument("--topic-threshold", type=float, help="default: suggested from the data")
parser.add_argument("--anomaly-share", type=float, default=0.05)
parser.add_argument("--model", default="thenlper/gte-base-zh")
options = vars(parser.parse_args())
data, out = options.pop("data"), options.pop("out")

try:
    # One run embeds each row once, and each step sees only the rows that the one before it kept.
    result = clean(data, layers=["exact", "near", "semantic"], drop=[*Settings().drop, "off_topic"], **options)
    result.save(out)
except DedupError as error:
    sys.exit(f"error: {error}")

for reason, rows in result.report["reasons"].items():
    print(f"{reason}: {rows['drop']} dropped, {rows['review']} to review")
print(f"Kept {result.report['rows_kept']} of {result.report['rows_in']} rows; open {out}/report.html")
