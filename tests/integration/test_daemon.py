"""The running daemon, with the tests playing the MTA."""

import json
import os
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from hazards import HAZARDS
from installation import HOLD_SURE_SPAM, TAG_ONLY, numbered, unseen
from servers.mta import Mta, content_steps, strings
from servers.process import children_of, free_port, is_listening, wait_for


def score_in(answer):
    return float(re.search(r"score=(\S+)", answer.headers["X-Spam-Status"])[1])


@pytest.mark.parametrize("version", [2, 3, 4, 5, 6])
def test_every_protocol_version_gives_the_score_of_the_score_command(trained, version):
    with trained.serving(), Mta(trained.milter, version) as mta:
        mta.connect()
        assert score_in(mta.message(unseen("ham-zh"))) == pytest.approx(
            trained.score(unseen("ham-zh")), abs=0.001
        )
        assert version < 6 or mta.round_trips == 2


def test_every_hazard_gets_a_verdict(trained):
    with trained.configure(
        costs=TAG_ONLY, subject_tag="[SPAM]", policies={"default": {"block": ["x.example"]}}
    ).serving():
        for name, raw in HAZARDS.items():
            assert "score=" in trained.send(raw).headers["X-Spam-Status"], name


def test_a_new_lesson_is_used_without_a_restart(trained):
    raw = unseen("spam-ru")
    with trained.configure(costs=TAG_ONLY).serving():
        for command in ("train", "--ham", "-"), ("train", "--spam", "-"), ("forget", "-"):
            before = trained.score(raw)
            trained.run(*command, input=raw)
            after = trained.score(raw)
            assert abs(after - before) > 0.01
            wait_for(lambda after=after: abs(score_in(trained.send(raw)) - after) < 0.001)


def test_an_untrained_daemon_passes_everything_and_says_why(site):
    with site.serving():
        headers = site.send(unseen("sure-spam")).headers
    assert list(headers) == ["X-Spam-Status"]
    assert re.fullmatch(r"No, score=\S+ required=\S+ verdict=unsure stage=learning", headers["X-Spam-Status"])


def test_shadow_mode_only_adds_a_header_of_its_own(trained):
    with trained.configure(shadow=True, costs=HOLD_SURE_SPAM, subject_tag="[SPAM]").serving():
        answer = trained.send(b"X-Spam-Flag: NO\n" + unseen("sure-spam"))
    [edit] = answer.edits
    assert (answer.reply, edit.name) == ("continue", b"X-Spamicity-Status")
    assert edit.value.endswith(b"verdict=spam stage=mature action=quarantine")
    assert trained.held() == []


def test_only_listed_networks_are_trusted(trained):
    with trained.configure(costs=TAG_ONLY, trusted_networks=["198.51.100.0/24", "2001:db8::/32"]).serving():
        assert trained.send(unseen("sure-spam"), "198.51.100.7").edits == ()
        assert trained.send(unseen("sure-spam"), "IPv6:2001:db8::7").edits == ()
        assert "X-Spam-Flag" in trained.send(unseen("sure-spam"), "127.0.0.1").headers


def test_an_upstream_verdict_changes_neither_score_nor_filing(trained):
    rewrite_message = b"X-Spam-Flag: YES\nX-Spam-Status: Yes, score=9\n" + unseen("ham").replace(
        b"Subject:", b"Subject: ***SPAM***"
    )
    with trained.serving():
        assert trained.send(rewrite_message).headers == trained.send(unseen("ham")).headers


def test_a_fault_in_scanning_passes_the_message_marked_and_without_forged_headers(trained):
    fault = "import spamicity.filtering.scan\nspamicity.filtering.scan.Scanner.scan = lambda *_: 1 / 0\n"
    (trained.folder / "sitecustomize.py").write_text(fault)
    with trained.serving(env=os.environ | {"PYTHONPATH": str(trained.folder)}):
        answer = trained.send(b"X-Spam-Flag: NO\n" + unseen("sure-spam"))
    assert (answer.reply, answer.headers) == ("continue", {"X-Spam-Status": "No, verdict=unscanned"})
    assert [edit.name for edit in answer.edits if edit.kind == "delete_header"] == [b"x-spam-flag"]
    assert "passed unscanned: ZeroDivisionError" in trained.log


def test_mail_that_cannot_be_held_is_delivered_tagged(trained):
    with trained.configure(costs=HOLD_SURE_SPAM).serving():
        (trained.state_dir / "quarantine/new").rmdir()
        (trained.state_dir / "quarantine/new").touch()
        answer = trained.send(unseen("sure-spam"))
    assert (answer.reply, answer.headers["X-Spam-Flag"]) == ("continue", "YES")
    assert list((trained.state_dir / "quarantine/tmp").iterdir()) == []


def test_a_bad_packet_closes_that_connection_alone(trained):
    with trained.serving(), Mta(trained.milter) as good, Mta(trained.milter) as bad:
        good.connect()
        bad.write(b"\xff\xff\xff\xffjunk")
        with pytest.raises(ConnectionError):
            bad.read()
        assert "verdict=ham" in good.message(unseen("ham")).headers["X-Spam-Status"]


def test_raw_bytes_in_headers_and_envelope_are_stored_unchanged_and_logged_as_text(trained):
    raw = b"X-Raw: \xff\xfe\x1b[2J\n" + unseen("sure-spam")
    with trained.configure(costs=HOLD_SURE_SPAM).serving(), Mta(trained.milter) as mta:
        mta.connect(helo=b"\xe4\xf6")
        assert mta.message(raw, sender="\x1b[2J@example.org", queue_id=b"A\nB\xff").reply == "discard"
    [file] = (trained.state_dir / "quarantine/new").iterdir()
    assert file.read_bytes().endswith(raw.replace(b"\n", b"\r\n"))
    assert "\nA B\ufffd: action=quarantine" in trained.log
    assert "\x1b" not in trained.log + trained.run("quarantine", "list") + trained.run(
        "quarantine", "show", file.name
    )


