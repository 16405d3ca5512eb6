"""Sarsa and Q-learning against hand values, the book's loops written out, and Example 6.6."""

from collections import defaultdict

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mcx
from mcx.envs import TabularEnv

both_learners = pytest.mark.parametrize("learner_type", [mcx.Sarsa, mcx.QLearning])
both_backends = pytest.mark.parametrize(
    "wrap", [lambda env: env, gymnasium.Wrapper], ids=["native", "stepped"]
)
step_lists = st.lists(
    st.tuples(st.integers(0, 3), st.integers(0, 2), st.integers(-5, 5)), min_size=1, max_size=12
)


def make_deterministic_table(seed):
    """Moves may loop, so values change within an episode and the next action depends on them."""
    generator = np.random.default_rng(seed)
    moves, costs = generator.integers(0, 8, (8, 3)), generator.uniform(1, 2, (8, 3))
    moves[:, 0] = np.minimum(np.arange(8) + 1, 7)
    return {
        s: {a: [(1, int(moves[s, a]), -costs[s, a], moves[s, a] == 7)] for a in range(3)}
        for s in range(8)
    }


@pytest.mark.parametrize(("learner_type", "expected"), [(mcx.Sarsa, -0.5), (mcx.QLearning, 1.5)])
def test_the_target_follows_the_next_or_the_best_action(learner_type, expected):
    policy = mcx.Policy.from_table(["s", "t"], ["a", "b"], [[0, 0], [4, -4]])
    learner_type(gamma=0.5, alpha=0.5)([("s", "a", 1), ("t", "b", 2)], policy)
    assert policy.value("s", "a") == expected  # before Q(t, b) has moved
    assert policy.value("t", "b") == -1


@both_learners
@settings(derandomize=True, deadline=None)
@given(episodes=st.lists(step_lists, min_size=1, max_size=5))
def test_calls_and_batches_match_the_definition(learner_type, episodes):
    q = defaultdict(float)
    for steps in episodes:
        for (state, action, reward), following in zip(steps, [*steps[1:], None], strict=True):
            if following is not None:
                actions = range(3) if learner_type is mcx.QLearning else [following[1]]
                reward += 0.9 * max(q[following[0], a] for a in actions)
            q[state, action] += 0.3 * (reward - q[state, action])
    expected = np.array([[q[s, a] for a in range(3)] for s in range(4)])
    learner, by_call, by_batch = learner_type(0.9, 0.3), mcx.Policy(3), mcx.Policy(3)
    for steps in episodes:
        learner(steps, by_call)
    learner(mcx.Episodes(episodes), by_batch)
    assert by_call.values(range(4), range(3)) == pytest.approx(expected, abs=1e-12)
    assert by_batch.values(range(4), range(3)) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("as_batch", [False, True])
@pytest.mark.parametrize(
    ("actions", "next_mask", "expected"),
    [
        (None, None, 5),
        ("abc", [1, 0, 0], -3),  # b is illegal
        ("abc", [1, 0, 1], 0),  # c is untried
        (None, [1, 0, 1], 0),
    ],
)
def test_the_maximum_is_over_the_legal_actions(actions, next_mask, expected, as_batch):
    policy = mcx.Policy(actions and list(actions))
    policy.update("t", "a", -3)
    policy.update("t", "b", 5)
    masks = next_mask and mcx.ActionMasks(list("abc"), [[1, 1, 1], next_mask])
    episode = mcx.Episode([("s", "a", 0), ("t", "a", 0)], action_masks=masks)
    mcx.QLearning(alpha=1)(mcx.Episodes([episode]) if as_batch else episode, policy)
    assert policy.value("s", "a") == expected


def test_an_undeclared_action_of_another_state_is_not_an_option():
    policy, learner = mcx.Policy(), mcx.QLearning(alpha=1)
    for _ in range(2):
        learner([("home", "walk", -1), ("park", "rest", -2)], policy)
    assert policy.value("home", "walk") == -3


