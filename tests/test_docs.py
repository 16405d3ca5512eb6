import doctest
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import mcx

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PACKAGE = Path(mcx.__file__).parent
WITH_EXAMPLES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if b">>>" in path.read_bytes()
]
OPTIONAL = "dask|distributed|joblib|matplotlib|minari|numba|pandas|polars|pyarrow|sklearn"
MISSING_EXTRA = re.compile(rf"No module named '({OPTIONAL})\b")


def extract_script(page):
    """Return the page's Python blocks, with the page's line numbers for tracebacks."""
    parts = re.split(r"(?ms)(?<=^```python\n)(.*?)(?=^```)", page.read_text("utf-8"))
    return "".join(part if k % 2 else "\n" * part.count("\n") for k, part in enumerate(parts))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    script = tmp_path / f"page_{page.stem}.py"
    script.write_text(extract_script(page), "utf-8")
    process = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    if process.returncode and (missing := MISSING_EXTRA.search(process.stderr)):
        pytest.importorskip(missing[1])
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_in_docstrings(name):
    try:
        module = import_module(name)
    except ImportError as error:
        if missing := MISSING_EXTRA.search(f"{error} {error.__cause__}"):
            pytest.importorskip(missing[1])
        raise
    assert doctest.testmod(module, extraglobs={"mcx": mcx}).failed == 0
