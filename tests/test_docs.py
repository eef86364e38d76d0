"""The manual's samples run, and its links lead somewhere."""

import ast
import pkgutil
import re

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block with a title is a fragment of a larger program, so it is only compiled.
BLOCK = re.compile(r"^```python( title=.*?)?\n(.*?)^```", re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda page: page.name)
def test_a_pages_samples_run_in_order(page, processes, tmp_path):
    blocks = BLOCK.findall(page.read_text("utf-8"))
    for _, code in blocks:
        compile(code, page.name, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    (tmp_path / "samples.py").write_text("\n".join(code for title, code in blocks if not title), "utf-8")
    assert processes.python("-c", "import samples").wait(100) == 0


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if target.name == "reference.md" and anchor.startswith("tocsin."):  # made from a docstring
                assert pkgutil.resolve_name(anchor).__doc__
            else:
                assert not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text("utf-8")))
    assert listed == {page.name for page in PAGES[2:]}
