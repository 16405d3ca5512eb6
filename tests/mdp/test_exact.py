"""solve and exact_value, against published values, closed forms and brute force."""

import subprocess
import sys
from itertools import product

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import mcx
from mcx.envs import TabularEnv

FIRST_ACTION = mcx.Deterministic(lambda state: 0)


def move_to(state, reward=0):
    return [(1, state, reward, False)]


def terminate(reward=0):
    return [(1, 0, reward, True)]


def build_sparse_env(successors, probabilities, rewards, terminal):
    """successors[state, action, outcome], starting from state 0."""
    state_count, action_count, outcomes = successors.shape
    pairs = np.arange(state_count * action_count).repeat(outcomes)
    entries = np.broadcast_to(probabilities, successors.shape).ravel(), (pairs, successors.ravel())
    transitions = sparse.csr_array(entries, shape=(state_count * action_count, state_count))
    return TabularEnv.from_arrays(transitions, rewards, 0, terminal)


def build_chain(state_count):
    """Return the successors of a chain: [left, right] for action 0, and the reverse for 1."""
    states = np.arange(state_count)
    left, right = np.maximum(states - 1, 0), np.minimum(states + 1, state_count - 1)
    return np.stack([np.stack([left, right], 1), np.stack([right, left], 1)], 1)


@pytest.mark.parametrize(
    ("name", "discounted", "undiscounted"),
    [
        ("FrozenLake-v1", 0.542026, 0.823529),
        ("FrozenLake8x8-v1", 0.414640, 1),
        ("CliffWalking-v1", -12.247898, -13),
        ("CliffWalkingSlippery-v1", -46.352672, -64.709176),
        ("Taxi-v4", 6.327464, 7.93),
    ],
)
def test_known_optima(name, discounted, undiscounted):
    env = gym.make(name).unwrapped
    for gamma, optimum in [(0.99, discounted), (1.0, undiscounted)]:
        policy = mcx.solve(name, gamma)
        values = [policy.best_value(state) for state in env.P]
        assert env.initial_state_distrib @ values == pytest.approx(optimum, abs=1e-6)
        for strategy in (policy, mcx.Deterministic(policy.best_action)):
            assert mcx.exact_value(env, strategy, gamma) == pytest.approx(optimum, abs=1e-6)


@pytest.mark.parametrize(
    ("rules", "optimum"),
    [
        ({}, -0.043113),
        ({"natural": True}, -0.043113),
        ({"sab": False}, -0.046556),
        ({"sab": False, "natural": True}, -0.025729),
    ],
)
def test_gymnasiums_blackjack(rules, optimum):
    env = gym.make("Blackjack-v1", **rules)
    assert mcx.exact_value(env, mcx.solve(env)) == pytest.approx(optimum, abs=1e-6)


def test_hidden_states_are_weighted_by_visits():
    policy = mcx.solve("Blackjack-v1")
    episodes = mcx.play("Blackjack-v1", policy, episodes=300_000, seed=0)
    estimated = mcx.Policy()
    mcx.MonteCarloPrediction()(episodes, estimated)
    state = (21, 10, 1)
    assert estimated.value(state, 0) == pytest.approx(
        policy.value(state, 0), abs=4 * estimated.standard_error(state, 0)
    )


def test_exact_value_applies_the_time_limit():
    policy = mcx.solve("FrozenLake-v1", 0.99)
    assert mcx.exact_value("FrozenLake-v1", policy) == pytest.approx(0.740165, abs=1e-6)
    assert mcx.exact_value("FrozenLake-v1", policy, max_steps=5) == 0
    assert mcx.exact_value("FrozenLake-v1", policy, max_steps=999) == mcx.exact_value(
        "FrozenLake-v1", policy
    )
    unlimited = gym.make("FrozenLake-v1").unwrapped
    assert mcx.exact_value(unlimited, policy, max_steps=10**15) == pytest.approx(14 / 17)
    assert mcx.exact_value("CliffWalking-v1", FIRST_ACTION, max_steps=10**9 + 7) == -(10**9 + 7)


def test_a_huge_limit_on_a_large_table():
    env = build_sparse_env(build_chain(1000), [0.1, 0.9], -np.ones((1000, 2)), [999])
    assert mcx.exact_value(env, FIRST_ACTION, max_steps=10**15) == pytest.approx(
        mcx.exact_value(env, FIRST_ACTION)
    )


def test_ties_go_to_the_fewest_expected_steps():
    env = gym.make("FrozenLake-v1", is_slippery=False)
    policy = mcx.solve(env)
    assert mcx.exact_value(env, policy, max_steps=6) == 1
    assert list(policy.actions(0).values()) == pytest.approx([1] * 4, abs=1e-15)
    for state in range(16):
        assert list(policy.actions(state).values()).count(policy.best_value(state)) == 1
    slow, fast = ([(p, 0, 1, True), (1 - p, 0, 0, False)] for p in (0.25, 0.5))
    assert mcx.solve(TabularEnv([[slow, fast]], 0)).best_action(0) == 1


