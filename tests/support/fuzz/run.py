"""Fuzz one of our parsers with atheris (`pip install atheris`).

    python tests/support/fuzz/run.py milter|spamd|marks|tokens [options, such as -max_total_time=300]

Its corpus and any crashing input go to build/fuzz/. Add each finding to the seeds in targets.py.
"""

import sys
from importlib.machinery import SOURCE_SUFFIXES, FileFinder, SourceFileLoader
from pathlib import Path

import atheris

ROOT = Path(__file__).resolve().parents[3]


def sources_only(folder):
    """Atheris sees no coverage in a compiled module."""
    if not Path(folder).is_relative_to(ROOT / "milter"):
        raise ImportError
    return FileFinder(folder, (SourceFileLoader, SOURCE_SUFFIXES))


def main(program, name, *options):
    sys.path[:1] = [str(ROOT / "milter"), str(ROOT / "tests/support")]
    sys.path_hooks.insert(0, sources_only)
    sys.path_importer_cache.clear()
    with atheris.instrument_imports(include=["spamicity"]):
        from fuzz.targets import TARGETS
        from spamicity.tokenizer.tokenset import COMPILED
    assert not COMPILED
    target, seeds = TARGETS[name]
    corpus = ROOT / "build/fuzz" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    atheris.Setup([program, f"-artifact_prefix={corpus}-", "-timeout=20", *options, str(corpus)], target)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv) if len(sys.argv) > 1 else sys.exit(__doc__)
