"""Charsets, encoded words, transfer encodings and alternatives are read as a mail client shows them."""

import base64
import binascii
from hashlib import sha256
from io import BytesIO
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamicity.mail.canonical import Site, canonical, identity
from spamicity.mail.charsets import MAIL_CODECS, as_text
from spamicity.mail.header_text import MAX_ENCODED_WORDS, header_text
from spamicity.mail.reading import host_of, read
from spamicity.mail.transfer_encodings import decode_leniently
from spamicity.quarantine.quarantine import _read_summary
from spamicity.tokenizer.tokens import tokenize


def reading_of(raw):
    return read(canonical(raw, Site()))


def text_of(raw):
    return " ".join(reading_of(raw).text.split())


def part(content_type, body, *fields):
    return b"\n".join([b"Content-Type: " + content_type, *fields, b"", body])


def multipart(subtype, *parts):
    line = b"\n--" + sha256(b"".join(parts)).hexdigest().encode()
    body = b"".join(line + b"\n" + each for each in parts) + line + b"--\n"
    return part(b"multipart/%b; boundary=%b" % (subtype, line[3:]), body)


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("iso-2022-kr", "iso2022_kr", "Hello 안녕하세요"),
        ("iso-2022-kr", "ascii", "Only ASCII"),
        ("iso-2022-cn", "ascii", "Only ASCII"),
        ("UTF-7", "utf_7", "Grüße + 中文"),
        ("cp932", "cp932", "会議①"),
        ("hz-gb-2312", "hz", "A 中文"),
        ("ibm850", "cp850", "Grüße"),
        ("(a comment) koi8-r (another)", "koi8_r", "Привет"),
        ('koi8-r; name="a; charset=utf-16"', "koi8_r", "Привет"),
        *((label, "utf_8", r"Grüße \x41-b") for label in ("punycode", "unicode_escape", "zlib", "x" * 5000)),
    ],
    ids=lambda value: value[:12],
)
def test_a_declared_charset(label, codec, text):
    assert text_of(part(b"text/plain; charset=" + label.encode(), text.encode(codec))) == text


@pytest.mark.parametrize("decoy", [b'name="a; charset=utf-16"', b"(charset=utf-16)", b"x-charset=utf-16"])
def test_only_the_parameter_declares_a_charset(decoy):
    assert text_of(part(b"text/plain; %b; charset=utf-8" % decoy, b"words")) == "words"


def test_a_meta_tag_gives_the_charset_unless_the_header_does():
    page = '<meta http-equiv="Content-Type" content="text/html; charset=koi8-r">Да'
    assert text_of(part(b"text/html", page.encode("koi8_r"))) == "Да"
    assert text_of(part(b"text/html; charset=cp1251", page.encode("cp1251"))) == "Да"


def test_a_meta_tag_with_a_banned_charset_hides_nothing():
    assert text_of(part(b"text/html", "<meta charset=iso-2022-kr>Grüße".encode())) == "Grüße"


def test_half_of_a_surrogate_pair_is_not_text():
    assert as_text(b"a+2AA-b", "utf-7")[0] == "a?b"


@given(st.sampled_from([*MAIL_CODECS, "", "utf-16", "iso-2022-jp", "x"]), st.binary())
def test_any_bytes_become_text_that_can_be_stored(label, data):
    text = header_text(b"%b =?%b?b?%b?=" % (data, label.encode(), base64.b64encode(data)), label)
    assert text.encode().decode() == text


@pytest.mark.parametrize(("codec", "word"), [("gb2312", "真搞笑"), ("koi8-r", "Да"), ("iso-8859-2", "żal")])
def test_a_raw_subject_is_in_the_charset_of_the_body(codec, word):
    raw = f"Subject: {word}\nFrom: {word}\nContent-Type: text/plain; charset={codec}\n\n{word}".encode(codec)
    assert reading_of(raw).header(b"subject") == reading_of(raw).header(b"from") == word
    tokens = tokenize(canonical(raw, Site()), 1)
    assert any("subject" in name and word[0].lower() in name for name in map(tokens.name, range(len(tokens))))


def test_a_held_message_is_listed_with_its_raw_subject_decoded():
    raw = "Subject: Да\r\nContent-Type: text/plain; charset=koi8-r\r\n\r\nДа".encode("koi8_r")
    envelope = Mock(queue_id=b"", sender=b"", recipients=[])
    assert _read_summary(envelope, BytesIO(raw), None).subject == "Да"


def test_the_charset_of_the_body_spoils_no_subject():
    assert header_text("Grüße".encode(), "gbk") == "Grüße"
    assert header_text(b"Cheap pills \xe9", "utf-16-le").startswith("Cheap pills ")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (b"=?utf-8?Q?Beh=C3?= =?utf-8?Q?=B6rde?=", "Behörde"),
        (b"[SPAM] =?UTF-8?B?QmVoww==?=\n =?utf-8?Q?=B6rde?= x", "Behörde x"),
        (b"=?iso-2022-jp?B?GyRCMnEbKEI=?= =?iso-2022-jp?B?GyRCNUQbKEI=?=", "会議"),
        (b"=?iso-2022-kr?Q?a_=1B$)C=0E>H=0F?=", "a 안"),
        (b"=?cp932?Q?=89=EF?=", "会"),
        (b"Beh=?utf-8*de?Q?=C3=B6?=rde", "Behörde"),
        ("Grüße =?iso-8859-1?Q?f=FCr?= dich".encode(), "Grüße für dich"),
    ],
)
def test_encoded_words_in_a_subject(value, text):
    raw = b"Subject: %b\n\nbody" % value
    assert reading_of(raw).header(b"subject") == text


