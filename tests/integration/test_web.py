"""The web page's rules, over HTTP against the real daemon."""

import re
import socket
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from io import BytesIO
from urllib.parse import urlencode, urlsplit

import pytest

from browser import PASSWORD, digest_part, hold, link_of, with_page
from hazards import HAZARDS
from installation import HOLD_SURE_SPAM, Installation, numbered, unseen
from servers.postgresql import PostgreSQL
from servers.process import scratch_folder, wait_for
from servers.sink import Sink
from spamicity.protocols.transaction import Recipient
from spamicity.quarantine.envelope import Envelope, new_id
from spamicity.quarantine.maildir import Maildir
from spamicity.store.history import History, Record, id_at
from spamicity.store.ledger import Ledger
from spamicity.web.signin import MAX_ATTEMPTS, MAX_ATTEMPTS_PER_CLIENT, Throttle

ANN, BOB = "ann@example.com", "hidden-bob@example.net"


class Client:
    def __init__(self, address):
        self.host, self.cookie, self.csrf = urlsplit(address).netloc, "", ""

    def ask(self, url, form=None, **headers):
        connection = HTTPConnection(self.host, timeout=30)
        headers = {"Cookie": self.cookie, "Content-Type": "application/x-www-form-urlencoded"} | {
            name.replace("_", "-"): value for name, value in headers.items()
        }
        path = urlsplit(url)._replace(scheme="", netloc="").geturl()
        connection.request("GET" if form is None else "POST", path, form and urlencode(form, True), headers)
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def submit(self, url, **form):
        """The page that the form leads to."""
        response = self.ask(url, {"csrf": self.csrf, **form})
        assert response.status == 303, response.text
        return self.ask(response.headers["Location"]).text

    def sign_in(self):
        self.cookie = self.ask("/sign-in", {"password": PASSWORD}).headers["Set-Cookie"].partition(";")[0]
        self.csrf = re.search(r'name="csrf" value="(\w+)"', self.ask("/held").text)[1]
        return self


@contextmanager
def served(site, **web):
    client = Client(with_page(site, **web))
    with site.serving(), Sink(site.release_port) as client.mta:
        yield client


def copies(site):
    return {each["subject"]: each["copies"] for each in site.held("--state", "any")}


def test_a_recipient_sees_and_reviews_only_their_own_copy(stored):
    shared = hold(stored, "for both", [ANN, BOB], rest=f"To: {ANN}, {BOB}\n\nDear all\n")
    junk, private = hold(stored, "junk", [ANN]), hold(stored, "private", [BOB], rest="\nSecret\n")
    with served(stored) as client:
        link = link_of(stored, ANN)
        pages = [client.ask(link).text, client.ask(f"{link}/{shared}").text]
        assert "for both" in pages[0] and "Dear all" in pages[1]
        theirs, missing = client.ask(f"{link}/{private}"), client.ask(f"{link}/1.000000000000")
        assert (theirs.status, theirs.text) == (404, missing.text)
        assert client.ask(link, {"action": "allow", "id": private}).status == 404
        client.ask(f"{link}?action=release&id={junk}")
        pages += [client.submit(link, action="release", id=[shared, private], to=BOB, only=BOB)]
        assert "Released 1 message." in pages[-1]
        assert "released already" in client.submit(link, action="release", id=shared)
        assert "Confirmed 1 message" in client.submit(link, action="confirm", id=junk)
        pages += [client.ask(f"{link}?state=released").text]
        assert not re.search("hidden-bob|private|Secret", "".join(pages))
        assert "for both" not in client.ask(link_of(stored, "@example.net")).text
        assert [each.recipients for each in client.mta.messages] == [[ANN]]
        assert copies(stored) == {
            "for both": {ANN: "released", BOB: "held"},
            "junk": {ANN: "confirmed"},
            "private": {BOB: "held"},
        }
        with Ledger(stored.settings) as ledger:
            wait_for(
                lambda: {(e.is_spam, e.reporter) for e in ledger.entries()} == {(False, ANN), (True, ANN)}
            )


