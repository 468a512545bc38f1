"""`/metrics`, `/health`, and what the log may hold."""

import json
import re
import socket
from types import SimpleNamespace

import pytest

from installation import ROOT, unseen
from monitoring import Monitoring
from servers.process import wait_for
from spamd_client import SpamdClient, request
from spamicity.daemon import counters
from spamicity.daemon.counters import Counters, ScannerState
from spamicity.daemon.servers.metrics import Monitor
from spamicity.daemon.worker import WorkerConfig
from spamicity.feedback.reports import learn_reports, spool_report
from spamicity.store.history import History


def test_metrics_count_both_protocols_on_all_workers_and_match_the_manual(trained):
    monitoring, client = Monitoring(trained), SpamdClient(trained, costs={}, workers=2)
    with trained.serving():
        trained.send(unseen("ham"))
        trained.send(unseen("sure-spam"))
        client.spamc(unseen("sure-spam"))
        client.ask(b"nonsense\n")
        wait_for(lambda: monitoring.samples().get(("held_messages",)) == 1)
        samples, status = monitoring.samples(), trained.status()
        names = set(re.findall(r"# TYPE (\w+)", monitoring.get("/metrics")[1]))
        assert monitoring.get("/health") == (200, '{"healthy": true, "problems": []}')
    assert [samples["messages_total", action] for action in ("pass", "tag", "quarantine", "reject")] == [
        1,
        1,
        1,
        0,
    ]
    assert samples["scan_seconds_count",] == samples["scan_seconds_bucket", "+Inf"] == 3
    assert (samples["bad_connections_total",], samples["scanners",]) == (1, 2)
    assert (samples["lessons", "ham"], samples["lessons", "spam"]) == (status["ham"], status["spam"])
    assert (samples["stage", "learning"], samples["stage", status["stage"]]) == (0, 1)
    assert 0 < samples["model_age_seconds",] < 600
    assert names == set(re.findall(r"\| `(spamicity_\w+)", (ROOT / "docs/monitoring.md").read_text()))


def test_metrics_count_reports_releases_and_waiting_lessons(trained, sink):
    monitoring = Monitoring(trained.configure(release={"smtp": f"127.0.0.1:{sink.port}"}))
    with trained.serving():
        trained.send(unseen("sure-spam"))
    trained.run("quarantine", "release", trained.held()[0]["id"])
    for name in "ham", "spam":
        spool_report(trained.settings, unseen(name), True, "ann@example.com", "test")
    learn_reports(trained.settings)
    with trained.serving():
        wait_for(lambda: ("releases_last_day",) in monitoring.samples())
        samples = monitoring.samples()
    assert (samples["reports_last_day", "spam"], samples["reports_last_day", "ham"]) == (2, 0)
    assert (samples["releases_last_day",], samples["waiting_lessons", "contradicted"]) == (1, 1)


def test_health_fails_while_the_history_cannot_be_written_and_then_recovers(trained):
    monitoring = Monitoring(trained)
    with trained.serving(), History(trained.settings) as history:
        history.run("CREATE TRIGGER broken BEFORE INSERT ON verdicts BEGIN SELECT RAISE(ABORT, 'no'); END")
        trained.send(unseen("ham"))
        wait_for(lambda: monitoring.get("/health")[0] == 503)
        assert "a scanner cannot use the database" in monitoring.get("/health")[1]
        assert monitoring.samples()["healthy",] == 0
        history.run("DROP TRIGGER broken")
        wait_for(lambda: monitoring.get("/health")[0] == 200)


def test_health_names_a_silent_scanner_a_missing_model_and_a_failing_task(site, monkeypatch):
    shared, task = Counters(), SimpleNamespace(name="tidying up", problem="")
    problems = Monitor(WorkerConfig(site.settings, {}, shared, None, None, None, None), [task]).problems
    shared.report_scanner(ScannerState(has_model=True, failing_tasks=0))
    assert problems() == []
    shared.report_scanner(ScannerState(has_model=False, failing_tasks=0))
    assert problems() == ["a scanner has no model, so it passes mail unscanned"]
    monkeypatch.setattr(counters, "_MAX_REPORT_AGE", 0)
    task.problem = "/a/path: full"
    assert problems() == ["tidying up is failing", "0 of 1 scanners are alive"]


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_neither_the_log_nor_the_metrics_carry_message_text(trained, log_format):
    secret = b"xylophone"
    raw = b"Subject: %b\nFrom: %b@example.org\nMessage-ID: <%b@example.org>\n" % (secret, secret, secret)
    raw += b"Received: from %b (%b [192.0.2.9]) by %b;\n" % (secret, secret, secret)
    raw += unseen("sure-spam") + secret
    monitoring, client = Monitoring(trained), SpamdClient(trained, True, costs={}, log={"format": log_format})
    with trained.serving():
        trained.send(raw, sender="xylophone@example.org", recipients=["xylophone@example.com"])
        for command in b"REPORT", b"PROCESS", b"TELL":
            client.ask(request(command, raw, b"Message-class: spam", b"Set: local"))
        for malformed in raw, b"CHECK SPAMC/1.5\r\n" + secret + b"\n", b"XYLOPHONE SPAMC/1.5\r\n":
            client.ask(malformed)
        with socket.create_connection(("127.0.0.1", monitoring.port)) as line:
            line.sendall(raw)
            assert b" 400 " in line.recv(100)
        shown = monitoring.get("/metrics")[1] + monitoring.get("/health")[1]
    assert trained.log.count("verdict") == trained.log.count("refused a spamd request") == 3
    assert secret.decode() not in (shown + trained.log).lower()
    if log_format == "json":
        assert all("level" in json.loads(line) for line in trained.log.splitlines())
