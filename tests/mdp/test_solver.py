"""The solver and policy evaluation on ragged MDPs, against dense algebra and enumeration."""

import pickle
from itertools import pairwise, product

import numpy as np
import pytest

from mcx.mdp.average_reward import iterate_policies, iterate_relative_values
from mcx.mdp.backward_induction import compute_value_history
from mcx.mdp.objectives import Discounted, FiniteHorizon
from mcx.mdp.policy_evaluation import evaluate_policy
from mcx.mdp.solver import solve_mdp
from mcx.mdp.sparse_mdp import SparseMDP

STATE_OFFSETS = np.array([0, 1, 4, 6, 10])
PAIR_RANGES = [range(*bounds) for bounds in pairwise(STATE_OFFSETS)]


def build_mdp(seed):
    """Return an MDP with 1 to 4 pairs in a state, and its dense transitions [pair, next state]."""
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet(np.ones(5), size=10)  # the first outcome terminates
    mdp = SparseMDP(
        STATE_OFFSETS,
        np.arange(0, 51, 5),
        np.tile(np.arange(-1, 4, dtype=np.int32), 10),
        probabilities.ravel(),
        rng.normal(size=10),
        probabilities[:, 0].copy(),
        np.full(4, 0.25),
    )
    return mdp, probabilities[:, 1:]


def sum_rewards(matrix, rewards, step_count):
    return sum(np.linalg.matrix_power(matrix, step) @ rewards for step in range(step_count))


@pytest.mark.parametrize("max_backups", [np.inf, 10**6])
@pytest.mark.parametrize("gamma", [0, 0.9, 1])
@pytest.mark.parametrize("seed", range(3))
def test_discounted_solution_is_the_best_of_all_policies(seed, gamma, max_backups):
    mdp, transitions = build_mdp(seed)
    values = {
        pairs: np.linalg.solve(np.eye(4) - gamma * transitions[pairs, :], mdp.pair_reward[pairs,])
        for pairs in product(*PAIR_RANGES)
    }
    best = max(values, key=lambda pairs: values[pairs].sum())
    solution = solve_mdp(mdp, Discounted(gamma), max_backups)
    assert tuple(solution.pairs) == best
    assert solution.values == pytest.approx(values[best], abs=1e-9)
    assert solution.continuations == pytest.approx(gamma * transitions @ values[best], abs=1e-9)


@pytest.mark.parametrize("max_steps", [1, 3, 50])
@pytest.mark.parametrize("seed", range(3))
def test_finite_horizon_solution_is_near_the_best_stationary_policy(seed, max_steps):
    mdp, transitions = build_mdp(seed)
    scores = {
        pairs: sum_rewards(transitions[pairs, :], mdp.pair_reward[pairs,], max_steps).mean()
        for pairs in product(*PAIR_RANGES)
    }
    solution = solve_mdp(mdp, FiniteHorizon(max_steps))
    assert scores[tuple(solution.pairs)] == pytest.approx(max(scores.values()), abs=1e-3)


def test_value_history_matches_dense_backward_induction():
    mdp, transitions = build_mdp(0)
    expected = [np.zeros(4)]
    for _ in range(6):
        action_values = mdp.pair_reward + 0.9 * transitions @ expected[0]
        expected.insert(0, np.array([action_values[pairs].max() for pairs in PAIR_RANGES]))
    assert compute_value_history(mdp, FiniteHorizon(6, 0.9)) == pytest.approx(np.array(expected))


@pytest.mark.parametrize(
    ("objective", "step_count"),
    [(Discounted(0.9), 500), (FiniteHorizon(3, 0.9), 3), (FiniteHorizon(45, 0.9), 45)],
)
def test_a_stochastic_policy_is_evaluated(objective, step_count):
    mdp, transitions = build_mdp(0)
    policy = 1 / np.diff(STATE_OFFSETS)[mdp.pair_state]
    mixing = policy * (mdp.pair_state == np.arange(4)[:, None])
    expected = sum_rewards(0.9 * mixing @ transitions, mixing @ mdp.pair_reward, step_count)
    assert evaluate_policy(mdp.apply_policy(policy), objective)[0] == pytest.approx(expected, 1e-12)


def test_a_state_with_no_available_pair_has_the_lowest_value():
    mdp, _ = build_mdp(0)
    mdp = mdp.restrict_pairs(mdp.pair_state > 0)
    discounted = solve_mdp(mdp, Discounted(0.9), 10**6).values
    for values in discounted, compute_value_history(mdp, FiniteHorizon(400, 0.9))[0]:
        assert values[0] == pytest.approx(values[1:].min())
        assert values == pytest.approx(discounted)


def test_the_arrays_cannot_be_changed():
    with pytest.raises(ValueError, match="read-only"):
        build_mdp(0)[0].probability[0] = 1


def test_a_solved_mdp_pickles_without_its_compiled_view():
    mdp, _ = build_mdp(0)
    expected = solve_mdp(mdp, Discounted(0.9)).values
    assert solve_mdp(pickle.loads(pickle.dumps(mdp)), Discounted(0.9)).values == pytest.approx(
        expected
    )


@pytest.mark.parametrize("lowest_next_state", [0, -200], ids=["continuing", "terminating"])
@pytest.mark.parametrize("period", [1, 2])
def test_relative_values_of_a_large_ragged_mdp_match_policy_iteration(lowest_next_state, period):
    rng, state_count = np.random.default_rng(0), 1200
    state_offsets = np.append(0, rng.integers(1, 5, state_count).cumsum())
    lengths = rng.integers(3, 8, state_offsets[-1])
    pair = np.arange(len(lengths)).repeat(lengths)
    state = np.arange(state_count).repeat(np.diff(state_offsets))[pair]
    next_state = rng.integers(lowest_next_state, state_count, len(pair)) // period * period
    next_state = np.maximum(next_state + (state + 1) % period, -1).astype(np.int32)
    weights = rng.random(len(pair))
    weights /= np.bincount(pair, weights)[pair]
    mdp = SparseMDP(
        state_offsets,
        np.append(0, lengths.cumsum()),
        next_state,
        weights,
        rng.normal(size=len(lengths)),
        np.bincount(pair, weights * (next_state < 0)),
        rng.dirichlet(np.ones(state_count)),
    )
    actual, is_optimal = iterate_relative_values(mdp)
    *_, expected = iterate_policies(mdp, state_offsets[:-1])
    assert is_optimal
    np.testing.assert_array_equal(actual.pairs, expected.pairs)
    np.testing.assert_allclose(actual.gains, expected.gains, rtol=1e-9)
    np.testing.assert_allclose(actual.values, expected.values, atol=1e-8)
