"""The manual builds, and every snippet in it runs."""

import re

import pytest

from tests.support import tools
from tests.support.programs import ROOT, run_python

PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()]


def snippets(page):
    return "\n".join(re.findall(r"(?s)```python\n(.*?)```", page.read_text()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets(tmp_path, page):
    (tmp_path / "page.py").write_text(snippets(page))
    run_python("page.py", folder=tmp_path)


def test_it_builds_with_its_generated_parts(tmp_path):
    tools.module("mkdocs")
    run_python("-m", "mkdocs", "build", "-q", "-d", tmp_path)
    for page, words in (
        ("devices", "gfx1201"),
        ("memory-model", "__HIP_MEMORY_SCOPE_AGENT"),
        ("reference", "Kernel.launch"),
    ):
        assert words in (tmp_path / page / "index.html").read_text()