def test_a_split_character_gives_its_word_and_changes_no_identity():
    content = canonical(b"Subject: =?utf-8?Q?Beh=C3?= =?utf-8?Q?=B6rde?=\n\nbody", Site())
    tokens = tokenize(content, 1)
    names = " ".join(map(tokens.name, range(len(tokens))))
    assert "behörde" in names
    assert "spamicity" not in names
    assert identity(content) == identity("Subject: Beh\ufffd\ufffdrde\n\nbody\n".encode())


@pytest.mark.parametrize(
    "field", [b"X-Spamicity-Subject: other", b"Subject: =?utf-8?Q?=C3?= =?utf-8?Q?=B6?="]
)
def test_no_later_field_stands_in_for_the_subject(field):
    assert reading_of(b"Subject: first\n%b\n\nbody" % field).header(b"subject") == "first"


def test_encoded_words_past_the_limit_stay_as_they_are():
    word = "=?x?q?a?="
    assert header_text(word.encode() * (MAX_ENCODED_WORDS + 1)) == "a" * MAX_ENCODED_WORDS + word


WORDS = b"these words must all be read, to the very last of them"
UUENCODED = b"begin 644 a.txt\n%b%b`\nend\n" % (binascii.b2a_uu(WORDS[:45]), binascii.b2a_uu(WORDS[45:]))


@pytest.mark.parametrize("content_type", [b"text/plain", b"multipart/mixed; boundary=never"])
@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        *(
            (name, base64.b64encode(WORDS))
            for name in (b"base64 ", b"BASE64 (x)", b"(x)\n base64", b'"base64";')
        ),
        (b"quoted-printable (x)", WORDS.replace(b"o", b"=6F")),
        (b"x-uuencode", UUENCODED),
        (b"x-uuencode", WORDS),
    ],
    ids=range(7),
)
def test_transfer_encodings(content_type, encoding, body):
    assert text_of(part(content_type, body, b"Content-Transfer-Encoding: " + encoding)) == WORDS.decode()


@given(st.lists(st.text(" !M_`a", max_size=70)))
def test_uuencode_never_fails_or_grows(lines):
    body = "\n".join(["begin 644 a", *lines]).encode()
    assert len(decode_leniently("x-uuencode", body)) <= len(body)


@pytest.mark.parametrize("content_type", [b"text/html (x)", b"(x) Text / HTML", b"text/html charset=utf-8"])
def test_a_type_with_spaces_or_comments(content_type):
    assert text_of(part(content_type, b"<p>wo<b>rd</b>")) == "word"


def test_flowed_text_is_joined_if_its_spaces_were_added():
    body = b"Via \ngra is  \nhere\n> quo \n> ted\n-- \nAnn"
    assert text_of(part(b"text/plain; format=flowed; DelSp=Yes", body)) == "Viagra is here > quoted -- Ann"
    assert text_of(part(b"text/plain; format=flowed", body)).startswith("Via gra")


def test_a_message_that_came_as_a_file_is_read_and_listed():
    inner = base64.encodebytes(part(b"text/html", b"<p>inner words").replace(b"\n", b"\r\n"))
    file = part(b"application/octet-stream; name=a.EML", inner, b"Content-Transfer-Encoding: base64")
    assert text_of(multipart(b"mixed", file)) == "inner words"
    assert reading_of(multipart(b"mixed", file)).parts[0].filename == "a.EML"
    assert text_of(multipart(b"mixed", file.replace(b".EML", b".bin"))) == ""


def test_a_multipart_whose_only_boundary_line_closes_it():
    assert WORDS.decode() in text_of(part(b"multipart/mixed; boundary=b", WORDS + b"\n--b--\n"))


@pytest.mark.parametrize(
    "host",
    ["sh\u200bop.example", "sh\xadop\u3002example", "ｓhop.example", "%73hop.example", "sh\top.example"],
)
def test_a_link_has_the_host_that_a_browser_goes_to(host):
    assert host_of(f"https://{host}/a") == "shop.example"
    raw = part(b"text/html; charset=utf-8", f'<a href="https://{host}/a">x</a>'.encode())
    tokens = tokenize(canonical(raw, Site()), 1)
    assert any("shop.example" in tokens.name(at) for at in range(len(tokens)))


def test_a_backslash_ends_a_host():
    assert host_of("https://shop.example\\@bank.example/") == "shop.example"


PROSE, HTML_PROSE = part(b"text/plain", b"prose"), part(b"text/html", b"prose")
UNKNOWN, OFFER = part(b"text/x-foo", b"prose"), part(b"text/html", b"offer", b"Content-ID: <root>")


@pytest.mark.parametrize(
    "alternatives",
    [
        (PROSE, OFFER, multipart(b"mixed", UNKNOWN)),
        (PROSE, OFFER, multipart(b"mixed", PROSE)),
        (PROSE, OFFER, multipart(b"related", UNKNOWN, HTML_PROSE)),
        (PROSE, OFFER, part(b"message/rfc822", HTML_PROSE)),
        (PROSE, OFFER, part(b"text/html", b"prose", b"Content-Disposition: attachment")),
        (HTML_PROSE, OFFER, PROSE),
        (PROSE, part(b"text/plain", b"offer"), UNKNOWN),
        (HTML_PROSE, multipart(b"related", OFFER, part(b"image/png", b""))),
        (PROSE, multipart(b'related; start="<root>"', part(b"image/png", b""), OFFER)),
        (PROSE, multipart(b"mixed", part(b"image/png", b""), OFFER)),
    ],
    ids=range(10),
)
def test_the_alternative_that_a_client_shows(alternatives):
    reading = reading_of(multipart(b"alternative", *alternatives))
    assert reading.text.split() == ["offer"]
    assert "prose" in reading.hidden
