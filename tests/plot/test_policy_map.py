from collections import defaultdict

import numpy as np
import pytest

import mcx

matplotlib = pytest.importorskip("matplotlib")
matplotlib.use("Agg")
pyplot = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def read_action(ax, x, y):
    """Return the colour bar's label for the rendered pixel at (x, y), or None if it has none."""
    ax.figure.canvas.draw()
    image = np.asarray(ax.figure.canvas.buffer_rgba())

    def read_pixel(axes, point):
        column, row = axes.transData.transform(point)
        return tuple(image[len(image) - int(row), int(column)])

    bar = ax.collections[0].colorbar.ax
    labels = {
        read_pixel(bar, (0.5, tick.get_position()[1])): tick.get_text()
        for tick in bar.get_yticklabels()
    }
    return labels.get(read_pixel(ax, (x, y)))


def test_fields_and_state_define_the_states():
    states = []

    def choose_action(state):
        states.append(state)
        return int(state[2] > state[0])

    strategy = mcx.Deterministic(choose_action)
    ax = mcx.plot.policy_map(strategy, np.arange(3), [1.5, 0.5], fields=(2, 0), state=(9, 7, 9))
    assert set(states) == {(y, 7, x) for x in range(3) for y in (0.5, 1.5)}
    assert {tuple(map(type, state)) for state in states} == {(float, int, int)}
    assert [read_action(ax, x, 1.5) for x in range(3)] == ["0", "0", "1"]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("state[2]", "state[0]")


def test_named_actions_label_the_colour_bar():
    names = ["sell", "hold", "buy"]
    strategy = mcx.Deterministic(lambda state: names[state[0]])
    ax = mcx.plot.policy_map(strategy, range(3), range(2), actions=[*names, "wait"])
    assert [read_action(ax, x, 0) for x in range(3)] == names


def test_many_ordered_actions_get_few_ticks():
    ax = mcx.plot.policy_map(mcx.Deterministic(sum), range(40), range(11))
    assert len(ax.collections[0].colorbar.get_ticks()) <= 16
    assert read_action(ax, 30, 6) == "36"


def test_unknown_states_have_no_action():
    policy = mcx.Policy.from_table([(0, 0), (1, 0)], range(2), [[1, 0], [0, 1]])
    mapping = mcx.Deterministic({(0, 0): 0, (1, 0): 1})
    for strategy in policy, mcx.EpsilonGreedy(policy, 0.1), mapping:
        ax = mcx.plot.policy_map(strategy, range(3), range(2))
        assert [read_action(ax, x, 0) for x in range(3)] == ["0", "1", None]


def test_a_mapping_supplies_its_default():
    strategy = mcx.Deterministic(defaultdict(lambda: 1, {(0, 0): 0}))
    assert read_action(mcx.plot.policy_map(strategy, range(2), range(2)), 1, 1) == "1"


def test_is_legal_restricts_the_actions():
    ax = pyplot.subplots()[1]
    result = mcx.plot.policy_map(
        mcx.Uniform(2), range(3), range(2), ax, is_legal=lambda state, index: index == state[0]
    )
    assert result is ax
    assert [read_action(ax, x, 0) for x in range(3)] == ["0", "1", None]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fields": (0, 2)}, r"fields must be two different indices of state=\(0, 0\)"),
        ({"fields": (1, 1)}, "fields must be two different indices"),
        ({"x_values": 5}, "x_values must list two or more different numbers, got 5"),
        ({"y_values": [1, 1]}, "y_values must list two or more"),
        ({"y_values": [0, np.nan]}, "y_values must be finite"),
        ({"actions": ["a"]}, r"takes 0, which is not in actions=\['a'\]"),
        ({"strategy": lambda state, action: 0.5}, "actions= is needed"),
        ({"strategy": mcx.solve("FrozenLake-v1")}, r"no action .* such as \(0, 0\)"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    defaults = {"strategy": mcx.Deterministic(lambda _: 0), "x_values": [0, 1], "y_values": [0, 1]}
    with pytest.raises(ValueError, match=message):
        mcx.plot.policy_map(**defaults | arguments)
    assert not pyplot.get_fignums()


def test_a_network_is_drawn_with_its_named_actions():
    env = mcx.envs.Simulator(
        lambda rng: (rng.random(), rng.integers(3)),
        lambda state, action, rng: (state, action * (state[0] - 0.5), True),
        actions=["decline", "accept"],
    )
    policy = mcx.train(env, total_steps=200_000, seed=0).policy
    ax = mcx.plot.policy_map(policy, np.linspace(0, 1, 50), range(3))
    assert [read_action(ax, x, 1) for x in (0.3, 0.7)] == ["decline", "accept"]
