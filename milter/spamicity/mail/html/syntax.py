"""This module cuts CSS into statements, so that only those that bear on visibility need to be tokenized.

The tokenizer, tinycss2, takes longer for a newsletter's styles than we take for all the rest of the message.
"""

import re
from collections.abc import Iterator

SPACE = " \t\r\n\f"
_PIECE = re.compile(
    r"""((?: [^;{}()\[\]"'/\\]++
           | \\.?
           | "(?:[^"\\\n]|\\.)*+"? | '(?:[^'\\\n]|\\.)*+'?
           | (?<=url)(?<![\w-]url)\((?!\s*+["'])(?:[^)\\]|\\.)*+\)?  # A comment means nothing in a bare URL.
           | \([^{}()\[\]"'/\\]*+\)
           | /(?!\*)
        )*+)
        (/\*.*?(?:\*/|\Z) | . | \Z)""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_TOKEN = re.compile(r"[a-zA-Z]+|\d+|.", re.DOTALL)


def statements(css: str) -> Iterator[tuple[str, str]]:
    """Yield each declaration or rule's prelude, with what ends it: ";", "{", "}" or, at the end, ""."""
    text = ""
    awaited: list[str] = []
    for run, end in _PIECE.findall(css):
        text += run
        if not end or (not awaited and end in ";{}"):
            yield text.strip(SPACE), end
            text = ""
            if not end:
                return
        elif len(end) > 1:
            text = text + "/**/" if text.strip(SPACE) else ""
        else:
            text += end
            if end in _CLOSING:
                awaited.append(_CLOSING[end])
            elif awaited and end == awaited[-1]:
                awaited.pop()


def steps_to_cut(css: str) -> float:
    return len(css) / 100 + sum(map(css.count, ";{}()[]*")) / 3


def steps_to_tokenize(css: str) -> int:
    return 3 + len(_TOKEN.findall(css))
