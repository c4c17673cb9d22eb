import json

import pytest
from datasets import Dataset


@pytest.fixture(scope="session")
def data(sample):
    return Dataset.from_list([json.loads(line) for line in sample.read_text(encoding="utf-8").splitlines()])
