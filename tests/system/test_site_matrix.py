"""On each set-up that sites run, every recipient gets their own action once, and a release equals a pass.

A release teaches the model and so changes later scores. Each set-up therefore takes all of its mail first,
then releases all that is held, and the tests read the record of that.
"""

import re
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from email import message_from_bytes
from types import SimpleNamespace
from typing import NamedTuple

import dkim
import pytest

from installation import TAG_ONLY, Installation, unseen
from servers.clamav import VIRUS, ClamAv
from servers.content_filter import MARK, ContentFilter
from servers.dns import Dns
from servers.dovecot import Dovecot
from servers.iredmail import IRedMail
from servers.opendkim import OpenDkim
from servers.opendmarc import OpenDmarc
from servers.postfix import Postfix
from servers.postsrsd import PostSrsd
from servers.process import scratch_folder, wait_for
from servers.sendmail import Sendmail
from servers.sink import Sink
from servers.smtp import INSIDE, crlf

SENDER = "sender@example.org"
ORDINARY = "ordinary@example.com"
OPTED_OUT = "opted-out@example.com"
TAGS_ONLY = "tags-only@example.com"
BLOCKER = "blocker@example.com"
STAFF, MEMBER = "staff@example.com", "member@example.com"
# Each message is also sent to this opted-out recipient alone, to show how it arrives when we pass it.
CONTROL = "control@example.com"
WRITER, CUSTOMER = "writer@example.com", "customer@example.net"
LOGIN = WRITER, "secret"

POLICIES = {
    OPTED_OUT: {"opt_out": True},
    CONTROL: {"opt_out": True},
    TAGS_ONLY: {"costs": TAG_ONLY},
    BLOCKER: {"block": [SENDER]},
    STAFF: {"opt_out": False},  # Where it has one member, it would otherwise take that member's policy.
}
# An alias has a policy of its own, whatever those of its members are.
ACTIONS = {
    "ham": {ORDINARY: "pass", OPTED_OUT: "pass", TAGS_ONLY: "pass", BLOCKER: "hold", STAFF: "pass"},
    "spam": {ORDINARY: "tag", OPTED_OUT: "pass", TAGS_ONLY: "tag", BLOCKER: "hold", STAFF: "tag"},
    "sure-spam": {ORDINARY: "hold", OPTED_OUT: "pass", TAGS_ONLY: "tag", BLOCKER: "hold", STAFF: "hold"},
}
OWN_NOTES = {OPTED_OUT: "opted-out", BLOCKER: "blocked"}
EVERYONE = ORDINARY, OPTED_OUT, TAGS_ONLY, BLOCKER, STAFF


class Case(NamedTuple):
    """One incoming message. `fixture` names its text, and `author` replaces its From header."""

    fixture: str
    recipients: tuple[str, ...]
    author: bytes | None = None


UNQUALIFIED = b"IT <helpdesk>"  # Postfix completes this address in mail that it takes for the site's own.
INCOMING = {
    "ham-to-all": Case("ham", EVERYONE),
    "spam-to-all": Case("spam", EVERYONE),
    "sure-spam-to-all": Case("sure-spam", EVERYONE),
    "sure-spam-to-all-reversed": Case("sure-spam", EVERYONE[::-1]),
    "spam-to-alias-and-member": Case("spam", (STAFF, OPTED_OUT)),
    "sure-spam-to-alias-and-member": Case("sure-spam", (STAFF, OPTED_OUT)),
    "sure-spam-to-member-and-alias": Case("sure-spam", (OPTED_OUT, STAFF)),
    "sure-spam-to-one": Case("sure-spam", (ORDINARY,)),
    "unqualified-author": Case("sure-spam", (ORDINARY, OPTED_OUT, TAGS_ONLY), UNQUALIFIED),
    "author-in-our-domain": Case("sure-spam", (ORDINARY, OPTED_OUT), b"Prize department <ceo@example.com>"),
}
INFECTED = {
    "infected-ham": Case("ham", EVERYONE),
    "infected-sure-spam": Case("sure-spam", EVERYONE),
    "infected-sure-spam-to-one": Case("sure-spam", (ORDINARY,)),
}
OUTGOING = {"from-inside": {"source": INSIDE}, "from-a-login": {"login": LOGIN}}