def test_a_forged_or_expired_link_shows_nothing_and_no_link_is_logged(site, monkeypatch):
    id = hold(site, "for ann", [ANN])
    with served(site) as client, scratch_folder() as folder:
        link, bobs = link_of(site, ANN), link_of(site, BOB)
        start, token = link.split("/mail/")
        foreign = link_of(Installation(folder, web={"url": start}), ANN)
        spliced = link.rpartition(".")[0] + "." + bobs.rpartition(".")[2]
        with monkeypatch.context() as clock:
            last_week = time.time() - 7.01 * 86400
            clock.setattr(time, "time", lambda: last_week)
            expired = link_of(site, ANN)
        for bad in foreign, spliced, expired, link[:-1], link + "%C3%A9", f"{start}/mail/%FF.%00.x":
            for response in (
                client.ask(bad),
                client.ask(f"{bad}/{id}"),
                client.ask(bad, {"action": "release", "id": id}),
            ):
                assert response.status == 403 and "ann" not in response.text
        good = client.ask(link)
        assert (
            good.headers["Referrer-Policy"] == "no-referrer" and good.headers["Cache-Control"] == "no-store"
        )
        assert good.headers["Content-Security-Policy"].startswith("default-src 'none'")
        with socket.create_connection(("127.0.0.1", urlsplit(link).port)) as raw:
            raw.sendall(f"GET /mail/{token} HTTP/9.nonsense\r\n\r\n".encode())
            assert b" 400 " in raw.recv(100)
    assert token[:20] not in site.log
    assert copies(site) == {"for ann": {ANN: "held"}}


def test_a_link_works_on_every_host_of_a_shared_database(site, postgresql):
    site.configure(database=postgresql.create_database())
    with served(site) as client, scratch_folder() as folder:
        other = Installation(folder, database=site.values["database"], web={"url": "http://mx2.example.com"})
        id = hold(other, "held elsewhere", rest="\nFrom afar\n")
        other.held()
        assert "From afar" in client.ask(f"{link_of(other, ANN)}/{id}").text
        assert "Released 1" in client.submit(link_of(other, ANN), action="release", id=id)
        client.mta.wait(b"From afar")


def test_a_refused_release_says_so_and_bad_input_changes_nothing(site):
    id = hold(site, "stays")
    with served(site) as client:
        link = link_of(site, ANN)
        client.mta.data_refusal = "554 No"
        assert "still held" in client.submit(link, action="release", id=id)
        assert "554" in site.log
        client.mta.data_refusal = None
        many = [id] + [f"{number}.000000000000" for number in range(50)]
        assert client.ask(link, {"action": "release", "id": many}).status == 413
        assert client.ask(link, {"action": "release", "id": id, "pad": "x" * 70_000}).status == 413
        assert client.ask(link, {"action": "eat", "id": id}).status == 400
        assert "nothing was done" in client.submit(link, action="release", id=["\0", "../../x"])
        client.sign_in()
        for page in link, "/held", "/verdicts":
            for odd in "-1", "9" * 19, "9" * 5000, "%00", "%FF", "%C2%B2", "%27%25_!":
                for name in "page", "before", "search", "to", "state", "action", "released":
                    assert client.ask(f"{page}?{name}={odd}").status == 200
                assert client.ask(f"{page}/{odd}").status == 404
    assert copies(site) == {"stays": {ANN: "held"}}


def test_always_allow_does_what_the_page_says(stored):
    stored.configure(costs=HOLD_SURE_SPAM, verifier="mx.example.com").train_on_fixtures()
    spam = unseen("sure-spam")
    proof = b"Authentication-Results: mx.example.com; dkim=pass header.d=lotto.example\n"
    proof += b"DKIM-Signature: v=1; a=rsa-sha256; d=lotto.example; s=a; h=from; bh=a; b=a\n"
    with served(stored) as client:
        link = link_of(stored, ANN)
        stored.send(spam, recipients=[ANN])
        stored.send(proof + numbered(spam, 1), recipients=[ANN])
        proven, forged = (each["id"] for each in stored.held())
        assert "had no such proof" in client.ask(f"{link}/{forged}").text
        assert "had that proof" in client.ask(f"{link}/{proven}").text
        page = client.submit(link, action="allow", id=proven, sender="other@example.org")
        assert "Released 1" in page and "winner@lotto.example</bdi><button" in page
        assert "winner@" not in client.ask(link_of(stored, BOB)).text

        def is_allowed(raw, recipient=ANN):
            before = stored.log.count("note=allowed"), stored.log.count("action=")
            stored.send(raw, recipients=[recipient])
            stored.wait_for_log("action=", before[1] + 1)
            return stored.log.count("note=allowed") > before[0]

        wait_for(lambda: is_allowed(proof + spam))
        assert not is_allowed(spam) and not is_allowed(proof + spam, BOB)
        page = client.submit(link, action="disallow", sender="winner@lotto.example")
        assert "is off your allowed list" in page and 'value="disallow"' not in page
        wait_for(lambda: not is_allowed(proof + spam))


