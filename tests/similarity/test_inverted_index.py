import random

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from hf_dedup import DedupError, compare, search
from hf_dedup.similarity import NgramIndex

rng = random.Random(0)
CORPUS, QUERIES = (["".join(rng.choices("abcdef", k=rng.randint(4, 20))) for _ in range(count)] for count in (200, 300))


def test_the_default_is_an_exhaustive_tf_idf_search():
    vectorizer = TfidfVectorizer(analyzer="char", ngram_range=(2, 2)).fit(CORPUS)
    cosines = (vectorizer.transform(QUERIES) @ vectorizer.transform(CORPUS).T).toarray()
    hits = search(CORPUS, QUERIES, k=3, unit="char").to_pydict()
    assert hits["score"] == pytest.approx(-np.sort(-cosines)[:, :3].ravel(), abs=1e-6)
    assert hits["score"] == pytest.approx(cosines[hits["query"], hits["row"]], abs=1e-6)
    assert hits["text"] == [CORPUS[row] for row in hits["row"]]


@pytest.mark.parametrize("idf", [False, True])
@pytest.mark.parametrize("measure", ["jaccard", "dice", "containment", "cosine"])
def test_no_row_that_compare_scores_higher_is_missed(measure, idf):
    index = NgramIndex(CORPUS, measure=measure, idf=idf, unit="char")
    for query in (QUERIES[0], "abcxyz"):
        scores = compare(query, CORPUS, measures=measure, corpus=CORPUS if idf else None, unit="char")[measure]
        assert index.search(query, 10)["score"].to_pylist() == pytest.approx(sorted(scores)[:-11:-1], abs=2e-6)


def test_earlier_rows_win_ties_and_disjoint_rows_are_omitted():
    corpus = ["cold tea", "hot soup", "", "hot soup", "hot soup"]
    assert search(corpus, "hot soup", k=2)["row"].to_pylist() == [1, 3]
    assert search(corpus, ["owl", "", "cold tea"]).select(["query", "row"]).to_pylist() == [{"query": 2, "row": 0}]
    assert len(search([], "owl")) == len(search(corpus, [])) == 0


@pytest.mark.parametrize("options", [{"k": 0}, {"k": 1001}, {"k": 1.5}, {"measure": "edit"}])
def test_an_invalid_argument_raises_with_its_name(options):
    with pytest.raises(DedupError, match=f"^{next(iter(options))} must be"):
        search(["owl"], "owl", **options)
