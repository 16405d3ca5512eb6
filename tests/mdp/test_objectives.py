"""The solver's objectives on small periodic and multichain MDPs, against enumeration."""

from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest

from mcx.common.graph import compute_offsets
from mcx.mdp import backward_induction
from mcx.mdp.objectives import AverageReward, Discounted, FiniteHorizon
from mcx.mdp.solver import compute_start_value, solve_mdp
from mcx.mdp.sparse_mdp import NO_PAIR, SparseMDP

BUDGET = 2.0**27


def build_mdp(pair_counts, transitions, rewards, start=None, duration=None):
    """`transitions[pair, next state]` has a last column for termination."""
    transitions = np.array(transitions, float)
    pair, column = transitions.nonzero()
    state_count = len(pair_counts)
    return SparseMDP(
        np.append(0, np.cumsum(pair_counts)),
        compute_offsets(pair, len(transitions)),
        np.where(column == state_count, -1, column).astype(np.int32),
        transitions[pair, column],
        np.array(rewards, float),
        transitions[:, -1].copy(),
        np.eye(state_count)[0] if start is None else start,
        duration=None if duration is None else np.array(duration, float),
    )


def draw_mdp(seed):
    """Most pairs are deterministic, so that policies are often periodic or multichain."""
    rng = np.random.default_rng(seed)
    state_count = rng.integers(1, 6)
    pair_counts = rng.integers(1, 4, state_count)
    transitions = np.zeros((pair_counts.sum(), state_count + 1))
    for row, state in zip(transitions, np.arange(state_count).repeat(pair_counts), strict=True):
        lowest = state * (seed % 5 == 0)
        columns = rng.integers(lowest, state_count + (seed % 3 == 0), rng.choice([1, 1, 2]))
        np.add.at(row, columns, 1 / len(columns))
    rewards = rng.integers(-3, 4, len(transitions))
    duration = rng.choice([0.5, 1, 3], len(transitions)) if seed % 2 else None
    start = np.bincount(rng.integers(state_count, size=2), minlength=state_count) / 2
    return build_mdp(pair_counts, transitions, rewards, start, duration), transitions


def list_policies(mdp):
    return map(np.array, product(*(range(*bounds) for bounds in pairwise(mdp.state_offsets))))


def compute_gains(mdp, transitions, pairs):
    """Average each recurrent state's rate over the Cesàro limit of the chain with restarts."""
    matrix = transitions[pairs, :-1] + np.outer(transitions[pairs, -1], mdp.start)
    limit = np.linalg.matrix_power((matrix + np.eye(len(pairs))) / 2, 2**12)
    return limit @ (limit @ mdp.pair_reward[pairs] / (limit @ mdp.get_durations()[pairs]))


def sum_amounts(mdp, transitions, pairs_by_time, amounts, gamma=1):
    occupancy, total = mdp.start, 0
    for pairs in pairs_by_time:
        total += occupancy @ amounts[pairs]
        occupancy = gamma * occupancy @ transitions[pairs, :-1]
    return total


@pytest.mark.parametrize("seed", range(150))
def test_the_gain_is_optimal_in_every_state(seed):
    mdp, transitions = draw_mdp(seed)
    policies = list(list_policies(mdp))
    best = np.max([compute_gains(mdp, transitions, pairs) for pairs in policies], axis=0)
    solution = solve_mdp(mdp, AverageReward(), BUDGET if seed % 4 < 2 else np.inf)
    assert compute_gains(mdp, transitions, solution.pairs) == pytest.approx(best, abs=1e-9)
    assert solution.gain == pytest.approx(mdp.start @ best, abs=1e-9)
    action_values = mdp.pair_reward + solution.continuations
    assert action_values[solution.pairs] == pytest.approx(solution.values, abs=1e-9)
    assert mdp.start @ solution.values == pytest.approx(0, abs=1e-9)
    pairs = policies[seed % len(policies)]
    expected = mdp.start @ compute_gains(mdp, transitions, pairs)
    assert compute_start_value(mdp, AverageReward(), pairs, BUDGET) == pytest.approx(
        expected, abs=1e-9
    )