def test_without_a_verifier_nobody_is_promised_an_allow(site):
    id = hold(site, "hello")
    with served(site) as client:
        link = link_of(site, ANN)
        page = client.ask(f"{link}/{id}").text
        assert "not offered here" in page and 'value="allow"' not in page
        assert client.ask(link, {"action": "allow", "id": id}).status == 409


def test_the_postmasters_pages_need_a_session_and_forms_need_its_token(site):
    id = hold(site, "secret")
    release = {"action": "release", "id": id}
    with served(site) as client:

        def is_shut_out():
            paths = "/held", f"/held/{id}", "/verdicts", "/verdicts/1", "/trends"
            answers = [*map(client.ask, paths), client.ask("/held", {**release, "csrf": client.csrf})]
            return all((each.status, each.headers["Location"]) == (303, "/") for each in answers)

        assert is_shut_out()
        client.cookie = "spamicity=" + link_of(site, "postmaster").rpartition("/")[2]
        assert is_shut_out()
        client.sign_in()
        assert client.ask("/held", release).status == 403
        assert client.ask("/held", {**release, "csrf": "é"}).status == 403
        assert client.ask("/held", {**release, "csrf": client.csrf}, Sec_Fetch_Site="same-site").status == 403
        assert client.ask("/sign-out").status == 405
        client.submit("/sign-out")
        assert is_shut_out()
        client.sign_in()
        (site.folder / "password").write_bytes(b"\xef\xbb\xbfanother long password\r\n")
        assert is_shut_out()
        assert client.ask("/sign-in", {"password": "another long password"}).status == 303
        (site.folder / "password").write_text("short")
        assert client.ask("/sign-in", {"password": "short"}).status == 403
        assert "12 characters" in site.log
    assert copies(site) == {"secret": {ANN: "held"}}


def test_there_is_no_default_password(site):
    with served(site, password_file=None) as client:
        assert "web.password_file" in client.ask("/").text
        assert client.ask("/sign-in", {"password": ""}).status == 403


def test_guesses_are_throttled_for_the_guesser_alone(site):
    with served(site, url="https://example.com/spam") as client:

        def attempt(password, address):
            return client.ask("/spam/sign-in", {"password": password}, X_Forwarded_For=address)

        for number in range(MAX_ATTEMPTS_PER_CLIENT):
            assert attempt("wrong", f"10.0.0.{number}, 192.0.2.1").status == 403
        assert attempt(PASSWORD, "192.0.2.1").status == 429
        welcome = attempt(PASSWORD, "192.0.2.2")
        assert welcome.headers["Location"] == "/spam/held"
        assert "HttpOnly; Path=/spam; SameSite=Strict; Secure" in welcome.headers["Set-Cookie"]


def test_guesses_from_many_clients_are_throttled_for_a_while(monkeypatch):
    throttle = Throttle()
    assert sum(throttle.admit(str(client)) for client in range(1000)) == MAX_ATTEMPTS
    later = time.monotonic() + 301
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert throttle.admit("one more")


