import pkgutil
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

import mcx

PACKAGE = Path(mcx.__file__).parent
COMPILED = [
    module.name
    for module in pkgutil.walk_packages([str(PACKAGE / "_core")], "mcx._core.")
    if not module.ispkg
]


def run_python(script, directory):
    return subprocess.run(
        [sys.executable, "-c", script], cwd=directory, capture_output=True, text=True
    )


def test_importing_mcx_loads_nothing_but_numpy(tmp_path):
    script = """
import sys, numpy
before = set(sys.modules)
import mcx
new = {name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names
print(*sorted(name for name in new if "cython" not in name and name != "numpy"))
"""
    assert run_python(script, tmp_path).stdout.split() == ["mcx"]


def run_without_optional_packages(script, directory):
    packages = ["joblib", "matplotlib", "numba", "pandas", "pyarrow"]
    return run_python(f"import sys; sys.modules |= dict.fromkeys({packages})\n{script}", directory)


def test_star_import_and_help_need_no_optional_package(tmp_path):
    script = """
from mcx import *
import mcx
for value in mcx, mcx.envs, mcx.plot, *(getattr(mcx, name) for name in mcx.__all__):
    help(value)
"""
    process = run_without_optional_packages(script, tmp_path)
    assert process.returncode == 0, process.stderr
    assert "Help on function read_episodes" in process.stdout
    assert "blackjack_strategy(" in process.stdout


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        ("read_episodes('log.csv')", "install mcx with its `logs` extra"),
        ("Episodes([[(0, 0, 1)]]).to_frame()", "install mcx with its `logs` extra"),
        ("Policy().to_frame()", "install mcx with its `logs` extra"),
        ("plot.errors([1], [[0.5]], 0)", "install mcx with its `plot` extra"),
        (
            "envs.Simulator(lambda rng: 0, lambda *_: 0, states=1, actions=1)",
            "pip install numba",
        ),
    ],
)
def test_a_missing_optional_package_is_reported_by_the_call(call, remedy, tmp_path):
    process = run_without_optional_packages(f"import mcx; mcx.{call}", tmp_path)
    assert re.search(rf"\nImportError: .* needs \w+: {remedy}$", process.stderr), process.stderr


def test_an_uncompiled_checkout_explains_how_to_build(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "mcx", ignore=shutil.ignore_patterns("*.so", "*.pyd"))
    error = run_python("import mcx", tmp_path).stderr.strip().rpartition("\n")[2]
    assert error.startswith("ImportError")
    assert "pip install -e" in error


def test_each_compiled_module_has_a_stub():
    assert {name.rpartition(".")[2] for name in COMPILED} == {
        stub.stem for stub in PACKAGE.glob("_core/*.pyi")
    }
    assert (PACKAGE / "py.typed").exists()


def test_every_exported_name_exists():
    assert all(hasattr(mcx, name) for name in mcx.__all__)


def test_the_two_statements_of_the_version_agree():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    assert mcx.__version__ == project["project"]["version"]


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free threading")
def test_no_compiled_module_turns_the_gil_back_on(tmp_path):
    imports = "".join(f"import {name}\n" for name in COMPILED)
    assert (
        run_python(f"{imports}import sys; print(sys._is_gil_enabled())", tmp_path).stdout
        == "False\n"
    )


def test_cython_packages_import_only_from_lower_layers():
    layers = [
        "common",
        "rng",
        "episodes",
        "values",
        "planning",
        "learning",
        "envs",
        "estimation",
        "engine",
        "blackjack",
        "evaluation",
        "training",
        "network",
    ]
    sources = sorted(Path(__file__).parents[1].glob("src/*/*"))
    assert {source.parent.name for source in sources} == set(layers)
    for source in sources:
        allowed = {f"mcx._core.{name}" for name in layers[: layers.index(source.parent.name) + 1]}
        pattern = r"(?m)^\s*(?:from|c?import) (mcx(?:\.\w+){0,2})"
        imported = re.findall(pattern, source.read_text("utf-8"))
        assert set(imported) <= allowed, source
