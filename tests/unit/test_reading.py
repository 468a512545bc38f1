"""From bytes to text, and the canonical form."""

import base64
from io import BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazards import HAZARDS, attached, nested
from installation import fixture_mail, unseen
from spamicity.mail.canonical import MAX_HEADER_BYTES, Site, canonical, identity
from spamicity.mail.excerpt import MAX_BODY_BYTES
from spamicity.mail.reading import read
from spamicity.mail.received import client_of
from spamicity.tokenizer.tokens import tokenize

SITE = Site(subject_tag="<<junk>>")


def text_of(raw):
    return " ".join(read(canonical(raw, SITE)).text.split())


def tokens_of(raw):
    return list(memoryview(tokenize(canonical(raw, SITE), 1).hashes).cast("Q"))


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("ISO-2022-JP", "iso2022_jp", "会議は明日です"),
        ("gb2312", "gbk", "朱镕基 發票"),
        ("no-such-charset", "utf-8", "Grüße"),
        ('"Windows-1251"', "cp1251", "Привет"),
        ("iso-8859-1", "cp1252", "5 € für"),
        ("ks_c_5601-1987", "cp949", "안녕 똠"),
    ],
)
def test_charsets_as_they_are_really_labelled(label, codec, text):
    assert text_of(f"Content-Type: text/plain; charset={label}\n\n{text}".encode(codec)) == text


def test_a_body_with_no_charset_is_utf8():
    assert text_of("Subject: x\n\nGrüße 中文".encode()) == "Grüße 中文"


WORDS = b"these hidden words must all be read, to the very last"
ENCODED = base64.encodebytes(WORDS * 2)
BASE64 = b"Content-Transfer-Encoding: base64\n\n"
MIXED = b"Content-Type: multipart/mixed; boundary=b\n\n"


@pytest.mark.parametrize(
    "raw",
    [
        BASE64 + ENCODED + b"-- \nTo leave the list, write to us!\n",
        BASE64 + ENCODED[:10] + b"!* " + ENCODED[10:],
        BASE64 + ENCODED.rstrip(b"=\n"),
        MIXED + b"--b\n" + BASE64 + ENCODED + b"footer: text.\n--b--\n",
        MIXED + WORDS,
        MIXED + b"--other\n" + BASE64 + ENCODED + b"--other--\n",
        MIXED + b"--b\n\n" + WORDS,
        b"Content-Type: multipart/mixed\n\n" + WORDS,
        MIXED + b"--b\nContent-Type: multipart/alternative; boundary=never\n\n" + WORDS + b"\n--b--\n",
        b"Content-Type: message/rfc822\n\nSubject: inner\n\n" + WORDS,
        b"Content-Type: text\n\n" + WORDS,
        b"Subject: x\n" + WORDS,
        nested(200).replace(b"innermost words", WORDS),
        nested(400).replace(b"innermost words", WORDS),
        b"Content-Type: multipart/digest; boundary=b\n\n--b\n\n" + BASE64 + ENCODED + b"--b--\n",
        attached(attached(MIXED + b"--b\n" + BASE64 + ENCODED).replace(b"\n", b"\r\n")),
    ],
    ids=range(16),
)
def test_no_damage_hides_a_messages_words(raw):
    assert WORDS.decode() in text_of(raw)


@pytest.mark.parametrize("parameter", [b'BOUNDARY = "a b"', b'boundary*0="a ";\n boundary*1=b'])
def test_only_what_is_between_boundaries_is_read(parameter):
    body = b"before\n--a b\n\nfirst --a b\n--a b \n\nsecond\n--a b--\nafter"
    assert text_of(b"Content-Type: multipart/mixed; %b\n\n%b" % (parameter, body)) == "first --a b second"


def test_a_list_footer_after_base64_is_read_as_text():
    assert text_of(BASE64 + ENCODED + b"-- \nTo leave the list, write to us!\n").endswith("write to us!")


def test_html_is_read_as_its_reader_sees_it():
    html = b"<style>p {}</style><p>Vi<b>ag</b><!-- x -->ra&nbsp;&amp;</p>next<br>line<i hidden>hid</i>"
    assert text_of(b"Content-Type: text/html\n\n" + html) == "Viagra & next line"


def test_spam_that_is_one_attachment_or_image_still_has_tokens():
    pdf = b"--b\nContent-Type: application/pdf; name=invoice.pdf\n\n%PDF\n"
    image = b"--b\nContent-Type: text/html\n\n<a href='https://shop.example/x'><img src='cid:1'></a>\n--b--\n"
    tokens = tokenize(canonical(MIXED + pdf + image, SITE), 1)
    names = " ".join(tokens.name(at) for at in range(len(tokens)))
    assert "application/pdf" in names
    assert "shop.example" in names


