"""A site of many people in one process, with the real pipeline, sampler and trainer, and its own clock."""

import time
from contextlib import contextmanager, nullcontext
from io import BytesIO
from types import SimpleNamespace
from unittest import mock

from lessons import file_into
from spamicity.classifier.lessons import Trust
from spamicity.daemon.sampler import Sampler
from spamicity.feedback.admission import retry_waiting
from spamicity.feedback.folders.reader import open_folder_access
from spamicity.feedback.reports import learn_reports, spool_report
from spamicity.feedback.retrain import retrain
from spamicity.filtering.decision import group_by_action
from spamicity.filtering.pipeline import load_pipeline
from spamicity.mail.canonical import canonical
from spamicity.mail.headers import Headers
from spamicity.protocols.transaction import Mail, Recipient
from spamicity.quarantine.envelope import HELD_BY_MODEL, Envelope, new_id
from spamicity.quarantine.maildir import Maildir
from spamicity.store.sample import MailSample
from spamicity.training.trainer import LabelledMessage, open_trainer


@contextmanager
def simulated(installation):
    """Yields a SimulatedSite. Within the block, this process's clock is the site's."""
    site = SimulatedSite(installation)
    clock = SimpleNamespace(time=lambda: site.now, monotonic=lambda: site.now)
    with mock.patch("time.time", clock.time), mock.patch("spamicity.daemon.sampler.time", clock):
        site.sampler = Sampler(site.settings)
        yield site


class SimulatedSite:
    def __init__(self, installation):
        self.folder = installation.folder
        retrain = {label: [f"{self.folder}/mail/{{user}}/{label}"] for label in ("ham", "spam")}
        for label in retrain:
            file_into(self.folder / "mail/nobody" / label)
        self.settings = installation.configure(retrain=retrain).settings
        self.now = time.time()
        self.report_seconds = []  # The processor time that learning each report took.
        self._pipeline = None

    def wait(self, seconds):
        self.now += seconds

    def train(self, mail):
        """`mail` has pairs of label and message."""
        site = self.settings.site
        with open_trainer(self.settings) as trainer:
            trainer.learn(
                LabelledMessage(canonical(raw, site), is_spam, Trust.FILED, "train", "postmaster")
                for is_spam, raw in mail
            )
        self._pipeline = None

    def judge(self, raw, person):
        """The action that the message would get. Nothing is recorded."""
        return self._run(raw, [person])[1].decisions[0].action

    def score(self, raw):
        return self._run(raw, ["nobody@example.com"])[1].scan.verdict.score

    def deliver(self, raw, *people):
        """Returns the first person's action."""
        mail, result = self._run(raw, people)
        for group in group_by_action(mail.recipients, result.decisions):
            self.sampler.offer(mail, result.scan, group)
        return result.decisions[0].action

    def hold(self, raw, person):
        """Put a message into the quarantine, as one that the model held."""
        envelope = Envelope(new_id(), self.now, b"Q", 9, b"", [], [Recipient(person.encode())], HELD_BY_MODEL)
        Maildir(self.settings.state_dir).hold(envelope, BytesIO(raw), b"mx.example.com")

    def report(self, raw, is_spam, person):
        self._settle()
        spool_report(self.settings, raw, is_spam, person, "report")
        start = time.process_time()
        outcomes = learn_reports(self.settings)
        self.report_seconds.append(time.process_time() - start)
        retry_waiting(self.settings)
        return outcomes

    def file(self, messages, is_spam, person):
        """The next `retrain` finds them, as mail that we passed."""
        passed = (b"X-Spam-Status: No, score=0\n" + raw for raw in messages)
        file_into(self.folder / "mail" / person / ("spam" if is_spam else "ham"), *passed)

    def retrain(self):
        self._settle()
        with open_folder_access(self.settings.retrain) as access:
            return retrain(self.settings, access)

    def _settle(self):
        with MailSample(self.settings) as sample:
            self.sampler.flush(nullcontext(sample))
        self._pipeline = None

    def _run(self, raw, people):
        self._pipeline = self._pipeline or load_pipeline(self.settings)
        headers = Headers(raw)
        sender = (headers.value(b"return-path") or headers.value(b"from")).rpartition(b"<")[2].strip(b'>" ')
        recipients = [Recipient(person.encode()) for person in people]
        mail = Mail(b"192.0.2.1", b"mx.example.com", b"Q", False, sender, [], recipients, b"", len(raw), raw)
        result = self._pipeline.run(raw, mail)
        result.checked()
        return mail, result