SET_UPS = [
    "postfix-plain",
    "postfix-iredmail",
    "postfix-content_filter",
    "postfix-iredmail-content_filter",
    "postfix-dkim",
    "postfix-virus",
    "postfix-srs",
    "sendmail-plain",
    "sendmail-merging",
    "sendmail-content_filter",
    "sendmail-dkim",
    "sendmail-virus",
]


def only_on(feature):
    return pytest.mark.parametrize("record", [name for name in SET_UPS if feature in name], indirect=True)


@pytest.fixture(scope="module")
def shared():
    """What the set-ups share: a trained state folder, keys, logins for Postfix, and other milters."""
    with (
        scratch_folder() as folder,
        Dns(["example.org", "example.com"], {"_dmarc.example.com": "v=DMARC1; p=none"}) as dns,
        Dovecot(dict([LOGIN])) as dovecot,
        OpenDkim(dns, signs="example.com") as opendkim,
        OpenDmarc(dns) as opendmarc,
        ClamAv() as clamav,
    ):
        state_dir = Installation(folder).train_on_fixtures().state_dir
        milters = {"dkim": [opendkim.address, opendmarc.address], "virus": [clamav.address]}
        yield SimpleNamespace(state_dir=state_dir, dns=dns, auth_socket=dovecot.auth_socket, milters=milters)


class Site(ExitStack):
    """One of `SET_UPS`: an MTA, the programs beside it, our daemon, and a sink for what is delivered."""

    def __init__(self, name, shared):
        super().__init__()
        self.mta_name, *self.features = name.split("-")
        self.dns, self._shared = shared.dns, shared
        # Sendmail merges recipients that its virtusertable maps to one address.
        self.aliases = {STAFF: [OPTED_OUT] if "merging" in self.features else [MEMBER, OPTED_OUT]}
        self.content_filter, self._later_mtas = None, []

    def start(self):
        self.sink = self.enter_context(Sink())
        self.ours = Installation(self.enter_context(scratch_folder()), policies=POLICIES)
        shutil.copytree(self._shared.state_dir, self.ours.state_dir)
        milters = [address for each in self.features for address in self._shared.milters.get(each, [])]
        milters.append(self.ours.milter)
        start_mta = self._start_postfix if self.mta_name == "postfix" else self._start_sendmail
        config = start_mta(milters, release_port=self.ours.release_port, aliases=self.aliases)
        self.enter_context(self.ours.configure(mta={self.mta_name: str(config)}).serving())

    def _start_postfix(self, milters, **options):
        kind = Postfix
        if "iredmail" in self.features:
            kind = IRedMail
            options["mailboxes"] = [ORDINARY, OPTED_OUT, TAGS_ONLY, BLOCKER, MEMBER, CONTROL, WRITER]
        if "srs" in self.features:
            options["main_cf"] = self.enter_context(PostSrsd()).main_cf
        if "content_filter" in self.features:
            self.content_filter = self.enter_context(ContentFilter(sees_aliases=kind is Postfix))
            options |= {"main_cf": self.content_filter.main_cf, "master_cf": self.content_filter.master_cf}
        options["auth_socket"] = self._shared.auth_socket
        self.mta = self.enter_context(kind(milters, self.sink.port, **options))
        return self.mta.config_dir

    def _start_sendmail(self, milters, **options):
        next_port = self.sink.port
        if "content_filter" in self.features:
            # Sendmail has no such hook, so sites put the filter between two instances of it.
            self._later_mtas = [self.enter_context(Sendmail([], self.sink.port))]
            self.content_filter = self.enter_context(ContentFilter(self._later_mtas[0].smtp_port))
            next_port = self.content_filter.port
        self.mta = self.enter_context(Sendmail(milters, next_port, users=dict([LOGIN]), **options))
        return self.mta.config_path

    def send(self, raw, recipients, sender, connection):
        """Try again after a 4xx reply, as a sending MTA does, until all recipients are accepted."""
        waiting, replies = list(recipients), []
        for _ in range(len(recipients) + 1):
            with self.mta.client(**connection) as client:
                assert client.mail(sender, ["BODY=8BITMIME"])[0] == 250
                answers = {recipient: client.rcpt(recipient) for recipient in waiting}
                replies += answers.values()
                taken = [recipient for recipient, (code, _) in answers.items() if code == 250]
                if taken:
                    replies.append(client.data(raw))
            assert all(code < 500 for code, _ in replies), replies
            if replies[-1][0] == 250:
                waiting = [recipient for recipient in waiting if recipient not in taken]
            if not waiting:
                return
        pytest.fail(f"{waiting} were never accepted: {replies}\n{self.ours.log}")

    def take_deliveries(self):
        """What has reached the sink since the last call, once no more is on its way."""
        for mta in self.mta, *self._later_mtas:
            wait_for(mta.is_idle, explain=lambda mta=mta: f"mail is stuck in the queue:\n{mta.log}")
        deliveries, self.sink.messages = self.sink.messages, []
        return deliveries


