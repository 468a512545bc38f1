"""A private name server that knows only a test's records and asks nobody else. Needs root."""

import random
import socket
from functools import cache

import dkim

from servers.process import Server, output_of, require
from servers.smtp import crlf

SELECTOR = "test"

SETTINGS = """\
listen-address={address}
bind-interfaces
no-resolv
no-hosts
local=/#/
pid-file=
log-facility=-
log-queries
"""

OWN_RESOLVER = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'


@cache
def _key_pair():
    """The private key in PEM, and the public one in base64. One pair serves all domains."""
    private = output_of(require("openssl"), "genrsa", "-traditional", "2048")
    public = output_of("openssl", "rsa", "-pubout", input=private)
    return private, "".join(public.splitlines()[1:-1])


class Dns(Server):
    """Each of the `signers` domains has a DKIM key. `records` maps more names to their TXT record."""

    def __init__(self, signers=(), records=None):
        super().__init__()
        self.private_key, public_key = _key_pair()
        key = f"v=DKIM1; k=rsa; p={public_key}"
        self.records = {f"{SELECTOR}._domainkey.{domain}": key for domain in signers} | (records or {})
        # resolv.conf cannot name a port, so each server takes a loopback address of its own.
        self.address = "127.53.{}.{}".format(*random.SystemRandom().sample(range(1, 255), 2))

    def set_up(self):
        (self.folder / "resolv.conf").write_text(f"nameserver {self.address}\n")
        records = "".join(f'txt-record={name},"{text}"\n' for name, text in self.records.items())
        settings = self.folder / "dnsmasq.conf"
        settings.write_text(SETTINGS.format(address=self.address) + records)
        self.run([require("dnsmasq"), "--keep-in-foreground", f"--conf-file={settings}"], self._is_listening)

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex((self.address, 53)) == 0

    def as_resolver_of(self, *command):
        """The command, changed so that this is the only name server that it sees."""
        return ["unshare", "--mount", "sh", "-c", OWN_RESOLVER, self.folder / "resolv.conf", *command]

    def sign(self, raw, domain, **options):
        """The message with a DKIM signature on top. It verifies if `domain` is one of the `signers`."""
        raw = crlf(raw)
        return dkim.sign(raw, SELECTOR.encode(), domain.encode(), self.private_key.encode(), **options) + raw
