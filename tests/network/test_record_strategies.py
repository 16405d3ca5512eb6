"""Each kind of strategy, on simulators without `states=`."""

import sys
from collections import defaultdict
from functools import partial
from types import ModuleType

import numpy as np
import pytest
from network_tasks import (
    DIVIDEND,
    LAST_DAY,
    Firm,
    make_firm,
    make_jobs,
    make_sale,
    numba,
    reset_jobs,
    sell_above_half,
    step_jobs,
)

import mcx

global_limit = 0.5

FIRM_STATES = [Firm(clock, capital) for clock in range(3) for capital in range(clock + 1)]


def invest_first(firm):
    return 1 if firm.clock == 0 else 0


def make_firm_table():
    values = [np.eye(2)[invest_first(firm)] for firm in FIRM_STATES]
    return mcx.Policy.from_table(FIRM_STATES, range(2), values)


def assert_accepts_above(rule, limit):
    episodes = mcx.play(make_jobs(), mcx.Deterministic(rule), episodes=20, max_steps=10, seed=0)
    assert episodes.actions == [int(payment > limit) for payment in episodes.states]


@pytest.fixture
def config_module(monkeypatch):
    """An importable module with a submodule, which are pickled by name."""
    module = ModuleType("rule_config")
    module.inner = ModuleType("rule_config.inner")
    for each in module, module.inner:
        monkeypatch.setitem(sys.modules, each.__name__, each)
    return module


@pytest.mark.parametrize(
    "make_strategy",
    [
        lambda: mcx.Deterministic(invest_first),
        lambda: mcx.Deterministic(numba.njit(invest_first)),
        lambda: mcx.Deterministic(partial(invest_first)),
        lambda: mcx.Deterministic({firm: invest_first(firm) for firm in FIRM_STATES}),
        lambda: mcx.Deterministic(defaultdict(int, {(0, 0): 1})),
        lambda: lambda firm, action: float(action == invest_first(firm)),
        make_firm_table,
        lambda: mcx.EpsilonGreedy(make_firm_table(), 0),
    ],
    ids=["function", "jitted", "partial", "dict", "default", "probability", "table", "epsilon"],
)
def test_each_form_of_one_rule_takes_its_actions(make_strategy):
    episodes = mcx.play(make_firm(), make_strategy(), episodes=40, max_steps=3)
    assert episodes.actions == [1, 0, 0] * 40
    assert (episodes.probabilities == 1).all()
    assert episodes.returns() == pytest.approx(2 + 2 * DIVIDEND)


def test_a_random_strategy_is_sampled_with_its_probabilities():
    def compute_probability(payment, action):
        return payment if action else 1 - payment

    episodes = mcx.play(make_jobs(), compute_probability, episodes=2000, max_steps=5, seed=0)
    expected = list(map(compute_probability, episodes.states, episodes.actions, strict=True))
    assert episodes.probabilities == pytest.approx(expected)
    assert episodes.rewards.mean() == pytest.approx(1 / 3, abs=0.015)


def test_an_empty_table_chooses_among_the_legal_actions():
    episodes = mcx.play(make_sale(), mcx.Policy(), episodes=300, seed=0)
    expected = [1 if day == LAST_DAY else 0.5 for day, _ in episodes.states]
    assert episodes.probabilities.tolist() == expected
    assert episodes.lengths.max() == LAST_DAY + 1


@pytest.mark.parametrize("threads", [1, 3])
def test_a_compiled_rule_and_a_python_rule_give_the_same_bits(threads):
    compiled, python = (
        mcx.evaluate(make_sale(), mcx.Deterministic(rule), episodes=3000, seed=1, threads=threads)
        for rule in (sell_above_half, partial(sell_above_half))
    )
    assert compiled == python


def test_a_compiled_rule_is_not_called_for_each_step():
    called_codes = []
    strategy = mcx.Deterministic(sell_above_half)
    mcx.evaluate(make_sale(), strategy, episodes=2)
    sys.setprofile(lambda frame, event, _: event == "call" and called_codes.append(frame.f_code))
    try:
        mcx.evaluate(make_sale(), strategy, episodes=20_000, threads=1)
    finally:
        sys.setprofile(None)
    assert called_codes.count(sell_above_half.__code__) < 2000


