import json
import os
import subprocess
import sys

import numpy as np
import pytest

from hf_dedup.io import read_part
from hf_dedup.io.kept_records import write_kept_files
from hf_dedup.settings import Settings

MEMORY_LIMITED_READER = """
import resource, sys
from hf_dedup.errors import DedupError
from hf_dedup.io import read_part
from hf_dedup.settings import Settings
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
for path in sys.argv[1:]:
    try:
        part = read_part("train", path, Settings())
        print(len(part.table), "rows up to", part.get_location(len(part.table) - 1))
    except DedupError as error:
        print(error)
"""


@pytest.fixture
def read_content(tmp_path):
    """Write `content`, if given, to the file `name`, and read that file as a part."""

    def read_content(name, content=None, **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_part("train", tmp_path / name, Settings.from_options(**options))

    return read_content


@pytest.fixture
def write_kept(tmp_path):
    """Write the rows of `part` whose `keep_flags` are true, and return the path of the copy."""

    def write_kept(part, *keep_flags):
        write_kept_files([part], [np.array(keep_flags, bool)], tmp_path / "out")
        return tmp_path / "out" / "kept" / part.files[0].name

    return write_kept


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    """Write files in the working directory, each with one row: `text`, or by default the file's own name."""
    monkeypatch.chdir(tmp_path)

    def write_files(*names, column="text", text=None):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(json.dumps({column: text or name}) + "\n")
        return list(names)

    return write_files


@pytest.fixture
def read_with_memory_limit(tmp_path):
    """Read files in a process that has 2 GiB of memory, and return the row count or the error for each."""
    if sys.platform != "linux":
        pytest.skip("only Linux counts mapped memory against RLIMIT_DATA")

    def read_with_memory_limit(*names):
        command = [sys.executable, "-c", MEMORY_LIMITED_READER, *names]
        environment = os.environ | {"HF_DEDUP_THREADS": "2"}
        process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=environment)
        assert process.returncode == 0, process.stderr
        return process.stdout.splitlines()

    return read_with_memory_limit
