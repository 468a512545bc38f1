"""The web page and the evaluation report, in a real Chromium."""

import random

import pytest
from playwright.sync_api import expect

from browser import PASSWORD, chromium, hold, link_in, link_of, with_page
from servers.sink import Sink
from spamicity.classifier.costs import Action, Costs
from spamicity.evaluation.page import write_page
from spamicity.evaluation.simulation import Result

ANN = "ann@example.com"


def result(is_spam, score, action, name):
    return Result(name, is_spam, score, "spam" if action else "ham", action)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """The size of a small phone. Anything that the page's policy has to block is a failure."""
    page = browser.new_page(viewport={"width": 340, "height": 640})
    page.fetched, complaints = [], []
    page.on("request", lambda request: page.fetched.append(request))
    page.on("console", lambda message: "404" in message.text or complaints.append(message.text))
    yield page
    page.close()
    assert not complaints


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def tab_to(page, target):
    for _ in range(30):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"the keyboard does not reach {target}")


def test_a_digests_link_leads_to_a_release_by_keyboard(site, page):
    with_page(site)
    hold(site, "Your invoice", rest="\nThe invoice\n")
    hold(site, "Cheap pills")
    with site.serving(), Sink(site.release_port) as mta:
        site.run("quarantine", "digest")
        page.goto(link_in(mta.wait().raw))
        row = page.get_by_role("listitem").filter(has_text="Your invoice")
        tab_to(page, page.get_by_role("checkbox", name="Cheap pills"))
        page.keyboard.press("Space")
        page.keyboard.press("Enter")  # It must release nothing.
        tab_to(page, row.get_by_role("button", name="Release"))
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_have_text("Released 1 message.")
        assert len(mta.messages) == 2 and b"The invoice" in mta.messages[1].raw
    assert not any(request.headers.get("referer") for request in page.fetched)


def test_a_held_messages_markup_neither_runs_nor_loads(site, page):
    address = with_page(site)
    markup = (
        f'<img src="{address}/pixel"><script>document.title="ran"</script><link rel=stylesheet href=/pixel>'
    )
    body = f'Content-Type: text/html\n\n{markup}<a href="{address}/pixel">Click</a> &lt;img src=/pixel&gt;'
    body += "w" * 300
    id = hold(site, markup, author=f'"{"x" * 200}<img src=/pixel>" <a@example.org>', rest=body)
    with site.serving():
        for url in link_of(site, ANN), f"{link_of(site, ANN)}/{id}":
            page.goto(url)
            expect(page.get_by_text(markup)).to_be_visible()
            assert page.locator("main :is(img, script, link, [href*=pixel])").count() == 0
            assert fits(page)
        expect(page.locator("pre")).to_contain_text("<img src=/pixel>")
    assert all(each.url.startswith(address) and "pixel" not in each.url for each in page.fetched)


def test_the_postmaster_signs_in_and_confirms_in_bulk(site, page):
    address = with_page(site)
    for subject in "Offer one", "Offer two", "Minutes":
        hold(site, subject)
    with site.serving():
        page.goto(address)
        page.get_by_label("Password").fill(PASSWORD)
        page.keyboard.press("Enter")
        page.get_by_role("searchbox").fill("offer")
        page.get_by_role("button", name="Search").click()
        page.get_by_role("link", name="Tick all").click()
        page.get_by_role("button", name="Ticked are spam").click()
        expect(page.get_by_role("status")).to_have_text("Confirmed 2 messages as spam.")
        assert [each["subject"] for each in site.held()] == ["Minutes"]
        for section in "Verdicts", "Trends", "Held mail":
            page.get_by_role("link", name=section).click()
            expect(page.get_by_role("link", name=section)).to_have_attribute("aria-current", "page")
            assert fits(page)
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Password")).to_be_visible()


def test_the_report_is_one_file_whose_figures_are_the_results(tmp_path, page):
    dice, tag = random.Random(1), Costs().thresholds()[Action.TAG]
    scored = [(number % 3 == 0, dice.gauss(6 if number % 3 == 0 else -6, 4)) for number in range(3000)]
    results = [result(spam, score, Action(score >= tag), "<img src=x>") for spam, score in scored]
    flagged = sum(not spam and score >= tag for spam, score in scored)
    missed = sum(spam and score < tag for spam, score in scored)
    warm_up = [result(True, 0.0, Action.PASS, "young")] * 100
    write_page(tmp_path / "report.html", warm_up + results, Costs(), len(warm_up))
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator(".figures b").all_inner_texts()[:2] == [str(flagged), str(missed)]
    row = page.locator("tr.current").first.locator("td").all_inner_texts()
    assert row == [
        "10",
        "2.3",
        str(flagged),
        f"{flagged / 2000:.2%}",
        str(missed),
        f"{missed / 1000:.2%}",
        "tag",
    ]
    bars = page.locator("rect.spam title").all_text_contents()
    assert sum(int(bar.rpartition(" ")[2]) for bar in bars) == 1000
    assert page.locator("svg.plot").count() == 4 and page.locator("img").count() == 0
    assert len(page.fetched) == 1 and fits(page)


@pytest.mark.parametrize("scores", [[], [0.0], [-1e6, 1e6] * 5])
@pytest.mark.parametrize("costs", [Costs(), Costs(tag=None, quarantine=None)])
def test_the_report_copes_with_thin_results(tmp_path, page, scores, costs):
    write_page(tmp_path / "report.html", [result(True, score, Action.PASS, "a") for score in scores], costs)
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.get_by_text("the plots say little")).to_be_visible()
    assert page.locator("svg.plot").count() == 4
