"""The settings that shape a model. Changing one means rebuilding it from the ledger."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class Recipe(Struct, frozen=True, forbid_unknown_fields=True):
    kind: Annotated[Literal["weighted"], Meta(description="The form of Naive Bayes.")] = "weighted"
    max_tokens: Annotated[
        int,
        Meta(
            ge=10_000, le=100_000_000, description="Past this many tokens the rarest go. Each takes 36 bytes."
        ),
    ] = 2_500_000
