import pytest
from casino_solver import CasinoSolution

import mcx

pyplot = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def make_optimal_policy(suffix=(), **rules):
    policy, solution = mcx.Policy(), CasinoSolution(**rules)
    for state in solution.first_states:
        for action, value in solution.get_action_values(state).items():
            policy.update((*state, *suffix), action, value)
    return policy


def read_row(ax, label, panel):
    texts = {text.get_position(): text.get_text() for text in ax.texts}
    (y,) = (y for (x, y), text in texts.items() if text == label and x == 12 * panel - 0.65)
    return "".join(texts[12 * panel + column, y] for column in range(10))


def test_chart_of_the_published_strategy():
    strategy = mcx.envs.CasinoBlackjack().get_basic_strategy()
    ax = mcx.plot.casino_strategy(strategy, late_surrender=True)
    assert read_row(ax, "16", 0) == "SSSSSHHRRR"
    assert read_row(ax, "A,7", 1) == "SDDDDSSHHH"
    assert read_row(ax, "9,9", 2) == "PPPPPSPPSS"


def test_surrender_is_inferred_and_differences_are_outlined():
    reference = mcx.envs.CasinoBlackjack().get_basic_strategy()
    ax = mcx.plot.casino_strategy(make_optimal_policy(late_surrender=True), reference=reference)
    assert read_row(ax, "15", 0) == "SSSSSHHHRH"
    outlines = [patch.get_center() for patch in ax.patches if patch.get_facecolor()[3] == 0]
    assert outlines == [pytest.approx((15, 0)), pytest.approx((14, 2))]


def test_count_must_match_the_states():
    policy = make_optimal_policy(suffix=(2,))
    assert read_row(mcx.plot.casino_strategy(policy, count=2), "A,A", 2) == "P" * 10
    with pytest.raises(ValueError, match="count=None"):
        mcx.plot.casino_strategy(policy)
