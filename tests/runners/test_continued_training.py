"""A run that is given a policy returns the best one that it has measured."""

import contextlib
import copy
from math import inf

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete

import mcx
from mcx.envs import TabularEnv

LAKE = "FrozenLake-v1"
LAKE_OPTIMUM = 0.7402


class Investment(gymnasium.Env):
    """Action 1 costs 0.1, and invisibly raises the next reward's probability from 0.3 to 0.8."""

    observation_space = action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.probability = None
        return 0, {}

    def step(self, action):
        if self.probability is None:
            self.probability = 0.3 + 0.5 * action
            return 1, -0.1 * action, False, False, {}
        return 1, float(self.np_random.random() < self.probability), True, False, {}


def make_coins(*probabilities):
    return TabularEnv([[[(p, 0, 1, True), (1 - p, 0, 0, True)] for p in probabilities]], 0)


@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.Wrapper], ids=["native", "stepped"])
@pytest.mark.parametrize("probabilities", [(0.1, 0.9), (0.5, 0.65)])
def test_counts_from_another_environment_are_dropped(wrap, probabilities):
    policy = mcx.train(make_coins(0.5, 0.4), episodes=500_000, seed=0).policy
    run = mcx.train(wrap(make_coins(*probabilities)), policy=policy, tolerance=0.05, seed=1)
    assert run.has_met_tolerance and not run.has_hidden_state
    assert policy.best_action(0) == 1 and policy.value(0, 1) == pytest.approx(
        probabilities[1], abs=0.05
    )
    assert policy.visits(0, 0) + policy.visits(0, 1) < run.steps


def test_a_lake_that_has_become_slippery_is_learnt_afresh():
    policy = mcx.train(gymnasium.make(LAKE, is_slippery=False), total_steps=10**6, seed=0).policy
    run = mcx.train(LAKE, policy=policy, total_steps=300_000, seed=1)
    assert mcx.exact_value(LAKE, policy) == pytest.approx(LAKE_OPTIMUM, abs=0.005)
    assert run.compute_regret_bound() < inf


def test_an_action_that_has_become_illegal_is_given_up():
    arms = {action: [(1, 0, 3 - action, True)] for action in range(3)}
    policy = mcx.train(TabularEnv({0: arms}, 0), episodes=10_000, seed=0).policy
    env = TabularEnv({1: arms, 0: {1: arms[1], 2: arms[2]}}, 0)
    assert mcx.train(env, policy=policy, tolerance=0.1, seed=1).has_met_tolerance
    assert policy.best_action(0) == 1


def test_counts_with_other_durations_are_dropped():
    def make_jobs(fast_action):
        def step(state, action, rng):
            return 0, 1.0, False, rng.exponential(1.0 if action == fast_action else 3.0)

        return mcx.envs.Simulator(lambda rng: 0, step, states=1, actions=2)

    policy = mcx.train(make_jobs(0), objective="average", total_steps=500_000, seed=0).policy
    mcx.train(make_jobs(1), policy=policy, objective="average", total_steps=50_000, seed=1)
    assert policy.best_action(0) == 1


def test_counts_from_the_same_environment_are_kept_but_certify_nothing():
    env = make_coins(0.5, 0.4)
    policy = mcx.train(env, episodes=100_000, seed=0).policy
    assert mcx.train(env, policy=policy, episodes=30, seed=1).compute_regret_bound() == inf
    assert policy.visits(0, 0) + policy.visits(0, 1) == 95_000 + 27


def test_many_short_runs_learn_like_a_long_one():
    policy = mcx.Policy(4)
    for seed in range(60):
        mcx.train(LAKE, policy=policy, total_steps=1000, seed=seed)
    assert mcx.exact_value(LAKE, policy) > 0.72


@pytest.mark.parametrize("seed", range(4))
def test_a_poor_given_policy_is_improved_to_the_optimum(seed):
    policy = mcx.train(LAKE, mcx.MonteCarlo(), episodes=3000, seed=seed).policy
    mcx.train(LAKE, policy=policy, total_steps=3_000_000, seed=0)
    assert mcx.exact_value(LAKE, policy) == pytest.approx(LAKE_OPTIMUM, abs=0.002)


@pytest.mark.parametrize("merges", [False, True])
def test_the_values_of_another_learner_survive_a_short_run(merges):
    counted = mcx.train(LAKE, total_steps=300, seed=0).policy
    policy = mcx.Policy(4) if merges else counted
    mcx.train(LAKE, mcx.Retrace(), policy, episodes=100_000, seed=1)
    if merges:
        policy = counted.merge(policy)
    mcx.train(LAKE, policy=policy, total_steps=100, seed=2)
    assert mcx.exact_value(LAKE, policy) == pytest.approx(LAKE_OPTIMUM, abs=0.002)


def test_a_partial_policy_gains_the_other_states():
    policy = mcx.Policy.from_table([0], range(4), np.eye(4)[[3]])
    mcx.train(LAKE, policy=policy, total_steps=300, seed=0)
    assert policy.best_action(0) == 3 and len(policy.states()) > 3


@pytest.mark.parametrize("episodes", [30, 1000, 8000])
def test_a_policy_for_hidden_state_survives_a_reload_and_more_training(episodes, tmp_path):
    mcx.train(Investment(), episodes=8000, seed=0).policy.save(tmp_path / "policy.mcx")
    policy = mcx.Policy.load(tmp_path / "policy.mcx")
    mcx.train(Investment(), policy=policy, episodes=episodes, seed=1)
    assert policy.best_action(0) == 1


@pytest.mark.parametrize("raises", [False, True])
def test_a_run_with_hidden_state_that_is_cut_off_keeps_its_best_policy(raises):
    def stop_run(run):
        if raises and run.episodes >= 6000:
            raise KeyboardInterrupt
        return run.episodes >= 6000

    policy = mcx.Policy(2)
    with contextlib.suppress(KeyboardInterrupt):
        mcx.train(Investment(), policy=policy, episodes=8000, callback=stop_run, seed=0)
    assert policy.best_action(0) == 1


def test_a_copy_does_not_share_its_masks():
    masks = mcx.ActionMasks([0, 1], [[1, 0]])
    episode, policy = mcx.Episode([("s", 0, 0)], action_masks=masks), mcx.Policy(2)
    learner = mcx.CertaintyEquivalence()
    for steps in episode, [("start", 0, 0), ("s", 1, 6)]:
        learner(steps, policy)
    learner(episode, copy.copy(policy))
    learner(episode, policy)
    assert policy.value("start", 0) == pytest.approx(2)