@pytest.mark.parametrize("toll", [-5, 5])
def test_equal_gains_are_ranked_by_bias(toll):
    mdp = build_mdp([2, 1], [[1, 0, 0], [0, 1, 0], [0, 1, 0]], [1, toll, 1])
    assert solve_mdp(mdp, AverageReward()).pairs[0] == (toll > 1)


@pytest.mark.parametrize("seed", range(60))
def test_a_truncated_chain_has_the_rate_of_its_episodes(seed):
    mdp, transitions = draw_mdp(seed)
    max_steps = 1 + seed % 7

    def compute_rate(pairs):
        total, duration = (
            sum_amounts(mdp, transitions, [pairs] * max_steps, amounts)
            for amounts in (mdp.pair_reward, mdp.get_durations())
        )
        return total / duration

    solution = solve_mdp(mdp, AverageReward(max_steps))
    assert solution.gain == pytest.approx(compute_rate(solution.pairs), abs=1e-9)
    assert solution.gain == pytest.approx(max(map(compute_rate, list_policies(mdp))), abs=1e-9)


@pytest.mark.parametrize("seed", range(30))
def test_a_schedule_satisfies_the_bellman_equation(seed):
    mdp, transitions = draw_mdp(seed)
    objective = FiniteHorizon(1 + seed**2 % 97, 0.9, is_time_dependent=True)
    values = np.zeros(mdp.state_count)
    solution = solve_mdp(mdp, objective, 1)
    for t in reversed(range(objective.max_steps)):
        action_values = mdp.pair_reward + 0.9 * transitions[:, :-1] @ values
        values = np.max([action_values[pairs] for pairs in list_policies(mdp)], axis=0)
        assert solution.values[t] == pytest.approx(values)
        assert action_values[solution.pairs[t]] == pytest.approx(values)
    assert mdp.pair_reward + solution.continuations == pytest.approx(action_values)
    assert compute_start_value(mdp, objective) == pytest.approx(mdp.start @ values)
    reversed_pairs = solution.pairs[::-1].copy()
    expected = sum_amounts(mdp, transitions, reversed_pairs, mdp.pair_reward, 0.9)
    assert compute_start_value(mdp, objective, reversed_pairs, 1) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(100))
def test_every_objective_returns_on_a_model_with_unknown_states(seed):
    mdp, _ = draw_mdp(seed)
    rng = np.random.default_rng(seed)
    is_available = rng.random(len(mdp.pair_reward)) < 0.6
    is_available[0] = True
    mdp = replace(
        mdp.restrict_pairs(is_available), duration=rng.choice([0.0, 2], len(is_available))
    )
    objectives = AverageReward(), AverageReward(5), FiniteHorizon(5, 1, True), Discounted(1 - 1e-9)
    for objective in objectives:
        solution = solve_mdp(mdp, objective, 10.0 ** (seed % 5))
        assert np.isfinite(solution.values).all() and np.isfinite(solution.continuations).all()
        assert ((solution.pairs == NO_PAIR) == (mdp.count_by_state(is_available) == 0)).all()
        assert np.isfinite(compute_start_value(mdp, objective, solution.pairs, 1000))


@pytest.mark.parametrize("objective", [AverageReward(), Discounted(1 - 1e-8)], ids=repr)
@pytest.mark.parametrize("offset", [-100, 100])
def test_an_unknown_state_neither_attracts_nor_absorbs(objective, offset):
    transitions = [[0, 1, 0, 0], [0.999, 0, 0.001, 0], [1, 0, 0, 0], [0, 0, 1, 0]]
    mdp = build_mdp([3, 1, 0], transitions, np.array([9, 2, 1, 9]) + offset)
    scale = 1 if objective.gamma == 1 else 1 - objective.gamma
    assert solve_mdp(mdp, objective, BUDGET).pairs[0] == 1
    assert scale * compute_start_value(mdp, objective, None, BUDGET) == pytest.approx(2 + offset)


