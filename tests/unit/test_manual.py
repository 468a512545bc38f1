"""The manual's links lead somewhere, the README lists every page, and all use the glossary's words."""

import re

import pytest

from installation import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def links(page):
    """Each local link's file and heading."""
    prose = re.sub(r"(?s)```.*?```", "", page.read_text())
    found = re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose)
    return [((page.parent / (name or page.name)).resolve(), heading) for name, heading in found]


def headings(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in links(page):
        assert target.exists()
        assert not heading or heading in headings(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_page_uses_a_synonym_for_a_word_of_the_glossary(page):
    synonyms = r"\b(?:tall(?:y|ies)|guess(?:es)?|keeper|(?:white|black)list|(?:allow|block) rules?)\b"
    assert re.findall(synonyms, page.read_text(), re.IGNORECASE) == []


def test_the_readme_lists_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {target for target, _ in links(PAGES[0])}
