"""The manual's Python examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page for page in [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]}


def examples(name):
    return re.findall(r"(?s)```python\n(.*?)```", PAGES[name].read_text("utf-8"))


@pytest.mark.parametrize("name", [name for name in PAGES if examples(name)])
def test_examples(python, tmp_path, name):
    (tmp_path / "page.py").write_text("\n".join(examples(name)), "utf-8")
    done = python("page.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_links():
    for page in PAGES.values():
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
