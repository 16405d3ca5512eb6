"""Time-dependent policies as strategies."""

from functools import cache

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mcx
from mcx.envs import Simulator, TabularEnv
from mcx.mdp.action_schedule import NO_ACTION, ActionSchedule

STATE_COUNT, HORIZON = 4, 5
ACTIONS = (0, 1, 2)
KINDS = ["table", "simulator", "stepped", "parallel"]


def is_legal(state, action):
    return state != 1 or action != 0


@cache
def make_env(kind):
    """The next state is uniform, and action a pays a. State 1 bars action 0."""
    if kind == "simulator":
        return Simulator(
            lambda rng: 0,
            lambda state, action, rng: (rng.integers(STATE_COUNT), action, False),
            states=STATE_COUNT,
            actions=len(ACTIONS),
            is_legal=is_legal,
        )
    states = range(STATE_COUNT)
    table = {
        s: {a: [(1 / STATE_COUNT, n, a, False) for n in states] for a in ACTIONS if is_legal(s, a)}
        for s in states
    }
    env = TabularEnv(table, [1.0, 0.0, 0.0, 0.0])
    return env if kind == "table" else gymnasium.Wrapper(env)


def get_options(kind):
    return {"max_steps": HORIZON, "seed": 0, "n_jobs": 2 if kind == "parallel" else None}


def make_policy(indices, actions=ACTIONS, dtype=np.int8):
    """The policy does not know state 3. Without its schedule, it would take action 1."""
    policy = mcx.Policy.from_table(range(3), ACTIONS, [[0, 1, 0]] * 3)
    indices = np.array(indices, dtype)
    policy._schedule = ActionSchedule(range(3), actions, indices, np.zeros(indices.shape))
    return policy


def list_expected_actions(policy, state, t):
    action = policy.best_action(state, t)
    if action is not None and is_legal(state, action):
        return [action]
    return ACTIONS if state == 3 else [1]


def compute_expected_value(policy, gamma):
    rewards = [
        [np.mean(list_expected_actions(policy, state, t)) for state in range(STATE_COUNT)]
        for t in range(HORIZON)
    ]
    return rewards[0][0] + sum(gamma**t * np.mean(rewards[t]) for t in range(1, HORIZON))


POLICY = make_policy([[2, 0, 0], [0, 0, 0], [2, 2, NO_ACTION], [0, 2, 0], [0, 0, 0]])


@pytest.mark.parametrize("kind", KINDS)
@given(
    st.lists(st.integers(NO_ACTION, 2), min_size=3 * HORIZON, max_size=3 * HORIZON),
    st.permutations(ACTIONS),
    st.sampled_from([np.int8, np.int16, np.int32]),
)
@settings(max_examples=8, deadline=None, derandomize=True)
def test_play_follows_the_schedule_or_else_acts_greedily(kind, indices, actions, dtype):
    policy = make_policy(np.reshape(indices, (HORIZON, 3)), actions, dtype)
    episodes = mcx.play(make_env(kind), policy, episodes=30, **get_options(kind))
    assert episodes.steps == 30 * HORIZON
    for episode in episodes:
        for t, (state, action, reward, probability) in enumerate(episode):
            expected = list_expected_actions(policy, state, t)
            assert reward == action in expected
            assert probability == pytest.approx(1 / len(expected))


@pytest.mark.parametrize("kind", KINDS)
def test_evaluation_alone_and_beside_stationary_strategies(kind):
    env, options = make_env(kind), get_options(kind) | {"episodes": 1_000, "gamma": 0.9}
    strategies = {"fixed": mcx.Deterministic(lambda _: 1), "timed": POLICY, "copy": POLICY}
    result = mcx.evaluate_many(env, strategies, **options)
    for estimate in result["timed"], mcx.evaluate(env, POLICY, **options):
        assert estimate.value == pytest.approx(compute_expected_value(POLICY, 0.9), abs=0.15)
    assert result["fixed"].value == pytest.approx((1 - 0.9**HORIZON) / 0.1)
    assert result.estimate_difference("timed", "copy").value == 0


@pytest.mark.parametrize("kind", KINDS[:3])
def test_step_index_restarts_with_the_chain(kind):
    options = get_options(kind) | {"total_steps": 10_000, "objective": "average"}
    value = mcx.evaluate(make_env(kind), POLICY, **options).value
    assert value == pytest.approx(compute_expected_value(POLICY, 1) / HORIZON, abs=0.03)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_thread_count_does_not_change_the_result(kind):
    env, options = make_env(kind), get_options(kind) | {"episodes": 50_000}
    first, second = (mcx.evaluate(env, POLICY, threads=k, **options) for k in (1, 3))
    assert first == second
    first, second = (mcx.play(env, POLICY, threads=k, **options) for k in (1, 3))
    assert np.array_equal(first.returns(), second.returns())


def test_solved_policy_has_its_computed_value():
    policy = mcx.solve("FrozenLake-v1", time_dependent=True, max_steps=20)
    result = mcx.evaluate("FrozenLake-v1", policy, episodes=10**6, max_steps=20, seed=0)
    assert result.value == pytest.approx(policy.best_value(0, 0), abs=0.0015)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("function", [mcx.play, mcx.evaluate])
def test_episode_must_not_outlast_the_horizon(kind, function):
    with pytest.raises(ValueError, match=r"at most 9, .*horizon=5"):
        function(make_env(kind), POLICY, episodes=3, **get_options(kind) | {"max_steps": 9})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "use",
    [
        lambda env, _: mcx.EpsilonGreedy(POLICY, 0.1),
        lambda env, options: mcx.train(env, behaviour=POLICY, episodes=9, **options),
        lambda env, options: mcx.train(
            env, mcx.OffPolicyPrediction(0.9, target=POLICY), episodes=9, **options
        ),
        lambda env, options: mcx.estimate(
            mcx.play(env, mcx.Uniform(), episodes=9, **options), POLICY, return_range=(0, 10)
        ),
    ],
)
def test_other_uses_are_refused(kind, use):
    with pytest.raises(ValueError, match=r"stationary policy, but policy\.horizon is 5"):
        use(make_env(kind), get_options(kind))