@pytest.mark.parametrize(
    "padding", [b" " * 3_000_000, b"\n" * 3_000_000, b"innocent prose\n" * 200_000], ids=len
)
def test_an_excerpt_keeps_both_ends_of_every_text_part(padding):
    attachment = b"--b\nContent-Type: image/png\n" + BASE64 + base64.encodebytes(bytes(2_000_000))
    text = b"--b\nContent-Type: text/plain\n\nfirst " + padding + b" last\n"
    content = canonical(MIXED + attachment + text + attachment + b"--b--\n", SITE)
    assert len(content) <= MAX_BODY_BYTES + 100
    words = read(content).text.split()
    assert (words[0], words[-1]) == ("first", "last")


@pytest.mark.parametrize("name", HAZARDS)
def test_the_canonical_form_is_bounded_and_the_same_from_a_file(name):
    content = canonical(HAZARDS[name], SITE)
    assert len(content) <= MAX_HEADER_BYTES + MAX_BODY_BYTES + 2
    assert canonical(BytesIO(HAZARDS[name].replace(b"\n", b"\r\n")), SITE) == content


DELIVERY = b"""From sender@example.org Mon Jan  4 10:00:00 2027
Return-Path: <sender@example.org>
Delivered-To: reader@example.com
Received: from mail.example.com
\tby mail.example.com with LMTP id 1; Mon, 04 Jan 2027 10:00:00 +0000
X-Spam-Flag: YES
Received: from localhost (localhost [127.0.0.1]) by mail.example.com (Postfix)
Status: RO
"""


@pytest.mark.parametrize("raw", [unseen("spam"), unseen("ham-zh"), unseen("spam-ru")], ids=len)
def test_what_delivery_adds_changes_neither_tokens_nor_identity(raw):
    delivered = (DELIVERY + raw.replace(b"Subject:", b"Subject: <<junk>>") + b"\n\n").replace(b"\n", b"\r\n")
    assert canonical(delivered, SITE) == canonical(raw, SITE)


@pytest.mark.parametrize("lines", [30_000, 400_000])
def test_nor_does_it_change_an_oversize_message(lines):
    raw = MIXED + b"".join(b"--b\nA: b\n\n" * (n % 5000 == 0) + b"line %d\n" % n for n in range(lines))
    assert canonical((DELIVERY + raw + b"\n\n").replace(b"\n", b"\r\n"), SITE) == canonical(raw, SITE)


def test_a_quoted_tag_is_no_token_even_inside_an_encoded_word():
    plain = tokens_of("Subject: Re: Grüße\n\ntext".encode())
    assert tokens_of(b"Subject: =?utf-8?q?Re:_[SPAM]_Gr=C3=BC=C3=9Fe?=\n\ntext") == plain


def test_identity_does_not_rest_on_the_message_id_alone():
    bodies = [
        b"Message-ID: <1@example.org>\n\none",
        b"Message-ID: <1@example.org>\n\ntwo",
        b"Message-ID: <2@example.org>\n\ntwo",
    ]
    assert len({identity(canonical(raw, SITE)) for raw in bodies}) == 3


@pytest.mark.parametrize(
    ("received", "client"),
    [
        (
            b"from helo (mx.example [192.0.2.1])\n\t(using TLSv1.3) by us",
            (b"helo", b"mx.example", b"192.0.2.1"),
        ),
        (b"from [10.0.0.1] (unknown [IPv6:2001:db8::1]) by us", (b"[10.0.0.1]", b"unknown", b"2001:db8::1")),
        (
            b"from helo (user@mx.example [192.0.2.1] (may be forged)) by us",
            (b"helo", b"mx.example", b"192.0.2.1"),
        ),
        (b"from helo ([192.0.2.1]) by us", (b"helo", b"unknown", b"192.0.2.1")),
        (b"from [192.0.2.1] (helo=x) by us", (b"[192.0.2.1]", b"unknown", b"192.0.2.1")),
        (b"from host by us ([192.0.2.1]) with LMTP", None),
        (b"by us (Postfix, from userid 0)", None),
    ],
)
def test_received_lines_of_several_mtas(received, client):
    assert client_of(b"Received: " + received) == client


@given(
    st.sampled_from(fixture_mail("spam")),
    st.lists(st.tuples(st.integers(0, 2000), st.binary(max_size=4)), max_size=8),
)
def test_any_damaged_message_has_tokens_with_names(raw, damage):
    for at, junk in damage:
        raw = raw[:at] + junk + raw[at + 3 :]
    tokens = tokenize(canonical(raw, SITE), 1)
    distinct = set(memoryview(tokens.hashes).cast("Q"))
    assert len(distinct) == len([tokens.name(at).encode() for at in range(len(tokens))]) > 0
