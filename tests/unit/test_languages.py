"""Every text that a recipient reads is translated, and a site can override it."""

import re
import runpy
import subprocess
import sys
from datetime import datetime

import pytest

from installation import ROOT
from spamicity.languages.catalogue import SHIPPED, read_catalogue
from spamicity.languages.choice import language_for
from spamicity.languages.language import Language
from spamicity.languages.overrides import find_problems
from spamicity.settings.policy import Policy
from spamicity.settings.schema import Settings

HELD = "%(num)s message held for you", "%(num)s messages held for you"


@pytest.fixture(scope="module")
def used_texts():
    texts = runpy.run_path(str(ROOT / "tools/catalogues.py"))["used_texts"]()
    return {(each.id[0], True) if each.pluralizable else (each.id, False) for each in texts if each.id}


@pytest.mark.parametrize("code", ["de", "es", "fr"])
def test_every_text_is_translated_with_its_placeholders(code, used_texts):
    translations, problems = read_catalogue(SHIPPED / f"{code}.po")
    assert problems == []
    translated = {(text, each.is_plural) for text, each in translations.items()}
    assert translated == used_texts, "run tools/catalogues.py, and fill in the empty entries"
    assert "model-translated" in (SHIPPED / f"{code}.po").read_text()


def test_the_person_comes_before_the_domain_the_site_and_the_browser():
    policies = {"Ann@Example.com": Policy(language="fr"), "example.com": Policy(language="es")}
    settings = Settings(language="de", policies=policies | {"eve@example.com": Policy(language="tlh")})
    people = "ann@example.com", "bob@example.com", "eve@example.com", "bob@example.net"
    assert [language_for(settings, each, "en").tag for each in people] == ["fr", "es", "es", "de"]
    assert language_for(Settings(policies={"default": Policy(language="de-at")}), "a@b.c").tag == "de-AT"


@pytest.mark.parametrize(
    ("header", "tag"),
    [
        ("", "en"),
        ("de-CH,de;q=0.9,en;q=0.8", "de"),
        ("ja, es;q=0.2, FR;q=0.7", "fr"),
        ("en-US,de;q=0.5", "en"),
        ("de;q=0, *", "en"),
        ("../de, de;q=x, -, \0, es ; q=0.1", "es"),
    ],
)
def test_with_no_language_set_the_browser_chooses(header, tag):
    assert language_for(Settings(), "ann@example.com", header).tag == tag


@pytest.mark.parametrize(
    ("code", "none", "many", "score", "time"),
    [
        ("en", "0 messages held for you", "1,200 messages held for you", "7.3", "4 Mar 09:05"),
        ("de", "0 Nachrichten für", "1.200 Nachrichten für", "7,3", "4. März 09:05"),
        ("fr", "0 message retenu ", "1\u202f200 messages retenus", "7,3", "4 mars 09:05"),
        ("es", "Tiene 0 mensajes", "Tiene 1.200 mensajes", "7,3", "4 mar 9:05"),
    ],
)
def test_plurals_numbers_and_dates_follow_the_language(code, none, many, score, time):
    language = Language(code)
    assert language.ngettext(*HELD, 0).startswith(none) and language.ngettext(*HELD, 1200).startswith(many)
    assert (language.decimal(7.31), language.when(datetime(2027, 3, 4, 9, 5).timestamp())) == (score, time)


def overridden(folder, files, **settings):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode(errors="surrogateescape"))
    return Settings(overrides_dir=folder, **settings)


