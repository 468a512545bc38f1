"""This module limits the work that one message's CSS may cause."""

MAX_STEPS = 12_000  # A step is about the work of parsing one CSS token.


class UnknownStyles(Exception):
    """The CSS is past a limit, or cannot be parsed, so it might show any text."""


class Budget:
    """A Budget counts steps. Cached work counts too, so that earlier mail cannot change a message's text."""

    def __init__(self, steps: float) -> None:
        self.left = steps

    def spend(self, steps: float) -> None:
        self.left -= steps
        if self.left < 0:
            raise UnknownStyles
