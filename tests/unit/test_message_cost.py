"""What a hostile message may cost, counted in calls and bytes. `fuzz/costs.py` measures the time."""

import sys
from collections import Counter

import pytest
from fast_mail_parser import parse_email_tree

from fuzz.costs import bytes_retained_by, empty_caches, scan
from hazards import HAZARDS
from spamicity.mail import headers as fields
from spamicity.mail import mime
from spamicity.mail.canonical import Site, canonical
from spamicity.mail.html.limits import limit_html
from spamicity.mail.reading import read
from spamicity.tokenizer.spelling import MAX_RESPELT
from spamicity.tokenizer.tokens import tokenize
from spamicity.tokenizer.tokenset import COMPILED


@pytest.fixture(scope="module", autouse=True)
def warm():
    scan("Content-Type: text/html\n\n<p>Wаrm".encode())


def python_calls(raw):
    calls = Counter()
    empty_caches()
    sys.setprofile(lambda _, event, __: calls.update([event]))
    try:
        scan(raw)
    finally:
        sys.setprofile(None)
    return calls["call"]


@pytest.mark.parametrize("name", HAZARDS)
def test_a_hazard_leaves_little_memory_behind(name):
    assert bytes_retained_by(HAZARDS[name]) < 5_000_000


@pytest.mark.skipif(not COMPILED, reason="uncompiled, each letter takes several calls")
@pytest.mark.parametrize("name", HAZARDS)
def test_a_hazard_takes_few_calls(name):
    assert python_calls(HAZARDS[name]) < 10 * MAX_RESPELT


@pytest.mark.parametrize("name", HAZARDS)
def test_the_mime_parser_gets_no_nested_parts_and_no_line_that_is_slow_to_decode(name, monkeypatch):
    sizes = []

    def checked(raw, mode):
        headers, _, body = raw.partition(b"\n\n")
        assert not body or headers.startswith(b"Content-Transfer-Encoding:")
        for line in headers.split(b"\n"):
            assert b"=?" not in line or line.count(b"?") <= fields.MAX_QUESTION_MARKS
        sizes.append(len(raw))
        return parse_email_tree(raw, mode=mode)

    monkeypatch.setattr(fields, "parse_email_tree", checked)
    monkeypatch.setattr(mime, "parse_email_tree", checked)
    empty_caches()
    scan(HAZARDS[name])
    assert len(sizes) < 1000
    assert sum(sizes) < 7_000_000


def test_the_html_parser_copies_no_option():
    assert read(canonical(HAZARDS["options that copy themselves"], Site())).text.count("x") == 18


def test_the_html_parser_does_not_copy_a_long_link_for_each_paragraph():
    assert len(read(canonical(HAZARDS["long link left open"], Site())).links) == 1


def test_the_html_parser_gets_no_long_list_of_options():
    assert b"<option" not in limit_html(HAZARDS["many options"], 1)


def test_repeating_a_disguised_word_does_not_use_up_the_respelling():
    tokens = tokenize(canonical(("\n" + "pаd " * 20_000 + "vіagra").encode(), Site()), 1)
    plain = tokenize(canonical(("\n" + "pаd " * 20_000 + "viagra").encode(), Site()), 1)
    assert tokens.hashes == plain.hashes
