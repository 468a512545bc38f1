"""The settings file: as people save it, and with the mistakes that they make."""

import codecs
import re
import sys
from contextlib import suppress

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from installation import ROOT
from servers.process import output_of
from spamicity.settings.load import MAX_FILE_SIZE, load_settings
from spamicity.settings.schema import Settings
from spamicity.util.errors import SpamicityError

EXAMPLE = (ROOT / "config/spamicity.yaml").read_text()
CLEAN = """\
workers: 2
milter:
  listen: inet:127.0.0.1:7930
policies:
  bücher.example: {opt_out: true}
log: {format: json}
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        path = tmp_path / "spamicity.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(path)

    return load


def test_the_example_gives_the_defaults(load):
    assert load(EXAMPLE) == Settings()


def test_the_examples_in_it_load_alone_and_together(load):
    examples = re.findall(r"^#\w.*\n(?:#  .*\n)*", EXAMPLE, re.MULTILINE)
    assert len(examples) > 10
    everything = EXAMPLE
    for example in examples:
        uncommented = re.sub(r"(?m)^#", "", example)
        changed = load(EXAMPLE.replace(example, uncommented)) != Settings()
        # These two show the defaults.
        assert changed != example.startswith(("#costs", "#quarantine")), example
        everything = everything.replace(example, uncommented)
    assert load(everything).workers == 2


def test_the_reference_page_is_current():
    page = output_of(sys.executable, ROOT / "tools/settings_page.py")
    assert all(
        re.search(rf"^## {key}$|^\| `{key}`", page, re.MULTILINE) for key in Settings.__struct_fields__
    )
    assert page == (ROOT / "docs/settings.md").read_text(), "run `make docs`"


def is_sentence(text):
    """Check the form alone: a capital, no opening typical of a fragment, four words and a full stop."""
    fragment = re.match(r"(Of|For|By|When|Where|What|Who|How|Whether|Holds) |[\w ]{,20}:", text)
    first = text.split(". ")[0]
    return bool(re.fullmatch(r"[A-Z`].*\.", text)) and not fragment and len(first.split()) >= 4


@pytest.mark.parametrize(
    "text",
    ["Of the lines on standard error.", "Deliver.", "Textbook forms: added to each count.", "It has no stop"],
)
def test_a_fragment_is_no_sentence(text):
    assert not is_sentence(text)


def test_every_description_has_the_form_of_a_sentence():
    page = (ROOT / "docs/settings.md").read_text()
    of_keys = re.findall(r"^\| `.* \| (.*) \|$", page, re.MULTILINE)
    of_sections = re.findall(r"^## [a-z]+\n\n(.*)", page, re.MULTILINE)
    assert len(of_keys) > 50 and len(of_sections) > 10
    assert [text for text in of_keys + of_sections if not is_sentence(text)] == []


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "  \n\n").strip(),
        CLEAN.replace("workers", "Workers").replace("json", "JSON").replace("inet", "INET"),
        CLEAN.replace("2\n", '"2"\n', 1).replace("true", "yes"),
        CLEAN.replace("127.0.0.1:7930", "7930@127.0.0.1"),
        f"---\n{CLEAN}spamd:\n#  listen: inet:127.0.0.1:783\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_files_settings(load, saved):
    assert load(saved) == load(CLEAN) != Settings()


def test_a_relative_path_starts_at_the_file(load, tmp_path):
    assert load("state_dir: state").state_dir == tmp_path / "state"


@pytest.mark.parametrize(
    ("text", "key", "fix"),
    [
        ("wokers: 2", "wokers", "did you mean `workers`?"),
        ("state-dir: /tmp", "state-dir", "did you mean `state_dir`?"),
        ("milter: {lisen: x}", "milter.lisen", "did you mean `listen`?"),
        ("release:\nsmtp: 127.0.0.1:25", "smtp", "did you mean `release.smtp`? Check the indentation"),
        ("log: {zzz: 1}", "log.zzz", "the keys here are: format"),
        ("policies: {a.example: {}, b.example: {blok: []}}", "policies.b.example.blok", "`block`"),
        ("workers: many", "workers", "expected a whole number"),
        ("workers: 0", "workers", ">= 1"),
        ("shadow: maybe", "shadow", "true or false"),
        ("trusted_networks: 127.0.0.1", "trusted_networks", "a list, such as [a, b]"),
        ("trusted_networks: [10.0.0.0/33]", "trusted_networks[0]", "write 192.0.2.0/24"),
        ("subject_tag: [SPAM]", "subject_tag", "quote it"),
        ("milter: inet:127.0.0.1:7830", "milter", "a section of keys"),
        ("milter: {listen: 7830}", "milter.listen", "inet:127.0.0.1:7830"),
        ("milter: {listen: 'localhost:99999'}", "milter.listen", "inet:127.0.0.1:7830"),
        ("milter: {socket_mode: 660}", "socket_mode", '"0660"'),
        ("quarantine: {method: mbox}", "quarantine.method", "use one of: hold, maildir"),
        ("costs: {tag: {ham: 9}}", "costs.tag", "`spam` is missing"),
        ("costs: {tag: {ham: 0, spam: 0.1}}", "costs", "raise tag.ham above 0"),
        ("costs: {tag: {ham: 9, spam: 2}}", "costs", "put tag.spam below pass.spam"),
        ("costs: {quarantine: {ham: 9.5, spam: 0}}", "costs", "raise quarantine.ham"),
        ("costs: {tag: {ham: .nan, spam: 0}}", "costs.tag.ham", "a number"),
        (
            "policies: {a.example: {costs: {tag: {ham: 0, spam: 0}}}}",
            "policies.a.example.costs",
            "raise tag.ham",
        ),
        ("workers: 1\nWorkers: 2", "line 2: `Workers`", "keep one"),
        ("milter:\n\tlisten: x", "line 2", "indent with spaces"),
        ("milter:\n  listen: [::1]:7830", "line 2", "quote"),
        ("workers:\xa02\nshadow: true", "line 2", "plain space after each colon"),
        ("workers=2", "key: value", "space after each colon"),
        ("policies: {bücher.example: {}}".encode("latin-1"), "not YAML", "UTF-8"),
        pytest.param(b" " * (MAX_FILE_SIZE + 1), "at most", "16 MiB", id="too large"),
        pytest.param("workers: " + "[" * 5000, "not YAML", "recursion", id="too deep"),
    ],
)
def test_a_mistake_gives_the_file_the_key_and_the_likely_fix(load, tmp_path, text, key, fix):
    with pytest.raises(SpamicityError) as raised:
        load(text)
    file, _, message = str(raised.value).partition(": ")
    assert file == str(tmp_path / "spamicity.yaml")
    assert key in message
    assert fix in message
    assert "\n" not in message


def test_a_named_file_must_exist(site):
    site.config.unlink()
    assert f"{site.config}: No such file" in site.fails("status")


KEYS = st.sampled_from(
    [*Settings.__struct_fields__, "listen", "tag", "ham", "spam", "allow", "kind", "a.example"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.dates() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=5,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_document_gives_settings_or_our_own_error(load, document):
    with suppress(SpamicityError):
        assert isinstance(load(yaml.safe_dump(document)), Settings)
