"""This module sorts characters into kinds, and respells words that mix look-alike alphabets."""

import unicodedata
from functools import cache, lru_cache

# Each kind is one bit, so that the kinds in a word can be combined.
GAP = 1  # It separates words.
LATIN = 2
LOOKALIKE_SCRIPT = 4  # Cyrillic, Greek, Armenian or Cherokee.
OTHER = 8  # Digits, marks and the letters of other alphabets.
SINGLE = 16  # A word by itself: a CJK character, a currency sign, an emoji.
INVISIBLE = 32
STYLED = 64  # Full-width, mathematical or circled; comes with the kind of its plain form.
SIGN = 128  # Punctuation; comes with GAP.
MIXED = LATIN | LOOKALIKE_SCRIPT

_SCRIPTS = {
    "LATIN": LATIN,
    **dict.fromkeys(("CYRILLIC", "GREEK", "ARMENIAN", "CHEROKEE"), LOOKALIKE_SCRIPT),
    **dict.fromkeys(("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER"), SINGLE),
}
_BLANK_LETTERS = "\u034f\u115f\u1160\u3164\uffa0\ufe0e\ufe0f"


@lru_cache(maxsize=4096)
def classify(character: str) -> tuple[int, str]:
    """Return the character's kind, and the one character that it is read as."""
    if unicodedata.category(character) == "Cf" or character in _BLANK_LETTERS:
        return INVISIBLE, character
    plain = unicodedata.normalize("NFKC", character)
    if len(plain) != 1:
        plain = character
    folded = plain.casefold() if len(plain.casefold()) == 1 else plain.lower()[0]
    category = unicodedata.category(plain)
    if category in ("Sc", "So"):
        return SINGLE, folded
    if category[0] not in "LMN":
        return GAP | (SIGN if category[0] in "PS" else 0), plain
    kind = _SCRIPTS.get(_script(plain), OTHER)
    return kind | (STYLED if kind == LATIN and plain != character and character > "\xff" else 0), folded


def shape_of(character: str) -> str:
    """Return what stands for the character in a shape: "A", "a" or "9" for a capital, letter or digit."""
    if "A" <= character <= "Z":
        return "A"
    if "0" <= character <= "9":
        return "9"
    return max(character, " ") if classify(character)[0] & GAP else "a"


def in_one_script(word: str) -> str:
    """Return the word in one alphabet if replacing look-alikes achieves that, and else as it is."""
    plain = unicodedata.normalize("NFKC", word)
    letters = {letter: _lookalikes(letter) for letter in set(plain) if letter.isalpha()}
    for script in sorted(set(map(_script, letters)), key=lambda each: (each != "LATIN", each)):
        if all(script in lookalikes for lookalikes in letters.values()):
            return "".join([letters[each][script] if each in letters else each for each in plain])
    return word


def _script(character: str) -> str:
    return unicodedata.name(character, "?").partition(" ")[0]


ASCII_SHAPES = bytes(ord(shape_of(chr(code))) for code in range(128))


def _lookalikes(letter: str) -> dict[str, str]:
    """Return the letter itself and its best look-alikes, by their scripts."""
    return _table_lookalikes(letter) if letter in _confusables() else {_script(letter): letter}


@cache  # It has at most one entry for each letter in the table.
def _table_lookalikes(letter: str) -> dict[str, str]:
    # The table leads from each letter to one prototype, and from that to all its other look-alikes.
    table = _confusables()
    near = {glyph["c"] for glyph in table[letter]}
    near |= {glyph["c"] for each in near for glyph in table.get(each, ())}
    lookalikes = [each for each in near if len(each) == 1 and each.isalpha()]
    lookalikes.sort(
        key=lambda each: (each > "\u045f", each.isupper() != letter.isupper(), each), reverse=True
    )
    return {_script(each): each for each in (*lookalikes, letter)}  # The last of each script wins.


@cache
def _confusables() -> dict[str, list[dict[str, str]]]:
    from confusable_homoglyphs.confusables import confusables_data  # Large, and few messages need it.

    return dict(confusables_data)
