"""solve and exact_value under a time limit and for average reward."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from scipy import sparse

import mcx
from mcx.envs import TabularEnv

SALE = {0: {"low": [(1, 1, 5, True)], "high": [(0.1, 1, 10, True), (0.9, 0, 0, False)]}, 1: {}}
MACHINE = {
    "worn": {"run": [(1, "worn", 1, False)], "repair": [(1, "new", -2, False)]},
    "new": {"run": [(0.5, "new", 5, False), (0.5, "worn", 5, False)]},
}


def test_a_deadline_applies_unless_gamma_is_given():
    env = TimeLimit(TabularEnv(SALE, 0), 3)
    policy = mcx.solve(env)
    assert (policy.best_action(0), policy.best_value(0), policy.horizon) == ("low", 5, None)
    assert mcx.solve(env, 1.0).best_value(0) == pytest.approx(10)
    assert mcx.solve(env.unwrapped, 1.0, max_steps=20).best_value(0) == pytest.approx(
        10 * (1 - 0.9**20)
    )


@pytest.mark.parametrize(("gamma", "optimum"), [(None, 5.95), (0.9, 1 + 0.81 * (1 + 0.81 * 5))])
def test_a_time_dependent_policy_lowers_its_price_at_the_deadline(gamma, optimum):
    env = TimeLimit(TabularEnv(SALE, 0), 3)
    policy = mcx.solve(env, gamma, time_dependent=True)
    assert [policy.best_action(0, t) for t in range(policy.horizon)] == ["high", "high", "low"]
    assert policy.best_value(0, 0) == pytest.approx(optimum)
    assert mcx.exact_value(env, policy, gamma) == pytest.approx(optimum)
    assert mcx.exact_value(env, policy, max_steps=2) == pytest.approx(1.9)
    assert mcx.exact_value(env.unwrapped, policy) == pytest.approx(5.95)
    assert mcx.exact_value(env, policy, objective="average") == pytest.approx(5.95 / 2.71)


def test_an_episode_may_not_outlast_a_schedule():
    env = TabularEnv(MACHINE, "worn")
    policy = mcx.solve(env, max_steps=4, time_dependent=True)
    assert mcx.exact_value(env, policy, max_steps=4) == policy.best_value("worn", 0)
    with pytest.raises(ValueError, match="horizon=4"):
        mcx.exact_value(env, policy, max_steps=5)


def test_a_schedule_falls_back_where_it_has_no_legal_action():
    policy = mcx.solve(TabularEnv(SALE, 0), max_steps=3, time_dependent=True)
    unknown = {"low": [(1, 0, 1, False)], "high": [(1, 0, 3, False)]}
    env = TabularEnv({"new": unknown, 0: {"high": SALE[0]["high"]}, 1: {}}, "new")
    assert mcx.exact_value(env, policy, max_steps=3) == pytest.approx(2 + 1.9)


@pytest.mark.parametrize("name", ["FrozenLake-v1", "FrozenLake8x8-v1"])
def test_each_objective_beats_the_more_restricted_one(name):
    policies = mcx.solve(name, 0.99), mcx.solve(name), mcx.solve(name, time_dependent=True)
    discounted, stationary, timed = (mcx.exact_value(name, policy) for policy in policies)
    assert discounted <= stationary < timed
    assert policies[1].best_value(0) == pytest.approx(stationary)
    assert policies[2].best_value(0, 0) == pytest.approx(timed)


@pytest.mark.parametrize("name", ["Taxi-v4", "Blackjack-v1"])
def test_an_irrelevant_time_limit_changes_no_value(name):
    env = gym.make(name, max_episode_steps=200)
    policy, expected = mcx.solve(env), mcx.solve(env, 1.0)
    assert all(policy.actions(state) == expected.actions(state) for state in expected.states())


def test_a_continuing_task_needs_a_limit_or_the_average_objective():
    env = TabularEnv(MACHINE, "worn")
    with pytest.raises(ValueError, match='objective="average"'):
        mcx.solve(env)
    assert mcx.exact_value(env, mcx.solve(env, max_steps=4), max_steps=4) == -2 + 5 + 1.5 + 3.25
    policy = mcx.solve(env, objective="average")
    assert mcx.exact_value(env, policy, objective="average") == pytest.approx(8 / 3)
    assert policy.actions("worn") == pytest.approx({"run": 1 - 8 / 3, "repair": 0}, abs=1e-8)
    assert policy.best_value("new") == pytest.approx(2 + 8 / 3)


@pytest.mark.parametrize("max_steps", [None, 7])
def test_evaluate_converges_to_the_exact_average_reward(max_steps):
    env, options = gym.make("Taxi-v4").unwrapped, {"objective": "average", "max_steps": max_steps}
    strategy = mcx.EpsilonGreedy(mcx.solve(env), 0.2)
    estimate = mcx.evaluate(env, strategy, total_steps=10**6, seed=0, confidence=0.999, **options)
    assert estimate.low < mcx.exact_value(env, strategy, **options) < estimate.high
    assert estimate.high - estimate.low < 0.05


@pytest.mark.parametrize("load", [0.5, 0.99, 2])
def test_a_long_queue_has_its_closed_form_mean(load):
    states = np.arange(3000)
    successors = np.c_[np.minimum(states + 1, states[-1]), np.maximum(states - 1, 0)]
    entries = np.tile([load, 1], len(states)) / (1 + load), (states.repeat(2), successors.ravel())
    env = TabularEnv.from_arrays(sparse.csr_array(entries), -1.0 * states[:, None], 0)
    weights = np.exp(np.log(load) * (states - states[-1] * (load > 1)))
    gain = -(weights @ states) / weights.sum()
    policy = mcx.solve(env, objective="average")
    assert mcx.exact_value(env, policy, objective="average") == pytest.approx(gain, rel=1e-9)
    assert policy.best_value(1) * load / (1 + load) == pytest.approx(gain, rel=1e-6)


def test_a_large_table_satisfies_both_bellman_equations():
    rng, state_count, horizon = np.random.default_rng(0), 500, 120
    transitions = rng.dirichlet(np.full(state_count, 0.005), (state_count, 3))
    rewards = rng.normal(size=(state_count, 3))
    env = TabularEnv.from_arrays(transitions, rewards, 0)
    policy, values = mcx.solve(env, max_steps=horizon, time_dependent=True), np.zeros(state_count)
    for t in reversed(range(horizon)):
        action_values = rewards + transitions @ values
        values = action_values.max(axis=1)
        assert list(policy.to_dict(t).values()) == action_values.argmax(axis=1).tolist()
    assert [policy.best_value(state, 0) for state in range(state_count)] == pytest.approx(
        values, 1e-12
    )
    policy = mcx.solve(env, objective="average")
    assert list(map(policy.best_value, range(state_count))) == pytest.approx(
        values - values[0], abs=1e-8
    )


@pytest.mark.parametrize(
    "options",
    [{"objective": "average"}, {"max_steps": 2}, {"max_steps": 99, "time_dependent": True}],
)
def test_hidden_states_are_refused_where_they_matter(options):
    with pytest.raises(ValueError, match=r"hides \d+ states"):
        mcx.solve("Blackjack-v1", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_dependent": True}, "max_steps=None"),
        ({"time_dependent": True, "max_steps": 10**12}, "134,217,728 .* 1,000,000,000,000 times 2"),
        ({"objective": "average", "gamma": 0.9}, "gamma=0.9"),
    ],
)
def test_invalid_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        mcx.solve(TabularEnv(MACHINE, "worn"), **options)


def test_a_reward_beyond_a_long_chain_gives_the_optimal_gain():
    states = np.arange(2000)
    left, right = np.maximum(states - 1, 0), np.minimum(states + 1, states[-1])
    successors = np.c_[left, left, left, left, states, right].ravel()
    pairs = np.arange(2 * len(states)).repeat(3)
    entries = np.tile([0.05, 0.6, 0.35], 2 * len(states)), (pairs, successors)
    rewards = np.zeros((len(states), 2))
    rewards[0, 0], rewards[-1, 1] = 0.005, 1
    env = TabularEnv.from_arrays(sparse.csr_array(entries), rewards, 0)
    policy = mcx.solve(env, objective="average")
    assert mcx.exact_value(env, policy, objective="average") == pytest.approx(1 - 0.05 / 0.35)