def test_a_huge_message_is_held_whole_in_bounded_memory_while_others_move(trained):
    def peak_memory(pid):
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024

    huge = unseen("sure-spam") + (b" " * 99 + b"\n") * 600_000
    with trained.configure(costs=HOLD_SURE_SPAM).serving() as daemon, ThreadPoolExecutor() as pool:
        scanner = children_of(daemon.pid)[0]
        before = peak_memory(scanner)
        large = pool.submit(trained.send, huge)
        while not large.done():
            assert "verdict=ham" in trained.send(unseen("ham")).headers["X-Spam-Status"]
        assert large.result().reply == "discard"
        assert peak_memory(scanner) - before < len(huge) / 2
    assert trained.held()[0]["size"] > len(huge)


def test_a_thousand_idle_connections_do_not_stop_the_next(trained):
    with trained.serving(), ExitStack() as stack:
        for _ in range(1000):
            stack.enter_context(Mta(trained.milter)).write(b"\0\0\x10\0B")
        assert "verdict=ham" in trained.send(unseen("ham")).headers["X-Spam-Status"]


def test_why_explains_a_verdict_as_it_was_made(stored):
    stored.train_on_fixtures().configure(costs=TAG_ONLY)
    with stored.serving():
        score = score_in(stored.send(unseen("sure-spam"), queue_id="ABC123"))
    strongest = stored.run("explain", "--top", 3, "-", input=unseen("sure-spam")).splitlines()[2:5]
    stored.run("train", "--ham", "-", input=unseen("sure-spam"))
    why = stored.run("why", "ABC123")
    assert f"spam, so tag: score {score:.3f}" in why
    assert strongest[-1] in why
    assert "no verdict on OTHER" in stored.fails("why", "OTHER")
    assert "no verdict" in stored.configure(history={"keep_days": 0}).fails("why", "ABC123")


def test_the_json_log_has_one_object_a_message(trained):
    with trained.configure(log={"format": "json"}).serving():
        trained.send(unseen("ham"), queue_id="ABC123")
    [line] = [entry for entry in map(json.loads, trained.log.splitlines()) if "queue_id" in entry]
    assert (line["queue_id"], line["action"], line["verdict"]) == ("ABC123", "pass", "ham")


def test_sighup_reloads_and_bad_settings_leave_the_old_ones(trained):
    with trained.configure(costs=TAG_ONLY).serving() as daemon, Mta(trained.milter) as open_before:
        open_before.connect()
        old_port = int(trained.milter.rpartition(":")[2])
        trained.configure(subject_tag="[JUNK]", milter={"listen": f"inet:{free_port()}@127.0.0.1"})
        trained.milter = trained.milter.removesuffix("@127.0.0.1")
        daemon.send_signal(signal.SIGHUP)
        trained.wait_for_log("reloaded")
        wait_for(lambda: not is_listening(old_port))
        assert "X-Spam-Flag" in open_before.message(unseen("sure-spam")).headers

        trained.config.write_text("subject_tagg: x\n")
        daemon.send_signal(signal.SIGHUP)
        trained.wait_for_log("the old settings stay in force")
        trained.config.write_text('state_dir: "a\\0b"\n')  # Only the attempt to use it fails.
        daemon.send_signal(signal.SIGHUP)
        trained.wait_for_log("the old settings stay in force", 2)
        assert any(edit.value.startswith(b" [JUNK] ") for edit in trained.send(unseen("sure-spam")).edits)


def test_sigterm_finishes_the_message_in_progress(trained):
    with trained.serving() as daemon:
        with Mta(trained.milter) as mta:
            mta.connect()
            mta.step(b"M", strings("<a@example.org>"))
            daemon.terminate()
            wait_for(lambda: not is_listening(int(trained.milter.rpartition(":")[2])))
            *_, answer = (mta.step(command, data) for command, data in content_steps(unseen("ham")))
        assert "verdict=ham" in answer.headers["X-Spam-Status"]
        assert daemon.wait(30) == 0


def test_workers_share_one_mapped_model_and_a_dead_one_is_replaced(trained):
    with trained.configure(workers=2).serving() as daemon:
        workers = children_of(daemon.pid)
        assert sum("model.snapshot" in Path(f"/proc/{pid}/maps").read_text() for pid in workers) >= 2
        for pid in workers:
            os.kill(pid, signal.SIGKILL)
        assert "verdict=ham" in trained.send(numbered(unseen("ham"), 1)).headers["X-Spam-Status"]
        wait_for(lambda: len(set(children_of(daemon.pid)) - set(workers)) == 3)


def test_workers_do_not_outlive_a_killed_supervisor(trained):
    with trained.serving() as daemon:
        daemon.kill()
        wait_for(lambda: not is_listening(int(trained.milter.rpartition(":")[2])))


def test_a_port_in_use_gets_one_line(site):
    with socket.create_server(("127.0.0.1", int(site.milter.rpartition(":")[2]))):
        assert f"milter.listen: cannot listen on {site.milter}: Address already in use" in site.fails("serve")


def test_a_stale_socket_is_replaced_but_a_live_one_or_a_file_is_not(site):
    path = site.folder / "milter.sock"
    site.configure(milter={"listen": f"unix:{path}"})
    with socket.create_server(str(path), family=socket.AF_UNIX):
        assert "already in use" in site.fails("serve")
    with site.serving():
        assert site.send(unseen("ham")).reply == "continue"
    path.write_text("precious")
    assert "no socket" in site.fails("serve")
    assert path.read_text() == "precious"
