"""check_archives.py CHECKOUT SDIST WHEEL: a build can succeed and still leave files out."""

import sys
import tarfile
import zipfile
from pathlib import Path

checkout, sdist, wheel = map(Path, sys.argv[1:])


def list_files(*directories):
    paths = (path for directory in directories for path in (checkout / directory).rglob("*"))
    return {path.relative_to(checkout).as_posix() for path in paths if path.is_file()}


with tarfile.open(sdist) as archive:
    in_sdist = {name.partition("/")[2] for name in archive.getnames()}
with zipfile.ZipFile(wheel) as archive:
    in_wheel = {
        name.partition(".")[0] if name.endswith(".so") else name
        for name in archive.namelist()
        if not name.endswith("/") and ".dist-info/" not in name
    }
compiled = {"mcx/_core/cython_utilities"} | {
    f"mcx/_core/{source.stem}" for source in checkout.glob("src/*/*.pyx")
}

errors = {
    "missing from the sdist": list_files("mcx", "src", "tests", "docs", "examples") - in_sdist,
    "built, yet in the sdist": {name for name in in_sdist if name.startswith("build/")},
    "missing from the wheel": (list_files("mcx") | compiled) - in_wheel,
    "unexpected in the wheel": in_wheel - list_files("mcx") - compiled,
}
for error, names in errors.items():
    print(f"{error}: {sorted(names) or 'nothing'}")
sys.exit(any(errors.values()))
