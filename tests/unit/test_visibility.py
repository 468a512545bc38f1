"""Text is visible if a mail client shows it, or if that is in doubt."""

import pytest

from spamicity.mail.html.text import read_html

HIDE = "<style>.x{display:none}</style>"


def seen(html):
    return read_html(html).visible.split()


@pytest.mark.parametrize(
    "showing",
    [
        '<p style="font-size:1.5vw">',
        '<p style="font-size:0.05em">',  # Chromium draws it at 6 pixels.
        '<p style="font:0/0">',  # Chromium ignores a font without a family.
        '<div style="font-size:0"><p style="font:14px">',
        '<div style="font-size:0"><p style="font:bold 14px/1.2 Arial">',
        '<div style="font-size:0"><font size=3>',
        '<div style="font-size:1px"><p style="font-size:14em">',
        "<style>span.x{display:none}</style><p class=x>",
        '<p style="/*display:none*/">',
        '<p style="/*display:none;*/">',
        '<p style="display:block!important;display:none">',
        '<style>p{display:block!important}</style><p style="display:none">',
        "<style>#a{display:block}.x{display:none}</style><p id=a class=x>",
        "<!doctype html>" + HIDE + "<p class=X>",
        "<style media=print>p{display:none}</style><p>",
        "<style>p,:bogus{display:none}</style><p>",
        HIDE + "<style>@media (max-width:600px){.x{display:block}}</style><p class=x>",
        '<div style="visibility:hidden"><p style="visibility:visible">',
        '<p hidden style="display:block">',
        '<p style="left:-5000px">',
        '<span style="height:0;overflow:hidden">',
        '<p style="color:white;text-shadow:0 0 1px black">',
        '<p style="font-size:var(--size)">',
        '<p color="white">',
        "<style>\\d800{color:red}</style><p>",
        '<p style="color:\\d800">',
        "<dialog open>",
        '<div style="margin-left:-5000px"><dialog open>',
        '<body><style style="display:block">',
        "<style>script{display:block}</style><body><script>",
        '<noframes style="display:block">',
        "<desc>",
        "<svg><text>",
        "<details><summary>",
        "<br>" * 400 + "<svg><b>",
    ],
    ids=lambda html: html[-70:],
)
def test_shown_text_is_visible(showing):
    assert seen(showing + "Order now") == ["Order", "now"]


@pytest.mark.parametrize(
    "hiding",
    [
        *(f"<{tag}>%s</{tag}>" for tag in "noembed noframes dialog datalist iframe video details".split()),
        "<svg><desc>%s</desc></svg>",
        "<svg><metadata>%s</metadata></svg>",
        '<p style="font:0/0 a">%s</p>',
        '<p style="display:none!important;display:block">%s</p>',
        '<p style="displ\\61y:/**/none">%s</p>',
        '<p style="color:snow">%s</p>',
        "<style>div > [lang] + p{display:none}</style><div><br lang=en><p>%s</p></div>",
        "<style>@media screen{p{display:none}}</style><p>%s</p>",
        "<style>b{display:none}</style>" + "<br>" * 400 + "<b>%s</b>",
    ],
    ids=lambda html: html[-70:],
)
def test_text_that_is_not_shown_is_hidden(hiding):
    page = read_html(hiding % "Some prose" + "Order now")
    assert (page.visible.split(), page.hidden.split()) == (["Order", "now"], ["Some", "prose"])


def test_much_hidden_text_does_not_hide_what_follows():
    padding = f"<noembed>Some prose</noembed><p hidden>{'x ' * 1050}</p>"
    assert seen(padding + '<p style="/*display:none;*/">Order now') == ["Order", "now"]


@pytest.mark.parametrize(
    "padding",
    [" " * 70_000, "".join(f".a{number}{{color:red}}" for number in range(2000))],
    ids=["a long sheet", "many rules"],
)
def test_a_rule_past_the_limits_may_show_anything(padding):
    sheet = f"<style>{padding}p{{display:block!important}}</style>"
    assert seen(sheet + '<p style="display:none">Order now') == ["Order", "now"]


def test_a_selector_that_would_backtrack_for_ever_is_followed():
    assert seen(f"<style>p {'div ' * 20}{{display:none}}</style><p></p>" + "<div>" * 100 + "Order") == [
        "Order"
    ]
