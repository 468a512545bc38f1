"""Mail is found in each form in which programs store it, and nothing else is taken for mail."""

import bz2
import gzip
import io
import lzma
import plistlib
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamicity.mail.canonical import Site, canonical, identity
from spamicity.mailboxes import mbox, unpacking
from spamicity.mailboxes.content import read_canonical
from spamicity.mailboxes.sources import find_messages
from spamicity.util.errors import SpamicityError

FROM = b"From ann@example.org Mon Jan  4 10:00:00 2027\n"
PACKERS = [gzip.compress, bz2.compress, lzma.compress]


def message(number, fields=b"", body=b"Hello.\n"):
    return b"%bFrom: ann@example.org\nSubject: number %d\n\n%b" % (fields, number, body)


MAIL = [message(number) for number in range(3)]


def as_mbox(mail, separator=FROM, gap=b"\n"):
    return b"".join(separator + raw + gap for raw in mail)


def as_emlx(raw, flags=1):
    return b"%-10d\n%b%b" % (len(raw), raw, plistlib.dumps({"flags": 1 << 33 | flags}))


def contents(mail):
    return [canonical(raw, Site()) for raw in mail]


def read(path, label="ham"):
    return [read_canonical(source, Site()) for source in find_messages(str(path), label)]


@pytest.fixture
def store(tmp_path):
    def write(data, name="mail"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write


@pytest.mark.parametrize("pack", [*PACKERS, as_emlx])
def test_a_packed_message_is_unpacked(store, pack):
    large = message(1, body=b"Many words.\n" * 100_000)
    assert read(store(pack(large))) == contents([large])
    assert read(store(pack(MAIL[0]), "Maildir/cur/1:2,S").parents[1]) == contents(MAIL[:1])


@pytest.mark.parametrize("pack", PACKERS)
def test_packed_mboxes_are_split(store, pack, monkeypatch):
    store(pack(as_mbox(MAIL[:1])), "folder/a")
    assert read(store(pack(as_mbox(MAIL[1:])), "folder/b").parent) == contents(MAIL)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(pack(as_mbox(MAIL)))))
    assert read("-") == contents(MAIL)


@pytest.mark.parametrize("pack", PACKERS)
def test_a_damaged_file_or_a_bomb_is_refused(store, pack, monkeypatch):
    assert "mail: it cannot be unpacked" in str(*read(store(pack(MAIL[0])[:-9])))
    monkeypatch.setattr(unpacking, "MAX_MESSAGE_SIZE", 1 << 20)
    bomb = message(1, body=b"x" * (2 << 20))
    assert "mail: it unpacks to more than 1 MiB" in str(*read(store(pack(bomb))))
    with pytest.raises(SpamicityError, match="mail: it unpacks to more than 1 MiB"):
        read(store(pack(FROM + bomb)))


SEPARATORS = [
    FROM,
    b"From - Mon Jan 04 10:00:00 2027\n",
    b"From - \n",
    b"From \n",
    FROM + b">From - Mon Jan 04 2027 10:00:00\n",
    b"From - Mon Jan 04 10:00:00 2027\n" + FROM,
    b"From 1787654321098765432@xxx Mon Jan 04 10:00:00 +0000 2027\n",
    b"From ann at example.org  Mon Jan  4 10:00:00 2027\n",
    b'From "ann lee"@example.org Mon, 4 Jan 2027 10:00 GMT\n',
    b"From ann@example.org lun. janv. 4 10:00:00 2027\n",
]


