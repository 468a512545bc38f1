#!/usr/bin/env python3
"""A milter's cost per message beside rspamd's, in alternating rounds on the same mail.

    speed.py CORPUS --port PORT --pid PID [--postfix] [--connections N] [--quarantine]

Train the milter at PORT on the first half of CORPUS beforehand, and have it tag only
(with --quarantine, it may discard too).
rspamd learns that half here; both then scan the second half once, one connection a message.
CPU is that of PID and its descendants (for rspamd, Redis too). Without --port: rspamd alone.
"""

import argparse
import re
import smtplib
import socket
import struct
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

from corpus import Mail, read_corpus
from peers import Rspamd

from servers.mta import STEP_BITS, content_steps, frame
from servers.postfix import Postfix
from servers.process import children_of
from servers.smtp import OUTSIDE, crlf

FINAL_REPLIES = b"acdrsty"
SCORED = re.compile(rb"X-Spam-Status\0.*score=-?\d.*verdict=(ham|unsure|spam)", re.DOTALL)
DISCARD = b"d"
# Postfix pauses a client for a second when mail comes in faster than it goes out, which is no milter's cost.
NO_PAUSE = "in_flow_delay = 0"
Script = list[tuple[bytes, bytes]]


def script_for(raw: bytes) -> Script:
    """What an MTA sends for one message, its headers with their leading space."""
    steps = [
        (b"C", b"mx.example.org\x004\x00\x19192.0.2.1\x00"),
        (b"H", b"mx.example.org\x00"),
        (b"M", b"<sender@example.org>\x00"),
        (b"R", b"<reader@example.com>\x00"),
        (b"T", b""),
        *content_steps(raw),
    ]
    return [(command, frame(command, data)) for command, data in steps]


def play_mta(port: int, script: Script, verdicts: bytes = b"ac") -> tuple[bytes, list[bytes]]:
    """Return the milter's verdict and edits. One outside `verdicts` ("deliver") is an error.

    Unlike the tests' MTA, it frames packets beforehand and decodes nothing, to add little to the wait.
    """
    with socket.create_connection(("127.0.0.1", port), timeout=30) as line, line.makefile("rb") as replies:
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def reply() -> bytes:
            return replies.read(struct.unpack("!I", replies.read(4))[0])

        line.sendall(frame(b"O", struct.pack("!III", 6, 0x1FF, 0x1FFFFF)))
        agreed = struct.unpack_from("!I", reply(), 9)[0]
        pending, edits, code = [], [], b""
        for command, data in script:
            dropped, unanswered = STEP_BITS[command]
            if agreed & dropped or (command == b"B" and code == b"s"):
                continue
            pending.append(data)
            if not agreed & unanswered:
                line.sendall(b"".join(pending))
                pending.clear()
                while (code := (answer := reply())[:1]) not in FINAL_REPLIES:
                    edits.append(answer)
                if code not in (verdicts if command == b"E" else b"cs"):
                    raise RuntimeError(f"the milter answered {code!r} to {command!r}")
        line.sendall(frame(b"Q"))
        return code, edits


def expect_score(port: int, script: Script, quarantine: bool = False) -> None:
    verdict, edits = play_mta(port, script, b"ac" + DISCARD if quarantine else b"ac")
    if verdict != DISCARD and not any(SCORED.search(edit) for edit in edits):
        raise RuntimeError("the milter passed a message without a score")


def send_by_smtp(port: int, raw: bytes) -> None:
    with smtplib.SMTP("127.0.0.1", port, "mx.example.org", source_address=(OUTSIDE, 0)) as client:
        client.sendmail("sender@example.org", ["reader@example.com"], raw)


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").iterdir()
    own = sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9
    return own + sum(map(cpu_seconds, children_of(pid)))


def wait_until_idle(pids: list[int]) -> None:
    """rspamd compiles patterns for a while after it starts; that is no cost of a message."""
    for _ in range(120):
        before = sum(map(cpu_seconds, pids))
        time.sleep(1)
        if sum(map(cpu_seconds, pids)) - before < 0.03:
            return


