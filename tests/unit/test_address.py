"""Each mailbox has one spelling, and what is no address is never taken for one."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamicity.mail.address import address_key, parse_address


@pytest.mark.parametrize(
    ("written", "spelling"),
    [
        ("<Ann@Example.COM>", "ann@example.com"),
        ('<"ceo"@example.com>', "ceo@example.com"),
        (r'"c\eo".x@example.com.', "ceo.x@example.com"),
        ("<@x.example,@y.example:bob@example.com>", "bob@example.com"),
        ("kim@MÜLLER.example", "kim@xn--mller-kva.example"),
        ("kim@XN--MLLER-KVA.example", "kim@xn--mller-kva.example"),
        ("Bu\u0308ro@example.com", "büro@example.com"),
        ("<Postmaster>", "postmaster"),
        ('"a, b@example.net"@example.com', '"a, b@example.net"@example.com'),
        ("ann@[192.0.2.1]", "ann@[192.0.2.1]"),
    ],
)
def test_spellings(written, spelling):
    assert str(parse_address(written)) == str(parse_address(written.encode())) == spelling


@pytest.mark.parametrize(
    "written",
    [
        b"<>",
        b"<abuse+" + b"x" * 282 + b"@example.com <bob@example.com>>",
        b"abuse@example.com(bob@example.com)",
        b"abuse@example.com@example.net",
        b"abuse@example.com,bob@example.com",
        b'"abuse@example.com',
        b'""@example.com',
        b"abuse\xff@example.com",
        b"abuse@example..com",
        b"abuse@example.com\r\nRCPT TO:<bob@example.com>",
        b"a" * 1000 + b"@example.com",
        b"a" * 900 + b"(",
    ],
)
def test_what_is_no_address(written):
    assert parse_address(written) is None
    assert address_key(written).isprintable()


@given(st.text('aB.+"\\@<> :ü', max_size=12))
def test_the_spelling_parses_to_the_same_address(written):
    if address := parse_address(written):
        assert parse_address(str(address)) == address


def test_an_extension_starts_at_the_first_delimiter():
    assert str(parse_address("ann-a+b@example.com").without_extension("+-")) == "ann@example.com"
    assert str(parse_address("ann-a@example.com").without_extension("+")) == "ann-a@example.com"
    assert str(parse_address("+a@example.com").without_extension("+")) == "+a@example.com"
