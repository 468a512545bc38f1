"""Send mail through a real Postfix while Spamicity's processes are killed, reloaded and restarted.

Every message that got a 250 must be delivered or held. Needs root and the test servers.

    python benchmarks/soak.py --messages 100000
"""

import argparse
import itertools
import os
import random
import signal
import smtplib
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))

from hosts import ham, held_files, number_of, own_tallies, rows, spam, true_tallies
from installation import HOLD_SURE_SPAM, Installation, fixture_mail, numbered
from servers.postfix import Postfix
from servers.process import children_of, scratch_folder, wait_for
from servers.sink import Sink
from servers.smtp import crlf
from spamicity.store.schema import LEDGER

SENDERS = 8
MESSAGES_A_SESSION = 20
LESSONS_A_TRAINING = 20
FAULTS = ["kill daemon", "kill worker", "kill worker", "kill trainer", "reload", "restart"]


class Traffic:
    """Like real MTAs, the senders try a message again until it gets a 250."""

    def __init__(self, postfix, messages):
        self.accepted, self.retried = [], []
        self.stopping = threading.Event()
        self._postfix, self._numbers = postfix, iter(range(messages))

    def send(self):
        while waiting := list(itertools.islice(self._numbers, MESSAGES_A_SESSION)):
            while waiting and not self.stopping.is_set():
                try:
                    self._session(waiting)
                except smtplib.SMTPException:
                    self.retried += waiting[-1:]
                    time.sleep(0.1)

    def _session(self, waiting):
        with self._postfix.client() as client:
            while waiting:
                number = waiting[-1]
                raw = spam(number) if number % 2 else ham(number)
                client.sendmail("sender@example.org", "reader@example.com", crlf(raw))
                self.accepted.append(waiting.pop())


class Trainers:
    """One `train` after another, each with new lessons under its own name."""

    def __init__(self, site):
        self.finished, self.failures = set(), []
        self._site, self._process, self._round = site, None, 0
        self._mail = {label: fixture_mail(label) for label in ("ham", "spam")}

    def kill(self):
        self.start()
        time.sleep(self._round % 10 / 20)  # To catch it at each stage of its work.
        self._process.kill()
        self.wait()

    def start(self):
        if self._process and self._process.poll() is None:
            return
        self.wait()
        self._round += 1
        label = "ham" if self._round % 2 else "spam"
        folder = self._site.folder / f"lessons{self._round}"
        folder.mkdir()
        for number in range(self._round * LESSONS_A_TRAINING, (self._round + 1) * LESSONS_A_TRAINING):
            mail = self._mail[label]
            (folder / str(number)).write_bytes(numbered(mail[number % len(mail)], number))
        command = self._site.command("train", f"--{label}", folder, "--by", f"round{self._round}")
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)

    def wait(self):
        if self._process:
            _, said = self._process.communicate()
            if self._process.returncode == 0:
                self.finished.add(f"round{self._round}")
            elif self._process.returncode != -signal.SIGKILL:
                self.failures.append(said)
            self._process = None


class Daemon(ExitStack):
    def __init__(self, site):
        super().__init__()
        self._site = site

    def start(self):
        self.close()
        # Waiting for "is ready" reads the whole log, so each life has its own.
        self._site.log_path.unlink(missing_ok=True)
        self.process = self.enter_context(self._site.serving())

    def suffer(self, fault, dice):
        if fault == "kill worker":
            with suppress(ProcessLookupError):
                for pid in dice.sample(workers := children_of(self.process.pid), min(1, len(workers))):
                    os.kill(pid, signal.SIGKILL)
        elif fault == "reload":
            self.process.send_signal(signal.SIGHUP)
        else:
            self.process.send_signal(signal.SIGKILL if fault == "kill daemon" else signal.SIGTERM)
            self.process.wait()
            self.start()


