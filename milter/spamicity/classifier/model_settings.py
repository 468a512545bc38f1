"""The settings that shape a model. Changing one means rebuilding it from the ledger."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

_TEXTBOOK_ONLY = ("smoothing", "prior", "vocabulary", "stop_words")


class ModelSettings(Struct, frozen=True, forbid_unknown_fields=True):
    kind: Annotated[
        Literal["weighted", "multinomial", "bernoulli"], Meta(description="The form of Naive Bayes.")
    ] = "weighted"
    smoothing: Annotated[
        float, Meta(ge=1e-9, le=1, description="Textbook forms: added to each count. 1 is Laplace's.")
    ] = 1.0
    prior: Annotated[
        Annotated[float, Meta(gt=0, lt=1)] | None,
        Meta(description="Textbook forms: the share of mail that is spam. Unset, that of the lessons."),
    ] = None
    vocabulary: Annotated[
        Annotated[int, Meta(ge=1, le=100_000_000)] | None,
        Meta(description="Textbook forms: keep the commonest words. Unset: all, or 10,000 for `bernoulli`."),
    ] = None
    stop_words: Annotated[
        tuple[str, ...],
        Meta(description="Textbook forms: the languages whose stop words are left out, such as `[en, de]`."),
    ] = ()
    max_tokens: Annotated[
        int,
        Meta(
            ge=10_000,
            le=100_000_000,
            description="Past this many tokens the rarest go. Each takes 36 bytes, plus up to 12 MB in all.",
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
