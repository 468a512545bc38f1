"""Compile the hot loops: each module that imports `cython`. Without a C compiler they stay Python."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

SOURCE_ROOT = Path("milter")
# These override our own flags, which CFLAGS cannot. `make test-asan` sets them.
LAST_FLAGS = os.environ.get("SPAMICITY_CFLAGS", "").split()

hot_modules = [
    Extension(
        ".".join(path.relative_to(SOURCE_ROOT).with_suffix("").parts),
        [str(path)],
        # No fused multiply-add: compiled and plain Python must round alike.
        extra_compile_args=["-O3", "-g0", "-fno-plt", "-ffp-contract=off", *LAST_FLAGS],
    )
    for path in sorted(SOURCE_ROOT.rglob("*.py"))
    if "\nimport cython\n" in path.read_text(encoding="utf-8")
]
extensions = cythonize(
    hot_modules,
    build_dir="build",
    include_path=[str(SOURCE_ROOT)],
    compiler_directives={"language_level": 3, "binding": False},
)
for extension in extensions:
    extension.optional = True

setup(ext_modules=extensions, options={"build_ext": {"parallel": os.cpu_count()}})
