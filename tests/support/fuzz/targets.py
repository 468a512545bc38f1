"""What must hold for any bytes, and well-formed inputs to start from."""

import re
import struct
import zlib
from io import BytesIO

from installation import FIXTURES
from servers.mta import content_steps, frame, strings
from spamd_client import request
from spamicity.filtering.pipeline import Pipeline
from spamicity.mail.canonical import Site, canonical
from spamicity.mail.rewrite import rewrite_message
from spamicity.protocols import milter, milter_replies, spamd
from spamicity.protocols.transaction import Answer
from spamicity.settings.schema import Settings
from spamicity.tokenizer.tokens import tokenize

MIME = b"""Received: from a (b.example [93.184.216.34]) by c id 1A;
Subject: [SPAM] =?utf-8?b?w6Q=?= =?iso-2022-jp?q?a?=
X-Spam-Flag: NO
Content-Type: multipart/alternative; boundary=b

--b
Content-Type: text/plain; charset=gb2312
Content-Transfer-Encoding: base64

aGVsbG8gd29ybGQ=
--b
Content-Type: text/html; charset=utf-16
Content-Transfer-Encoding: quoted-printable

<p style=3D"display:none">a</p>
--b
Content-Type: text/html

<style>.a{font-size:0}</style><p class=a style="color:#fff">a&amp;</p><a href="http://u@x.example/p">b</a>
--b
Content-Type: message/rfc822; name*=utf-8''a.eml

Subject: inner

text
--b--
"""
MAIL = [MIME, *(path.read_bytes()[:2000] for path in sorted((FIXTURES / "unseen").glob("*.eml")))]


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def milter_outcome(chunks):
    session, mails = milter.Session(BytesIO), []
    try:
        for chunk in chunks:
            session.receive(chunk)
            while mail := session.next_mail():
                mails.append((mail.sender, mail.recipients, mail.size))
                session.answer(Answer(remove_forged=True, headers=[(b"A", b"b")], subject=b"c"))
    except milter_replies.ProtocolError as error:
        mails.append(str(error))
    return mails, session.output()


def fuzz_milter(data):
    assert milter_outcome([data]) == milter_outcome(pieces(data, 7))


def spamd_outcome(chunks):
    """The request with its message as bytes, or the refusal."""
    session = spamd.Session(BytesIO)
    try:
        asked = next(filter(None, map(session.receive, [*chunks, b""])))
        if not isinstance(asked.message, bytes):
            asked.message = asked.message.getvalue()
        if asked.is_compressed:
            asked.message = b"".join(spamd.inflate([asked.message]))
    except spamd.ProtocolError as error:
        assert re.fullmatch(rb"SPAMD/1.0 \d\d [ -~]+\r\n", error.reply)
        return error.reply
    return asked


def fuzz_spamd(data):
    assert spamd_outcome(pieces(data, len(data) + 1)) == spamd_outcome(pieces(data, 7))


def fuzz_marks(data):
    def rewritten(headers, remove_forged, tag=None):
        return b"".join(rewrite_message(BytesIO(data), headers, remove_forged, tag))

    assert rewritten([], False) == data
    result = rewritten([(b"Ours", b"1")], True, "[SPAM]")
    assert not re.search(rb"(?im)^x-spam-.*:", re.split(rb"(?m)^\r?\n", result)[0])
    assert result.endswith(b"".join(re.split(rb"(?m)^\r?\n", data, maxsplit=1)[1:]))
    assert re.fullmatch(
        rb"[\w.:]*",
        Pipeline(Settings(), None, None).recover_envelope(BytesIO(data), len(data), b"ann").client_address,
    )


def fuzz_tokens(data):
    tokens = tokenize(canonical(data, Site("[junk]")), key=1)
    for at in range(len(tokens)):
        tokens.name(at).encode()


def conversation(version, steps, raw):
    packets = [
        (b"O", struct.pack("!III", version, 0x1FF, steps)),
        (b"D", b"C" + strings("j", "mx")),
        (b"C", strings("client") + b"4\0\x19" + strings("192.0.2.1")),
        (b"H", strings("helo")),
        (b"D", b"M" + strings("i", "1A", "{auth_authen}", "")),
        (b"M", strings("<a@example.org>", "SIZE=1")),
        (b"R", strings("<b@example.org>")),
        *content_steps(raw),
        *((command, b"") for command in (b"A", b"K", b"Q")),
    ]
    return b"".join(frame(*packet) for packet in packets)


TARGETS = {
    "milter": (fuzz_milter, [conversation(2, 0, MIME[:200]), conversation(6, 0x1FFFFF, MIME[:200])]),
    "spamd": (
        fuzz_spamd,
        [
            *(request(command.value, b"A: b\n\nc\n", b"User: ann") for command in spamd.Command),
            request(b"CHECK", zlib.compress(MIME[:99]), b"Compress: zlib"),
            b"HEADERS SPAMC/1.4\r\n\r\nA: b\r\n",
        ],
    ),
    "marks": (fuzz_marks, [MIME[:200], b"From a\n" + MIME[:200].replace(b"\n", b"\r\n")]),
    "tokens": (fuzz_tokens, MAIL),
}
