"""This module answers the MTA about one message. Whatever fails here, the message is delivered."""

from functools import partial

from msgspec.structs import replace

from spamicity.daemon.context import Context
from spamicity.daemon.servers.delivery import Deferred, Delivery
from spamicity.daemon.servers.exemptions import Exemptions, is_digest_bounce, is_released, is_sent_by_us
from spamicity.daemon.servers.spool import FileSpool, open_content
from spamicity.filtering.deadline import MAX_INLINE_SIZE
from spamicity.filtering.decision import UNSCANNED, Decision, group_by_action
from spamicity.filtering.scan import Scan
from spamicity.mail.headers import Headers
from spamicity.mail.rewrite import raw_headers
from spamicity.protocols.milter import RecipientCheck
from spamicity.protocols.transaction import PROBE_ID, Answer, Disposition, Mail
from spamicity.util.errors import describe

_PROBE_ID = PROBE_ID.encode()
_MAX_INLINE_RECIPIENTS = 50  # Finding the policies of more would hold up the event loop.
_RELEASE_OVERHEAD = 4000  # A release's envelope, Received lines and header add at most so many bytes.


class MailFilter:
    """Takes each message of the milter protocol through the pipeline, and acts on the decisions."""

    def __init__(self, context: Context) -> None:
        self._context, self._settings, self._recorder = context, context.settings, context.recorder
        self._exemptions = Exemptions(context.settings)
        self._delivery = Delivery(context)
        self._shadow_settings = replace(context.settings, shadow=True)

    def open_spool(self) -> FileSpool:
        return FileSpool(self._settings.state_dir)

    @property
    def recipient_check(self) -> RecipientCheck | None:
        """A reply to each RCPT costs a round trip, so a connection gets one only while a retry is due."""
        retries = self._context.retries
        return retries.may_join if retries.are_expected else None

    def handle(self, mail: Mail) -> Answer | Deferred:
        is_small = isinstance(mail.content, bytes) and len(mail.content) <= MAX_INLINE_SIZE
        is_quick = is_small and len(mail.recipients) <= _MAX_INLINE_RECIPIENTS
        return self._answer(mail) if is_quick else Deferred(partial(self._answer, mail))

    def _answer(self, mail: Mail) -> Answer | Deferred:
        try:
            return self._filter(mail)
        except Exception as error:
            return self._fail_open(mail, error)

    def _filter(self, mail: Mail) -> Answer | Deferred:
        setup = self._context.setup_reader.setup
        route = setup.routes.get(mail.server_port, setup.other_route)
        headers = self._exemptions.trusted_headers(mail)
        if reason := self._exemptions.reason(mail, headers, setup, route):
            if is_sent_by_us(mail, reason, setup):
                self._note_sent(mail, headers)
            return self._skip(mail, reason)
        message = mail.content if isinstance(mail.content, bytes) else open_content(mail.content)
        result = self._context.pipeline.run(message, mail, route.milters_before)
        if not (scan := result.scan):
            return self._fail_open(mail, result.error)
        if headers and is_released(headers, scan, mail.recipients):
            return self._skip(mail, "released")
        if not mail.sender and is_digest_bounce(scan, mail.recipients):
            return self._skip(mail, "digest-bounce")
        if self._settings.shadow or mail.queue_id == _PROBE_ID:
            return self._only_observe(mail, scan, result.decisions)
        may_submit = not route.obstacles and not 0 < setup.size_limit < mail.size + _RELEASE_OVERHEAD
        return self._delivery.act(mail, scan, result.decisions, may_submit)

    def _note_sent(self, mail: Mail, headers: Headers | None) -> None:
        if not (self._settings.correspondents.keep_days and (scanner := self._context.reloader.scanner)):
            return
        try:
            headers = headers or raw_headers(open_content(mail.content))
            self._context.sent_mail.note(mail, headers, scanner.model.key)
        except Exception as error:  # Our own mail must stay untouched, even by a fault's header.
            self._recorder.warn(mail, f"its recipients were not noted: {describe(error)}")

    def _skip(self, mail: Mail, reason: str) -> Answer:
        self._recorder.record_skipped(mail, reason)
        return Answer()

    def _fail_open(self, mail: Mail, error: BaseException | None) -> Answer:
        self._recorder.record_fault(mail, error)
        headers, remove_forged, _ = UNSCANNED.edits(self._settings)
        return Answer(Disposition.DELIVER, remove_forged, headers)

    def _only_observe(self, mail: Mail, scan: Scan, decisions: list[Decision]) -> Answer:
        """Add only the header of shadow mode. If the recipients differ, it has the site's verdict."""
        groups = group_by_action(mail.recipients, decisions)
        shown = groups[0].shared_decision if len(groups) == 1 else Decision(scan.verdict.action, scan.verdict)
        for group in groups if mail.queue_id != _PROBE_ID else []:
            self._recorder.record(mail, scan, group.with_action(group.action, "shadow"))
        return Answer(headers=shown.edits(self._shadow_settings)[0])
