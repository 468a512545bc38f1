"""Hand the message on standard input to the daemon, as a user's correction. It is learned within a second.

This is Dovecot's hook. With --socket, it needs no access to the settings or the state folder.

examples:
  spamicity report spam --by alice@example.com < missed.eml
  spamicity report ham --by alice@example.com --socket /run/spamicity/reports.sock < wanted.eml
"""

import re
import smtplib
import sys
from argparse import ArgumentParser, Namespace
from urllib.parse import quote

from spamicity.errors import SpamicityError, describe
from spamicity.settings.feedback import LARGEST_REPORT
from spamicity.settings.values import Address

_TIMEOUT = 8  # Dovecot kills its hook after 10 seconds.


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("label", type=str.lower, choices=("spam", "ham"), help="what the message is")
    parser.add_argument("--by", required=True, metavar="WHO", help="who says so")
    parser.add_argument(
        "--socket", type=Address, metavar="ADDRESS", help="default: the setting reports.listen"
    )


def run(args: Namespace) -> None:
    address = args.socket or _configured_socket(args)
    message = sys.stdin.buffer.read(LARGEST_REPORT + 1)
    if len(message) > LARGEST_REPORT:
        raise SpamicityError(f"not reported: a message may have at most {LARGEST_REPORT >> 20} MiB")
    try:
        with smtplib.LMTP(
            address.path or address.host, address.port, "localhost", timeout=_TIMEOUT
        ) as daemon:
            _expect_ok(daemon.ehlo())
            _expect_ok(daemon.docmd("XREPORTER", quote(args.by, errors="replace")))
            _expect_ok(daemon.mail(""))
            _expect_ok(daemon.rcpt(f"{args.label}@localhost"))
            _expect_ok(daemon.data(re.sub(rb"\r?\n", b"\r\n", message)))
    except OSError as error:
        raise SpamicityError(
            f"not reported: no answer from the daemon at {address}: {describe(error)}"
        ) from None


def _configured_socket(args: Namespace) -> Address:
    from spamicity.settings.load import load_settings

    if address := load_settings(args.config).reports.listen:
        return address
    raise SpamicityError("reports.listen is not set; set it to unix:/run/spamicity/reports.sock")


def _expect_ok(reply: tuple[int, bytes]) -> None:
    if reply[0] != 250:
        raise SpamicityError(f"not reported: {reply[0]} {reply[1].decode(errors='replace')}")
