"""The text that we call visible is compared with what a real Chromium shows of generated pages."""

import random
import re
from itertools import count

import pytest

from browser import chromium
from spamicity.mail.html.text import read_html

PAGES = 200

# We follow all of these, so we must agree with the browser on each word.
TAGS = "div div div span span section em".split()
RARE_TAGS = [
    *"noembed noframes dialog datalist video desc noscript title".split(),
    "div hidden",
    "div popover",
]
DECLARATIONS = """display:none | display:block | display:inline | DISPLAY : NONE | displ\\61y:n\\6f ne
    | /*display:none*/ | /*;display:none;*/ | display:/**/none | dis/**/play:none | x:'a;display:none;'
    | x:url(a;display:none;) | x:url(/*) | x:(;display:none;) | x:[;display:none;] | x:a\\;display:none
    | visibility:hidden | visibility:visible | visibility:inherit | opacity:0 | opacity:1 | opacity:1%
    | font-size:0 | font-size:1px | font-size:14px | font-size:1.5vw | font-size:.2in | font-size:1e1px
    | font-size:5% | font-size:3em | font-size:large | font-size:inherit | font-size:1pc | font:0/0 a
    | font:14px serif | font:italic 700 1px/20px 'A B',serif | color:white | color:#000 | color:snow
    | color:transparent | color:rgb(255 255 255) | color:hsl(0,0%,100%) | color:#f000 | color:red
    | color:inherit | background:black | background-color:#fff | background:none | background:red"""
SELECTORS = """div | span | .a | .b | .c | .A | #i | span.a | div.b | .a.b | div .a | .a > span | .a + .b
    | .b ~ * | [lang] | [lang=en] | [class~='c'] | div > :first-child | span:last-child | div:not(.a)
    | em | .a:hover | span:nth-child(2) | .a::before | div div span | .\\61 | .a/**/.c"""
RULES = ["%s{%s}"] * 6
RULES += ["@media screen{%s{%s}}", "@media print{%s{%s}}", "/*div{opacity:0}*/%s{%s}", "<!-- %s{%s} -->"]

# With these we may see more than the browser does, but never less.
DOUBTFUL_TAGS = ["details", "details open", "summary", "dialog open", "font size=3", "font color=white"]
DOUBTFUL_TAGS += ["a href=x", "button", "div bgcolor=black", "span color=white", "svg", "text y=20", "mark"]
DOUBTFUL_DECLARATIONS = """ | display:var(--x) | display:none none
    | font-size:calc(1px + 1vw) | font-size:-1px
    | font-size:1 | font:0/0 | color:fff | color:var(--x,red) | all:initial | opacity:0px | x:{;display:none;}
    | height:0;overflow:hidden | max-height:0 | overflow:hidden | height:auto | min-height:30px
    | position:absolute | position:relative | left:-5000px | left:5000px | margin-left:-5000px | margin:0
    | padding:20px | display:flex | opacity:inherit | font-size:.01rem
    | x:'a | ( | display:none!ie | color:oklch(1 0 0) | background:black junk | font-size:1px 1px"""
DOUBTFUL_SELECTORS = (
    " | div:has(.a) | :is(.a,.b) | :bogus | .a > | > .a | #1 | .a:not(div .b) | & .a | [a=] |"
)
DOUBTFUL_RULES = ["@media (min-width:9px){%s{%s}}", "@media (max-width:9px){%s{%s}}", "@layer{%s{%s}}"]
DOUBTFUL_RULES += [";%s{%s}", "}%s{%s}", "div{%s{%s}}", "@supports (a:b){%s{%s}}", "%s{%s", "@x %s{%s}"]

