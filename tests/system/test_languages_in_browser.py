"""Digests and the recipient's pages in other languages, in a real Chromium the size of a small phone."""

from email import message_from_bytes, policy

import pytest
from playwright.sync_api import expect

from browser import chromium, digest_part, hold, link_in, link_of, with_page
from servers.sink import Sink

ANN = "ann@example.com"
SUBJECT = "<i>%(num)s</i> {{ 7 * 7 }} 100% http://spam.example"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def check(page, language):
    assert page.get_attribute("html", "lang") == language
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.locator("i").count() == 0


@pytest.mark.parametrize(
    ("language", "subject", "release", "notice", "missing"),
    [
        (
            "de",
            "2 Nachrichten für Sie zurückgehalten",
            "Freigeben",
            "1 Nachricht freigegeben.",
            "nicht gefunden",
        ),
        ("fr", "2 messages retenus pour vous", "Libérer", "1 message libéré.", "introuvable"),
        ("es", "Tiene 2 mensajes retenidos", "Liberar", "Se ha liberado 1 mensaje.", "no encontrado"),
    ],
)
def test_a_person_reads_and_releases_in_their_language(
    site, browser, language, subject, release, notice, missing
):
    with_page(site)
    site.configure(policies={ANN: {"language": language}}, verifier="mx.example.com")
    hold(site, "An invoice")
    id = hold(site, SUBJECT, author='"<i>%s</i>" <a%s@example.org>')
    page = browser.new_page(viewport={"width": 340, "height": 640}, locale="en-US")
    with site.serving(), Sink(site.release_port) as mta:
        site.run("quarantine", "digest")
        raw = mta.wait().raw
        digest = message_from_bytes(raw, policy=policy.default)
        assert (digest["Subject"], digest["Content-Language"]) == (subject, language)
        page.set_content(digest_part(raw, "html"))
        expect(page.get_by_text(SUBJECT.replace("://", "[:]//"))).to_be_visible()
        check(page, language)
        link = link_in(raw)
        for url in link, f"{link}/{id}":
            page.goto(url)
            expect(page.get_by_text(SUBJECT)).to_be_visible()
            check(page, language)
        page.get_by_role("button", name=release).click()
        expect(page.get_by_role("status")).to_have_text(notice)
        page.goto(f"{link}/1.000000000000")
        expect(page.get_by_role("heading")).to_contain_text(missing)
        check(page, language)


def test_with_no_language_set_a_recipients_page_follows_the_browser(site, browser):
    address = with_page(site)
    page = browser.new_page(locale="fr-CA")
    with site.serving():
        link = link_of(site, ANN)
        for url, language, title in [
            (link, "fr", "Vos messages retenus"),
            (link[:-1], "fr", "Ce lien ne fonctionne pas"),
            (address, "en", "Postmaster"),
        ]:
            page.goto(url)
            expect(page.get_by_role("heading").first).to_have_text(title)
            check(page, language)
        refused = page.request.post(link, data="text", headers={"Accept-Language": "de"})
        assert refused.status == 415 and "Das Formular" in refused.text()


def test_broken_overrides_do_not_stop_a_digest(site):
    folder = site.folder / "overrides"
    (folder / "quarantine/digest").mkdir(parents=True)
    (folder / "de.po").write_text("no catalogue")
    (folder / "quarantine/digest/message.txt").write_text("{{ digest.nothing }}")
    (folder / "quarantine/digest/message.html").write_text('<h1>ACME: {{ _("Held mail") }}</h1>')
    site.configure(language="de", overrides_dir="overrides")
    hold(site, "An invoice")
    with Sink(site.release_port) as mta:
        done = site.attempt("quarantine", "digest")
        raw = mta.wait().raw
    assert done.returncode == 0 and "de.po" in done.err and "message.txt failed" in done.err
    assert "Betreff: An invoice" in digest_part(raw)
    assert "ACME: Zurückgehaltene Nachrichten" in digest_part(raw, "html")
