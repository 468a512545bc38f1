"""What a scanning worker's protocols share."""

import time
from typing import IO

from spamicity import log
from spamicity.bayes.model import Model
from spamicity.daemon.counters import Counters
from spamicity.daemon.deadline import Deadline, DeadlineExceeded, plain_start
from spamicity.daemon.follower import Follower
from spamicity.daemon.journal import Journal
from spamicity.daemon.policy import Policies
from spamicity.daemon.retries import Retries
from spamicity.daemon.setup_reader import SetupReader
from spamicity.errors import SpamicityError
from spamicity.message.tokenset import TokenSet
from spamicity.scan import Scan, Scanner
from spamicity.settings.schema import Settings


class Context:
    def __init__(self, settings: Settings, counters: Counters, follower: Follower, retries: Retries) -> None:
        self.settings = settings
        self.counters = counters
        self.follower = follower
        self.retries = retries
        self.setup_reader = SetupReader(settings)
        self.policies = Policies(settings)
        self.journal = Journal(settings, counters)
        self.deadline = Deadline()

    def scanner(self) -> Scanner:
        if scanner := self.follower.scanner:
            return scanner
        raise SpamicityError("there is no model until its snapshot is rebuilt from the ledger")

    def timed_scan(self, scanner: Scanner, message: bytes | IO[bytes]) -> Scan:
        start = time.perf_counter()
        scan = scanner.scan(message, self._tokenize_in_time)
        self.counters.time_scan(time.perf_counter() - start)
        return scan

    def _tokenize_in_time(self, model: Model, content: bytes) -> TokenSet:
        try:
            return self.deadline.run(model.tokenize, content)
        except DeadlineExceeded:
            log.warning("a message took too long to read, so it is judged by its start as plain text")
            self.counters.add("partial_scans")
        return self.deadline.run(model.tokenize, plain_start(content))