def test_a_loop_that_takes_no_time_does_not_attract():
    mdp = build_mdp([2, 1], [[1, 0, 0], [0, 1, 0], [1, 0, 0]], [0, -1, -5], duration=[0, 0, 2])
    solution = solve_mdp(mdp, AverageReward(), BUDGET)
    assert (solution.pairs[0], solution.gain) == (1, pytest.approx(-3))


@pytest.mark.parametrize("gamma", [1 - 1e-5, 1 - 1e-8, 1 - 1e-12])
def test_values_are_exact_for_gamma_near_one(gamma):
    mdp = build_mdp([2, 1], [[0, 1, 0], [0.5, 0.5, 0], [1, 0, 0]], [3, 0, -1])
    expected = (3 - gamma) / ((1 - gamma) * (1 + gamma))
    assert solve_mdp(mdp, Discounted(gamma), 1000).values[0] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("seed", range(0, 180, 3))
def test_divergence_means_a_reachable_loop_with_a_positive_mean(seed):
    mdp, transitions = draw_mdp(seed)
    moves = np.add.reduceat(transitions[:, :-1], mdp.state_offsets[:-1]) + np.eye(mdp.state_count)
    is_reachable = mdp.start @ np.linalg.matrix_power(moves, 5) > 0
    expected = False
    for pairs in list_policies(mdp):
        limit = np.linalg.matrix_power((transitions[pairs, :-1] + np.eye(len(pairs))) / 2, 2**14)
        expected |= (limit @ mdp.pair_reward[pairs])[is_reachable].max() > 1e-9
    for max_backups in (0, 10**4):
        assert solve_mdp(mdp, Discounted(1), max_backups).has_diverged == expected


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("max_steps", [70, 100, 900, 10**5])
@pytest.mark.parametrize("share", [0.9, 1.1])
def test_the_time_limit_applies_whatever_the_budget(max_steps, share, sign):
    """Pair 0 enters a loop of two states. Pair 1 ends with a share of that loop's return."""
    transitions = [[0, 1, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0], [0, 1, 0, 0]]
    mdp = build_mdp([2, 1, 1], transitions, sign * np.array([1, share * max_steps, 1, 1]))
    for max_backups in (1, BUDGET, np.inf):
        solution = solve_mdp(mdp, FiniteHorizon(max_steps), max_backups)
        assert solution.pairs[0] == (sign * share > sign)


def test_a_return_is_not_extrapolated_beyond_the_end_of_its_episodes():
    mdp = build_mdp([2], [[0.9999, 0.0001], [0, 1]], [1, 20_000])
    objective = FiniteHorizon(10**6)
    assert compute_start_value(mdp, objective, np.array([0])) == pytest.approx(10_000, rel=1e-6)
    assert solve_mdp(mdp, objective, BUDGET).pairs[0] == 1


def test_a_cost_beyond_the_time_limit_is_ignored_under_a_short_budget():
    """Pair 1 enters a chain that pays 1 a step, and costs 1,000 at step 150."""
    transitions = np.vstack([np.eye(151)[-1], np.eye(151)[1:]])
    mdp = build_mdp([2] + [1] * 149, transitions, [75] + [1] * 149 + [-1000])
    assert solve_mdp(mdp, FiniteHorizon(100), 30 * mdp.sweep_backup_count).pairs[0] == 1


def test_a_distant_time_limit_costs_few_steps_of_induction(monkeypatch):
    rng, step_counts = np.random.default_rng(0), []
    transitions = np.c_[0.99 * rng.dirichlet(np.ones(50), 100), np.full(100, 0.01)]
    mdp = build_mdp([2] * 50, transitions, rng.random(100))
    run_induction = backward_induction.run_backward_induction

    def count_steps(mdp, objective, *arguments, **options):
        step_counts.append(objective.max_steps)
        return run_induction(mdp, objective, *arguments, **options)

    monkeypatch.setattr(backward_induction, "run_backward_induction", count_steps)
    solution = solve_mdp(mdp, FiniteHorizon(100_000), 30 * mdp.sweep_backup_count)
    assert (solution.pairs == solve_mdp(mdp, Discounted(1)).pairs).all()
    assert 0 < sum(step_counts) < 500
