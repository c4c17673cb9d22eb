import threading
from dataclasses import replace

import numpy as np
import pytest
from datasets import Dataset, DatasetDict
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_dedup import DedupError, Result, clean
from hf_dedup.corpus import Corpus
from hf_dedup.encoders import ENGLISH, MULTILINGUAL
from hf_dedup.encoders.lazy_encoder import LazyEncoder
from hf_dedup.io import limits
from hf_dedup.layers import backend
from hf_dedup.pipeline import run_pipeline, steps
from hf_dedup.settings import Settings
from hf_dedup.tables import SCORES

LEXICAL = {"layers": "exact,near"}


def get_verdicts(data, **options):
    return clean(data, **LEXICAL | options).scored["verdict"][:]


def make_chat(prompt, response):
    return {"messages": [{"role": "user", "content": prompt}, {"role": "assistant", "content": response}]}


@pytest.fixture(scope="module")
def result(sample, sample_benchmark):
    return clean(sample, against={"exam": sample_benchmark})


def test_sample_has_every_verdict_and_reason(result):
    outcomes = {(row["verdict"], row["reason"]) for row in result.scored}
    drops = {("drop", reason) for reason in ("exact", "near", "semantic", "leak", "empty")}
    assert outcomes == {("keep", None), ("keep", "semantic"), ("keep", "template"), ("review", "empty"), *drops}


def test_kept_removed_and_scored_are_consistent(result):
    scored = result.scored.to_list()
    assert result.kept.column_names == ["instruction", "input", "output"]
    assert result.scored.column_names[3:] == ["fingerprint", "skeleton", "embedding", *SCORES.names]
    assert result.removed.to_list() == [row for row in scored if row["verdict"] == "drop"]
    assert result.kept["output"][:] == [row["output"] for row in scored if row["verdict"] != "drop"]
    assert {row["reason"] for row in scored if row["embedding"] is None} == {"exact", "near", "empty", "leak"}
    assert all(row["embedding"] for row in scored if row["verdict"] != "drop")


def test_faiss_index_uses_the_inner_product(result):
    query = np.array(result.indexed[3]["embedding"], np.float32)
    scores, rows = result.indexed.get_nearest_examples("embedding", query, k=2)
    assert rows["source_row"][0] == result.indexed[3]["source_row"]
    assert scores[0] == pytest.approx(1, abs=1e-5)
    assert scores[1] < scores[0]


def test_faiss_index_requires_the_semantic_layer():
    with pytest.raises(DedupError, match="semantic layer"):
        clean(["a text"], **LEXICAL).indexed  # noqa: B018


def test_default_model_depends_on_the_language_of_the_data_only():
    rows = ["What is the best way to store the apples that we picked?"] * 300
    chinese = ["三只蜘蛛一共有多少条腿？"]
    assert clean(rows, against={"exam": chinese}).run.profile.model == ENGLISH
    assert clean({"english": rows, "chinese": chinese}).run.profile.model == MULTILINGUAL


def test_parts_with_different_layouts_are_compared_and_the_earlier_part_is_kept():
    alpaca = [{"instruction": "Translate.", "input": "猫", "output": "cat"}]
    result = clean({"a": alpaca, "b": [make_chat("Count.", "1 2 3"), make_chat("Translate.\n猫", "cat")]}, **LEXICAL)
    assert isinstance(result.kept, DatasetDict)
    assert [(row["match_source"], row["match_row"], row["source_row"]) for row in result.removed["b"]] == [("a", 0, 1)]


def test_shuffled_dataset_is_read_in_its_shuffled_order():
    data = Dataset.from_dict({"text": ["owl", "fox", "OWL", "elk"]}).select([3, 2, 0])
    assert clean(data, **LEXICAL).kept["text"][:] == ["elk", "OWL"]


def test_score_column_gets_a_prefix_if_the_input_has_its_name():
    scored = clean([{"text": "owl", "verdict": "guilty"}] * 2, **LEXICAL).scored
    assert (scored["verdict"][:], scored["dedup_verdict"][:]) == (["guilty"] * 2, ["keep", "drop"])


def test_evaluation_rows_are_kept_and_training_rows_with_their_prompts_leak():
    test = [make_chat("Where is my card?", "Soon."), make_chat("Where is my card?", "Soon."), make_chat("", "")]
    train = [
        make_chat("Hi, where is my card?", "In the post."),
        make_chat("Hi, where is my card?", "Lost."),
        make_chat("Where is my PIN?", "Soon."),
    ]
    result = clean({"train": train, "test_2024": test})
    assert result.scored["test_2024"]["verdict"][:] == ["keep"] * 3
    leaks = [(row["reason"], row["leak_source"], row["leak_row"]) for row in result.removed["train"]]
    assert leaks == [("leak", "test_2024", 0)] * 2
    assert result.run.leaks["field"].to_pylist() == ["messages[0].content"] * 2
    assert result.report["references"][0]["leaked_ids"] == [0]


