"""What a scanning worker's protocols share."""

import time
from functools import partial
from typing import IO

from spamicity.classifier.model import Model
from spamicity.daemon.counters import Counters
from spamicity.daemon.model_reloader import ModelReloader
from spamicity.daemon.recorder import VerdictRecorder
from spamicity.daemon.servers.retries import Retries
from spamicity.daemon.setup_reader import SetupReader
from spamicity.filtering.deadline import Deadline, DeadlineExceeded, plain_start
from spamicity.filtering.policy import Policies
from spamicity.filtering.scan import Scan, Scanner
from spamicity.settings.schema import Settings
from spamicity.tokenizer.tokenset import TokenSet
from spamicity.training.tokenizing import tokenize_for
from spamicity.util import log
from spamicity.util.errors import SpamicityError


class Context:
    def __init__(
        self, settings: Settings, counters: Counters, reloader: ModelReloader, retries: Retries
    ) -> None:
        self.settings = settings
        self.counters = counters
        self.reloader = reloader
        self.retries = retries
        self.setup_reader = SetupReader(settings)
        self.policies = Policies(settings)
        self.recorder = VerdictRecorder(settings, counters)
        self.deadline = Deadline()

    def scanner(self) -> Scanner:
        if scanner := self.reloader.scanner:
            return scanner
        raise SpamicityError("there is no model until its snapshot is rebuilt from the ledger")

    def timed_scan(self, scanner: Scanner, message: bytes | IO[bytes]) -> Scan:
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
