"""Compile each src/P/NAME.pyx into mcx._core.P.NAME. MCX_SANITIZE=1 makes a checked build."""

import os
import shutil
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

SANITIZE = os.environ.get("MCX_SANITIZE") == "1"
# One directory for each kind of build, so that neither reuses the other's binaries.
BUILD = Path("build", "sanitized" if SANITIZE else "release")
SOURCE = Path("src")
# Cython's memoryview support is compiled once into this module, and not into every module.
SHARED_UTILITIES = "mcx._core.cython_utilities"

link_flags = ["-fsanitize=address,undefined"] if SANITIZE else []
if sys.platform == "win32":
    compile_flags = ["/O2", "/fp:precise"]
else:
    # Fused multiply-adds would make a seed's results depend on the processor.
    compile_flags = ["-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
    # The hot loops are specialised by inlining with constant arguments, so inlining is forced.
    compile_flags += ["-DCYTHON_INLINE=inline __attribute__((always_inline))"]
    compile_flags += ["-O1", "-fno-sanitize-recover=all", *link_flags] if SANITIZE else ["-g0"]

modules = {
    ".".join(["mcx._core", *source.relative_to(SOURCE).with_suffix("").parts]): [source.as_posix()]
    for source in sorted(SOURCE.rglob("*.pyx"))
}
if not modules:
    sys.exit("mcx cannot be built: src/ contains no Cython sources")

# Cython pairs a module with its .pxd only if that is in directories named after the package.
# The copy is deleted first, so that a cimport of a deleted header fails.
shutil.rmtree(BUILD / "include", ignore_errors=True)
shutil.copytree(SOURCE, BUILD / "include/mcx/_core", ignore=shutil.ignore_patterns("*.pyx"))

setup(
    ext_modules=cythonize(
        [
            Extension(name, sources, extra_compile_args=compile_flags, extra_link_args=link_flags)
            for name, sources in (modules | {SHARED_UTILITIES: []}).items()
        ],
        build_dir=str(BUILD),
        include_path=[str(BUILD / "include")],
        shared_utility_qualified_name=SHARED_UTILITIES,
        compiler_directives={
            "boundscheck": SANITIZE,
            "initializedcheck": SANITIZE,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
            "freethreading_compatible": True,
        },
    ),
    options={
        "build": {"build_base": str(BUILD)},
        "build_ext": {"parallel": os.process_cpu_count()},
    },
)
