"""Scoring and learning from Python, on the same settings and state as the commands. See docs/api.md."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from spamicity.classifier.costs import Action
from spamicity.classifier.lessons import Trust
from spamicity.classifier.thresholds import Verdict
from spamicity.filtering.pipeline import load_pipeline
from spamicity.filtering.scan import Clue
from spamicity.mail.canonical import identity
from spamicity.mailboxes.content import read_canonical
from spamicity.mailboxes.sources import Source
from spamicity.settings.load import load_settings
from spamicity.training.trainer import LabelledMessage, open_trainer
from spamicity.util.errors import SpamicityError

__all__ = ["Action", "Classifier", "SpamicityError", "Verdict"]


class Classifier:
    """A message is its raw bytes, headers and all. `config` defaults as it does for a command."""

    def __init__(self, config: str | PathLike[str] | None = None) -> None:
        self._settings = load_settings(None if config is None else Path(config))
        self.refresh()

    def refresh(self) -> None:
        """Take up what other processes have taught since."""
        self._pipeline = load_pipeline(self._settings)

    def score(self, message: bytes, recipient: str = "") -> Verdict:
        """It follows the recipient's policy, taste and correspondents, or else the default policy."""
        return self._pipeline.run_delivered(recipient, _checked(message)).checked()[1]

    def explain(self, message: bytes, most: int = 10, recipient: str = "") -> list[Clue]:
        """The tokens that moved the score most, and by how much. Their names are the sender's text.

        The share of the recipient's taste or correspondents comes first, if there is one.
        """
        result = self._pipeline.run_delivered(recipient, _checked(message))
        return result.decisions[0].personal_clues + result.checked()[0].clues(most)

    def learn(
        self, *, ham: Iterable[bytes] = (), spam: Iterable[bytes] = (), by: str = "api", certain: bool = False
    ) -> dict[str, int]:
        """Like `train`, but all or nothing. With `certain`, no label is doubted. Counts the outcomes."""
        trust = Trust.CERTAIN if certain else Trust.FILED
        teachings = (
            LabelledMessage(content, is_spam, trust, "api", by)
            for is_spam, messages in ((False, ham), (True, spam))
            for content in self._contents(messages, "spam" if is_spam else "ham")
        )
        with open_trainer(self._settings) as trainer:
            outcomes = trainer.learn(teachings, explicit=True)
        self.refresh()
        return {outcome.value: count for outcome, count in outcomes.items()}

    def forget(self, messages: Iterable[bytes]) -> dict[str, int]:
        """Erase their lessons, content and all. Counts the outcomes."""
        identities = set(map(identity, self._contents(messages, "message")))
        with open_trainer(self._settings) as trainer:
            outcomes = trainer.forget(list(identities))
        self.refresh()
        return {outcome.value: count for outcome, count in outcomes.items()}

    def _contents(self, messages: Iterable[bytes], kind: str) -> Iterable[bytes]:
        if isinstance(messages, bytes | str):
            raise TypeError("expected several messages; write [message] for one")
        for number, message in enumerate(messages, 1):
            content = read_canonical(Source(f"{kind} {number}", data=_checked(message)), self._settings.site)
            if isinstance(content, SpamicityError):
                raise content
            yield content


def _checked(message: object) -> bytes:
    if not isinstance(message, bytes | bytearray | memoryview):
        raise TypeError(f"a message is bytes, not {type(message).__name__}; use read_bytes() or as_bytes()")
    return bytes(message)
