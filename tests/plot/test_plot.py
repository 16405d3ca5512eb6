from types import SimpleNamespace

import numpy as np
import pytest

import mcx

matplotlib = pytest.importorskip("matplotlib")
matplotlib.use("Agg")
pyplot = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def draw_and_close_figures():
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).canvas.draw()
    pyplot.close("all")


def get_texts(ax):
    return {text.get_position(): text.get_text() for text in ax.texts}


@pytest.mark.parametrize("env", [mcx.envs.Blackjack(), "Blackjack-v1"])
def test_strategy_chart_matches_figure_5_2(env):
    labels = get_texts(mcx.plot.blackjack_strategy(mcx.solve(env)))
    assert "".join(labels[column, 18] for column in range(10)) == "HSSSSSSSHH"
    assert "".join(labels[11 + column, 12] for column in range(10)) == "HHHSSSHHHH"


def test_the_strategy_chart_outlines_cells_that_differ():
    optimal, other = (mcx.solve(mcx.envs.Blackjack()) for _ in range(2))
    other.update((20, 5, False, False), 1, 2.0)
    ax = mcx.plot.blackjack_strategy(other, reference=optimal)
    (outline,) = (patch for patch in ax.patches if patch.get_facecolor()[3] == 0)
    assert outline.get_center() == pytest.approx((11 + 4, 20))


def test_unknown_count_raises():
    with pytest.raises(ValueError, match="count=2"):
        mcx.plot.blackjack_strategy(mcx.solve(mcx.envs.Blackjack()), count=2)


def test_empty_policy_draws_blank_plots():
    empty = mcx.Policy()
    assert not mcx.plot.grid_policy(empty, (2, 3)).patches
    paths = mcx.plot.racetrack_paths(empty, mcx.envs.Racetrack(["F", ".", "S"])).lines
    assert [line.get_marker() for line in paths] == ["o", "x"]


def test_a_surface_reads_each_state_and_needs_3d_axes():
    ax = mcx.plot.blackjack_values(lambda state: state[2] * state[4] / 4, usable_ace=True, count=2)
    assert set(ax.collections[0].get_array()) == {0.5}
    with pytest.raises(ValueError, match="3d"):
        mcx.plot.blackjack_values(mcx.Policy(), pyplot.figure().add_subplot())


def test_arrows_follow_the_environments_own_directions():
    ax = mcx.plot.grid_policy(mcx.solve("CliffWalking-v1"), "CliffWalking-v1")
    tip_x, tip_y = ax.patches[-1].get_xy()[0]
    assert (tip_x, tip_y) == pytest.approx((0, 2.75))  # up from the start
    assert ax.images[0].get_array()[3, 0] == pytest.approx(-13)
    assert list(get_texts(ax).values()) == [*"CCCCCCCCCC", "G"]
    with pytest.raises(ValueError, match="layout"):
        mcx.plot.grid_policy(mcx.Policy(), "Taxi-v4")


def test_a_path_runs_from_each_start_to_the_finish():
    env = mcx.envs.Racetrack(["....F", "....F", "..###", "SS###"])
    ax = mcx.plot.racetrack_paths(mcx.solve(env), env)
    assert sorted(tuple(line.get_xydata()[0]) for line in ax.lines) == [(0, 3), (1, 3)]
    assert [line.get_xdata()[-1] for line in ax.lines] == [4, 4]


def test_curves_show_means_and_squared_errors_on_the_given_axes():
    runs = np.array([[0.0, 2.0, 3.0], [4.0, 4.0, 2.0]])
    left, right = pyplot.subplots(1, 2)[1]
    assert mcx.plot.learning_curves([1, 10, 100], runs, left, optimum=3) is left
    assert left.lines[0].get_ydata().tolist() == [2, 3, 2.5]
    assert left.get_xscale() == "log"
    assert mcx.plot.errors([1, 10, 100], {"one": runs}, 3, right) is right
    assert right.lines[0].get_ydata().tolist() == [5, 1, 0.5]
    with pytest.raises(ValueError, match="2 checkpoints"):
        mcx.plot.errors([1, 2], runs, 3)


def test_intervals_show_what_is_missing_unbounded_or_unreliable():
    ax = mcx.plot.intervals(
        {
            "good": SimpleNamespace(value=1.0, low=0.5, high=1.5),
            "unbounded": SimpleNamespace(value=2.0, low=-np.inf, high=np.inf, reliable=False),
            "none": SimpleNamespace(value=np.nan, low=np.nan, high=np.nan, reliable=False),
        }
    )
    assert [label.get_text() for label in ax.get_yticklabels()] == ["good", "unbounded", "none"]
    assert [text.get_text() for text in ax.texts] == ["no estimate"]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["unreliable"]
    assert np.isfinite(ax.get_xlim()).all()
