"""The milter and spamd servers of one scan worker share a pipeline, a model and a recorder."""

import time
from functools import partial

from spamicity.classifier.model import Model
from spamicity.daemon.counters import Counters
from spamicity.daemon.model_reloader import ModelReloader
from spamicity.daemon.recorder import VerdictRecorder
from spamicity.daemon.sent_mail import SentMail
from spamicity.daemon.servers.retries import Retries
from spamicity.daemon.setup_reader import SetupReader
from spamicity.filtering.deadline import Deadline, DeadlineExceeded, plain_start
from spamicity.filtering.pipeline import Message, Pipeline
from spamicity.filtering.profiles import Profiles
from spamicity.filtering.scan import Scan
from spamicity.people.directory import Directory
from spamicity.settings.schema import Settings
from spamicity.tokenizer.tokenset import TokenSet
from spamicity.training.tokenizing import tokenize_for
from spamicity.util import log
from spamicity.util.errors import SpamicityError


class Context:
    """What one scan worker's servers share. Its pipeline scans with the newest model, under a deadline."""

    def __init__(
        self, settings: Settings, counters: Counters, reloader: ModelReloader, retries: Retries
    ) -> None:
        self.settings, self.counters, self.reloader, self.retries = settings, counters, reloader, retries
        self.setup_reader = SetupReader(settings)
        self.directory = Directory(settings)
        self.pipeline = Pipeline(settings, self._scan, self.directory.known_path_of)
        self.profiles = Profiles(self.directory.known_path_of)
        self.sent_mail = SentMail(settings)
        self.recorder = VerdictRecorder(settings, counters)
        self.deadline = Deadline()

    def _scan(self, message: Message) -> Scan:
        if not (scanner := self.reloader.scanner):
            raise SpamicityError("there is no model until its snapshot is rebuilt from the ledger")
        start = time.perf_counter()
        scan = scanner.scan(message, self._tokenize_in_time)
        self.counters.time_scan(time.perf_counter() - start)
        return scan

    def _tokenize_in_time(self, model: Model, content: bytes) -> TokenSet:
        try:
            return self.deadline.run(partial(tokenize_for, model), content)
        except DeadlineExceeded:
            log.warning("a message took too long to read, so it is judged by its start as plain text")
            self.counters.add("partial_scans")
        return self.deadline.run(partial(tokenize_for, model), plain_start(content))