def test_zero_reward_loop_has_value_zero():
    env = TabularEnv([[move_to(1, 3)], [terminate(-1), move_to(1)]], 0)
    policy = mcx.solve(env)
    assert (policy.best_value(0), policy.best_action(1), mcx.exact_value(env, policy)) == (3, 1, 3)
    assert mcx.solve(TabularEnv([[move_to(0), terminate()]], 0)).best_action(0) == 1
    fair_bet = [(0.25, 0, 0.3, False), (0.75, 0, -0.1, False)]
    assert mcx.exact_value(TabularEnv([[fair_bet]], 0), FIRST_ACTION) == 0


def test_avoidable_negative_loop():
    env = TabularEnv([[move_to(1, 100), terminate(-5)], [move_to(1, -1)]], 0)
    assert mcx.exact_value(env, mcx.solve(env)) == -5
    with pytest.raises(ValueError, match=r"no finite value.*state 1"):
        mcx.exact_value(env, FIRST_ACTION)


@pytest.mark.parametrize(
    "table",
    [
        [[move_to(0, -1)]],
        [[terminate(1e6), move_to(0, 1e-3)]],
        [[terminate(), move_to(1)], [move_to(1, 1)]],
        [[terminate(), move_to(1, 2)], [move_to(0, -1)]],
        [[move_to(1, 1)], [move_to(0, -1)]],
    ],
)
def test_no_finite_optimum(table):
    with pytest.raises(ValueError, match="no finite value"):
        mcx.solve(TabularEnv(table, 0))
    assert mcx.solve(TabularEnv(table, 0), 0.5).best_action(0) is not None


def test_large_penalty_does_not_mask_a_small_advantage():
    env = TabularEnv(
        [[terminate(-1e15), terminate(1e-9), move_to(1)], [terminate(), terminate(2e-9)]], 0
    )
    assert mcx.exact_value(env, mcx.solve(env)) == 2e-9


def test_exponentially_long_episodes():
    # Against a drift of 3 to 1, the step from k to k + 1 takes 2 * (3 ** (k + 1) - 1) on average.
    env = build_sparse_env(build_chain(100), [0.75, 0.25], np.ones((100, 2)), [99])
    expected = sum(2 * (3 ** (k + 1) - 1) for k in range(99))
    assert mcx.exact_value(env, FIRST_ACTION) == pytest.approx(expected, rel=1e-12)
    with pytest.raises(ValueError, match="so long"):
        mcx.exact_value(
            build_sparse_env(build_chain(900), [0.75, 0.25], np.ones((900, 2)), [899]), FIRST_ACTION
        )


def test_rare_termination_in_a_random_graph():
    successors = np.random.default_rng(0).integers(4999, size=(5000, 1, 5))
    successors[:, :, 0] = 4999
    env = build_sparse_env(successors, [1e-11] + [(1 - 1e-11) / 4] * 4, np.ones((5000, 1)), [4999])
    assert mcx.exact_value(env, FIRST_ACTION) == pytest.approx(1e11, rel=1e-9)


def test_long_chain_with_an_exit_at_every_state():
    state_count = 100_000
    successors = np.concatenate(
        [build_chain(state_count), np.full((state_count, 1, 2), state_count - 1)], axis=1
    )
    rewards = (successors == state_count - 1) @ [0.7, 0.3]
    rewards[:, 2] = 0.01
    env = build_sparse_env(successors, [0.7, 0.3], rewards, [state_count - 1])
    assert mcx.solve(env).best_value(0) == pytest.approx(1)


@pytest.mark.parametrize("gamma", [0.99, 1.0])
@pytest.mark.parametrize("graph", ["grid", "random"])
def test_large_tables_satisfy_the_bellman_equation(graph, gamma):
    rng, side = np.random.default_rng(0), 100
    state_count = side**2
    if graph == "grid":
        steps = rng.choice([-1, 1, -side, side], size=(state_count, 4, 3))
        steps[:, 0, 0] = 1
        successors = np.clip(np.arange(state_count)[:, None, None] + steps, 0, state_count - 1)
    else:
        successors = rng.integers(state_count, size=(state_count, 4, 3))
    rewards = -rng.random((state_count, 4))
    env = build_sparse_env(successors, 1 / 3, rewards, [state_count - 1])
    policy = mcx.solve(env, gamma)
    values = np.array([policy.best_value(state) for state in range(state_count)])
    backed_up = (rewards + gamma * values[successors].mean(axis=2)).max(axis=1)
    np.testing.assert_allclose(values[:-1], backed_up[:-1], rtol=1e-10)
    assert mcx.exact_value(env, policy, gamma) == pytest.approx(values[0], rel=1e-9)


