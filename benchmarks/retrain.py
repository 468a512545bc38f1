"""Time `retrain` over many users' Maildirs, and Dovecot's hook."""

import argparse
import os
import resource
import sys
import time
from pathlib import Path
from statistics import median

HERE = Path(__file__).parent
sys.path += [str(HERE.parent / "tests/support")]

from installation import Installation, fixture_mail, numbered, unseen  # noqa: E402
from lessons import file_into  # noqa: E402
from servers.process import scratch_folder  # noqa: E402

USERS = 200


def measure(name, work, repeats=1):
    def processor_time():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    samples = []
    for _ in range(repeats):
        start, used = time.perf_counter(), processor_time()
        work()
        samples.append((time.perf_counter() - start, processor_time() - used))
    wall, processor = map(median, zip(*samples, strict=True))
    print(f"{name:<36}{wall:8.3f} s ({processor:.3f} s of processor time)", flush=True)


def installation(folder, per_day):
    retrain = {label: [f"{folder}/mail/{{user}}/{label}"] for label in ("ham", "spam")}
    reports = {"per_day": per_day, "listen": f"unix:{folder}/reports.sock"}
    return Installation(folder, retrain=retrain, reports=reports, stages={})


def measure_speed(folder, files):
    site = installation(folder, per_day=files)
    each = files // USERS // 2
    for label in "ham", "spam":
        mail = fixture_mail(label)
        for user in range(USERS):
            numbers = range(user * each, (user + 1) * each)
            file_into(folder / f"mail/{user}/{label}", *(numbered(mail[n % len(mail)], n) for n in numbers))
    measure(f"first run, {files} new files", lambda: site.run("retrain"))
    measure("idle run", lambda: site.run("retrain"), repeats=5)
    file_into(folder / "mail/0/ham", unseen("ham"))
    measure("run with one new file", lambda: site.run("retrain"))
    measure("undo of one user", lambda: site.run("undo", "--by", "0"))
    hook = "report", "spam", "--by", "1", "--socket", folder / "reports.sock"
    with site.serving():
        measure("hook", lambda: site.run(*hook, input=unseen("spam")), repeats=21)
        large = unseen("spam") + (b"A" * 76 + b"\n") * 130_000
        measure("hook, 10 MB", lambda: site.run(*hook, input=large), repeats=3)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--files", type=int, default=100_000)
args = parser.parse_args()
print(f"load average {os.getloadavg()[0]:.1f}")
with scratch_folder() as scratch:
    measure_speed(scratch, args.files)
