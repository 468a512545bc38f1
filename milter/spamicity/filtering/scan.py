"""A scan takes a message's bytes to its tokens, its score and its verdict under the site's costs."""

from collections.abc import Callable
from typing import IO

from msgspec import Struct

from spamicity.classifier.costs import Costs
from spamicity.classifier.model import Evidence, Model
from spamicity.classifier.thresholds import Judge, Verdict
from spamicity.mail.canonical import canonical
from spamicity.settings.schema import Settings
from spamicity.tokenizer.tokenset import TokenSet
from spamicity.training.tokenizing import tokenize_for

Clue = tuple[str, float]  # This is a token's name and its contribution to the score.


class Scan(Struct, frozen=True, gc=False):
    """One message as the model saw it."""

    verdict: Verdict
    content: bytes  # This is the canonical form that was scored.
    tokens: TokenSet
    evidence: Evidence
    scanner: "Scanner"

    def clues(self, most: int) -> list[Clue]:
        """Return the tokens that moved the score most. Their names are the sender's text."""
        return self.tokens.named(self.evidence.contributions.strongest(most), self.evidence.scale)

    def shares(self, most: int) -> list[tuple[str | int, float]]:
        """Return the clues, then each field's number with the rest of its part. They add up to the score."""
        tokens, evidence = self.tokens, self.evidence
        strongest = evidence.contributions.strongest(most)
        rest = evidence.contributions.rest_by_group(
            tokens.field_starts, strongest, evidence.scale, evidence.base
        )
        return [*tokens.named(strongest, evidence.scale), *rest]


class Scanner:
    """Scans messages with one model, which never changes. A newer model gets a new scanner."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self.model, self._site, self._stages = model, settings.site, settings.stages
        self._judges: dict[Costs, Judge] = {}
        self.judge = self.judge_for(settings.costs)

    def judge_for(self, costs: Costs) -> Judge:
        if costs not in self._judges:
            self._judges[costs] = Judge(self.model, costs, self._stages)
        return self._judges[costs]

    def scan(
        self, message: bytes | IO[bytes], tokenize: Callable[[Model, bytes], TokenSet] = tokenize_for
    ) -> Scan:
        content = canonical(message, self._site)
        tokens = tokenize(self.model, content)
        evidence = self.model.weigh(tokens.hashes, True, tokens.is_encrypted)
        return Scan(self.judge.verdict(evidence.score, evidence.doubt), content, tokens, evidence, self)
