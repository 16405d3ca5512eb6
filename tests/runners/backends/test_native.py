"""The engine's sampling paths, each checked against exact values of random tables."""

import gymnasium
import numpy as np
import pytest

import mcx
from mcx._core.common import list_instruction_sets, use_instruction_set

STATES, ACTIONS = 5, 3


def make_table(seed, *, acyclic, step_reward=0.0):
    """Return a random table whose returns the engine can count, with its arrays.

    Outcomes STATES and STATES + 1 terminate.
    """
    rng = np.random.default_rng(seed)
    probabilities = rng.random((STATES, ACTIONS, STATES + 2))
    if acyclic:
        probabilities *= np.arange(STATES + 2) > np.arange(STATES)[:, None, None]
    probabilities /= probabilities.sum(axis=2, keepdims=True)
    rewards = np.r_[np.full(STATES, step_reward), 3.0, -1.0]
    table = [
        [[(p, k % STATES, rewards[k], k >= STATES) for k, p in enumerate(row)] for row in rows]
        for rows in probabilities
    ]
    return mcx.envs.TabularEnv(table, [0.5, 0.3, 0.2, 0, 0]), probabilities, rewards


def compute_q(probabilities, rewards, strategy, gamma):
    transitions = np.einsum("sat,tb->satb", probabilities[:, :, :STATES], strategy)
    system = np.eye(strategy.size) - gamma * transitions.reshape(strategy.size, -1)
    return np.linalg.solve(system, (probabilities @ rewards).ravel()).reshape(strategy.shape)


def read_table(function):
    return np.array([[function(s, a) for a in range(ACTIONS)] for s in range(STATES)])


@pytest.mark.parametrize("acyclic", [False, True])
@pytest.mark.parametrize(("gamma", "step_reward"), [(1.0, 0.0), (0.8, 0.0), (1.0, -0.5)])
def test_counted_returns_match_the_exact_values(acyclic, gamma, step_reward):
    env, *arrays = make_table(0, acyclic=acyclic, step_reward=step_reward)
    strategy = np.random.default_rng(1).dirichlet([3] * ACTIONS, STATES)
    options = {"behaviour": strategy, "episodes": 1_000_000, "max_steps": 200, "seed": 0}
    run = mcx.train(env, mcx.MonteCarlo(gamma), **options)
    errors = read_table(run.policy.value) - compute_q(*arrays, strategy, gamma)
    scores = errors / read_table(run.policy.standard_error)
    assert np.abs(scores).max() < 4
    assert 0.4 < scores.std() < 1.8
    assert run.episodes == 1_000_000
    assert run.history.mean_return.mean() == pytest.approx(mcx.exact_value(env, strategy), abs=0.01)
    steps = compute_q(arrays[0], np.ones(STATES + 2), strategy, 1)
    assert run.steps / 1e6 == pytest.approx(env.model.start @ (steps * strategy).sum(1), rel=0.005)


@pytest.mark.parametrize("epsilon", [1.0, mcx.Linear(1, 0.999999)])
@pytest.mark.parametrize("max_steps", [1, 3, 14, 200])
def test_first_visits_and_truncations_are_counted_as_by_the_learner(max_steps, epsilon):
    env, *_ = make_table(2, acyclic=False)
    learner, expected = mcx.MonteCarlo(0.9, truncation="terminal"), mcx.Policy()
    options = {"episodes": 400_000, "max_steps": max_steps, "seed": 0}
    log = mcx.play(env, mcx.Uniform(), **options)
    learner(log, expected)
    run = mcx.train(env, learner, epsilon=epsilon, **options)
    assert read_table(run.policy.visits) == pytest.approx(read_table(expected.visits), rel=0.04)
    assert read_table(run.policy.value) == pytest.approx(read_table(expected.value), abs=0.04)
    assert run.truncated == pytest.approx((~log.terminated).sum(), rel=0.1, abs=5)
    assert run.steps == pytest.approx(log.steps, rel=0.01)


def test_counted_importance_weights_match_the_exact_values():
    env, *arrays = make_table(3, acyclic=True, step_reward=-0.5)
    target = np.eye(ACTIONS)[[0, 2, 1, 1, 0]]
    learner = mcx.OffPolicyPrediction(0.9, target, mcx.Uniform())
    policy = mcx.train(env, learner, episodes=2_000_000, seed=0).policy
    expected = compute_q(*arrays, target, 0.9)
    assert read_table(policy.value) == pytest.approx(expected, abs=0.03)
    state_values = [policy.state_value(state) for state in range(STATES)]
    assert state_values == pytest.approx((expected * target).sum(axis=1), abs=0.03)


@pytest.mark.parametrize("learner", [mcx.MonteCarlo(0.9), mcx.OffPolicyMonteCarlo(0.9)])
def test_counting_gives_the_same_bits_on_any_threads_and_instructions(learner):
    env, results = make_table(4, acyclic=False)[0], set()
    options = {"episodes": 2_000_000, "max_steps": 30, "checkpoints": [], "seed": 0}
    for threads, name in enumerate(list_instruction_sets(), 1):
        use_instruction_set(name)  # the last one is the default
        run = mcx.train(env, learner, threads=threads, **options)
        results.add((read_table(run.policy.value).tobytes(), run.steps))
    assert len(results) == 1


@pytest.mark.parametrize("total_steps", [1, 77, 5_000, 3_000_001])
@pytest.mark.parametrize("max_steps", [7, 100_000])
def test_a_step_budget_is_exceeded_by_less_than_one_episode(total_steps, max_steps):
    env = gymnasium.wrappers.TimeLimit(make_table(5, acyclic=False)[0], max_steps)
    run = mcx.train(env, mcx.MonteCarlo(), total_steps=total_steps, seed=0)
    assert total_steps <= run.steps < total_steps + min(max_steps, 60)
