"""Links within the repository lead to files and headings that exist."""

import re

import pytest
from helpers import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SOURCES = ("medbench/**/*.py", "tests/*.py", "perf/*.py", "params/**/*.yaml")
NOTEBOOKS = ("notebooks/*.ipynb", "notebooks/stages/*.ipynb")


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def leads_somewhere(link, source):
    name, _, anchor = link.partition("#")
    target = source.parent / name if name else source
    return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(target))


def test_the_pages_link_to_what_exists():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page))]
    assert links
    assert not [f"{page.name}: {link}" for page, link in links if not leads_somewhere(link, page)]


def test_no_page_has_two_headings_with_one_anchor():
    assert not [f"{page.name}#{each}" for page in PAGES for each in anchors(page) if anchors(page).count(each) > 1]


@pytest.mark.parametrize("patterns", [SOURCES, NOTEBOOKS], ids=["code", "notebooks"])
def test_the_source_names_pages_that_exist(patterns):
    texts = {path: path.read_text(encoding="utf-8") for pattern in patterns for path in ROOT.glob(pattern)}
    named = [(path, name) for path in texts for name in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", texts[path])]
    assert named
    assert not [f"{path.name}: {name}" for path, name in named if not leads_somewhere(name, ROOT / "README.md")]
