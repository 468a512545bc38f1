"""This script brings the shipped catalogues up to date with the texts in the code and the templates.

A new text gets an empty entry to fill in, and one that is no longer used is dropped.
"""

from babel.messages.catalog import Catalog
from babel.messages.extract import extract_from_dir
from babel.messages.pofile import read_po, write_po

from spamicity.languages.catalogue import SHIPPED

_SOURCES = [("**.py", "python"), ("**.html", "jinja2"), ("quarantine/**.txt", "jinja2")]
_KEYWORDS = {"_": None, "N_": None, "gettext": None, "ngettext": (1, 2)}


def used_texts() -> Catalog:
    texts = Catalog()
    options = {pattern: {"silent": "false"} for pattern, _ in _SOURCES}
    for _, _, text, _, _ in extract_from_dir(SHIPPED.parent, _SOURCES, options, _KEYWORDS):
        texts.add(text)
    return texts


def main() -> None:
    for path in sorted(SHIPPED.glob("*.po")):
        with path.open("rb") as file:
            catalogue = read_po(file, abort_invalid=True)
        catalogue.update(used_texts(), no_fuzzy_matching=True, update_creation_date=False)
        with path.open("wb") as file:
            write_po(file, catalogue, width=0, sort_output=True, ignore_obsolete=True)
        for message in catalogue:
            if message.id and not (all(message.string or [""]) and message.string):
                print(f"{path.name} lacks {message.id!r}")


if __name__ == "__main__":
    main()
