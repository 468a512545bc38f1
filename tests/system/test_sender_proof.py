"""Allowed senders behind real OpenDKIM, OpenDMARC and rspamd, on Postfix and Sendmail."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from smtplib import SMTPDataError

import pytest

from servers.dns import Dns
from servers.opendkim import OpenDkim
from servers.opendmarc import OpenDmarc
from servers.postfix import Postfix
from servers.rspamd import Rspamd
from servers.sendmail import Sendmail
from servers.smtp import OUTSIDE, crlf

NAME = "mail.example.com"
ALL_CHECKS = {"name": NAME, "checks": ["dkim", "spf", "dmarc"]}
STRANGER = "203.0.113.9"
RECORDS = {
    "_dmarc.example.org": "v=DMARC1; p=none",
    "_dmarc.bank.example": "v=DMARC1; p=none",
    "bank.example": "v=spf1 ip4:192.0.2.1 ~all",
    "_dmarc.shop.example": "v=DMARC1; p=none",
    "shop.example": f"v=spf1 ip4:{OUTSIDE} ip4:{STRANGER} ~all",
    "_dmarc.example.net": "v=DMARC1; p=none; adkim=s",
    "evil.example": f"v=spf1 ip4:{OUTSIDE} ip4:{STRANGER} ~all",
}
SIGNERS = ["bank.example", "mail.example.org", "club.example", "tenant.example.net", "evil.example"]
ALLOWED = ["bank.example", "example.org", "shop.example", "club.example", "example.net"]

MILTERS = {
    "OpenDKIM": OpenDkim,
    "OpenDKIM with queue ids": lambda dns: OpenDkim(dns, AuthservIDWithJobID="yes"),
    "OpenDMARC": OpenDmarc,
    "OpenDMARC with SPF": lambda dns: OpenDmarc(dns, SPFSelfValidate="true", SPFIgnoreResults="true"),
    "rspamd": Rspamd,
}

SIGNED = {"signed", "signed by a subdomain", "signed twice", "no DMARC record", "comma in the name", "bounce"}
# Only a failed DMARC check says that a domain does not trust its subdomains, and OpenDMARC passes this one.
TENANT = {"signed by a subdomain of a strict domain"}
# For each set-up: the milters before ours, the `verifier` setting, and the messages that are allowed.
SETUPS = {
    "OpenDKIM": (["OpenDKIM"], NAME, SIGNED | TENANT),
    "queue ids": (["OpenDKIM with queue ids"], NAME, SIGNED | TENANT),
    "chained": (["OpenDKIM", "OpenDMARC"], NAME, SIGNED | TENANT),
    "chained with SPF": (["OpenDKIM", "OpenDMARC with SPF"], ALL_CHECKS, SIGNED | TENANT | {"SPF"}),
    "OpenDMARC": (["OpenDMARC"], {"name": NAME, "checks": ["dmarc"]}, set()),
    "OpenDMARC taken for DKIM": (["OpenDMARC"], NAME, set()),
    "OpenDMARC with SPF": (["OpenDMARC with SPF"], {"name": NAME, "checks": ["spf", "dmarc"]}, {"SPF"}),
    "rspamd": (["rspamd"], ALL_CHECKS, SIGNED | {"SPF"}),
}


def letter(author="ann@bank.example"):
    head = f"From: {author}\nTo: reader@example.com\nSubject: Hello\nDate: Mon, 4 Jan 2027 10:00:00 +0000\n"
    return f"{head}Message-ID: <1@bank.example>\n\nHello.\n".encode()


def bad_signature(tags="s=test", domain="bank.example"):
    return f"DKIM-Signature: v=1; a=rsa-sha256; d={domain}; h=from; bh=AAAA; b=AAAA; {tags}\n".encode()


def messages(dns, sender, verifier_name):
    """Each message by its name, with its envelope sender, which is `sender` for most."""

    def forged(*results):
        return "".join(f"Authentication-Results: {verifier_name}; {each}\n" for each in results).encode()

    dkim, spf = "dkim=pass header.d=bank.example", "spf=pass smtp.mailfrom=bank.example"
    dmarc = "dmarc=pass header.from=bank.example"
    received_spf = b"Received-SPF: pass identity=mailfrom; envelope-from=ann@bank.example\n"
    injection = "i=x=3B=20dkim=3Dpass=20header.d=3Dbank.example=20header.i=3D@bank.example"
    signed, comma = dns.sign(letter(), "bank.example"), letter("Doe, Ann <ann@bank.example>")
    from_bank = {
        "signed": signed,
        "signed by a subdomain": dns.sign(letter("ann@example.org"), "mail.example.org"),
        "signed twice": dns.sign(signed, "evil.example"),
        "no DMARC record": dns.sign(letter("ann@club.example"), "club.example"),
        "comma in the name": dns.sign(comma, "bank.example"),
        "signed by a subdomain of a strict domain": dns.sign(letter("a@example.net"), "tenant.example.net"),
        "unsigned": letter(),
        "changed after signing": signed + b"Pay here.\r\n",
        "a second From": b"From: boss@bank.example\n" + signed,
        "signed by another": forged(dkim) + dns.sign(letter(), "evil.example"),
        "forged DMARC": forged(dmarc) + letter(),
        "forged SPF": forged(spf) + letter(),
        "forged Received-SPF": received_spf + letter(),
        "forged DMARC and SPF": forged(dmarc, spf) + letter(),
        "forged DMARC and SPF, which OpenDMARC skips": forged(dmarc, spf) + comma,
        "forged DKIM": forged(dkim, dkim) + letter(),
        "forged DKIM with a bad signature": forged(dkim) + bad_signature() + letter(),
        "forged DKIM with a malformed signature": forged(dkim) + bad_signature("s=test; t=x") + letter(),
        "forged DKIM with one malformed signature of two": forged(dkim)
        + bad_signature()
        + bad_signature("no tag", "evil.example")
        + letter(),
        "forged DKIM that OpenDKIM cannot parse": forged(f"{dkim} x.y=z")
        + bad_signature("s=gone")
        + letter(),
        "forged DKIM among many results": forged("x=y; " * 16 + dkim) + bad_signature("s=gone") + letter(),
        "a result inside the signature": bad_signature(f"s=test; {injection}") + letter(),
    }
    return {name: (raw, sender) for name, raw in from_bank.items()} | {
        "bounce": (signed, ""),
        "SPF": (letter('"Shop, Inc." <news@shop.example>'), "bounces@shop.example"),
        "SPF of another": (forged(dkim, dmarc) + letter(), "x@evil.example"),
        "a result inside the sender": (
            bad_signature("s=gone") + letter(),
            f'"x(a); {dkim} (b)"@evil.example',
        ),
    }


@pytest.fixture(scope="module")
def dns():
    with Dns(SIGNERS, RECORDS) as server:
        yield server


@pytest.fixture(scope="module")
def milter_address(dns):
    """Starts each milter once, when a test first asks for it."""
    with ExitStack() as servers:
        yield cache(lambda name: servers.enter_context(MILTERS[name](dns)).address)


def deliveries(mta, sink, letters):
    """Send all the messages at once, and return those that arrive, by name."""

    def deliver(name):
        raw, sender = letters[name]
        mark = f"X-Case: <{name}>".encode()
        with mta.client() as client:
            if client.has_extn("xclient"):
                client.docmd("XCLIENT", f"ADDR={STRANGER}")
                client.ehlo()
            try:
                client.sendmail(
                    f"<{sender}>", "reader@example.com", crlf(raw.replace(b"\nTo:", b"\n%b\nTo:" % mark))
                )
            except SMTPDataError:
                return None
        return sink.wait(mark).raw

    with ThreadPoolExecutor(8) as threads:
        return {name: raw for name, raw in zip(letters, threads.map(deliver, letters), strict=True) if raw}


@pytest.mark.parametrize("mta_name", ["postfix", "sendmail"])
@pytest.mark.parametrize("setup", SETUPS)
def test_only_true_senders_are_allowed(site, sink, dns, milter_address, setup, mta_name):
    earlier, verifier, expected = SETUPS[setup]
    milters, sender = [*map(milter_address, earlier), site.milter], "ann@bank.example"
    if mta_name == "postfix":
        xclient = f"smtpd_authorized_xclient_hosts = {OUTSIDE}"
        mta = Postfix(milters, sink.port, release_port=site.release_port, main_cf=xclient)
    else:
        mta = Sendmail(milters, sink.port, release_port=site.release_port)
        if setup == "rspamd":
            verifier = verifier | {"name": "MTA"}  # It writes under the name of Sendmail's listener.
        if "OpenDMARC with SPF" in earlier:
            sender = (
                "x@evil.example"  # Its SPF check passes any loopback client, and Sendmail has no XCLIENT.
            )
    letters = messages(dns, sender, verifier if isinstance(verifier, str) else verifier["name"])
    with mta:
        path = mta.config_dir if mta_name == "postfix" else mta.config_path
        site.configure(verifier=verifier, mta={mta_name: str(path)}, policies={"default": {"allow": ALLOWED}})
        with site.serving():
            delivered = deliveries(mta, sink, letters)
    assert letters.keys() - delivered.keys() <= {"a second From"}  # rspamd rejects that one.
    assert all(b"X-Spam-Status:" in raw for raw in delivered.values())
    assert {name for name, raw in delivered.items() if b"note=allowed" in raw} == expected