@pytest.mark.parametrize("separator", SEPARATORS)
@pytest.mark.parametrize("gap", [b"\n", b""])
def test_an_mbox_is_split_as_programs_write_it(store, separator, gap):
    data = as_mbox(MAIL, separator, gap)
    assert read(store(data)) == contents(MAIL)
    assert read(store(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"))) == contents(MAIL)


@pytest.mark.parametrize(
    "lines",
    [
        b"From my side, all is well.\nNote: nothing\n",
        b"From 10:00 to 11:00 we meet.\nRoom: 5\nFloor: 2\n",
        b"From Mon 4 Jan 2027 10:00 we are closed.\nReason: works\n",
        b"From me\nPS: hello\n",
        b"From the log:\nReceived: by a\nReceived: by b\n",
    ],
)
def test_a_from_line_of_a_body_cuts_nothing(store, lines):
    mail = [message(number, body=b"Hello.\n\n" + lines) for number in range(2)]
    assert read(store(as_mbox(mail))) == contents(mail)


def test_quoting_as_in_mboxrd_is_undone(store):
    raw = message(1, body=b"From here\n>From there\n\n" + FROM + MAIL[0])
    quoted = raw.replace(b"From ", b">From ")
    assert read(store(FROM + quoted)) == contents([raw])
    assert read(store(quoted)) == contents([quoted])
    assert identity(*contents([raw])) == identity(*contents([quoted]))  # An older ledger has the quotes.


@pytest.mark.parametrize("gap", [b"", b"\f\n"])
@pytest.mark.parametrize("count", [1, 2])
def test_the_output_of_doveadm_is_split(store, gap, count):
    mail = [message(number, body=b"text:\nNote: of the body\n\nBye.\n") for number in range(count)]
    assert read(store(as_mbox(mail, b"text:\n", gap))) == contents(mail)


def test_content_length_counts_only_where_it_is_right(store):
    body = b"See this:\n\n" + as_mbox(MAIL)
    mail = [message(number, b"Content-Length: %d\n" % len(body), body) for number in range(2)]
    assert read(store(as_mbox(mail))) == contents(mail)
    for length in 0, 3, 90, 10**11:
        assert read(store(as_mbox([b"Content-Length: %d\n%b" % (length, raw) for raw in MAIL]))) == contents(
            MAIL
        )


PIECES = [*SEPARATORS[:6], b"From me\n", b"Date: b\n", b"\n", b"\r\n", b"x" * 290, b"Content-Length: 0\n"]


@given(st.lists(st.sampled_from(PIECES), max_size=60), st.integers(1, 700))
def test_an_mbox_splits_alike_in_blocks_of_any_size(pieces, block):
    data = b"".join([FROM, *pieces])

    def spans():
        return list(mbox.mbox_spans(lambda size, offset: data[offset : offset + size], len(data)))

    whole = spans()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mbox, "_SEARCH_BLOCK", block)
        assert spans() == whole


def test_deleted_mail_of_an_mbox_is_passed_over_and_counted(store, capfd):
    marks = [b"X-Mozilla-Status: 0009\n", b"X-Mozilla-Status2: 00200000\n", b"X-Status: AD\n"]
    placeholder = b"Subject: DON'T DELETE THIS MESSAGE -- FOLDER INTERNAL DATA\nX-IMAP: 1 2\n\nText.\n"
    kept = [message(1, b"X-Mozilla-Status: 0001\nX-Status: AF\n"), message(2, b"X-Mozilla-Status: ?\n")]
    assert read(store(as_mbox([placeholder, *kept, *(message(9, mark) for mark in marks)]))) == contents(kept)
    assert "mail: passed over 4 messages that are deleted" in capfd.readouterr().err


def test_deleted_files_are_passed_over(store):
    store(MAIL[0], "Maildir/cur/1.T:2,Sa")
    assert read(store(MAIL[1], "Maildir/cur/2:2,STa").parents[1]) == contents(MAIL[:1])
    store(b"<plist/>", "In.mbox/Info.plist")
    store(b"%PDF", "In.mbox/Attachments/1/2/a.pdf")
    store(as_emlx(MAIL[0]), "In.mbox/Messages/1.emlx")
    assert read(store(as_emlx(MAIL[1], 3), "In.mbox/Messages/2.emlx").parents[1]) == contents(MAIL[:1])


def test_a_forged_mark_avoids_neither_a_verdict_nor_a_maildirs_lesson(store):
    forged = message(1, b"X-Status: D\n")
    assert read(store(FROM + forged), None) == contents([forged])
    assert read(store(forged, "Junk/new/1").parents[1], "spam") == contents([forged])


def test_labelled_junk_is_no_ham_and_labels_are_no_evidence(store, capfd):
    junk = [b"Spam", b"Opened,Trash", b"Wichtig,\n Papierkorb", b"=?UTF-8?B?0KHQv9Cw0Lw=?="]
    labels = [b"Inbox", b"Spam reports,Work/Trash", b'Inbox,"Eggs,Spam,Bacon"', *junk]
    mail = [message(n, b"X-GM-THRID: 17\nX-Gmail-Labels: %b\n" % each) for n, each in enumerate(labels)]
    assert read(store(as_mbox(mail))) == contents(MAIL)
    assert "passed over 4 messages that are labelled Spam or Trash" in capfd.readouterr().err
    assert len(read(store(as_mbox(mail)), "spam")) == len(mail)
    assert identity(mail[0]) == identity(*contents(MAIL[:1]))  # An older ledger has the labels.


@pytest.mark.parametrize(
    "data",
    [
        b"CRYPTED\x03\x07\x00\x00\x00\x02" + random.Random(1).randbytes(900),
        b"Dovecot-LZ4\x0d\x2a\x9b\xc5\x00\x01\x00\x00" + MAIL[0],
        b"2 M1e C6774f2a0\n\x01\x02N          0000000000000032\n" + MAIL[0],
        b'{"nextId":2,"logins":[{"id":1,"hostname":"imap://example.org"}]}',
        b"BEGIN:VCARD\nFN:Ann\nEND:VCARD\n",
        b"From here on, there is prose.\nAnd more.\n",
        b"12\n",
        gzip.compress(b"no mail\n"),
        random.Random(2).randbytes(900),
    ],
    ids=lambda data: ascii(data[:3]),
)
def test_what_does_not_begin_like_a_message_is_refused(store, data):
    [error] = read(store(data))
    assert "mail: not a message" in str(error)
    assert "doveadm" in str(error)
