import pytest
from datasets import Dataset, Features, List, Value

from hf_dedup import DedupError, Result, add_embedding, build_index, clean
from hf_dedup.encoders import ENGLISH

TEXTS = ["What is the best way to bake bread?", "How do I repair a flat tyre on a bike?", "Who wrote the Odyssey?"]
QUERIES = ["fixing a bicycle puncture", "baking a loaf"]


def count_letters(texts):
    return [[text.count(letter) for letter in "abehiko"] for text in texts]


def test_a_result_encodes_a_text_query_with_its_own_model(tmp_path):
    result = clean(TEXTS)
    assert result.run.profile.model == ENGLISH
    result.save(tmp_path / "out")
    for indexed in (result.indexed, Result.load(tmp_path / "out").indexed):
        scores, examples = indexed.get_nearest_examples("embedding", TEXTS[2], k=1)
        assert (examples["text"], scores[0]) == ([TEXTS[2]], pytest.approx(1, abs=1e-4))
        assert indexed.search_batch("embedding", QUERIES, k=1).total_indices.tolist() == [[1], [0]]


@pytest.mark.parametrize("model", [None, ENGLISH, count_letters])
def test_build_index_identifies_the_model_of_the_column(model):
    rows = Dataset.from_dict({"text": TEXTS}).map(add_embedding(model=model), batched=True)
    scores, indices = build_index(rows).search("embedding", TEXTS[1], k=1)
    assert (indices[0], scores[0]) == (1, pytest.approx(1, abs=1e-4))


def test_a_text_query_on_an_unknown_models_vectors_is_refused():
    features = Features(text=Value("string"), embedding=List(Value("float32"), length=384))
    rows = Dataset.from_dict({"text": TEXTS, "embedding": [[384**-0.5] * 384] * 3}, features)
    with pytest.raises(DedupError, match="pass `model`"):
        build_index(rows).search("embedding", "bread")
    with pytest.raises(DedupError, match="7 dimensions, but the index has 384"):
        build_index(rows, model=count_letters).search("embedding", "bread")


def test_a_second_column_can_be_indexed():
    rows = Dataset.from_dict({"first": [[1.0, 0.0]], "second": [[0.0, 1.0]]})
    assert build_index(build_index(rows, column="first"), column="second").list_indexes() == ["first", "second"]