def test_eval_splits_option_selects_parts_by_name():
    parts = {"train": ["owl"], "testimonials": ["owl"]}
    assert clean(parts, **LEXICAL).scored["testimonials"]["reason"][:] == ["exact"]
    assert clean(parts, eval_splits="testimonials", **LEXICAL).scored["train"]["reason"][:] == ["leak"]
    with pytest.raises(DedupError, match="the parts are train, testimonials"):
        clean(parts, eval_splits="dev")


def test_leak_in_one_response_does_not_drop_another_response_to_the_same_prompt(sample_benchmark):
    item = "A cyclist rides 18 km before lunch and twice as far after it. How far does she ride in all?"
    rows = [make_chat("Say something.", item), make_chat("Say something.", "Hello.")]
    assert get_verdicts(rows, on="prompt", against=sample_benchmark) == ["drop", "keep"]


@pytest.mark.parametrize(("keep", "expected"), [("first", 0), ("longest", 1), ("max:stars", 2), ("min:stars", 0)])
def test_keep_policy_selects_the_kept_duplicate(keep, expected):
    rows = [{"text": "Name an owl."}, {"text": "Please name an owl."}, {"text": "name an owl"}]
    if ":" in keep:
        rows = [row | {"stars": stars} for row, stars in zip(rows, ("2", "", "10"), strict=True)]
    assert [row for row, verdict in enumerate(get_verdicts(rows, keep=keep)) if verdict != "drop"] == [expected]


def test_on_selects_the_compared_side():
    turns = [("Greet me.", "Good day."), ("Greet me.", "Howdy."), ("Be polite.", "Good day."), ("Wait.", "")]
    rows = [make_chat(prompt, response) for prompt, response in turns]
    assert get_verdicts(rows, on="prompt") == ["keep", "drop", "keep", "review"]
    assert get_verdicts(rows, on="response") == ["keep", "keep", "drop", "review"]


def test_reasons_missing_from_drop_go_to_review():
    assert get_verdicts(["owl", "owl", "please, owl", ""], drop="exact") == ["keep", "drop", "review", "review"]


def test_masked_text_is_not_compared():
    rows = ["My iPhone15 broke.", "My iPhone16 broke."]
    assert get_verdicts(rows) == ["keep", "keep"]
    assert get_verdicts(rows, masks=r"iPhone\d+") == ["keep", "drop"]


def test_max_per_template_limits_a_family_and_each_match_is_a_kept_row():
    rows = [f"Parcel {number} has left our depot and should reach you within two working days." for number in range(12)]
    rows += [rows[-1].upper(), rows[-2].upper()]
    scored = clean(rows, layers="exact,template", max_per_template=3).scored.to_list()
    assert sum(row["verdict"] != "drop" for row in scored) == 3
    assert {row["template_id"] for row in scored} == {0}
    assert all(scored[row["match_row"]]["verdict"] != "drop" for row in scored if row["verdict"] == "drop")


def test_centre_separates_the_rows_of_a_narrow_domain():
    def encode_animals(texts):
        return np.array([[10, "owl" in text, "fox" in text, "elk" in text] for text in texts], np.float32)

    options = {"layers": "semantic", "model": encode_animals, "semantic_threshold": 0.9}
    rows = ["an owl", "a fox", "an elk", "the owl hoots"]
    assert len(clean(rows, **options).run.pairs) == 6
    centred_pairs = clean(rows, centre=True, **options).run.pairs
    assert centred_pairs.select(["row", "match"]).to_pylist() == [{"row": 3, "match": 0}]


def test_threshold_of_an_unknown_model_is_fitted_on_the_data():
    generator = np.random.default_rng(0)
    vectors = {f"text {number}": 1 + 0.4 * generator.normal(size=64) for number in range(200)}  # all cosines near 0.86

    def look_up_vectors(texts):
        return np.array([vectors.get(text, np.ones(64)) for text in texts])

    run = clean(list(vectors), layers="semantic", model=look_up_vectors).run
    assert run.profile.semantic_threshold > 0.95
    assert len(run.pairs) == 0


def test_precomputed_columns_are_reused_and_their_nulls_are_computed():
    encoded_texts = []

    def encode_lengths(texts):
        encoded_texts.extend(texts)
        return np.array([[1, len(text)] for text in texts], np.float32)

    rows, options = (
        ["An owl.", "Two red foxes.", "A very large elk."],
        {"model": encode_lengths, "semantic_threshold": 1},
    )
    expected = clean(rows, **options).run.scores
    precomputed = {name: expected[name].take([0, None, 2]) for name in ("skeleton", "embedding")}
    encoded_texts.clear()
    run_settings = Settings.from_options(**options)
    run = run_pipeline(backend.LocalBackend(Corpus.from_data(rows, run_settings), run_settings, precomputed))
    assert encoded_texts == [rows[1]]
    assert run.scores == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": "exact"}, "did you mean 'layers'"),
        ({"layers": "exact,fuzzy"}, "fuzzy"),
        ({"near_threshold": 1.5}, "near_threshold"),
        ({"keep": "max:stars"}, "the columns are text"),
        ({"keep": "max:text", "columns": ["text"]}, "needs numbers"),
        ({"recipe": "gentle"}, "shipped: .*aggressive, classic, fast, safe"),
        ({"weights": {"luck": 1}}, "no feature 'luck'"),
        ({"on": "response"}, "no response has any text"),
        ({"against": {"train": [{"question": "How many legs do three spiders have?"}]}}, "both a reference and a part"),
    ],
)
def test_invalid_option_error_names_the_cause(options, message):
    with pytest.raises(DedupError, match=message):
        clean(["a text"], **options)