def compose(name, fixture, author=None):
    """The fixture with `name` in its Message-ID, and with bytes that a careless copy changes."""
    raw = re.sub(rb"Message-ID: <\w+", b"Message-ID: <" + name.encode(), unseen(fixture))
    if author:
        raw = re.sub(rb"(?m)^From: .*", b"From: " + author, raw)
    raw = raw.replace(b"Encoding: 7bit", b"Encoding: 8bit")
    return crlf(b"X-Tight:no space\nX-Folded: one\n\ttwo\n" + raw + ".\n..\n«»\n".encode())


def name_of(raw):
    return re.search(rb"(?mi)^Message-ID: <([\w-]+)@", raw)[1].decode()


def traffic_for(site):
    """The text, recipients, sender and connection options of each message to send."""
    for name, case in INCOMING.items():
        raw = compose(name, case.fixture, case.author)
        raw = site.dns.sign(raw, "example.org", canonicalize=(b"simple", b"simple"))
        yield raw, [CONTROL], SENDER, {}
        yield raw, case.recipients, SENDER, {}
    if "virus" in site.features:
        for name, case in INFECTED.items():
            yield compose(name, case.fixture) + VIRUS + b"\r\n", case.recipients, SENDER, {}
    for name, connection in OUTGOING.items():
        yield compose(name, "sure-spam", WRITER.encode()), [CUSTOMER, ORDINARY], WRITER, connection


@pytest.fixture(scope="module", params=SET_UPS)
def record(request, shared):
    """The stopped site, with what was `delivered` at once, `held` by us, and later `released`."""
    with Site(request.param, shared) as site:
        site.start()
        with ThreadPoolExecutor(4) as senders:
            for sending in [senders.submit(site.send, *mail) for mail in traffic_for(site)]:
                sending.result()
        site.delivered = site.take_deliveries()
        files = site.ours.state_dir / "quarantine/new"
        site.held = [
            (name_of((files / entry["id"]).read_bytes()), recipient)
            for entry in site.ours.held()
            for recipient in entry["recipients"]
        ]
        site.held_by_mta = site.mta.held()
        site.ours.run("quarantine", "release", "--all")
        site.released = site.take_deliveries()
        site.still_held = site.ours.held()
    return site


def copies(deliveries, name):
    """A (mailbox, delivery) pair for each copy of one message."""
    return [
        (mailbox, delivery)
        for delivery in deliveries
        if name_of(delivery.raw) == name
        for mailbox in delivery.recipients
    ]


def control_of(deliveries, name):
    [control] = [delivery for mailbox, delivery in copies(deliveries, name) if mailbox == CONTROL]
    return control


def action_on(delivery):
    headers = message_from_bytes(delivery.raw)
    [status] = headers.get_all("X-Spam-Status")
    marks = status.partition(",")[0], *headers.get_all("X-Spam-Flag", [])
    return {("No",): "pass", ("Yes", "YES"): "tag"}[marks]


def without_trace_and_verdict(raw):
    head, _, body = raw.partition(b"\r\n\r\n")
    fields = re.split(rb"\r\n(?![ \t])", head)
    return [field for field in fields if not re.match(rb"Received:|X-Spam-|X-Spamicity-", field)], body


def verifies(raw, dns):
    return dkim.verify(raw, dnsfunc=lambda name, **_: dns.records[name.decode().rstrip(".")].encode())


each_message = pytest.mark.parametrize("name", INCOMING)