def test_the_postmaster_searches_pages_and_acts_on_the_copies_shown(stored):
    ids = [hold(stored, f"offer {number:02}", [ANN, BOB]) for number in range(55)]
    hold(stored, "Счёт 100%")
    with served(stored) as client:
        client.sign_in()

        def subjects(**query):
            return re.findall(r"/held/[^>]*><bdi>([^<]*)", client.ask(f"/held?{urlencode(query)}").text)

        assert subjects(search="OFFER") + subjects(search="offer", page=2) == [
            f"offer {number:02}" for number in reversed(range(55))
        ]
        assert subjects(search="счёт") == subjects(search="%") == ["Счёт 100%"]
        assert "Released 2 messages" in client.submit("/held", action="release", id=ids[:2], to="example.net")
        assert "Confirmed 2 messages" in client.submit("/held", action="confirm", id=ids[1:3])
        assert [each.recipients for each in client.mta.messages] == [[BOB], [BOB]]
        assert subjects(state="confirmed", to=BOB) == ["offer 02"]
    assert copies(stored)["offer 01"] == {ANN: "confirmed", BOB: "released"}


def test_verdicts_are_searched_explained_and_plotted(stored):
    stored.configure(costs=HOLD_SURE_SPAM).train_on_fixtures()
    start = id_at(time.time() - 86400)
    with History(stored.settings) as history:
        history.add([
            Record(start + n, f"Q{n}", "192.0.2.9", "old@example.org", ANN, "x" if n % 400 else "Счёт",
                   None if n == 1 else -5.0, 2.3, "ham", "pass", "mature", "", b"\x90")
            for n in range(25_000)
        ])  # fmt: skip
    with served(stored) as client:
        client.sign_in()
        stored.send(unseen("sure-spam"), queue_id="4HELD")

        def found(**query):
            paths, url = [], f"/verdicts?{urlencode(query)}"
            while url:
                page = client.ask(url).text
                paths += re.findall(r"/verdicts/\d+", page)
                older = re.search(r'rel="next" href="([^"]*)', page)
                url = older and older[1].replace("&amp;", "&")
            return paths

        wait_for(lambda: found(search="4held"))
        [path] = found(action="quarantine")
        assert found(search="WINNER") == [path]
        assert found(search="счёт") == [f"/verdicts/{start + n}" for n in reversed(range(0, 25_000, 400))]
        assert "not scanned" in client.ask(f"/verdicts/{start + 1}").text

        [held] = stored.held()
        for page in path, f"/held/{held['id']}":
            *shares, score = map(float, re.findall(r'number">([-+][\d.]+)', client.ask(page).text))
            assert len(shares) > 5 and sum(shares) == pytest.approx(score, abs=0.06)
            assert score == pytest.approx(held["score"], abs=0.01)

        client.submit("/held", action="release", id=held["id"])
        wait_for(lambda: "<b>1</b>good mail rescued" in client.ask("/trends").text)
        page = client.ask("/trends").text
        assert "<b>25,001</b>messages" in page and page.count('<svg class="plot"') == 3
        assert "<title>pass: 25,000</title>" in page and "<title>quarantine: 1</title>" in page


def test_every_hazardous_message_can_be_listed_and_previewed(site):
    site.configure(verifier="mx.example.com")
    maildir, ids = Maildir(site.state_dir), [new_id() for _ in HAZARDS]
    for id, raw in zip(ids, HAZARDS.values(), strict=True):
        envelope = Envelope(id, time.time(), b"\xff", 9, b"\xfe", [], [Recipient(ANN.encode())])
        maildir.hold(envelope, BytesIO(b"Received: from client\r\n" + raw), b"mx.example.com")
    with served(site) as client:
        link = link_of(site, ANN)
        site.run("quarantine", "digest")
        assert [id for id in ids if id not in digest_part(client.mta.wait().raw)] == []
        for name, id in zip(HAZARDS, ids, strict=True):
            assert client.ask(f"{link}/{id}").status == 200, name


def test_while_the_database_is_away_the_page_says_so_and_then_recovers(site):
    with PostgreSQL() as server:
        hold(site.configure(database=server.create_database()), "waiting")
        with served(site) as client:
            link = link_of(site, ANN)
            server.kill()
            away = client.ask(link)
            assert away.status == 503 and "No mail is lost" in away.text and "postgres" not in away.text
            server.start()
            assert "waiting" in client.ask(link).text


def test_the_page_is_served_on_a_unix_socket(site):
    path = site.folder / "web.sock"
    with site.configure(web={"listen": f"unix:{path}"}).serving(), socket.socket(socket.AF_UNIX) as proxy:
        proxy.connect(str(path))
        proxy.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert b"follow the link in your digest" in proxy.makefile("rb").read()
