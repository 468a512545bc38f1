"""The author, the client and the proof of a message, from headers that the tests write themselves."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamicity.mail.authentication.origin import Origin
from spamicity.mail.headers import Headers
from spamicity.mail.received import client_of, real_client
from spamicity.settings.mta import Verifier

ANN = "ann@partner.example"
ALL_CHECKS = Verifier("mx.example.com", ("dkim", "spf", "dmarc"))


def origin_of(head, verifier="mx.example.com", sender=ANN, client=b"192.0.2.1", milters_before=None):
    return Origin(f"{head}\n\nText\n".encode(), sender.encode(), client, verifier, milters_before)


@pytest.mark.parametrize(
    ("value", "author"),
    [
        ("ann@partner.example", ANN),
        ("Doe, Ann <ann@partner.example>", ANN),
        ('"Doe, Ann (Sales) <3" <Ann@Partner.Example>', ANN),
        ("Shop <a@shop.example.>", "a@shop.example"),
        ("ann@partner.example (Ann (Sales) Doe)", ANN),
        ("Ann\n\t< ann@partner.example >", ANN),
        ("Team: ann@partner.example;", ANN),
        ("Team: Ann <ann@partner.example>;", ANN),
        ("ann@partner.example <ann@partner.example>", ANN),
        ("\"'ann@partner.example'\" <ann@partner.example>", ANN),
        ('"Sale @ Partner.example" <ann@partner.example>', ANN),
        ("=?utf-8?q?Doe=2C_=3CAnn=3E?= <ann@partner.example>", ANN),
        ('<"ann"@partner.example>', ANN),
        ('"ann doe"@partner.example', '"ann doe"@partner.example'),
        ("o'neil+x@partner.example", "o'neil+x@partner.example"),
        ("Kim <kim@MÜLLER.example>", "kim@xn--mller-kva.example"),
    ],
)
def test_a_clear_author(value, author):
    origin = origin_of(f"From: {value}")
    assert (origin.author, origin.authors) == (author, [author])


@pytest.mark.parametrize(
    "value",
    [
        "ann@partner.example, x@evil.example",
        "x@evil.example\nFrom: ann@partner.example",
        "ann@partner.example\nFrom: ann@partner.example",
        "x@evil.example\nFrom : ann@partner.example",
        "Team: x@evil.example, ann@partner.example;",
        "<x@evil.example> <ann@partner.example>",
        "x@evil.example <ann@partner.example>",
        "x@evil <ann@partner.example>",
        "ann@partner.example <x@evil.example>",
        '"ann@partner.example" <x@evil.example>',
        "«ann@partner.example» <x@evil.example>",
        "x@evil.example (ann@partner.example)",
        '"ann@partner.example"@evil.example',
        "ann@partner.example@evil.example",
        "<@evil.example:ann@partner.example>",
        "=?utf-8?q?ann=40partner.example?=",
        "=?utf-8?b?YW5uQHBhcnRuZXIuZXhhbXBsZQ==?= <x@evil.example>",
        "ann＠part\u200bner.example <x@evil.example>",
        "<ann(x)@(y) partner . example>",
        "ann@partner.example..",
        '"Ann <ann@partner.example>',
        "(Ann <ann@partner.example>",
        "Ann <ann@partner.example",
        pytest.param("(" * 5000 + " ann@partner.example", id="deep comments"),
        pytest.param(f'"{"x " * 9000}" <ann@partner.example> ({"y " * 9000})', id="padding"),
        pytest.param("x@evil.example\nFrom: " * 500 + "ann@partner.example", id="many fields"),
        pytest.param("".join(f"x{n}@evil.example, " for n in range(500)) + ANN, id="many addresses"),
    ],
)
def test_a_doubtful_author_is_blocked_and_never_allowed(value):
    origin = origin_of(f"From: {value}")
    assert origin.author is None
    assert ANN in origin.authors
    assert origin.missing_proof == "the From header has no single clear address"


@pytest.mark.parametrize("head", ["To: a@example.com", "From:", "From: <>", "From: Ann", "From: Team:;"])
def test_no_author(head):
    assert (origin_of(head).author, origin_of(head).authors) == (None, [])


def test_the_envelope_sender_has_the_one_spelling():
    assert origin_of("", sender='"Kim"@Müller.example.').sender == "kim@xn--mller-kva.example"
    assert origin_of("", sender="").sender == ""


@given(
    st.lists(st.sampled_from([*'<>()",:;@\\ .ü', "=?utf-8?q?", "?=", "Ann", "\nFrom:"]), max_size=8),
    st.data(),
)
def test_no_punctuation_makes_one_of_two_addresses_the_author(junk, data):
    for address in (" ann@partner.example ", " x@evil.example "):
        junk.insert(data.draw(st.integers(0, len(junk))), address)
    assert origin_of("From: " + "".join(junk)).author is None


def client_behind_relay(clause):
    return real_client(Headers(f"Received: from {clause}\n\tby mx2.example.com; 1 Jan 2027\n".encode()), ())


@pytest.mark.parametrize(
    "helo", ["[198.51.100.7]", "198.51.100.7", "[IPv6:2001:db8::7]", "by", "x[198.51.100.7]", "helo=x"]
)
@pytest.mark.parametrize(
    "clause",
    [
        "{helo} (unknown [203.0.113.9])",  # Postfix.
        "{helo} (mx.example [203.0.113.9])\n\t(using TLSv1.3)",
        "{helo} ([203.0.113.9])",  # Sendmail.
        "{helo} (IDENT:[198.51.100.7]@mx.example [203.0.113.9] (may be forged))",
        "{helo} ([198.51.100.7]@[203.0.113.9])",
        "[203.0.113.9] (helo={helo})",  # Exim.
        "[203.0.113.9] (port=4321 helo={helo})",
        "[203.0.113.9] (helo={helo} ident=a by (198.51.100.7);)",
        "[203.0.113.9] (ident=[198.51.100.7])",
        "mx.example ([203.0.113.9]:4321 helo={helo} ident=x@[198.51.100.7] by y)",
        "{helo} ([203.0.113.9] [203.0.113.9])",  # Haraka.
        "unknown (HELO {helo}) (203.0.113.9)",  # qmail.
        "unknown (HELO {helo}) ([198.51.100.7]@203.0.113.9)",
        "[198.51.100.7] (ann@203.0.113.9)",
    ],
)
def test_what_a_client_says_is_not_its_address(clause, helo):
    clause = clause.format(helo=helo)
    assert client_of(f"Received: from {clause}\n\tby mx.example.com".encode())[2] == b"203.0.113.9"
    assert client_behind_relay(clause) == b"203.0.113.9"


@pytest.mark.parametrize(
    "clause",
    [
        "x\t(a\t[198.51.100.7])\tby\ty (mx.example [203.0.113.9])",
        "x y by z (mx.example [203.0.113.9])",
        "x ([198.51.100.7] [203.0.113.9])",
        "[198.51.100.7] (HELO [203.0.113.9])",
        "[198.51.100.7] (ident=x [203.0.113.9])",
        pytest.param("[198.51.100.7]" + "x" * 600 + " (unknown [203.0.113.9])", id="long HELO"),
        pytest.param(f"[198.51.100.7] ({'x' * 600}@203.0.113.9)", id="long ident"),
    ],
)
def test_a_doubtful_client_is_neither_the_one_it_claims_nor_the_relay(clause):
    assert client_behind_relay(clause) == b"unknown"


def results(*fields, signed="partner.example", author=ANN):
    """A header with Authentication-Results fields. One that starts with a method gets the verifier's name."""
    named = [re.sub(r"^(?=\w+=|none)", "mx.example.com; ", field) for field in fields]
    lines = [f"Authentication-Results: {field}" for field in named]
    lines += [
        f"DKIM-Signature: v=1; a=rsa-sha256; d={domain}; s=a; h=from; bh=a; b=ab/c\n\t+d="
        for domain in signed.split()
    ]
    return "\n".join([*lines, f"From: {author}"])