WORDS_SHOWN = """pages => pages.map(html => {
    const frame = document.querySelector("iframe"), page = frame.contentDocument;
    page.open(); page.write(html); page.close();
    const style = element => frame.contentWindow.getComputedStyle(element);
    const rgba = color => [...color.match(/[\\d.]+/g).map(Number), 1];
    const isShown = text => {
        const range = page.createRange(), own = style(text.parentElement);
        range.selectNode(text);
        const box = range.getBoundingClientRect();
        if (!box.width || box.right < 0 || own.visibility != "visible") return false;
        if (!text.parentElement.checkVisibility() || text.parentElement.matches("details:not([open])"))
            return false;
        let background;
        for (let element = text.parentElement; element; element = element.parentElement) {
            const {opacity, overflow, display, backgroundColor} = style(element);
            if (opacity < 0.05) return false;
            if (overflow == "hidden" && display != "inline" && !element.clientHeight) return false;
            if (!background && rgba(backgroundColor)[3]) background = rgba(backgroundColor);
        }
        const color = rgba(own.color), behind = background ?? [255, 255, 255];
        const contrast = [0, 1, 2].reduce((sum, at) => sum + Math.abs(color[at] - behind[at]), 0);
        return parseFloat(own.fontSize) >= 2 && color[3] > 0 && contrast >= 40;
    };
    const texts = page.createTreeWalker(page.body, NodeFilter.SHOW_TEXT), shown = [];
    while (texts.nextNode()) if (isShown(texts.currentNode)) shown.push(texts.currentNode.data);
    return shown.join(" ");
})"""


def choices(text):
    return [each.strip() for each in re.split(r"\s\|(?:\s|$)", text)]


def generated_page(seed, with_doubts):
    rng, numbers = random.Random(seed), count()
    declarations = choices(DECLARATIONS + DOUBTFUL_DECLARATIONS * with_doubts)
    selectors = choices(SELECTORS + DOUBTFUL_SELECTORS * with_doubts)
    tags = TAGS * 8 + RARE_TAGS + DOUBTFUL_TAGS * with_doubts

    def style():
        chosen = rng.choices(declarations, k=rng.randint(1, 3))
        return ";".join(each + rng.choice(["", "", "", "", "!important", " ! IMPORTANT"]) for each in chosen)

    def element(depth):
        tag = rng.choice(tags)
        classes = " ".join(rng.sample("abc", rng.randint(1, 2)))
        attributes = [f'class="{classes}"', f'style="{style()}"', rng.choice(["id=i", "lang=en", "lang=fr"])]
        given = " ".join(each for each in attributes if rng.random() < 0.4)
        children = "".join(element(depth - 1) for _ in range(rng.randint(0, 2) if depth else 0))
        return f"<{tag} {given}> w{next(numbers)} {children}</{tag.split()[0]}> w{next(numbers)} "

    sheet = "".join(
        rng.choice(RULES + DOUBTFUL_RULES * with_doubts)
        % (",".join(rng.choices(selectors, k=rng.randint(1, 2))), style())
        for _ in range(rng.randint(0, 5))
    )
    doctype = rng.choice(["", "<!doctype html>"])
    return f"{doctype}<style>{sheet}</style><body>{element(3)}{element(3)}"


def words(text):
    return set(re.findall(r"w\d+", text))


@pytest.fixture(scope="module")
def shown_by_chromium():
    with chromium() as browser:
        tab = browser.new_page()
        tab.route("**/*", lambda route: route.abort())
        tab.set_content('<iframe sandbox="allow-same-origin" width=1200 height=800></iframe>')
        yield lambda pages: list(map(words, tab.evaluate(WORDS_SHOWN, pages)))


@pytest.mark.parametrize("with_doubts", [False, True])
def test_we_see_what_chromium_shows(shown_by_chromium, with_doubts):
    pages = [generated_page(seed, with_doubts) for seed in range(PAGES)]
    shown = shown_by_chromium(pages)
    assert 0.3 < sum(map(len, shown)) / sum(len(words(page)) for page in pages) < 0.8
    wrong = []
    for page, expected in zip(pages, shown, strict=True):
        seen = words(read_html(page).visible)
        if differing := expected - seen if with_doubts else expected ^ seen:
            wrong.append(f"{sorted(differing)} {'seen' if differing <= seen else 'missed'} in {page}")
    assert not wrong, "\n".join([f"{len(wrong)} pages differ.", *sorted(wrong, key=len)[:5]])