@pytest.mark.parametrize("gamma", [0.5, 0.99, 0.9999, 1 - 1e-7])
@pytest.mark.parametrize("offset", [0, -1e6])
def test_values_match_a_dense_solve_at_any_horizon(gamma, offset):
    rng = np.random.default_rng(0)
    transitions = rng.dirichlet(np.full(40, 0.05), size=(40, 3))
    rewards = rng.random((40, 3)) + offset
    policy = mcx.solve(TabularEnv.from_arrays(transitions, rewards, 0), gamma)
    pairs = np.arange(40), [policy.best_action(state) for state in range(40)]
    values = np.linalg.solve(np.eye(40) - gamma * transitions[pairs], rewards[pairs])
    reported = [policy.best_value(state) for state in range(40)]
    np.testing.assert_allclose(reported, values, rtol=1e-14 / (1 - gamma))
    advantages = rewards + gamma * transitions @ values - values[:, None]
    assert advantages.max() <= 1e-11 * np.abs(values).max()


def test_long_chain_with_a_small_near_reward_and_a_large_far_one():
    rewards = np.zeros((5000, 2))
    rewards[0, 0], rewards[-1, 1] = 0.005, 1
    env = build_sparse_env(build_chain(5000), [0.7, 0.3], rewards, [])
    policy = mcx.solve(env, 0.9999)
    always_right = mcx.exact_value(env, mcx.Deterministic(lambda state: 1), 0.9999)
    assert policy.best_value(0) == pytest.approx(always_right)


def test_tiny_values_keep_their_relative_accuracy():
    successors = build_chain(300)[:, :, :1]
    env = build_sparse_env(successors, 1.0, (successors[:, :, 0] == 299) * 1.0, [299])
    policy = mcx.solve(env, 0.5)
    assert (policy.best_action(0), policy.best_value(0)) == (1, 0.5**298)


@st.composite
def draw_small_table(draw):
    state_count = draw(st.integers(1, 4))
    rewards = st.sampled_from([0, 0, 0, -1, -1, -2, 1])
    outcome = st.tuples(
        st.integers(0, state_count - 1), rewards, st.sampled_from([False] * 3 + [True])
    )
    pair = st.lists(outcome, min_size=1, max_size=2).map(
        lambda outcomes: [(1 / len(outcomes), *rest) for rest in outcomes]
    )
    return draw(
        st.lists(st.lists(pair, min_size=1, max_size=3), min_size=state_count, max_size=state_count)
    )


def evaluate_by_matrix_power(table, actions, gamma):
    """Return a policy's values, NaN where rewards never stop, and its largest mean reward."""
    state_count = len(table)
    step = np.zeros((state_count + 1, state_count + 1))
    step[state_count, state_count] = 1
    for state, action in enumerate(actions):
        for probability, successor, reward, terminated in table[state][action]:
            step[state, successor] += gamma * probability * (not terminated)
            step[state, state_count] += probability * reward
    matrix, rewards = step[:state_count, :state_count], step[:state_count, state_count]
    limit_matrix = np.linalg.matrix_power((matrix + np.eye(state_count)) / 2, 2**14)
    values = np.linalg.matrix_power(step, 2**14)[:state_count, state_count]
    return np.where(limit_matrix @ abs(rewards) < 1e-9, values, np.nan), (
        limit_matrix @ rewards
    ).max()


@settings(derandomize=True, deadline=None, max_examples=300)
@given(draw_small_table(), st.sampled_from([0.0, 0.9, 0.99, 1.0, 1.0, 1.0]))
def test_solve_matches_the_best_of_all_policies(table, gamma):
    runs = [
        evaluate_by_matrix_power(table, c, gamma)
        for c in product(*(range(len(row)) for row in table))
    ]
    best = np.fmax.reduce([values for values, _ in runs])
    env = TabularEnv(table, 0)
    if np.isnan(best[0]) or max(gain for _, gain in runs) > 1e-9:
        with pytest.raises(ValueError, match="no finite value"):
            mcx.solve(env, gamma)
        return
    policy, finite = mcx.solve(env, gamma), ~np.isnan(best)
    states = range(len(table))
    attained, _ = evaluate_by_matrix_power(table, map(policy.best_action, states), gamma)
    reported = np.array([policy.best_value(state) for state in states])
    assert attained[finite] == pytest.approx(best[finite], abs=1e-9)
    assert reported[finite] == pytest.approx(best[finite], abs=1e-9)
    assert mcx.exact_value(env, policy, gamma) == pytest.approx(best[0], abs=1e-9)


def test_short_horizons_do_not_import_scipy():
    code = "import sys, mcx; mcx.solve('Taxi-v4', 0.99); assert 'scipy' not in sys.modules"
    subprocess.run([sys.executable, "-P", "-c", code], check=True)
