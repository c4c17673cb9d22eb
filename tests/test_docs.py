"""The Python examples of each page run in order, in a directory that holds a copy of recipes/."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hf_dedup.settings import OPTIONS

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("model_cards/*.md"))]


def read(page):
    return page.read_text(encoding="utf-8")


def examples(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```$", read(page), re.DOTALL | re.MULTILINE))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "recipes", tmp_path / "recipes")
    done = subprocess.run([sys.executable, "-c", examples(page)], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", read(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], (path, anchor)


def test_every_option_is_documented():
    manual = "".join(map(read, PAGES))
    assert [name for name in OPTIONS if not re.search(rf"`(--)?{name.replace('_', '[_-]')}\b", manual)] == []
