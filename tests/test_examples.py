"""Every example runs at its small size, and what it prints is right."""

import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
WITHOUT_A_FIGURE = {"blackjack", "inventory", "evaluate_from_logs", "targeting_from_logs"}
EXTRAS = ["matplotlib", "numba", "pandas", "pyarrow", "joblib", "sklearn"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Return a function that runs an example once, and gives its output and directory."""

    @cache
    def run_example(name):
        directory = tmp_path_factory.mktemp(name)
        environment = os.environ | {"MPLBACKEND": "Agg"}
        if name == "blackjack":
            for extra in EXTRAS:
                (directory / f"{extra}.py").write_text("raise ModuleNotFoundError(name=__name__)")
            paths = [str(directory), *filter(None, [os.environ.get("PYTHONPATH")])]
            environment["PYTHONPATH"] = os.pathsep.join(paths)
        elif name == "inventory":
            pytest.importorskip("numba")
        elif name in ("lost_sales", "american_put"):
            pytest.importorskip("numba")
            pytest.importorskip("matplotlib")
        elif name.endswith("from_logs"):
            pytest.importorskip("pandas")
            pytest.importorskip("pyarrow")
            pytest.importorskip("sklearn")
        else:
            pytest.importorskip("matplotlib")
        command = [sys.executable, EXAMPLES / f"{name}.py", "--quick"]
        process = subprocess.run(
            command, cwd=directory, env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        return process.stdout, directory

    return run_example


def read_row(output, label):
    """Return the numbers on the line that starts with `label`."""
    line = re.search(rf"^ *{re.escape(label)} (.*)", output, re.MULTILINE)[1]
    return [float(number) for number in re.findall(r"-?\d+\.?\d*", line)]


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py")))
def test_example_prints_and_draws(run, name):
    output, directory = run(name)
    assert output
    if name not in WITHOUT_A_FIGURE:
        assert (directory / "figures" / f"{name}.png").read_bytes().startswith(b"\x89PNG")


def test_blackjack(run):
    output, _ = run("blackjack")
    assert read_row(output, "optimum")[-1] == -0.043113
    for method in ("exploring starts", "on-policy, epsilon 0.1", "off-policy, random play"):
        played, margin, exact = read_row(output, method)
        assert -0.08 < exact <= -0.043113
        assert played == pytest.approx(exact, abs=2 * margin)
    assert int(re.search(r"(\d+) of 200 cells", output)[1]) >= 190


def test_cliff_walking(run):
    output, _ = run("cliff_walking")
    assert read_row(output, "Q-learning") == [pytest.approx(-50, abs=5), -13]
    assert read_row(output, "Sarsa") == [pytest.approx(-27, abs=5), -17]
    assert read_row(output, "Monte Carlo")[0] < read_row(output, "Sarsa")[0]


def test_figure_5_1(run):
    output, _ = run("figure_5_1")
    assert read_row(output, "(13, 2, True, False)")[-1] == -0.2772
    _, learnt, exact = read_row(output, "(16, 10, False, False)")
    assert learnt == pytest.approx(exact, abs=0.06)


def test_figure_5_2(run):
    output, _ = run("figure_5_2")
    assert read_row(output, "10,000")[0] < 190 <= read_row(output, "1,000,000")[0]


def test_figure_5_3(run):
    output, _ = run("figure_5_3")
    ordinary, weighted = read_row(output, "ordinary"), read_row(output, "weighted")
    assert weighted[0] < ordinary[0]
    assert max(ordinary[-1], weighted[-1]) < 0.003


def test_figure_5_4(run):
    output, _ = run("figure_5_4")
    assert read_row(output, "weighted 1")[-1] == 1
    assert 0.5 < np.median([read_row(output, f"ordinary {k}")[-1] for k in range(1, 11)]) < 1


def test_five_samplings(run):
    output, _ = run("five_samplings")
    refined = ["discounting_aware_weighted", "per_decision", "discounting_aware_ordinary"]
    assert (
        max(read_row(output, name)[-1] for name in refined)
        < 0.025
        < read_row(output, "weighted")[-1]
    )
    assert read_row(output, "ordinary")[-1] > read_row(output, "weighted")[-1]


def test_frozen_lake(run):
    output, _ = run("frozen_lake")
    assert read_row(output, "exact optimum")[-1] == 0.740
    assert read_row(output, "Retrace")[-1] > 0.7 > read_row(output, "off-policy")[-1]


def test_racetrack(run):
    output, _ = run("racetrack")
    for track in ("bend", "sweep"):
        learnt, optimum, _ = read_row(output, track)
        assert learnt == pytest.approx(optimum, rel=0.1)


def test_inventory(run):
    output, _ = run("inventory")
    assert read_row(output, "order")[-1] == 0
    assert read_row(output, "learnt")[0] > 1.3 * read_row(output, "fill the shelf")[0]


def test_lost_sales(run):
    output, _ = run("lost_sales")
    assert read_row(output, "level and cap") == [26, 5]
    assert read_row(output, "rule")[0] == pytest.approx(4.80, abs=0.05)
    gain, _, low, _, *_ = read_row(output, "gain")
    assert 0 < low < gain < 0.09  # the optimum is 4.73 (Zipkin, 2008)


def test_american_put(run):
    output, _ = run("american_put")
    (exact,) = read_row(output, "tree")
    assert exact > 8.03  # Black and Scholes's value of the European put
    assert read_row(output, "network")[0] == pytest.approx(exact, rel=0.02)


def test_card_counting(run):
    output, _ = run("card_counting")
    edges = read_row(output, "player edge, %")
    assert edges[0] < edges[5] < 0 < edges[-1]
    learnt, published = read_row(output, "stand 12 v 3")
    assert abs(learnt - published) < 3


def test_casino_blackjack(run):
    output, _ = run("casino_blackjack")
    assert int(re.search(r"(\d+) of 330 cells", output)[1]) >= 250
    _, low, high = read_row(output, "published")
    assert low < 0.355 < high


def test_targeting_from_logs(run):
    output, _ = run("targeting_from_logs")
    _, _, low, high, *_ = read_row(output, "Gain over the logger:")
    assert 0 < low < 0.08 * 2 / 3 < high
    assert "if months_inactive > 5.5:\n      take 'discount'" in output
    assert "if channel == 'web':\n          take 'free shipping'" in output