def soak(messages, seed=1, messages_a_fault=200, default_action="tempfail"):
    """Returns the figures. Those in MUST_BE_ZERO are faults of ours."""
    dice, faults = random.Random(seed), Counter()
    with ExitStack() as stack:
        site = Installation(stack.enter_context(scratch_folder()), costs=HOLD_SURE_SPAM, workers=2)
        site.train_on_fixtures()
        sink, daemon, trainers = (
            stack.enter_context(Sink()),
            stack.enter_context(Daemon(site)),
            Trainers(site),
        )
        stack.callback(trainers.wait)
        daemon.start()
        main_cf = f"milter_default_action = {default_action}\n"
        postfix = stack.enter_context(Postfix(site.milter, sink.port, main_cf=main_cf))
        traffic, start = Traffic(postfix, messages), time.monotonic()
        with ThreadPoolExecutor(SENDERS) as pool, ExitStack() as senders:
            senders.callback(traffic.stopping.set)
            jobs = [pool.submit(traffic.send) for _ in range(SENDERS)]
            for fault in _shuffled_rounds(dice):
                due = min(messages, len(traffic.accepted) + dice.randint(1, 2 * messages_a_fault))
                wait_for(lambda due=due: len(traffic.accepted) >= due, 300, lambda: site.log[-2000:])
                if len(traffic.accepted) == messages:
                    break
                faults[fault] += 1
                if fault == "kill trainer":
                    trainers.kill()
                else:
                    trainers.start()
                    daemon.suffer(fault, dice)
            for job in jobs:
                job.result()
        seconds = round(time.monotonic() - start)
        trainers.wait()
        wait_for(lambda: not postfix.queue(), timeout=1800)
        daemon.start()
        return {
            "seconds": seconds,
            **faults,
            **_mail_account(site, sink, traffic),
            **_lessons(site, trainers),
        }


def _shuffled_rounds(dice):
    while True:
        yield from dice.sample(FAULTS, len(FAULTS))


def _mail_account(site, sink, traffic):
    site.run("quarantine", "reindex")
    files = held_files(site)
    delivered = Counter(number_of(each.raw) for each in sink.messages)
    held = Counter(map(number_of, files.values()))
    ending = crlf(spam(0)).partition(b"\r\n\r\n")[2]
    return {
        "accepted": len(traffic.accepted),
        "retries": len(traffic.retried),
        "delivered": delivered.total(),
        "delivered unscanned": sum(b"score=" not in each.raw for each in sink.messages),
        "could not be held": len(sink.matching(b"hold-failed")),
        "held": held.total(),
        "delivered twice": delivered.total() - len(delivered),
        "held twice": held.total() - len(held),
        "both delivered and held": len(delivered.keys() & held.keys()),
        "lost": len(set(traffic.accepted) - delivered.keys() - held.keys()),
        "held in part": sum(not raw.endswith(ending) for raw in files.values()),
        "held but not listed": len(files.keys() ^ {message["id"] for message in site.held()}),
    }


def _lessons(site, trainers):
    query = "SELECT reporter, COUNT(*) FROM lessons WHERE reporter LIKE 'round%' GROUP BY reporter"
    taught = dict(rows(site, LEDGER, query))
    return {
        "trainings": len(taught),
        "trainings failed": len(trainers.failures),
        "trainings lost": len(trainers.finished - taught.keys()),
        "trainings in part": sum(count != LESSONS_A_TRAINING for count in taught.values()),
        "tallies astray": int(own_tallies(site) != true_tallies(site)),
    }


MUST_BE_ZERO = (
    "lost", "could not be held", "held in part", "held but not listed",
    "trainings failed", "trainings lost", "trainings in part", "tallies astray",
)  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--messages-a-fault", type=int, default=200, help="on average")
    parser.add_argument("--default-action", choices=["tempfail", "accept"], default="tempfail")
    figures = soak(**vars(parser.parse_args()))
    for name, figure in figures.items():
        print(f"{name:26}{figure:>8}")
    print(f"{'load average':26}{os.getloadavg()[1]:>8.1f}")
    return any(figures[name] for name in MUST_BE_ZERO)


if __name__ == "__main__":
    sys.exit(main())