def test_a_rule_with_side_effects_runs_in_python():
    seen_states = []

    def record_state(firm):
        seen_states.append(firm)
        return 1

    mcx.play(make_firm(), mcx.Deterministic(record_state), episodes=1, max_steps=3)
    assert repr(seen_states) == repr([Firm(clock, clock) for clock in range(3)])


def test_a_rule_follows_a_changed_global(monkeypatch):
    def accept(payment):
        return payment > global_limit

    for limit in 0.2, 0.8, 0.2:
        monkeypatch.setitem(globals(), "global_limit", limit)
        assert_accepts_above(accept, limit)


def test_a_rule_follows_a_changed_closure_and_array():
    limits, index = np.array([0.2, 0.5]), 0

    def accept(payment):
        return payment > limits[index]

    assert_accepts_above(accept, 0.2)
    index = 1
    assert_accepts_above(accept, 0.5)
    limits[1] = 0.8
    assert_accepts_above(accept, 0.8)


def test_rules_that_differ_only_by_a_default_are_distinct():
    for limit in 0.2, 0.8:
        assert_accepts_above(lambda payment, limit=limit: payment > limit, limit)


def test_a_rule_follows_a_changed_module_attribute(config_module):
    for config_module.limit in 0.2, 0.8:
        assert_accepts_above(lambda payment: payment > config_module.limit, config_module.limit)


def test_a_rule_follows_a_changed_attribute_of_a_submodule(config_module):
    for limit in 0.2, 0.8:
        config_module.inner.limit = limit
        assert_accepts_above(lambda payment: payment > config_module.inner.limit, limit)


def test_a_rule_follows_a_changed_attribute_of_a_default_module(config_module):
    for limit in 0.2, 0.8:
        config_module.limit = limit
        assert_accepts_above(lambda payment, config=config_module: payment > config.limit, limit)


def test_a_rule_returns_labels_that_are_numbers():
    env = mcx.envs.Simulator(reset_jobs, step_jobs, actions=(1, 0))
    episodes = mcx.play(env, mcx.Deterministic(lambda payment: 0), episodes=5, max_steps=2)
    assert episodes.actions == [0] * 10
    assert episodes.rewards.tolist() == episodes.states


@pytest.mark.parametrize("action", [-1, 2, 0.5, None])
def test_an_unknown_action_is_refused(action):
    with pytest.raises(ValueError, match=rf"{action}, chosen in state Firm\(clock=0, capital=0\)"):
        mcx.evaluate(make_firm(), mcx.Deterministic(lambda firm: action), episodes=2, max_steps=2)


def test_an_unknown_label_is_refused():
    with pytest.raises(ValueError, match=r"'hold', chosen in state \(0, 0\.\d+\), is not in"):
        mcx.evaluate(make_sale(), mcx.Deterministic(lambda state: "hold"), episodes=2)


@pytest.mark.parametrize(
    "strategy", [mcx.Deterministic(lambda state: "wait"), lambda state, action: 0.5]
)
def test_an_illegal_action_is_refused(strategy):
    with pytest.raises(ValueError, match=r"action 'wait' in state \(4, 0\.\d+\), where it is not"):
        mcx.evaluate(make_sale(), strategy, episodes=500, seed=0)


@pytest.mark.parametrize("threads", [1, 3])
def test_an_exception_in_a_rule_reaches_the_caller(threads):
    strategy = mcx.Deterministic(lambda firm: 0 // (2 - firm.clock))
    with pytest.raises(ZeroDivisionError):
        mcx.evaluate(make_firm(), strategy, episodes=1000, max_steps=5, threads=threads)


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (mcx.Deterministic({(0, 0.5): "sell"}), "no action for state"),
        ([[0.5, 0.5]], "has no state"),
        (mcx.Uniform(3), "not among"),
        (lambda state, action: 0.4, "sum"),
    ],
)
def test_a_strategy_that_does_not_fit_is_refused(strategy, message):
    with pytest.raises(ValueError, match=message):
        mcx.evaluate(make_sale(), strategy, episodes=5)
