import pytest

from hf_dedup import clean


@pytest.fixture
def find_hits():
    """Return the leaks that `clean` finds in some rows, without a model unless the options ask for one."""

    def run_clean(rows, items, **options):
        return clean(rows, against={"exam": items}, **{"layers": ["exact"]} | options).run.leaks.to_pylist()

    return run_clean


@pytest.fixture
def find_dropped(find_hits):
    """Return the (row, item) of each leak at drop level."""

    def run_clean(rows, items, **options):
        return {(hit["row"], hit["leak_row"]) for hit in find_hits(rows, items, **options) if hit["verdict"] == "drop"}

    return run_clean
