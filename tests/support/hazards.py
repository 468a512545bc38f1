"""Messages that have crashed or stalled other filters."""

import base64

HTML = b"Content-Type: text/html\n\n"
MIXED = b"Content-Type: multipart/mixed; boundary=b\n\n"
# Each "=?" starts an encoded word, and each "?=" after it nearly ends one.
NEARLY_ENCODED = b" =?a?=a"
SELF_COPYING = b"<select><button><SelectedContent></selectedcontent></button><option selected>x<object>"
DEEP = b"</style>" + b"<div>" * 2000


def nested(depth):
    level = b'Content-Type: multipart/mixed; boundary="b%d"\n\n--b%d\n'
    return b"".join(level % (n, n) for n in range(depth)) + b"Content-Type: text/plain\n\ninnermost words\n"


def attached(raw):
    return b"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n" + base64.encodebytes(raw)


def many_alphabets(words):
    """Words that each mix Latin, Cyrillic and letters from all over Unicode."""
    letters = [chr(code) for code in (*range(0x530, 0xE00), *range(0x10000, 0x12000)) if chr(code).isalpha()]
    return " ".join("aб" + "".join(letters[at % 40 :: 40]) + str(at) for at in range(words)).encode()


def wide_sheet(number):
    """A style sheet that gives long declarations to many selectors."""
    selectors = (",".join(f".a{rule}-{each}" for each in range(50)) for rule in range(12))
    return ("<style>" + "".join(f"{each}{{😀{number}{'x' * 1990}}}" for each in selectors)).encode()


HAZARDS = {
    "only a header": b"Subject: no line end",
    "only a body": b"no header here\n",
    "binary": bytes(range(256)) * 40,
    "unfinished parameter": b"Content-Type: text/plain; name*\n\nwords\n",
    "empty group": b"From: (c):\nTo: (c):\n\nwords\n",
    "colons": b"From: " + b":" * 3000 + b"\n\nwords\n",
    "nested comments": b"From: " + b"(" * 30_000 + b"\n\nwords\n",
    "bad encoded words": b"Subject: =?x?b?=?= =?utf-8?q?=FF=?= =?utf-7?q?+2AA-?= =??q??=\n\nwords\n",
    "surrogates": b"Content-Type: text/html; charset=utf-16le\n\n\x00\xd8a\x00",
    "codec that is no charset": b"Content-Type: text/plain; charset=zlib\n\nwords\n",
    "charset to be guessed": b"Subject: \xe9\n\n" + bytes(range(128, 256)) * 2000,
    "many charsets in subjects": (b"Subject: \xff" + b"=?a?q?=FF?==?b?b?/w?=" * 190 + b"\n") * 20,
    "short uuencoded lines": b"Content-Transfer-Encoding: x-uuencode\n\nbegin 644 a\n" + b"M!!\n" * 64_000,
    "comments in many types": MIXED
    + b"".join(b"\n--b\nContent-Type: text/%d%b\n\nx" % (n, b"()" * 480) for n in range(256)),
    "deep MIME": nested(3000),
    "deep messages": b"Content-Type: message/rfc822\n\n" * 5000 + b"words\n",
    "many parts": b"Content-Type: multipart/mixed; boundary=b\n\n"
    + b"--b\nContent-Type: text/plain\n\nx\n" * 100_000,
    "many empty parts": b"Content-Type: multipart/mixed; boundary=b\n\n" + b"--b\n\n" * 100_000,
    "many HTML parts": b"Content-Type: multipart/mixed; boundary=b\n\n"
    + (b"--b\n" + HTML + b"<p>x\n") * 5000,
    "many headers": b"".join(b"X-%d: y\n" % number for number in range(100_000)) + b"\nwords\n",
    "many Received lines": b"Received: from a (b [10.0.0.1]) by c\n" * 20_000 + b"\nwords\n",
    "many encoded words": b"Subject: " + b"=?utf-8?q?a?= " * 7000 + b"\n\nwords\n",
    "unclosed encoded words": b"Subject: " + b"=?a?q?" * 16_000 + b"\n\nwords\n",
    "endless header name": b"x" * 5000 + b"=?: \xff\n\nwords\n",
    "deep HTML": HTML + b"<div>" * 100_000,
    "many attributes": HTML + b"<a " + b" ".join(b"a%d" % number for number in range(100_000)) + b">",
    "endless word": b"Subject: x\n\n" + b"a" * 5_000_000,
    "endless mixed word": b"Subject: x\n\n" + "aа".encode() * 500_000,
    "endless accents": b"Subject: x\n\na" + "\u0315\u0300".encode() * 500_000,
    "endless link": b"Subject: x\n\n" + b"http://" * 100_000,
    "damaged base64": b"Content-Transfer-Encoding: base64\n\n" + (b"A" * 41 + b" " * 50 + b"!\n") * 10_000,
    "many alphabets": b"Subject: x\n\n" + many_alphabets(400),
    "one word in many disguises": b"Subject: x\n\n"
    + " ".join("aа" + f"{n:b}".translate({48: 0x200B, 49: 0x200C}) for n in range(5000)).encode(),
    "nested sheets": HTML + (b"<svg><style>" + b"x" * 45 + b"\n") * 4100,
    "many rules": HTML + b"<style>" + b"".join(b".a%d *{color:red}" % n for n in range(400)) + DEEP,
    "long selectors": HTML + b"<style>" + (b"div " * 400 + b"{top:0}") * 30 + DEEP,
    "counting selectors": HTML + b"<style>p:nth-child(odd){top:0}</style>" + b"<p>x" * 4900,
    "many styles": HTML + b"".join(b"<p style='top:%d%s'>x" % (n, b"," * 150) for n in range(350)),
    "options that copy themselves": HTML + SELF_COPYING * 18,
    "many options": HTML + b"<select>" + b"<option selected>x</option>" * 2400,
    "long link left open": HTML + b"<p><a href=//" + b"x" * 240_000 + b">" + b"<p>x" * 290,
    "endless tag name": HTML + b"<" + b"x" * 240_000 + b"".join(b" a%d" % n for n in range(450)) + b">",
    "wide sheets": MIXED + b"".join(b"\n--b\n" + HTML + wide_sheet(number) for number in range(8)),
    "unclosed words in an attached message": attached(b"Content-Type: text/plain; x=" + b" =?" * 58_000),
    "nearly encoded type": b"Content-Type: text/plain; x=" + NEARLY_ENCODED * 10_000 + b"\n\nwords\n",
    "nearly encoded part": MIXED + b"--b\nX:" + NEARLY_ENCODED * 10_000 + b"\n\nwords\n",
    "nearly encoded headers": b"".join(b"X-%d:%b\n" % (n, NEARLY_ENCODED * 550) for n in range(60)),
    "many subjects": b"Subject: =?\n" * 20_000 + b"\nwords\n",
    "deep encoded messages": b"Content-Type: message/rfc822\nContent-Transfer-Encoding: quoted-printable\n\n"
    * 250
    + b"x\n" * 120_000,
}
