"""Every text that a recipient reads is translated, and a site can override it."""

import runpy

import pytest

from installation import ROOT
from spamicity.languages.catalogue import SHIPPED, read_catalogue


@pytest.fixture(scope="module")
def used_texts():
    texts = runpy.run_path(str(ROOT / "tools/catalogues.py"))["used_texts"]()
    return {(each.id[0], True) if each.pluralizable else (each.id, False) for each in texts if each.id}


@pytest.mark.parametrize("code", ["de", "es", "fr"])
def test_every_text_is_translated_with_its_placeholders(code, used_texts):
    translations, problems = read_catalogue(SHIPPED / f"{code}.po")
    assert problems == []
    translated = {(text, each.is_plural) for text, each in translations.items()}
    assert translated == used_texts, "run tools/catalogues.py, and fill in the empty entries"
    assert "model-translated" in (SHIPPED / f"{code}.po").read_text()