DKIM = "dkim=pass header.d=partner.example"
SPF = "spf=pass smtp.mailfrom=partner.example"
DMARC = "dmarc=pass (p=none dis=none) header.from=partner.example"


@pytest.mark.parametrize(
    "fields",
    [
        ["dkim=pass (2048-bit key; unprotected) header.d=partner.example header.b=ab/c+d"],
        ['MX.example.com 1;\n\tDKIM=Pass header.d="Partner.example"'],
        ["dkim=pass header.i=@partner.example"],
        [f"mx.example.com/4A1B2C; {DKIM}"],
        [f"dkim=fail header.d=evil.example; {DKIM}"],
        [f"spf=pass smtp.mailfrom=SRS0=a=b@list.example; {DKIM}"],
        ["dmarc=none", "spf=pass", DKIM],
        [DKIM, "(" * 3000],
    ],
)
def test_results_that_prove(fields):
    assert origin_of(results(*fields)).missing_proof is None


@pytest.mark.parametrize(
    "fields",
    [
        [],
        [DMARC],
        [DMARC, SPF],
        ["dkim=fail header.d=partner.example"],
        ["dkim=pass header.d=evilpartner.example"],
        ["dkim=pass header.d=example"],
        ["dkim=pass header.d=evil.example; dkim=fail header.d=partner.example"],
        ["dkim=pass header.d=evil.example header.i=@partner.example header.d=partner.example"],
        [f'spf=pass smtp.mailfrom="x; {DKIM} "@evil.example'],
        [f"dkim=fail (; {DKIM} )"],
        ["none", DKIM],
        ["dkim=permerror", DKIM],
        ["spf=none; dmarc=none", DKIM],
        [f"elsewhere.example; {DKIM}"],
        [f"mx.example.com.evil.example; {DKIM}"],
        ["elsewhere.example; spf=pass", DKIM],
        ["dkim=fail (", DKIM],
        ["(" * 3000],
        ["dkim=fail; " * 360 + DKIM],
        ["x=y; " * 15 + DKIM],
        [f"{DKIM} x.y=z"],
    ],
)
def test_results_that_do_not_prove(fields):
    signed = "partner.example evil.example evilpartner.example example"
    assert not origin_of(results(*fields, signed=signed)).is_verified


