"""In `train`, each learner converges to the exact value or raises, on every backend."""

import math

import gymnasium
import numpy as np
import pytest

import mcx
from mcx.envs import TabularEnv


@pytest.fixture(params=[lambda env: env, gymnasium.Wrapper], ids=["native", "step"])
def wrap_env(request):
    return request.param


def test_off_policy_control_is_unbiased_on_tied_actions(wrap_env):
    width, actions = 200, range(5)
    final = [(0.5, "end", -1, True), (0.5, "end", 1, True)]
    last_stage = {state: dict.fromkeys(actions, final) for state in range(width)}
    first = [(1 / width, state, 0, False) for state in range(width)]
    env = wrap_env(
        TabularEnv({"start": dict.fromkeys(actions, first), **last_stage, "end": {}}, "start")
    )
    values = []
    for seed in range(5):
        run = mcx.train(env, mcx.OffPolicyMonteCarlo(), episodes=3000, seed=seed)
        values += run.policy.actions("start").values()
    # Testing greediness after each update gives 0.43. Adaptive sampling alone gives -0.03.
    assert np.mean(values) == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize(
    "learner",
    [
        mcx.MonteCarloPrediction(),
        mcx.OffPolicyPrediction(1, mcx.Uniform()),
        mcx.OffPolicyPrediction(1, mcx.Uniform(), sampling="per_decision"),
    ],
    ids=repr,
)
def test_prediction_forgets_early_bootstrap_estimates(wrap_env, learner):
    env = wrap_env(TabularEnv({0: {0: [(0.95, 0, -1, False), (0.05, 0, -1, True)]}}, [1.0]))
    run = mcx.train(env, learner, episodes=20_000, max_steps=2, seed=0)
    assert learner.value(0) == pytest.approx(-20, rel=0.07)  # a plain mean gives about -12
    assert math.isnan(run.policy.standard_error(0, 0))


def test_prediction_on_taxi_matches_the_exact_value():
    env = gymnasium.make("Taxi-v4")
    learner = mcx.MonteCarloPrediction()
    mcx.train(env, learner, behaviour=mcx.Uniform(), episodes=50_000, seed=0)
    starts = np.flatnonzero(env.unwrapped.initial_state_distrib).tolist()
    expected = mcx.exact_value(env.unwrapped, mcx.Uniform())
    assert np.mean([learner.value(state) for state in starts]) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("learner", [mcx.MonteCarlo(), mcx.MonteCarloPrediction()], ids=repr)
def test_standard_error_is_nan_after_a_bootstrapped_return(learner):
    episodes = [[(0, 0, 1)], [(0, 0, 3)], mcx.Episode([(1, 0, 1)], False, 0), [(1, 0, 2)]]
    policy = mcx.Policy()
    learner(mcx.Episodes(episodes), policy)
    assert (policy.standard_error(0, 0), policy.value(1, 0)) == (1, 2.5)
    assert math.isnan(policy.standard_error(1, 0))


@pytest.mark.parametrize(
    "create_learner",
    [mcx.MonteCarlo, mcx.MonteCarloPrediction, mcx.OffPolicyMonteCarlo, mcx.Retrace],
)
def test_gamma_one_without_termination_is_rejected(wrap_env, create_learner):
    env = wrap_env(TabularEnv({0: {0: [(1, 1, -1, False)]}, 1: {0: [(1, 0, -1, False)]}}, [1, 0]))
    with pytest.raises(ValueError, match=r"gamma.*truncation"):
        mcx.train(env, create_learner(gamma=1), episodes=200, max_steps=4)
    run = mcx.train(env, create_learner(gamma=0.5), episodes=200, max_steps=40)
    assert run.policy.value(0, 0) == pytest.approx(-2, abs=0.01)


def test_retrace_at_gamma_one_rejects_a_zero_reward_loop(wrap_env):
    env = wrap_env(gymnasium.make("FrozenLake-v1"))
    with pytest.raises(ValueError, match=r"loop.*gamma=1"):
        mcx.train(env, mcx.Retrace(gamma=1), episodes=100_000, seed=0)


def step_wait_or_bet(state, action, rng):
    if action == 0:
        return state, 0.0, False
    return state, 1.0 if rng.random() < 0.5 else -0.5, True


@pytest.fixture(scope="module")
def loop_simulator():
    pytest.importorskip("numba")
    return mcx.envs.Simulator(lambda rng: 0, step_wait_or_bet, states=1, actions=2)


@pytest.mark.parametrize("options", [{}, {"epsilon": 0.4}, {"behaviour": mcx.Uniform()}], ids=str)
def test_retrace_at_gamma_one_rejects_the_loop_of_a_simulator(wrap_env, loop_simulator, options):
    env = wrap_env(loop_simulator)
    with pytest.raises(ValueError, match=r"action 0 in state 0 is in a loop.*gamma=1"):
        mcx.train(env, mcx.Retrace(gamma=1), episodes=5000, max_steps=50, seed=0, **options)
    run = mcx.train(env, mcx.Retrace(0.5), episodes=5000, max_steps=50, seed=0, **options)
    assert run.policy.best_action(0) == 1


def test_a_short_run_of_retrace_rejects_a_greedy_loop(wrap_env, loop_simulator):
    with pytest.raises(ValueError, match=r"action 0 in state 0 is in a loop.*gamma=1"):
        mcx.train(wrap_env(loop_simulator), mcx.Retrace(1), episodes=200, max_steps=50, seed=0)


def test_retrace_at_gamma_one_rejects_a_zero_reward_loop_on_workers():
    pytest.importorskip("joblib")
    env = gymnasium.Wrapper(gymnasium.make("FrozenLake-v1"))
    with pytest.raises(ValueError, match=r"loop.*gamma=1"):
        mcx.train(env, mcx.Retrace(gamma=1), episodes=100_000, seed=0, n_jobs=1)


def test_retrace_at_gamma_one_accepts_a_loop_that_exits(wrap_env):
    env = wrap_env(TabularEnv({0: {0: [(0.9, 0, 0, False), (0.1, 0, 1, True)]}}, [1.0]))
    run = mcx.train(env, mcx.Retrace(gamma=1), episodes=1000, seed=0)
    assert run.policy.value(0, 0) == pytest.approx(1, abs=0.01)