@both_learners
@both_backends
@pytest.mark.parametrize(("truncation", "value"), [("bootstrap", 2), ("terminal", 1), ("skip", 0)])
def test_truncation(learner_type, wrap, truncation, value):
    endless, learner = TabularEnv({0: {0: [(1, 0, 1, False)]}}, 0), learner_type(0.5, 0.5)
    learner.truncation = truncation
    run = mcx.train(wrap(endless), learner, episodes=200, max_steps=1, seed=0)
    called = mcx.Policy()
    learner(mcx.Episodes([mcx.Episode([(0, 0, 1)], False, 0)] * 200), called)
    assert run.policy.value(0, 0) == called.value(0, 0) == pytest.approx(value)


@both_learners
@both_backends
@pytest.mark.parametrize("seed", range(4))
def test_greedy_training_is_the_loop_of_the_book(learner_type, wrap, seed):
    table, q = make_deterministic_table(seed), np.random.default_rng(seed).random((8, 3))
    policy = mcx.Policy.from_table(range(8), range(3), q)
    env, learner = wrap(TabularEnv(table, 0)), learner_type(0.9, 0.3)
    run = mcx.train(env, learner, policy, episodes=30, epsilon=0)
    step_count = 0
    for _ in range(30):
        state, action, terminated = 0, q[0].argmax(), False
        while not terminated:
            _, next_state, reward, terminated = table[state][action][0]
            next_action = q[next_state].argmax()
            target = reward + (0 if terminated else 0.9 * q[next_state, next_action])
            q[state, action] += 0.3 * (target - q[state, action])
            if learner_type is mcx.QLearning:  # it selects after the update
                next_action = q[next_state].argmax()
            state, action, step_count = next_state, next_action, step_count + 1
    assert (run.steps, run.native) == (step_count, wrap is not gymnasium.Wrapper)
    assert policy.values(range(7), range(3)) == pytest.approx(q[:7], abs=1e-12)


@pytest.mark.parametrize(
    "arguments",
    [{}, {"behaviour": mcx.Uniform()}, {"improve_every": 10}, {"exploring_starts": True}],
)
def test_q_learning_converges_to_the_optimal_values(arguments):
    env = TabularEnv(make_deterministic_table(0), 0)
    arguments = arguments if "behaviour" in arguments else arguments | {"epsilon": 0.8}
    policy = mcx.train(env, mcx.QLearning(0.9, 0.5), episodes=20_000, seed=0, **arguments).policy
    pairs = policy.states(), range(3)
    assert policy.values(*pairs) == pytest.approx(mcx.solve(env, 0.9).values(*pairs), abs=1e-6)


@both_learners
@both_backends
def test_training_takes_only_legal_actions(learner_type, wrap):
    table = {0: {0: [(1, 1, -1, False)]}, 1: {1: [(1, 1, -2, True)]}}
    run = mcx.train(wrap(TabularEnv(table, 0)), learner_type(alpha=1), episodes=5, epsilon=1)
    assert (run.policy.actions(0), run.policy.actions(1)) == ({0: -3}, {1: -2})


@both_backends
def test_example_6_6(wrap):
    """Q-learning finds the shortest path, and Sarsa earns more while exploring."""
    env, arguments = wrap(gymnasium.make("CliffWalking-v1")), {"episodes": 500, "seed": 0}
    settings = {"sarsa": {"learner": mcx.Sarsa(1, 0.5)}, "q": {"learner": mcx.QLearning(1, 0.5)}}
    runs = mcx.train_many(env, settings, runs=5, **arguments)
    returns = {name: np.mean([r.history.mean_return[20:] for r in runs[name]]) for name in runs}
    assert returns == pytest.approx({"sarsa": -27, "q": -50}, abs=6)
    assert {mcx.exact_value("CliffWalking-v1", run.policy) for run in runs["q"]} == {-13}
