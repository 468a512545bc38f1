"""A disguise gains a spammer nothing, and real words in other alphabets stay what they are."""

import pytest

from installation import fixture_mail, unseen
from pupils import mail, on_fixtures, score
from spamicity.mail.reading import read
from spamicity.tokenizer.tokens import tokenize

MODEL = on_fixtures()
SPAM = read(unseen("sure-spam")).text
PROSE = " ".join(read(raw).text for raw in fixture_mail("ham")[:12])


def hashes(raw):
    return set(memoryview(tokenize(raw, 1).hashes).cast("Q"))


def names(text):
    tokens = tokenize(mail(text), 1)
    return {tokens.name(at) for at in range(len(tokens))}


def page(body):
    return mail(f"<html><body>{body}</body></html>", "text/html")


@pytest.mark.parametrize(
    ("word", "disguise"),
    [
        ("Grаtulation", "look-alike letters"),
        ("Gratulatiοn", "look-alike letters"),
        ("Gra\u200btu\u2060lation", "invisible characters"),
        ("Ｇｒａｔｕｌａｔｉｏｎ", "styled letters"),
        ("𝐆𝐫𝐚𝐭𝐮𝐥𝐚𝐭𝐢𝐨𝐧", "styled letters"),
        ("G r a t u l a t i o n", "spaced-out letters"),
        ("G.r.a.t.u.l.a.t.i.o.n", "spaced-out letters"),
    ],
)
def test_a_disguised_word_has_the_plain_words_tokens_and_one_more(word, disguise):
    sentence = "Herzliche {} zum Gewinn, sagt die Lotterie zu Ihnen und allen anderen Gewinnern"
    plain, disguised = hashes(mail(sentence.format("Gratulation"))), hashes(mail(sentence.format(word)))
    assert plain < disguised
    assert len(disguised - plain) == 1
    assert f"disguise:{disguise}" in names(word)


@pytest.mark.parametrize("word", ["сорока", "καλημέρα", "مرحبا", "hyvää", "grüße", "好"])
def test_real_words_stay(word):
    assert word in names(word)
    assert not any(name.startswith("disguise") for name in names(word))


@pytest.mark.parametrize("charset", ["iso-2022-jp", "gbk"])
def test_the_charset_is_no_token(charset):
    assert hashes(mail("日本の会社です", charset=charset)) == hashes(mail("日本の会社です"))


@pytest.mark.parametrize(
    "hiding",
    [
        "<div hidden>",
        '<div style="DISPLAY : none !important">',
        '<div style="font-size:16px"><div style="font-size:0.05em">',
        '<div style="opacity:0">',
        '<div style="max-height:0;overflow:hidden">',
        '<div style="position:absolute;left:-5000px">',
        '<div style="color:rgb(254, 255, 250)">',
        '<div style="color:transparent">',
        '<div style="background:#123"><font color="#112233">',
        "<style>/* a */ p.x, .quiet { display: none }</style><div class='big Quiet'>",
        "<style>#n { color: white }</style><div id=n>",
    ],
)
def test_hidden_prose_is_not_read_and_does_not_help(hiding):
    raw = page(f"<p>{SPAM}</p>{hiding}{PROSE}")
    assert read(raw).text.split() == SPAM.split()
    assert score(MODEL, raw) >= score(MODEL, page(f"<p>{SPAM}</p>{hiding}")) - 0.01


@pytest.mark.parametrize(
    "showing",
    [
        '<div style="background:navy;color:white">',
        '<font color="#&#x661;&#x662;&#x663;">',  # Arabic digits make no colour.
        '<table bgcolor="#000"><tr><td><font color="#fff">',
        '<div style="background:#fff url(sky.png);color:#fff">',
        '<div style="font-size:0"><p style="font-size:small">',
        "<style>@media (max-width: 9px) { .wide { display: none } }</style><div class=wide>",
        "<style>body { background: black }</style><div style='color:white'>",
    ],
)
def test_legible_text_is_read(showing):
    assert read(page(f"{showing}Order now")).text.split() == ["Order", "now"]


def test_hidden_spam_counts_as_spam():
    assert score(MODEL, page(f"Hello<p hidden>{SPAM}")) > score(MODEL, page("Hello<p hidden>")) + 2


def test_an_innocent_text_part_does_not_help():
    def both(text):
        parts = b"".join(b"--b\n" + part for part in (mail(text), page(SPAM)))
        return b"Content-Type: multipart/alternative; boundary=b\n\n" + parts + b"--b--\n"

    assert score(MODEL, both(PROSE)) == pytest.approx(score(MODEL, both("")))


def test_appended_prose_does_not_cancel_the_opening():
    assert score(MODEL, mail(PROSE + SPAM)) < 0
    assert score(MODEL, mail(SPAM + PROSE)) > 5


@pytest.mark.parametrize("padding", [". \n" * 50_000, " ".join(f"w{n}" for n in range(20_000))], ids=len)
def test_padding_does_not_push_text_out_of_reach(padding):
    assert "lottery" in names(f"{padding} {SPAM}") & names(f"{SPAM} {padding}")


@pytest.mark.parametrize(
    "markup",
    [
        "<div>" * 20_000,
        "<p " + " ".join(f"a{n}='>'" for n in range(9000)) + ">",
        "<b>" * 400,
        f"<img src='data:image/png;base64,{'AB/C' * 5000}'>",
    ],
    ids=len,
)
def test_text_survives_markup_past_the_limits(markup):
    words = read(page(f"before {markup} after")).text.split()
    assert (words[0], words[-1]) == ("before", "after")