@each_message
def test_each_recipient_gets_their_own_action_once(record, name):
    case = INCOMING[name]
    actions = {recipient: ACTIONS[case.fixture][recipient] for recipient in case.recipients}
    held = sorted(recipient for each, recipient in record.held if each == name)
    holding = [recipient for recipient, action in actions.items() if action == "hold"]
    assert held == sorted({person for each in holding for person in record.aliases.get(each, [each])})

    due = Counter(
        (mailbox, action)
        for recipient, action in [*actions.items(), (CONTROL, "pass")]
        for mailbox in record.aliases.get(recipient, [recipient])
    )
    got = Counter((mailbox, action_on(delivery)) for mailbox, delivery in copies(record.delivered, name))
    got.update((mailbox, "hold") for mailbox, _ in copies(record.released, name))
    assert got.keys() == due.keys()
    # An MTA may merge the equal copies of someone who is named both directly and through an alias.
    assert got <= due


def test_released_mail_is_not_flagged_or_held_again(record):
    assert record.released
    assert [name_of(each.raw) for each in record.released if b"X-Spam-Flag" in each.raw] == []
    assert record.still_held == []


@each_message
def test_no_copy_tells_of_another_recipient(record, name):
    for mailbox, delivery in copies(record.delivered + record.released, name):
        if mailbox == CONTROL:
            continue
        text = delivery.raw.decode()
        assert set(re.findall(r"note=([\w-]+)", text)) <= {OWN_NOTES.get(mailbox)}, mailbox
        own = {mailbox, STAFF} if mailbox in record.aliases[STAFF] else {mailbox}
        assert {recipient for recipient in EVERYONE if recipient in text} <= own, mailbox


@each_message
def test_each_copy_equals_a_passed_one(record, name):
    passed = control_of(record.delivered, name)
    for mailbox, delivery in copies(record.delivered + record.released, name):
        assert (delivery.sender, delivery.options) == (passed.sender, passed.options), mailbox
        assert without_trace_and_verdict(delivery.raw) == without_trace_and_verdict(passed.raw), mailbox
        assert delivery.raw.count(b"DKIM-Signature:") == 1, mailbox
        # Sendmail completes such an address in all mail that it relays, also without us.
        if (record.mta_name, INCOMING[name].author) != ("sendmail", UNQUALIFIED):
            assert verifies(delivery.raw, record.dns), mailbox


@pytest.mark.parametrize("name", OUTGOING)
def test_outgoing_mail_is_neither_held_nor_flagged(record, name):
    sent = copies(record.delivered, name)
    assert sorted(mailbox for mailbox, _ in sent) == [CUSTOMER, ORDINARY]
    assert [mailbox for mailbox, delivery in sent if b"X-Spam" in delivery.raw] == []
    assert name not in dict(record.held)


@only_on("content_filter")
@each_message
def test_each_copy_visits_the_content_filter_once_as_the_senders_mail(record, name):
    def client_of(page_request):
        return {key: page_request.client.get(key) for key in ("ADDR", "NAME", "HELO", "SOURCE")}

    passed = control_of(record.content_filter.visits, name)
    for mailbox, page_request in copies(record.content_filter.visits, name):
        assert (page_request.sender, client_of(page_request)) == (passed.sender, client_of(passed)), mailbox
    for mailbox, delivery in copies(record.delivered + record.released, name):
        assert delivery.raw.count(MARK) == 1, mailbox


@only_on("dkim")
def test_the_site_verifies_incoming_mail_and_signs_its_own(record):
    """Without this, mail could lack our signature only because the site signs nothing."""
    passed = control_of(record.delivered, "author-in-our-domain")
    assert b"dkim=pass" in passed.raw
    assert b"dmarc=fail" in passed.raw
    for name in OUTGOING:
        assert [verifies(each.raw, record.dns) for _, each in copies(record.delivered, name)] == [True, True]


@only_on("virus")
def test_infected_mail_stays_in_the_mtas_hold_queue(record):
    assert b"X-Virus-Status: Clean" in control_of(record.delivered, "sure-spam-to-one").raw
    assert [name for name, _ in record.held if name in INFECTED] == []
    assert [name_of(each.raw) for each in record.delivered + record.released if VIRUS in each.raw] == []
    assert len(record.held_by_mta) == len(INFECTED)


@only_on("srs")
def test_the_sender_of_released_mail_is_rewritten_once(record):
    [sender] = {delivery.sender for delivery in record.released}
    assert re.fullmatch(r"SRS0=[^=]+=\w+=example\.org=sender@example\.com", sender)
