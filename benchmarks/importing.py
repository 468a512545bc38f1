"""Time `import` over a tree of many people's Maildirs. It fails past 5 minutes or 500 MB."""

import argparse
import resource
import sys
import time
from pathlib import Path

sys.path += [str(Path(__file__).parent.parent / "tests/support")]

from installation import Installation, fixture_mail, numbered
from servers.process import scratch_folder

MAX_SECONDS, MAX_MEGABYTES = 300, 500
FOLDERS = {"": ("ham", 0.8), ".Junk": ("spam", 0.1), ".Sent": ("ham", 0.1)}


def fill(tree, people, messages):
    number = 0
    for name, (label, share) in FOLDERS.items():
        mail = fixture_mail(label)
        for person in range(people):
            (folder := tree / f"example.com/user{person}/Maildir" / name / "cur").mkdir(parents=True)
            for _ in range(round(messages * share / people)):
                number += 1
                (folder / f"{number}:2,S").write_bytes(numbered(mail[number % len(mail)], number))
    return number


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--people", type=int, default=300)
parser.add_argument("--messages", type=int, default=500_000)
args = parser.parse_args()
with scratch_folder() as scratch:
    count = fill(scratch / "vmail", args.people, args.messages)
    start = time.perf_counter()
    output = Installation(scratch, stages={}).run("import", scratch / "vmail", "--yes")
    seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
megabytes = usage.ru_maxrss * 1024 / 1e6
print(output[output.index("in all") :])
print(f"{count} messages: {seconds:.1f} s ({sum(usage[:2]):.1f} s of processor time), {megabytes:.0f} MB")
sys.exit(seconds > MAX_SECONDS or megabytes > MAX_MEGABYTES)
