import numpy as np
import pytest

from hf_dedup.encoders.neighbours import MAX_EXACT_ROWS, find_neighbours, fit_centroids


def make_clustered_vectors(row_count, seed=0):
    generator = np.random.default_rng(seed)
    vectors = generator.normal(size=(row_count // 4, 32))[generator.integers(row_count // 4, size=row_count)]
    vectors += 0.25 * generator.normal(size=vectors.shape)
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize("reproducible", [False, True])
def test_search_without_centroids_is_exact_and_padded(reproducible):
    vectors, candidates = make_clustered_vectors(200), np.array([150, 3, 77])
    similarities, rows = find_neighbours(vectors, vectors, 5, candidate_rows=candidates, reproducible=reproducible)
    expected = vectors @ vectors[candidates].T
    assert (rows[:, :3] == candidates[np.argsort(-expected, axis=1)]).all()
    assert similarities[:, 0] == pytest.approx(expected.max(axis=1), abs=1e-5)
    assert (rows[:, 3:] == -1).all()


def test_ivf_recall_is_at_least_99_percent_for_close_neighbours():
    vectors = make_clustered_vectors(MAX_EXACT_ROWS + 2000)
    centroids, query_rows = fit_centroids(vectors, np.arange(len(vectors))), np.arange(1000)
    _, rows = find_neighbours(vectors, vectors, 20, centroids, query_rows=query_rows)
    expected_pairs = np.argwhere(vectors[query_rows] @ vectors.T >= 0.85)
    assert len(centroids) > 50
    assert len(expected_pairs) > 3000
    assert np.mean([neighbour in rows[row] for row, neighbour in expected_pairs]) >= 0.99


@pytest.mark.parametrize("reproducible", [False, True])
def test_blocks_are_merged_and_min_similarity_is_applied(monkeypatch, reproducible):
    monkeypatch.setattr("hf_dedup.encoders.neighbours.BLOCK_SIZE", 32)
    vectors = make_clustered_vectors(200) * np.linspace(0, 1.5, 200, dtype=np.float32)[:, None]
    similarities, rows = find_neighbours(vectors, vectors, 4, min_similarity=0.6, reproducible=reproducible)
    products = vectors @ vectors.T
    expected_rows = np.argsort(-products, axis=1)[:, :4]
    expected_similarities = np.take_along_axis(products, expected_rows, 1)
    is_close = expected_similarities >= 0.6
    assert 0.2 < is_close.mean() < 0.8
    assert (rows == np.where(is_close, expected_rows, -1)).all()
    assert similarities[is_close] == pytest.approx(expected_similarities[is_close], abs=1e-5)


def test_reproducible_search_is_independent_of_the_batch_and_prefers_the_lower_row():
    queries = make_clustered_vectors(200)
    vectors = np.vstack([queries, queries])
    similarities, rows = find_neighbours(queries, vectors, 3, reproducible=True)
    single_results = [find_neighbours(query[None], vectors, 3, reproducible=True) for query in queries]
    assert np.array_equal(similarities, np.vstack([result[0] for result in single_results]))
    assert np.array_equal(rows, np.vstack([result[1] for result in single_results]))
    assert (rows[:, :2] == np.arange(200)[:, None] + [0, 200]).all()
