"""Score the defaults and calibrated recipes on pairs that the calibration did not see.

    python benchmarks/calibration.py PAIRS RECIPE...

PAIRS holds sentence pairs: {"a": ..., "b": ..., "same": 0 or 1}. Each pair is scored in isolation.
"""

import argparse

import numpy as np

from hf_dedup.calibration.metrics import Metrics
from hf_dedup.calibration.pair_evaluation import PairEvaluator
from hf_dedup.calibration.votes import read_pairs
from hf_dedup.settings import Settings
from hf_dedup.tables import VERDICTS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs")
    parser.add_argument("recipes", nargs="*")
    arguments = parser.parse_args()
    for recipe in (None, *arguments.recipes):
        settings = Settings.from_options(recipe)
        pairs = read_pairs({"pairs": arguments.pairs}, ("a", "b", "same"), settings)
        verdicts = PairEvaluator(pairs.sides, settings, None).compute_verdicts(np.arange(len(pairs.same)), settings)
        print(f"{recipe or 'defaults'}: {len(pairs.same):,} pairs, {pairs.same.sum():,} of them the same")
        for verdict in ("drop", "review"):
            metrics = Metrics.from_predictions(verdicts >= VERDICTS.index(verdict), pairs.same, pairs.weights)
            print(f"  from {verdict:7} precision {metrics.precision}  recall {metrics.recall}  F1 {metrics.f1}")


if __name__ == "__main__":
    main()
