"""The evaluation of several strategies on the budget of a training run."""

import gymnasium
import numpy as np
import pytest

import mcx
from mcx.mdp.objectives import AverageReward, Discounted
from mcx.runners.backends.evaluators import open_evaluator
from mcx.runners.backends.held_out_evaluation import EvaluationBackend
from mcx.runners.budget import Budget
from mcx.runners.sampling_config import open_sampling_config

MAX_STEPS = 3
DISCOUNTED = Discounted(0.5)
# Action 0 ends the episode. Action 1 continues it, so that it is truncated. Each step pays 1.
STRATEGIES = [mcx.Deterministic([action]) for action in (0, 1, 0)]


class CountingEnv(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def __init__(self, noise=0.0):
        self.noise, self.rewards = noise, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self.rewards.append(1 + self.noise * self.np_random.random())
        return 0, self.rewards[-1], action == 0, False, {}


def make_env(kind):
    if kind == "table":
        return mcx.envs.TabularEnv({0: {a: [(1.0, 0, 1.0, a == 0)] for a in (0, 1)}}, [1.0])
    if kind == "simulator":
        return mcx.envs.Simulator(
            lambda rng: 0, lambda state, action, rng: (0, 1.0, action == 0), states=1, actions=2
        )
    return CountingEnv()


def run_phase(env, budget, n_jobs=None, objective=DISCOUNTED):
    """Return the totals and the estimator, after passing a checkpoint every 7 episodes."""
    with (
        open_sampling_config(env, MAX_STEPS, 0, 1, n_jobs, n_jobs is not None) as config,
        open_evaluator(config, STRATEGIES, objective) as evaluator,
    ):
        backend = EvaluationBackend(evaluator, budget)
        while not (budget.is_spent(totals := backend.get_totals()) or backend.has_stopped):
            checkpoint = totals.episodes // 7 * 7 + 7, budget.steps
            backend.advance(np.minimum([checkpoint], budget))
        return totals, evaluator.create_estimator(0.95, None)


@pytest.mark.parametrize("budget", [Budget(episodes=62), Budget(steps=104)])
@pytest.mark.parametrize("kind", ["table", "simulator", "stepped", "parallel"])
def test_totals_count_all_strategies_and_stay_within_the_budget(kind, budget):
    totals, estimator = run_phase(make_env(kind), budget, 1 if kind == "parallel" else None)
    assert totals[:4] == (60, 100, 20, 100.0)
    assert estimator.estimate_mean(1, 0).value == 0.75


def test_strategies_take_turns_on_the_environment_with_fresh_common_numbers():
    env = CountingEnv(noise=1.0)
    totals, estimator = run_phase(env, Budget(episodes=300))
    assert len(env.rewards) == totals.steps == 500
    assert len(set(env.rewards)) == 300
    assert estimator.compute_standard_error(2, 0).value == pytest.approx(0, abs=1e-7)
    assert estimator.compute_standard_error(0).value == pytest.approx((12 * 100) ** -0.5, rel=0.2)


@pytest.mark.parametrize("kind", ["table", "simulator", "stepped"])
def test_average_reward_shares_the_steps_equally(kind):
    budget, objective = Budget(steps=902), AverageReward(MAX_STEPS)
    totals, estimator = run_phase(make_env(kind), budget, objective=objective)
    assert totals[:4] == (700, 900, 100, 900.0)
    assert estimator.estimate_mean(1).value == 1


def test_trajectories_follow_each_other_on_the_environment_with_common_numbers():
    env = CountingEnv(noise=1.0)
    _, estimator = run_phase(env, Budget(steps=6_000), objective=AverageReward())
    assert len(set(env.rewards)) == 2_000
    assert env.rewards == 3 * env.rewards[:2_000]
    assert estimator.compute_standard_error(1, 0).value == pytest.approx(0, abs=1e-12)
    assert estimator.compute_standard_error(0).value == pytest.approx((12 * 2000) ** -0.5, rel=0.4)
