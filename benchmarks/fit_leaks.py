"""Fit the leak score, and evaluate it with each benchmark left out of the fit in turn.

    python benchmarks/fit_leaks.py DATA [--write] [--gate] [--cache DIRECTORY]

DATA holds leaks/, transfer/, dense/, selection/, pairs/fit/ and corpora/. --write replaces hf_dedup/leaks/weights.toml.
The current gate selects the windows that are embedded, so it is refitted only with --gate; run the script again after
that. --cache keeps the measured pairs, which are valid until a feature or the gate changes.
"""

import argparse
import pickle
from collections import defaultdict
from pathlib import Path

import numpy as np
from leak_sets import iter_leak_sets
from scipy.optimize import minimize
from timing import print_header, print_row

from hf_dedup.leaks.fields import join_row_strings
from hf_dedup.leaks.pairs import Pairs, concatenate_pairs
from hf_dedup.leaks.rows import Rows
from hf_dedup.leaks.scanner import MIN_GATE_LOG_ODDS, MODELS, Scanner
from hf_dedup.leaks.score import WEIGHTS, WEIGHTS_PATH, compute_log_odds, compute_term, to_probability
from hf_dedup.settings import Settings

# A term may only count for a leak, or with "-" only against one, so that no quirk of the data reverses its sign.
TERMS = {
    "gate": "meaning meaning*length -other_meaning same_numbers -lost_numbers same_formula context_meaning answer "
    "answer_meaning lists_choices -embedded -outside_prompt -other_length -unasked translated code",
    "copy": "words phrases*phrases*length same_numbers*verbatim -other_words -lost_key -other_context "
    "-short*lost_numbers -notation*lost_numbers -notation*other_numbers -notation*lost_formula",
    "solution": "function function*function_size names*names_size structure structure*structure_size "
    "operations*operations_size",
    "semantic": "margin closeness translated*high_closeness english_model meaning*length same_numbers all_numbers "
    "-lost_numbers -notation*other_numbers -notation*lost_formula whole_answer -same_language*lost_result "
    "-missing_context*lost_answer lists_choices passage -same_language*other_context -same_language*lost_key code "
    "-code*outside_prompt translated translated*short",
}
# The fitted log-odds become scale * (log-odds + offset). The scale widens the band between the default thresholds.
SCALES, OFFSETS = {"gate": 1.0, "copy": 0.48, "solution": 0.62, "semantic": 0.62}, {"semantic": 0.15}
GATE_PASS_RATE = 0.5  # of unrelated rows; it sets the gate's bias
EXACT_LOG_ODDS = 6.0
# A rule that is not fitted: a stock question without its own passage, image or choices is no leak.
FIXED_TERMS = {"copy": {"stock_question": -8.0, "other_formula": -8.0}, "semantic": {"stock_question": -8.0}}
RIDGE = 0.1
# The cost of a false alarm, where a missed leak costs 1. Real corpora consist mostly of unrelated rows.
COSTS, DEFAULT_COST = {"unrelated": 10.0, "same_domain": 3.0, "lookalike": 1.5, "same_preamble": 4.0}, 2.0
CODE_ONLY_KINDS = ["code_ported", "solution_alone", "solution_renamed", "rewritten_alone"]
GATE = len(MODELS)  # in the `model` column


def measure_pairs(leak_set):
    """Return every pair that the scanner scores or gates, with its row's label and its reference's benchmark."""
    scanner, (table, sides) = Scanner(leak_set.references, leak_set.settings), leak_set.tables
    batches = scanner.score_pairs(table, sides)
    parts = [Pairs(pairs, row=pairs["row"] + span.start) for span, batch in batches for pairs in batch]
    if leak_set.is_semantic:
        gated = scanner.index.find_rewordings(Rows(join_row_strings(table), sides, np.arange(len(table))))
        parts.append(Pairs(gated, model=np.full(gated.size, GATE)))
    pairs, offsets = concatenate_pairs(parts), dict(zip(leak_set.against, scanner.item_offsets, strict=False))
    true_items = np.array([-1 if e.row is None else offsets[e.source] + e.row for e in leak_set.examples])
    benchmarks = np.array([name.partition(":")[0] for name in leak_set.against])
    return Pairs(
        pairs,
        item=scanner.index.item_ids[pairs["question"]],
        true_item=true_items[pairs["row"]],
        kind=np.array([example.kind for example in leak_set.examples])[pairs["row"]],
        benchmark=benchmarks[scanner.index.reference_ids[pairs["question"]]],
        set_weight=np.full(pairs.size, leak_set.weight),
    )