def timed(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return (time.perf_counter() - start) * 1e6


def one_round(
    jobs: list[Callable[[], object]], pids: list[int], connections: int = 1
) -> tuple[float, float, float]:
    """Microseconds a message: CPU, median wait, 99th-percentile wait."""
    before = sum(map(cpu_seconds, pids))
    if connections == 1:
        waits = list(map(timed, jobs))
    else:
        with ThreadPoolExecutor(connections) as clients:
            waits = list(clients.map(timed, jobs))
    cpu = (sum(map(cpu_seconds, pids)) - before) * 1e6 / len(jobs)
    return cpu, median(waits), quantiles(waits, n=100)[98]


class Figures(NamedTuple):
    """The medians of the rounds; microseconds but for the last."""

    cpu: float
    wait: float
    tail: float
    cpu_ratio: float  # rspamd's CPU over this one's, round by round.


@contextmanager
def trained_rspamd(mails: list[Mail]) -> Iterator[Rspamd]:
    with Rspamd() as rspamd:
        for is_spam, raw in mails:
            rspamd.learn(raw, is_spam)
        wait_until_idle(rspamd.pids)
        yield rspamd


def side_by_side(
    rspamd: Rspamd,
    ours: tuple[int, list[int]] | None,
    mails: list[Mail],
    rounds: int = 3,
    postfix: bool = False,
    connections: int = 1,
    quarantine: bool = False,
) -> dict[str, Figures]:
    """`ours` is the milter's port and processes."""
    milters = {"rspamd": (rspamd.milter_port, rspamd.pids)} | ({"ours": ours} if ours else {})
    jobs: dict[str, list[Callable[[], object]]] = {}
    with ExitStack() as stack:
        for name, (port, _) in milters.items():
            if postfix:
                mta = stack.enter_context(Postfix(f"inet:127.0.0.1:{port}", main_cf=NO_PAUSE))
                jobs[name] = [partial(send_by_smtp, mta.smtp_port, crlf(raw)) for _, raw in mails]
            else:
                play = partial(expect_score, quarantine=quarantine) if name == "ours" else play_mta
                jobs[name] = [partial(play, port, script_for(raw)) for _, raw in mails]
        results = [
            {name: one_round(jobs[name][start::rounds], milters[name][1], connections) for name in jobs}
            for start in range(rounds)
        ]
    return {
        name: Figures(
            *(median(column) for column in zip(*(each[name] for each in results), strict=True)),
            median(each["rspamd"][0] / each[name][0] for each in results),
        )
        for name in jobs
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--port", type=int)
    parser.add_argument("--pid", type=int)
    parser.add_argument("--limit", type=int)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--postfix", action="store_true", help="send by SMTP through a real Postfix")
    parser.add_argument(
        "--connections",
        type=int,
        default=1,
        metavar="N",
        help="open at once; waits then include the sending threads' own turns",
    )
    parser.add_argument("--quarantine", action="store_true", help="accept a discard as the milter's answer")
    args = parser.parse_args()
    if bool(args.port) != bool(args.pid):
        parser.error("--port and --pid go together")
    mails = read_corpus(args.corpus, args.limit)
    half = len(mails) // 2
    with trained_rspamd(mails[:half]) as rspamd:
        ours = args.port and (args.port, [args.pid])
        options = args.rounds, args.postfix, args.connections, args.quarantine
        figures = side_by_side(rspamd, ours, mails[half:], *options)
    for name, (cpu, wait, tail, _) in figures.items():
        print(f"{name:8} CPU {cpu:7.0f} us a message   wait: median {wait:7.0f} us, p99 {tail:7.0f} us")
    if args.port:
        print(f"CPU ratio rspamd/ours {figures['ours'].cpu_ratio:.2f}")


if __name__ == "__main__":
    main()
