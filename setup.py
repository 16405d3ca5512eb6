"""Compile each src/P/P.pyx into mcx._core.P. MCX_SANITIZE=1 makes a checked build."""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

SANITIZE = os.environ.get("MCX_SANITIZE") == "1"
# One directory for each kind of build, so that neither reuses the other's binaries.
BUILD = Path("build", "sanitized" if SANITIZE else "release")
SOURCE = Path("src")
PACKAGES = sorted(source.stem for source in SOURCE.glob("*/*.pyx"))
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


def write_header_links(directory: Path) -> None:
    """Cython finds the header of mcx._core.P only at mcx/_core/P.pxd, so link it from there."""
    directory.mkdir(parents=True, exist_ok=True)
    for package in PACKAGES:
        link = directory / f"{package}.pxd"
        if not (SOURCE / package / link.name).exists():
            link.unlink(missing_ok=True)
        elif not link.exists():
            link.write_text(f'include "{package}/{link.name}"\n')


def create_extensions() -> list[Extension]:
    if not PACKAGES:
        sys.exit("mcx cannot be built: src/ contains no Cython sources")
    write_header_links(BUILD / "include/mcx/_core")
    modules = {f"mcx._core.{name}": [f"{SOURCE}/{name}/{name}.pyx"] for name in PACKAGES}
    extensions = cythonize(
        [
            Extension(name, sources, extra_compile_args=compile_flags, extra_link_args=link_flags)
            for name, sources in (modules | {SHARED_UTILITIES: []}).items()
        ],
        nthreads=os.process_cpu_count(),
        build_dir=str(BUILD),
        include_path=[str(BUILD / "include"), str(SOURCE)],
        shared_utility_qualified_name=SHARED_UTILITIES,
        compiler_directives={
            "boundscheck": SANITIZE,
            "initializedcheck": SANITIZE,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
            "freethreading_compatible": True,
        },
    )
    # The largest come first, so that the cores finish together.
    return sorted(extensions, key=lambda extension: -Path(extension.sources[0]).stat().st_size)


if __name__ == "__main__":  # Cython's worker processes import this file
    setup(
        ext_modules=create_extensions(),
        options={
            "build": {"build_base": str(BUILD)},
            "build_ext": {"parallel": os.process_cpu_count()},
        },
    )
