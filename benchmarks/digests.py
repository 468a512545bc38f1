"""Time `quarantine digest` through a real Postfix. Fails if it takes a minute. Needs root."""

import argparse
import resource
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))

from installation import Installation
from servers.postfix import Postfix
from servers.process import free_port, scratch_folder
from spamicity.quarantine.quarantine import Quarantine
from spamicity.store.held import CopyState, HeldMessage

LIMIT = 60
MESSAGES_EACH = 10


def fill_index(settings, people):
    """Digests read only the index, so the messages get no files."""
    with Quarantine(settings) as quarantine:
        with quarantine.index.writing():
            for number in range(people * MESSAGES_EACH):
                copies = {f"user{number % people}@example.com": CopyState.HELD}
                sender, subject = f"shop{number}@example.org", f"A special offer, number {number}"
                summary = f"Q{number}", sender, f"Shop <{sender}>", subject, 7 + number % 33, 5000
                quarantine.index.add(HeldMessage(f"1700000000.{number:012x}", time.time(), *summary, copies))
        quarantine.resolve_copies()  # The daemon does this as mail arrives.


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(people):
    """Returns the seconds that passed, and the command's own seconds of CPU."""
    with scratch_folder() as folder:
        site = Installation(folder, web={"url": "https://mail.example.com"})
        with Postfix(site.milter, release_port=site.release_port) as postfix:
            bounces = {"listen": f"inet:127.0.0.1:{free_port()}"}
            site.configure(mta={"postfix": str(postfix.config_dir)}, bounces=bounces)
            fill_index(site.settings, people)
            start, cpu_before = time.monotonic(), cpu_seconds()
            output = site.run("quarantine", "digest")
            assert output.count(f"listed {MESSAGES_EACH} messages") == people
            return time.monotonic() - start, cpu_seconds() - cpu_before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("people", type=int, nargs="*", default=[1000, 10_000])
    print("| People | Held messages | Seconds | Seconds of CPU |\n|--:|--:|--:|--:|")
    slowest = 0
    for people in parser.parse_args().people:
        seconds, cpu = measure(people)
        print(f"| {people:,} | {people * MESSAGES_EACH:,} | {seconds:.1f} | {cpu:.1f} |", flush=True)
        slowest = max(slowest, seconds)
    sys.exit(slowest >= LIMIT)


if __name__ == "__main__":
    main()
