"""What each character is to a word, and the plain spelling of words that mix look-alike alphabets."""

import unicodedata
from functools import cache, lru_cache

# One bit each, so that a word's kinds add up.
GAP = 1
LATIN = 2
LOOKALIKE_SCRIPT = 4  # Cyrillic, Greek, Armenian or Cherokee.
OTHER = 8  # Digits, marks and the letters of other alphabets.
SINGLE = 16  # A word by itself: a CJK character, a currency sign, an emoji.
INVISIBLE = 32
STYLED = 64  # Full-width, mathematical or circled; comes with the kind of its plain twin.
SIGN = 128  # Punctuation; comes with GAP.

_SCRIPTS = {
    "LATIN": LATIN,
    **dict.fromkeys(("CYRILLIC", "GREEK", "ARMENIAN", "CHEROKEE"), LOOKALIKE_SCRIPT),
    **dict.fromkeys(("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER"), SINGLE),
}
_BLANK_LETTERS = "\u034f\u115f\u1160\u3164\uffa0\ufe0e\ufe0f"


@lru_cache(maxsize=4096)
def classify(character: str) -> tuple[int, str]:
    """Its kind, and the one character that it is read as."""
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


def shape_mark(character: str) -> str:
    """In a header value's shape, runs of capitals, letters and digits are "A", "a" and "9"."""
    if "A" <= character <= "Z":
        return "A"
    if "0" <= character <= "9":
        return "9"
    return max(character, " ") if classify(character)[0] & GAP else "a"


def unmasked(word: str) -> str:
    """The word in one alphabet, if look-alikes are all that stand in the way; else as it is."""
    plain = unicodedata.normalize("NFKC", word)
    letters = {letter: _twins(letter) for letter in set(plain) if letter.isalpha()}
    for script in sorted(set(map(_script, letters)), key=lambda each: (each != "LATIN", each)):
        if all(script in twins for twins in letters.values()):
            return "".join([letters[each][script] if each in letters else each for each in plain])
    return word


def _script(character: str) -> str:
    return unicodedata.name(character, "?").partition(" ")[0]


ASCII_MARKS = bytes(ord(shape_mark(chr(code))) for code in range(128))


def _twins(letter: str) -> dict[str, str]:
    """The letter itself and its best look-alikes, by their scripts."""
    return _table_twins(letter) if letter in _confusables() else {_script(letter): letter}


@cache  # It has at most one entry for each letter in the table.
def _table_twins(letter: str) -> dict[str, str]:
    # The table leads from each letter to one prototype, and from that to all its other look-alikes.
    table = _confusables()
    near = {glyph["c"] for glyph in table[letter]}
    near |= {glyph["c"] for each in near for glyph in table.get(each, ())}
    twins = [each for each in near if len(each) == 1 and each.isalpha()]
    twins.sort(key=lambda each: (each > "\u045f", each.isupper() != letter.isupper(), each), reverse=True)
    return {_script(each): each for each in (*twins, letter)}  # The last of each script wins.


@cache
def _confusables() -> dict[str, list[dict[str, str]]]:
    from confusable_homoglyphs.confusables import confusables_data  # Large, and few messages need it.

    return dict(confusables_data)
