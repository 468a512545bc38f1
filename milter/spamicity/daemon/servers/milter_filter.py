"""What the milter does with one message. Whatever fails here, the message is delivered."""

from functools import partial
from ipaddress import ip_network

from spamicity.admin.mta.setup import Route
from spamicity.classifier.costs import Action
from spamicity.daemon.context import Context
from spamicity.daemon.servers.delivery import Deferred, Delivery, group_by_action, open_content
from spamicity.daemon.servers.spool import FileSpool
from spamicity.filtering.deadline import MAX_INLINE_SIZE
from spamicity.filtering.headers import verdict_headers
from spamicity.filtering.outgoing import is_outgoing
from spamicity.filtering.policy import Decision
from spamicity.filtering.relays import is_released, real_client
from spamicity.filtering.scan import Scan
from spamicity.mail.headers import Headers
from spamicity.mail.received import is_within
from spamicity.mail.rewrite import raw_headers
from spamicity.protocols.milter import RecipientCheck
from spamicity.protocols.transaction import PROBE_ID, Answer, Disposition, Mail
from spamicity.settings.values import networks
from spamicity.util.errors import describe

_PROBE_ID = PROBE_ID.encode()
_ADDED_BYTES = 4000  # A release's envelope, Received lines and our own header add at most so much.


class MailFilter:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._recorder = context.recorder
        self._delivery = Delivery(context)
        self._settings = settings = context.settings
        self._trusted = networks(settings.trusted_networks)
        self._relays = networks(settings.relays)

    def open_spool(self) -> FileSpool:
        return FileSpool(self._settings.state_dir)

    @property
    def recipient_check(self) -> RecipientCheck | None:
        """A reply to each RCPT costs a round trip, so a connection gets one only while a retry is due."""
        retries = self._context.retries
        return retries.may_join if retries.are_expected else None

    def handle(self, mail: Mail) -> Answer | Deferred:
        is_small = isinstance(mail.content, bytes) and len(mail.content) <= MAX_INLINE_SIZE
        return self._guarded(mail) if is_small else Deferred(partial(self._guarded, mail))

    def _guarded(self, mail: Mail) -> Answer | Deferred:
        try:
            return self._judge(mail)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A panic in a Rust library is no Exception.
            self._recorder.unscanned(mail, describe(error))
            shadow = self._settings.shadow
            return Answer(Disposition.DELIVER, not shadow, verdict_headers(None, Action.PASS, shadow))

    def _judge(self, mail: Mail) -> Answer | Deferred:
        context = self._context
        setup = context.setup_reader.setup
        route = setup.routes.get(mail.server_port, setup.other_route)
        client = mail.client_address
        is_local = client.startswith(b"127.") or client == b"::1"
        is_relayed = bool(self._relays) and is_within(client, self._relays)
        head = raw_headers(open_content(mail)) if is_local or is_relayed else None
        is_returned = bool(head and is_local and route.follows_filter and _has_been_here(head, mail))
        if head and (is_relayed or is_returned):
            relays = (*self._relays, ip_network(client.decode())) if is_returned else self._relays
            mail.client_address = real_client(head, relays) or client
        if is_returned and route.is_judged:
            return self._skip(mail, "reinjected")
        if mail.authenticated:
            return self._skip(mail, "authenticated")
        if self._trusted and is_within(mail.client_address, self._trusted):
            return self._skip(mail, "trusted")
        if mail.is_quarantined:  # Holding it would move it to where its recipient can release it.
            return self._skip(mail, "mta-quarantine")
        if is_outgoing(mail, mail.client_address if is_relayed else client, setup):
            return self._skip(mail, "outgoing")
        scanner = context.scanner()
        scan = context.timed_scan(
            scanner, mail.content if isinstance(mail.content, bytes) else open_content(mail)
        )
        if head and is_released(head, scanner.model.key, scan.content, mail.recipients):
            return self._skip(mail, "released")
        if context.policies.are_uniform:
            decisions = [Decision(scan.verdict.action, scan.verdict)]
        else:
            decisions = context.policies.decide(scanner, scan, mail, setup.delimiters, route.milters_before)
        if self._settings.shadow or mail.queue_id == _PROBE_ID:
            return self._only_mark(mail, scan, decisions)
        return self._delivery.act(mail, scan, decisions, _may_submit(mail, route, setup.size_limit))

    def _skip(self, mail: Mail, reason: str) -> Answer:
        self._recorder.skipped(mail, reason)
        return Answer()

    def _only_mark(self, mail: Mail, scan: Scan, decisions: list[Decision]) -> Answer:
        """Add only the header of shadow mode. If the recipients differ, it has the site's verdict."""
        groups = group_by_action(mail.recipients, decisions)
        shown = groups[0].shown if len(groups) == 1 else Decision(scan.verdict.action, scan.verdict)
        for group in groups if mail.queue_id != _PROBE_ID else []:
            self._delivery.record(mail, scan, group.with_action(group.action, "shadow"))
        return Answer(headers=verdict_headers(shown.verdict, shown.action, True, shown.note))


def _has_been_here(head: Headers, mail: Mail) -> bool:
    return any(b"by %b " % mail.server_name in field for field in head.named(b"received"))


def _may_submit(mail: Mail, route: Route, size_limit: int) -> bool:
    return not route.obstacles and not 0 < size_limit < mail.size + _ADDED_BYTES
