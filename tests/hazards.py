"""Messages that have crashed or stalled other filters."""

HTML = b"Content-Type: text/html\n\n"


def nested(depth):
    level = b'Content-Type: multipart/mixed; boundary="b%d"\n\n--b%d\n'
    return b"".join(level % (n, n) for n in range(depth)) + b"Content-Type: text/plain\n\ninnermost words\n"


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
}
