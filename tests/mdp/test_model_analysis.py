"""Return ranges, termination and loops, against hand values and enumeration of episodes."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcx.envs import FixedLength, TabularEnv
from mcx.envs.adapter import resolve_env
from mcx.mdp import model_analysis
from mcx.mdp.model_analysis import (
    can_terminate,
    compute_mean_square,
    compute_return_range,
    has_zero_reward_loop,
)
from mcx.mdp.objectives import FiniteHorizon

OUTCOMES = st.tuples(st.integers(0, 2), st.sampled_from([-2, -1, 1, 3]), st.booleans())
PAIRS = st.lists(OUTCOMES, min_size=1, max_size=2).map(
    lambda outcomes: [(1 / len(outcomes), *outcome) for outcome in outcomes]
)
TABLES = st.lists(st.lists(PAIRS, min_size=1, max_size=2), min_size=3, max_size=3)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(TABLES, st.sampled_from([0.0, 0.5, 1.0]), st.integers(1, 7))
def test_return_range_matches_enumeration(table, gamma, max_steps):
    @cache
    def list_returns(state, step_count):
        return {
            reward + gamma * later
            for outcomes in table[state]
            for _, next_state, reward, terminated in outcomes
            for later in (
                {0} if terminated or step_count == 1 else list_returns(next_state, step_count - 1)
            )
        }

    returns = list_returns(0, max_steps)
    result = compute_return_range(TabularEnv(table, 0).model, gamma, max_steps)
    assert result == pytest.approx((min(returns), max(returns)))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model_analysis, "_MAX_RANGE_STEPS", 2)
        low, high = compute_return_range(TabularEnv(table, 0).model, gamma, max_steps)
    assert low - 1e-12 <= min(returns) <= max(returns) <= high + 1e-12


@settings(derandomize=True, deadline=None, max_examples=60)
@given(TABLES, st.sampled_from([0.0, 0.5, 1.0]), st.integers(1, 4))
def test_mean_square_matches_enumeration(table, gamma, max_steps):
    def list_episodes(state, step_count):
        for outcomes in table[state]:
            for probability, next_state, reward, terminated in outcomes:
                is_last = terminated or step_count == 1
                for weight, later in (
                    [(1, 0)] if is_last else list_episodes(next_state, step_count - 1)
                ):
                    yield weight * probability / len(table[state]), reward + gamma * later

    expected = sum(weight * (value - 1.5) ** 2 for weight, value in list_episodes(0, max_steps))
    model = TabularEnv(table, 0).model
    uniform = model.legal / model.legal.sum(axis=1, keepdims=True)
    result = compute_mean_square(model, uniform, FiniteHorizon(max_steps, gamma), 1.5, 10**6)
    assert result == pytest.approx(expected)


def test_mean_square_matches_the_geometric_distribution():
    model = TabularEnv({0: {0: [(0.75, 0, 1, False), (0.25, 0, 1, True)]}}, [1.0]).model
    arguments = model, np.ones((1, 1)), FiniteHorizon(10_000), 3
    assert compute_mean_square(*arguments, 10**4) == pytest.approx(13)
    assert compute_mean_square(*arguments, 10) == np.inf


def test_return_range_of_known_tables():
    assert compute_return_range(resolve_env("FrozenLake8x8-v1").model, 1.0, 200) == (0, 1)
    assert compute_return_range(resolve_env("CliffWalking-v1").model, 1.0, 10**9) == (-1e11, -13)
    model = FixedLength(20).model
    assert compute_return_range(model, 1.0, 1000) == (0, 20)
    assert compute_return_range(model, 1.0, 1000, np.tile([True, False], (20, 1))) == (20, 20)


def test_termination_and_loops_count_only_if_reachable():
    stay, terminate, wait = [(1, 0, -1, False)], [(1, 0, 0, True)], [(1, 1, 0, False)]
    table = [[stay], [terminate, wait]]
    assert not can_terminate(TabularEnv(table, 0).model)
    assert not has_zero_reward_loop(TabularEnv(table, 0).model)
    model = TabularEnv(table, 1).model
    assert can_terminate(model)
    assert has_zero_reward_loop(model)
    assert not can_terminate(model, np.array([[True, False], [False, True]]))
    assert has_zero_reward_loop(resolve_env("FrozenLake-v1").model)
    assert not has_zero_reward_loop(resolve_env("Blackjack-v1").model)
