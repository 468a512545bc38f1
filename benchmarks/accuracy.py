#!/usr/bin/env python3
"""Compare Spamicity's accuracy with its peers' on the online task, and print Markdown tables.

A corpus is a folder with an `index` of `ham PATH` and `spam PATH` lines, oldest first.
The peers are slow, so their results are kept and used again; delete a file to run it afresh.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

YARDSTICK = Path(__file__).with_name("yardstick")
sys.path.append(str(YARDSTICK))

from spamicity.classifier.costs import Action  # noqa: E402
from spamicity.evaluation.figures import rates, warm_up_end  # noqa: E402
from spamicity.evaluation.samples import from_sources  # noqa: E402
from spamicity.evaluation.simulation import Simulator, online  # noqa: E402
from spamicity.mailboxes.sources import read_index  # noqa: E402
from spamicity.settings.schema import Settings  # noqa: E402
from tables import heading, row  # noqa: E402
from yardstick.accuracy import PEERS, WARM_UP, Figures, figures  # noqa: E402

KINDS = "multinomial", "bernoulli", "weighted"
NOISE = 0.03


def peer(name: str, corpus: Path, folder: Path, noise: float = 0) -> Figures:
    results = folder / f"{name}.{corpus.name}{'.noise' if noise else ''}"
    if not results.exists():
        print(f"running {results.name}", file=sys.stderr)
        command = [sys.executable, YARDSTICK / "accuracy.py", "run", name, corpus, f"--noise={noise}"]
        results.write_bytes(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return figures(results)


def ours(kind: str, corpus: Path, noise: float = 0) -> Figures:
    with tempfile.TemporaryDirectory() as scratch:
        settings, results = Path(scratch, "settings.yaml"), Path(scratch, "results")
        settings.write_text(f"model: {{kind: {kind}}}\n")
        command = [sys.executable, "-m", "spamicity", "-c", settings, "evaluate", "--index", corpus / "index"]
        subprocess.run(
            [*command, "--results", results, f"--noise={noise}"], check=True, stdout=subprocess.PIPE
        )
        return figures(results)


def quarantined(corpus: Path) -> tuple[str, str]:
    settings = Settings()
    results = online(Simulator(settings), from_sources(read_index(corpus), settings))
    ham, spam = rates(results[warm_up_end(results, WARM_UP) :], Action.QUARANTINE)
    return f"{ham.wrong} of {ham.of}", f"{1 - spam.fraction:.0%}"


def cost(result: Figures) -> int:
    return 9 * result.ham_flagged + result.spam_missed


def compare(corpora: list[Path], peers: list[str], folder: Path) -> None:
    names = [corpus.name for corpus in corpora]
    table = {name: [peer(name, corpus, folder) for corpus in corpora] for name in peers}
    best = [min(each.one_minus_auc for each in column) for column in zip(*table.values(), strict=True)]
    table |= {f"Spamicity, `{kind}`": [ours(kind, corpus) for corpus in corpora] for kind in KINDS}
    default = table["Spamicity, `weighted`"]

    heading("1−AUC, in percent", "Filter", *names)
    for name, results in table.items():
        row(name, *(f"{each.one_minus_auc:.3f}" for each in results))
    if peers and all(each.one_minus_auc for each in default):
        ratios = [theirs / each.one_minus_auc for theirs, each in zip(best, default, strict=True)]
        row(f"Best peer ÷ `weighted` (mean {geometric_mean(ratios):.1f})", *(f"{r:.1f}" for r in ratios))

    heading("Cost at the default threshold (and at the best in hindsight)", "Filter", *names, "Sum")
    for name, results in table.items():
        total = f"{sum(map(cost, results))} ({sum(each.least_cost for each in results)})"
        row(name, *(f"{cost(each)} ({each.least_cost})" for each in results), total)

    heading("The default model's actions", "", *names)
    row("Ham tagged or held", *(f"{each.ham_flagged} of {each.ham}" for each in default))
    row("Spam passed", *(f"{each.spam_missed} of {each.spam}" for each in default))
    for title, cells in zip(
        ("Ham held", "Spam held"), zip(*map(quarantined, corpora), strict=True), strict=True
    ):
        row(title, *cells)

    heading(f"1−AUC with {NOISE:.0%} of the labels wrong", "Filter", *names)
    if "bogofilter" in peers:
        row(
            "bogofilter",
            *(f"{peer('bogofilter', each, folder, NOISE).one_minus_auc:.3f}" for each in corpora),
        )
    row("Spamicity, `weighted`", *(f"{ours('weighted', each, NOISE).one_minus_auc:.3f}" for each in corpora))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", type=Path, nargs="+", metavar="CORPUS")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="default: all")
    parser.add_argument("--keep", type=Path, default=Path("build/peers"), help="where the peers' results go")
    args = parser.parse_args()
    args.keep.mkdir(parents=True, exist_ok=True)
    compare(args.corpora, args.peers, args.keep)
