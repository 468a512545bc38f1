"""From a message's bytes to its verdict. Every interface comes through here."""

from collections.abc import Callable
from typing import IO

from msgspec import Struct

from spamicity.classifier.model import Evidence, Model
from spamicity.classifier.thresholds import Judge, Verdict
from spamicity.mail.canonical import canonical
from spamicity.settings.schema import Settings
from spamicity.tokenizer.tokenset import TokenSet
from spamicity.training.tokenizing import tokenize_for

Clue = tuple[str, float]


class Scan(Struct, frozen=True, gc=False):
    verdict: Verdict
    content: bytes  # The canonical form that was scored.
    tokens: TokenSet
    evidence: Evidence

    def clues(self, most: int) -> list[Clue]:
        """The tokens that moved the score most, and by how much. Their names are the sender's text."""
        return self.tokens.named(self.evidence.contributions.strongest(most), self.evidence.scale)


class Scanner:
    def __init__(self, model: Model, settings: Settings) -> None:
        self.model = model
        self.site = settings.site
        self.judge = Judge(model, settings.costs, settings.stages)

    def scan(
        self, message: bytes | IO[bytes], tokenize: Callable[[Model, bytes], TokenSet] = tokenize_for
    ) -> Scan:
        content = canonical(message, self.site)
        tokens = tokenize(self.model, content)
        evidence = self.model.weigh(tokens.hashes)
        return Scan(self.judge.verdict(evidence.score), content, tokens, evidence)