def load_pairs(leak_set, cache_directory):
    if cache_directory is None:
        return measure_pairs(leak_set)
    if not (path := cache_directory / f"{leak_set.name}.pickle").exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(measure_pairs(leak_set)))
    return pickle.loads(path.read_bytes())


def select_training_pairs(all_pairs, model):
    """Return the pairs of `model`, with their label `is_leak` and their `weight` in the fit."""
    pairs = all_pairs.take_pairs(all_pairs["model"] == (*MODELS, "gate").index(model))
    kinds, is_leak, is_clean = pairs["kind"], pairs["item"] == pairs["true_item"], pairs["true_item"] < 0
    costs = np.array([COSTS.get(kind, DEFAULT_COST) for kind in kinds]) / (10 if model == "gate" else 1)
    # A leak of one item may also be a leak of a similar item, so such pairs have no label.
    is_used = (is_leak | is_clean) & ~np.isin(
        pairs["row"], all_pairs["row"][all_pairs["model"] == MODELS.index("exact")]
    )
    if model in ("gate", "semantic"):  # only the best window of a leaking row is the leak
        quality = pairs["closeness"] if model == "semantic" else pairs["meaning"] + pairs["context_meaning"]
        is_best = pairs.rank_pairs(quality, pairs["item"]) == 0
        is_used &= is_clean | (is_best & ~np.isin(kinds, [*CODE_ONLY_KINDS, "numbers_changed"]))
    if model == "copy":  # rewordings are left to the semantic model
        is_reworded = np.array(
            [kind.startswith(("rephrased", "translated", "code", "same_question")) for kind in kinds]
        )
        is_used &= is_clean | ((pairs["words"] >= 0.7) & ~is_reworded)
    if model in ("copy", "semantic"):  # a few rows that are labelled clean are real overlaps between the public sets
        is_overlap = (pairs["verbatim"] > 0.8) & (pairs["whole_answer"] > 0.2) & (pairs["length"] > 1.5)
        is_used &= ~(is_clean & is_overlap & (pairs["lost_numbers"] == 0)) & (pairs["stock_question"] == 0)
    return Pairs(
        pairs,
        is_leak=is_leak,
        weight=is_used * pairs["set_weight"] * np.where(is_leak, 1 + (kinds == "numbers_changed"), costs),
    )


def fit_model(pairs, model):
    """Fit a logistic regression whose weights have fixed signs."""
    pairs, signed_terms = pairs.take_pairs(pairs["weight"] > 0), TERMS[model].split()
    terms = [term.lstrip("-") for term in signed_terms]
    values = np.column_stack([compute_term(pairs, term) for term in terms])
    means, signs = values.mean(axis=0), np.where(pairs["is_leak"], 1, -1)
    values = np.c_[np.ones(pairs.size), values - means]

    def compute_loss(weights):
        margins, penalised = signs * (values @ weights), np.r_[0, weights[1:]]
        slopes = pairs["weight"] * signs * to_probability(-margins)
        loss = pairs["weight"] @ np.logaddexp(0, -margins) + RIDGE * penalised @ penalised
        return loss, 2 * RIDGE * penalised - slopes @ values

    bounds = [(None, None), *((None, 0) if term.startswith("-") else (0, None) for term in signed_terms)]
    bias, *weights = minimize(compute_loss, np.zeros(len(bounds)), jac=True, bounds=bounds, options={"ftol": 1e-10}).x
    fitted = {"bias": bias - means @ weights + OFFSETS.get(model, 0), **dict(zip(terms, weights, strict=True))}
    scaled = {term: round(float(weight) * SCALES[model], 2) for term, weight in fitted.items()}
    return {term: weight for term, weight in scaled.items() if weight or term == "bias"} | FIXED_TERMS.get(model, {})


