"""Every speed figure beside its peer, in one run. Needs root, a quiet machine and `.ci/install-servers`.

CORPUS and LARGE are folders with an `index` file: ordinary ham and spam, and today's large HTML spam.
"""

import argparse
import os
import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path += [str(HERE.parent / "yardstick"), str(HERE.parents[1] / "tests/support")]

import commands  # noqa: E402
import milters  # noqa: E402
import scale  # noqa: E402
import strain  # noqa: E402

PARTS = {
    "milter": milters.measure,
    "commands": commands.measure,
    "strain": strain.measure,
    "scale": scale.measure,
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("corpus", type=Path, metavar="CORPUS")
parser.add_argument("large", type=Path, metavar="LARGE")
parser.add_argument("--only", choices=PARTS, action="append")
args = parser.parse_args()
for name in args.only or PARTS:
    print(f"\n== {name} (load average {os.getloadavg()[0]:.1f})", flush=True)
    PARTS[name](args.corpus.resolve(), args.large.resolve())
