"""The settings that shape a model. Changing one means rebuilding it from the ledger."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

_TEXTBOOK_ONLY = ("smoothing", "prior", "vocabulary", "stop_words")


class ModelSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """These settings choose the form of Naive Bayes and its tokens."""

    kind: Annotated[
        Literal["weighted", "multinomial", "bernoulli"],
        Meta(description="This selects the form of Naive Bayes."),
    ] = "weighted"
    smoothing: Annotated[
        float, Meta(ge=1e-9, le=1, description="A textbook model adds this to each token count.")
    ] = 1.0
    prior: Annotated[
        Annotated[float, Meta(gt=0, lt=1)] | None,
        Meta(
            description="A textbook model assumes this share of spam. If null, it uses that of the lessons."
        ),
    ] = None
    vocabulary: Annotated[
        Annotated[int, Meta(ge=1, le=100_000_000)] | None,
        Meta(description="A textbook model keeps this many words. If null, all stay (`bernoulli`: 10,000)."),
    ] = None
    stop_words: Annotated[
        tuple[str, ...],
        Meta(description="A textbook model ignores the stop words of these languages, such as `[en, de]`."),
    ] = ()
    max_tokens: Annotated[
        int,
        Meta(
            ge=10_000,
            le=100_000_000,
            description="Rare tokens are dropped above this count. Each takes 36 bytes, plus 12 MB at most.",
        ),
    ] = 2_500_000

    def __post_init__(self) -> None:
        if self.kind == "weighted":
            defaults = dict(zip(self.__struct_fields__, self.__struct_defaults__, strict=True))
            for name in _TEXTBOOK_ONLY:
                if getattr(self, name) != defaults[name]:
                    raise ValueError(f"`{name}` needs `kind: multinomial` or `kind: bernoulli`")
        for language in self.stop_words:
            stop_list(language)


def stop_list(language: str) -> list[str]:
    import stop_words

    try:
        return list(stop_words.get_stop_words(language.lower()))
    except stop_words.StopWordError:
        known = ", ".join(sorted(stop_words.LANGUAGE_MAPPING))
        raise ValueError(f"stop_words: {language!r} is no language that has a list; use {known}") from None