def test_a_site_overrides_single_texts_and_adds_a_language(tmp_path):
    polish = f'msgid "{HELD[0]}"\nmsgid_plural "{HELD[1]}"\n' + "".join(
        f'msgstr[{number}] "%(num)s {form}"\n' for number, form in enumerate(["list", "listy", "listów"])
    )
    release = 'msgid "Release"\nmsgstr "{}"\n'.format
    settings = overridden(
        tmp_path, {"en.po": release("Deliver"), "de.po": release("Her damit"), "pl.po": polish}
    )
    assert list(find_problems(settings)) == []
    en, de, fr, pl = (language_for(settings, "", tag) for tag in ("en", "de", "fr", "pl"))
    assert [each.gettext("Release") for each in (en, de, fr, pl)] == [
        "Deliver",
        "Her damit",
        "Libérer",
        "Deliver",
    ]
    assert de.gettext("Remove") == "Entfernen"
    assert [pl.ngettext(*HELD, count) for count in (1, 3, 5)] == ["1 list", "3 listy", "5 listów"]


def test_a_site_replaces_a_template_in_which_texts_and_values_stay_text(tmp_path):
    files = {
        "web/pages/error.html": '<p>{{ _("Mail held for %(recipient)s", recipient=title) }}',
        "de.po": 'msgid "Mail held for %(recipient)s"\nmsgstr "<Post> 100%% für %(recipient)s"\n',
    }
    settings = overridden(tmp_path, files, language="de")
    assert list(find_problems(settings)) == []
    page = language_for(settings).render("web/pages/error.html", title="<b>%(x)s {{ 1 }}")
    assert page == "<p>&lt;Post&gt; 100% für &lt;b&gt;%(x)s {{ 1 }}"


def entry(text):
    return f'msgid "id %(id)s"\nmsgstr "{text}"\n'


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("de.po", entry("Nr. %(nr)s"), "line 1: the English text has no %(nr)s"),
        ("de.po", entry("Nr."), "lacks %(id)s"),
        ("de.po", entry("100% %(id)s"), "a percent sign as %%"),
        ("de.po", entry("%(id)s\\nBcc: x"), "one line"),
        ("de.po", entry("\udcff %(id)s"), "decode"),
        ("de.po", "id: Nr.", "de.po: "),
        ("de.po", 'msgid "Relase"\nmsgstr "Los"', "not one of our texts"),
        ("de.po", f'msgid "{HELD[0]}"\nmsgid_plural "{HELD[1]}"\nmsgstr[0] "Post"', "form is missing"),
        ("de.po", f'msgid "{HELD[0]}"\nmsgstr "Post"', "must have a msgid_plural"),
        (
            "de.po",
            f'msgid "{HELD[0]}"\nmsgid_plural "%(x)s"\nmsgstr[0] "%(x)s"\nmsgstr[1] "%(x)s"',
            "no %(x)s",
        ),
        ("de.po", 'msgid ""\nmsgstr "Plural-Forms: nplurals=2; plural=n;\\n"', "Plural-Forms"),
        ("german.po", entry("%(id)s"), "not named after a language"),
        ("web/pages/style.css", "{% if %}", "style.css, line 1: Expected an expression"),
        ("web/pages/style.css", "{{ colour }}", "no value named colour"),
        ("web/pages/style.css", "{{ 1 | loud }}", "No filter named 'loud'"),
        ("style.css", "", "replaces nothing"),
    ],
)
def test_a_broken_override_is_named_and_the_shipped_text_is_used(tmp_path, name, text, problem):
    settings = overridden(tmp_path, {name: text}, language="de")
    [found] = find_problems(settings)
    assert problem in found and name in found
    language = language_for(settings)
    assert language.gettext("id %(id)s", id=7) == "ID 7"
    assert language.ngettext(*HELD, 2) == "2 Nachrichten für Sie zurückgehalten"
    assert ".brand" in language.render("web/pages/style.css")


def test_commands_and_scan_workers_start_without_babel():
    modules = "cli.main", "cli.quarantine", "cli.serve", "cli.init", "cli.doctor", "daemon.scan_worker"
    imports = "; ".join(f"import spamicity.{name}" for name in modules)
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{imports}; import sys; print(*sys.modules)"], text=True
    )
    assert not re.search(r"\bbabel\b", loaded)
