"""The loops that stand in for patterns, held to those patterns."""

import re
from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamicity.mail.headers import HeaderNameTable, Headers, decoded
from spamicity.mail.reading import host_of, links_in
from spamicity.mail.received import outside_client

FIELD = re.compile(rb"([!-9;-~]+)[ \t]*:.*\n?(?:[ \t].*\n?)*")
NAMES = b"to", b"To", b"t", b"4o", b"top", b"X-Spam", b"x-spam-flag", b"x-spa", b"\xc3\xa9", b""
VALUES = b" a", b"\n\tb", b" \x0b ", b":", b"=?utf-8?q?=C3=A9?=", b"\xff", b"\r"

values = st.lists(st.sampled_from(VALUES), max_size=4).map(b"".join)
lines = st.tuples(st.sampled_from(NAMES), st.sampled_from([b":", b":", b" :"]), values).map(b"".join)
heads = st.builds(lambda some, times: b"\n".join(some * times), st.lists(lines), st.sampled_from([1, 70]))
LINK_PIECES = (
    "http",
    "https",
    "s",
    "://",
    "//",
    "/",
    ":",
    "@",
    "?",
    "#",
    "a.b",
    "é",
    " ",
    "\u2003",
    '"',
    "x" * 299,
)
texts = st.lists(st.sampled_from([*LINK_PIECES, "http://"]), max_size=12).map("".join)


@given(heads, st.sampled_from([b"", b"\n", b"\n\nto: the body"]))
def test_a_head_has_the_fields_that_the_pattern_finds(raw, rest):
    raw, fields, end = raw + rest, [], 0
    while found := FIELD.match(raw, end):
        fields.append((found[1].lower(), found[0]))
        end = found.end()
    head = Headers(raw)
    assert (head.fields(), head.end) == (fields, end)
    to = [field for name, field in fields if name == b"to"]
    assert head.named(b"to") == to
    assert head.value(b"to") == (b" ".join(to[0].partition(b":")[2].split()) if to else b"")
    kinds = [1 if name == b"to" else 2 * name.startswith(b"x-spam") for name, _ in fields]
    assert list(head.kinds(HeaderNameTable({b"to": 1, b"x-spam*": 2}))) == kinds
    assert list(head.encoded()) == [not field.isascii() or b"=?" in field for _, field in fields]


def test_the_longest_name_in_a_table_matches_only_itself():
    head = Headers(b"".join(name + b": a\n" for name in (b"x" * 28, b"x" * 29, b"x" * 33, b"to")))
    assert list(head.kinds(HeaderNameTable({b"x" * 29: 1, b"to": 2}))) == [0, 1, 0, 2]


def test_a_long_run_of_encoded_words_is_decoded_whole():
    assert decoded(b"=?utf-8?q?=C3=A9?= " * 100 + b"and =?utf-8?b?w6Q=?= " * 50) == (
        "é" * 100 + " and ä" * 50
    )


def test_a_value_is_unfolded_whether_it_is_encoded_or_not():
    assert decoded(b" a\r\n\tb ") == "a b"
    assert decoded(b" a\r\n\t=?utf-8?q?=C3=A9?= ") == decoded(" a\n é".encode()) == "a é"


@given(texts)
def test_no_link_is_skipped(text):
    assert links_in(text) == re.findall(r"""https?://[^\s<>"']{1,300}""", text)


@pytest.mark.parametrize(
    ("link", "host"),
    [(" https://ann:pw@a.b:80/c@d", "a.b"), ("//a.b?c", "a.b"), ("mailto:ann@a.b", ""), ("http:///a", "")],
)
def test_the_host_of_a_link(link, host):
    assert host_of(link) == host


def test_a_client_is_public_if_the_standard_library_says_so():
    for first in range(256):
        for rest in (
            "0.0.1",
            "0.2.1",
            "0.113.1",
            "16.0.1",
            "18.0.1",
            "51.100.1",
            "64.0.1",
            "168.0.1",
            "254.0.1",
        ):
            address = f"{first}.{rest}"
            border = outside_client(f"Received: from a (b [{address}]) by c".encode(), ())
            assert bool(border) == ip_address(address).is_global, address
    assert outside_client(b"Received: from a (b [8.8.8.888]) by c", ()) is None