def score_left_out(pairs, model):
    """Return each pair's log-odds under weights that were fitted without its benchmark."""
    log_odds = np.empty(pairs.size)
    for benchmark in np.unique(pairs["benchmark"]):
        is_own = pairs["benchmark"] == benchmark
        log_odds[is_own] = compute_log_odds(pairs.take_pairs(is_own), fit_model(pairs.take_pairs(~is_own), model))
    return log_odds


def print_results(leak_sets, scores, lexical_scores):
    print_header("Set", "Kind", "Rows", "Dropped", "Dropped or review", "Dropped without a model")
    settings, groups = Settings(), defaultdict(list)
    for row, (name, example) in enumerate((own.name, example) for own in leak_sets for example in own.examples):
        by_source = name == "transfer" and example.row is not None
        groups[name, f"{example.source}, {example.kind}" if by_source else example.kind].append(row)
    for (name, kind), rows in sorted(groups.items()):
        tests = (scores, settings.leak_threshold), (scores, settings.leak_review_threshold)
        shares = (
            np.mean(own[rows] >= threshold) for own, threshold in (*tests, (lexical_scores, settings.leak_threshold))
        )
        print_row(name, kind, f"{len(rows):,}", *(f"{share:.3f}" for share in shares))


def format_weights(weights):
    tables = (
        f"[{model}]\n" + "".join(f'"{term}" = {weight}\n' for term, weight in terms.items())
        for model, terms in weights.items()
    )
    return "\n".join(["# Log-odds by model and term, written by benchmarks/fit_leaks.py.\n", *tables])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--write", action="store_true")
    parser.add_argument("--gate", action="store_true")
    parser.add_argument("--cache", type=Path)
    arguments = parser.parse_args()
    leak_sets, parts, row_count = list(iter_leak_sets(arguments.data)), [], 0
    for leak_set in leak_sets:
        pairs = load_pairs(leak_set, arguments.cache)
        parts.append(Pairs(pairs, row=pairs["row"] + row_count))
        row_count += len(leak_set.examples)
    all_pairs, weights, log_odds = concatenate_pairs(parts), {"exact": {"bias": EXACT_LOG_ODDS}}, {}
    log_odds["exact"] = np.full(row_count, -np.inf)
    log_odds["exact"][all_pairs["row"][all_pairs["model"] == MODELS.index("exact")]] = EXACT_LOG_ODDS
    weights["gate"] = WEIGHTS["gate"]
    for model in TERMS if arguments.gate else MODELS[1:]:
        pairs = select_training_pairs(all_pairs, model)
        weights[model] = fit_model(pairs, model)
        log_odds[model] = np.full(row_count, -np.inf)
        if model == "gate":
            np.maximum.at(log_odds[model], pairs["row"], compute_log_odds(pairs, weights[model]))
            cutoff = np.quantile(
                log_odds[model][np.unique(pairs["row"][pairs["kind"] == "unrelated"])], 1 - GATE_PASS_RATE
            )
            weights[model]["bias"] = round(weights[model]["bias"] + MIN_GATE_LOG_ODDS - float(cutoff), 2)
        else:
            np.maximum.at(log_odds[model], pairs["row"], score_left_out(pairs, model))
    lexical = np.max([log_odds[model] for model in ("exact", "copy", "solution")], axis=0)
    print_results(leak_sets, to_probability(np.maximum(lexical, log_odds["semantic"])), to_probability(lexical))
    print(f"\n{format_weights(weights)}")
    if arguments.write:
        WEIGHTS_PATH.write_text(format_weights(weights), encoding="utf-8")


if __name__ == "__main__":
    main()
