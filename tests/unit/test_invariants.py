"""The compiled code refuses arguments that would make its pointers or its scores wrong."""

import pytest

from pupils import hashes, mail, on_fixtures
from spamicity.classifier.contributions import Contributions
from spamicity.classifier.counts import SLOT_BYTES, TokenCounts
from spamicity.classifier.weighted import Weighing
from spamicity.mail.headers import Headers
from spamicity.tokenizer.bits import MAX_TEXT_LENGTH
from spamicity.tokenizer.header_tokens import add_headers
from spamicity.tokenizer.tokenset import HEADERS, HIDDEN, TEXT, TokenSet
from spamicity.tokenizer.words import WORDS, add_words

MODEL = on_fixtures()


@pytest.mark.parametrize(("first", "second"), [(HEADERS, TEXT), (HIDDEN, TEXT), (HIDDEN, HEADERS)])
def test_a_token_set_refuses_sections_out_of_order(first, second):
    tokens = TokenSet(7, 100)
    tokens.start_section(first)
    with pytest.raises(AssertionError, match="out of order"):
        tokens.start_section(second)


@pytest.mark.parametrize("kind", ["text/plain", "text/html"])
def test_the_model_refuses_text_after_headers_or_hidden_words(kind):
    ordered = hashes(MODEL, mail("shown <p hidden>secret</p>", kind))
    with pytest.raises(AssertionError, match="text, then headers, then hidden"):
        MODEL.weigh(ordered + ordered[8:16])


def test_the_model_refuses_too_few_counts():
    with pytest.raises(AssertionError, match="four counts"):
        Weighing(bytes(16), bytearray(16))


def test_a_partial_hash_is_refused():
    with pytest.raises(AssertionError, match="eight bytes"):
        TokenCounts().gather(bytes(9))
    with pytest.raises(AssertionError, match="eight bytes"):
        TokenCounts().count(bytes(9), True, 1, 1)


@pytest.mark.parametrize(
    ("size", "tokens", "complaint"), [(SLOT_BYTES + 8, 0, "whole slots"), (SLOT_BYTES, 1, "empty slot")]
)
def test_a_table_that_cannot_be_searched_is_refused(size, tokens, complaint):
    with pytest.raises(AssertionError, match=complaint):
        TokenCounts(memoryview(bytearray(size)), tokens)


@pytest.mark.parametrize(("start", "end"), [(-1, 1), (0, 2)])
def test_a_run_outside_the_tokens_is_refused(start, end):
    with pytest.raises(AssertionError, match="outside the tokens"):
        Contributions(bytearray(16), [(start, end, 1.0, 1.0)])


def test_headers_too_long_for_a_position_are_refused():
    with pytest.raises(AssertionError, match="too long"):
        add_headers(TokenSet(7, 100), Headers(b"To: " + b"a" * MAX_TEXT_LENGTH), False)


def test_a_position_reaches_the_end_of_the_longest_text():
    tokens = TokenSet(7, 100)
    add_words(tokens, "", "last".rjust(MAX_TEXT_LENGTH) + " beyond", 100, WORDS)
    assert [tokens.name(number) for number in range(len(tokens))] == ["last"]
