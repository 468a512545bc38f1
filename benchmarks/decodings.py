"""Check the text that we read against the expected decodings of stalwartlabs/mail-parser's test messages.

    decodings.py FOLDER...

Every .eml file below the folders must get a verdict. Where a .json file stands beside one, each word of
each text part in it must be among the words that we decode.
"""

import json
import re
import sys
from pathlib import Path

from spamicity.classifier.model import Model
from spamicity.filtering.scan import Scanner
from spamicity.mail.reading import read
from spamicity.settings.schema import Settings


def expected_texts(message):
    for number, part in enumerate(message["parts"]):
        [(kind, body)] = part["body"].items()
        if kind == "Message":
            yield from expected_texts(body)
        elif kind in ("Text", "Html") and number in message["text_body"] + message["html_body"]:
            yield body


def words(text):
    return set(re.findall(r"\w+", text))


settings = Settings()
scanner = Scanner(Model(settings.model, key=1), settings)
scanned = compared = differing = 0
for path in sorted(path for folder in sys.argv[1:] for path in Path(folder).rglob("*.eml")):
    scan = scanner.scan(path.read_bytes())
    scanned += 1
    if (expectation := path.with_suffix(".json")).exists():
        ours = words(" ".join(part.text or "" for part in read(scan.content).parts))
        compared += 1
        if missing := words(" ".join(expected_texts(json.loads(expectation.read_text())))) - ours:
            differing += 1
            print(f"{path}: {len(missing)} words missing, such as {sorted(missing)[:5]!a}")
print(f"{scanned} got a verdict; {compared - differing} of {compared} agree with their expected text")
sys.exit(bool(differing))