def test_corpus_without_text_is_an_error():
    with pytest.raises(DedupError, match="no row has any text in text"):
        clean(["", " "])


def test_empty_dataset_gives_an_empty_result():
    result = clean(Dataset.from_dict({"text": ["owl"]}).select([]))
    assert (len(result.kept), len(result.removed), len(result.indexed)) == (0, 0, 0)


def test_scores_do_not_depend_on_the_thread_count_or_the_cache(result, sample, sample_benchmark, monkeypatch):
    monkeypatch.setenv("HF_DEDUP_THREADS", "1")
    monkeypatch.setenv("HF_DEDUP_CACHE_GB", "0")
    assert clean(sample, against={"exam": sample_benchmark}).run.scores.equals(result.run.scores)


PHRASES = [
    ["", "Please ", "Hi, "],
    ["how do I", "how can I", "HOW TO", "what is the best way to"],
    [" clean", " wash", " cleaan"],
    [" a pan", " the pan", " 2 pans", " a cast iron pan"],
    ["?", "? Thanks!", " 🙂", " 🙁", " quickly?"],
]
CORPORA = st.lists(st.tuples(*map(st.sampled_from, PHRASES)).map("".join), min_size=1, max_size=25)
POLICIES = st.fixed_dictionaries(
    {
        "layers": st.sampled_from(["exact,near", "near", "semantic", "exact,near,template,semantic"]),
        "keep": st.sampled_from(["first", "longest"]),
        "recipe": st.sampled_from(["safe", "aggressive"]),
    }
)


@settings(max_examples=60)
@given(CORPORA, POLICIES)
def test_matches_are_kept_rows_no_row_is_lost_and_a_second_run_finds_no_duplicate(texts, options):
    options |= {"model": ENGLISH, "neighbours": 25}
    result = clean(texts, **options)
    scores = result.run.scores.to_pylist()
    assert all(scores[row["match_row"]]["verdict"] != "drop" for row in scores if row["verdict"] == "drop")
    assert sorted([*result.kept["text"], *result.removed["text"]]) == sorted(texts)
    second_result = clean(result.kept, profile=result.run.profile, **options)
    assert set(second_result.removed["reason"]) <= {"template", "redundant"}


def test_spilling_vectors_and_pairs_to_disk_gives_the_same_run(sample, monkeypatch):
    expected = clean(sample).run
    monkeypatch.setattr(limits, "HEAP_BYTES", 0)
    monkeypatch.setattr(backend, "MAX_BATCH_PAIRS", 1)
    spilled = clean(sample).run
    assert np.isfinite(expected.pairs["semantic_similarity"]).sum() > 1
    assert spilled.scores == expected.scores
    assert repr(spilled.pairs.to_pylist()) == repr(expected.pairs.to_pylist())  # repr, since NaN is not equal to itself


def test_unrelated_long_texts_are_not_neighbours_with_static_vectors(long_texts, tmp_path):
    result = clean(long_texts, recipe="fast")
    assert result.run.pairs.select(["row", "match"]).to_pylist() == [{"row": 60, "match": 0}]
    result.save(tmp_path / "out")
    profile = Result.load(tmp_path / "out").run.profile
    assert clean(long_texts[::30], recipe="fast", profile=profile).run.pairs["row"].to_pylist() == [2]
    assert len(clean(long_texts, recipe="fast", profile=replace(profile, common_directions=None)).run.pairs) > 100


def test_static_vectors_of_short_texts_are_not_centred(long_texts):
    assert clean([text[:300] for text in long_texts], recipe="fast").run.profile.common_directions is None


def test_a_slow_model_load_compiles_the_later_kernels_and_changes_no_score(sample, monkeypatch):
    expected, warm_up_runs, has_warmed_up, load = clean(sample).run.scores, [], threading.Event(), LazyEncoder.load

    def run_warm_up(*arguments):
        warm_up_runs.append(run_pipeline(*arguments))
        has_warmed_up.set()

    monkeypatch.setattr(steps, "CACHED_LOAD_SECONDS", 0)
    monkeypatch.setattr(steps, "run_pipeline", run_warm_up)
    monkeypatch.setattr(LazyEncoder, "load", lambda self: has_warmed_up.wait(300) and load(self))
    assert clean(sample).run.scores == expected
    [warm_up] = warm_up_runs
    assert len(warm_up.families) == 1
    assert set(warm_up.pairs["rule"].to_pylist()) >= {"same_text", "trivial"}
    assert "size" in warm_up.findings["filter"].to_pylist()