@pytest.mark.parametrize(
    ("signer", "domain", "is_proven"),
    [
        ("mail.bank.example", "bank.example", True),
        ("bank.example", "news.bank.example", True),
        ("mail.bank.co.uk", "bank.co.uk", True),
        ("evil.host.example", "bank.host.example", False),
        ("co.uk", "bank.co.uk", False),
        ("github.io", "bank.github.io", False),
        ("evil.github.io", "github.io", False),
        ("evil.s3.amazonaws.com", "amazonaws.com", False),
    ],
)
def test_alignment(signer, domain, is_proven):
    head = results(f"dkim=pass header.d={signer}", signed=signer, author=f"a@{domain}")
    assert origin_of(head).is_verified == is_proven


def test_results_that_need_more_milters_than_there_are_are_forged():
    chained = results("dmarc=none", "spf=none", DKIM)
    proven = [origin_of(chained, milters_before=count).is_verified for count in (0, 1, 2, None)]
    assert proven == [False, False, True, True]


@pytest.mark.parametrize("sender", ["", "ann", '"a;b"@partner.example'])
def test_nothing_counts_after_an_spf_result_that_may_quote_the_sender(sender):
    assert not origin_of(results(f"spf=none smtp.helo=x; {DKIM}"), sender=sender).is_verified
    assert origin_of(results(f"{DKIM}; spf=none smtp.helo=x"), sender=sender).is_verified


def test_a_dmarc_pass_needs_the_spf_pass_that_explains_it():
    def is_proven(*fields, author=ANN, verifier=ALL_CHECKS, **options):
        return origin_of(results(*fields, signed="", author=author), verifier, **options).is_verified

    assert is_proven(DMARC, SPF, milters_before=1)
    assert is_proven(f"dkim=none; {SPF}; {DMARC}", author='"Doe, Ann" <ann@partner.example>')
    assert not is_proven(DMARC, SPF, verifier=Verifier("mx.example.com", ("dkim", "dmarc")))
    assert not is_proven(DMARC, DKIM)
    assert not is_proven(DMARC, "spf=fail smtp.mailfrom=partner.example", SPF)
    assert not is_proven("dmarc=fail header.from=partner.example", SPF, DMARC)
    assert not is_proven("dmarc=pass header.from=evil.example", SPF)
    assert not is_proven(DMARC, "spf=pass smtp.helo=partner.example")
    assert not is_proven(DMARC, "spf=pass smtp.mailfrom=evil.example", sender="x@evil.example")
    assert not is_proven(DMARC, SPF, client=b"127.0.0.1")


def test_each_lack_of_proof_has_its_phrase():
    only_dmarc = Verifier("mx.example.com", ("dmarc",))
    phrases = {
        "no verifier is set": origin_of(results(DKIM), None),
        "the verifier checks neither DKIM nor SPF with DMARC": origin_of(results(DMARC, DKIM), only_dmarc),
        "no milter runs before ours": origin_of(results(DKIM), milters_before=0),
        "the DKIM signatures are malformed or too many": origin_of(
            results(DKIM, signed="partner.example " * 11)
        ),
        "the verifier wrote no result": origin_of(results()),
        "no DKIM signature of the From domain passed": origin_of(results(DKIM, signed="")),
        "neither DKIM nor SPF with DMARC passed for the From domain": origin_of(results(DMARC), ALL_CHECKS),
    }
    assert [origin.missing_proof for origin in phrases.values()] == list(phrases)
