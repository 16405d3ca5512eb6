"""Tasks that mislead a simple rollout method or a simple interval."""

import math
from functools import cache, partial

import numpy as np
import pytest

import mcx
from mcx.learners.horizon_controller import MIN_HORIZON, HorizonController
from mcx.mdp.objectives import AverageReward, FiniteHorizon

pytest.importorskip("numba")

train = partial(mcx.train, seed=0, threads=1)


@cache
def make_machine():
    """Wear reaches 1 in about 300 steps. A replacement costs 100, and a failure 500."""

    def step(wear, replaces, rng):
        wear += rng.exponential(1 / 300)
        if replaces or wear > 1:
            return 0.0, -100.0 if replaces else -500.0, False
        return wear, 0.0, False

    return mcx.envs.Simulator(lambda rng: 0.0, step, actions=2)


@pytest.mark.parametrize("options", [{"objective": "average"}, {"gamma": 0.995}])
def test_a_long_cycle_keeps_the_value_of_its_baseline(options):
    baseline = mcx.Deterministic(lambda wear: wear > 0.97)
    run = train(make_machine(), total_steps=3_000_000, baseline=baseline, **options)
    assert run.gain.value > 0.1 * run.evaluation.value  # both are negative if it falls short
    assert run.policy.best_actions([0.5, 0.9, 0.995]).tolist() == [0, 0, 1]


def test_a_field_that_the_baseline_keeps_constant_is_learnt():
    def step(state, action, rng):
        stock, price, day = state
        change = min(max(1e5 * (action - 1), -stock), 5e5 - stock)
        next_price = 10 + 0.7 * (price - 10) + rng.standard_normal()
        return (stock + change, next_price, day + 1), -price * change / 1e5, day == 49

    env = mcx.envs.Simulator(lambda rng: (0.0, 10.0, 0), step, actions=3)
    run = train(env, total_steps=3_000_000, baseline=mcx.Deterministic(lambda state: 1))
    assert run.gain.low > 20


def test_a_reward_700_steps_after_its_cause_is_learnt():
    def step(state, action, rng):
        clock, cue, is_right = state
        if clock < 100:
            is_right += action == (cue > 0.5)
        return (clock + 1, cue, is_right), is_right / 100 * (clock == 799), clock == 799

    env = mcx.envs.Simulator(lambda rng: (0, rng.random(), 0), step, actions=2)
    assert train(env, total_steps=2 * 10**7).evaluation.value > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_a_goal_is_found_although_early_networks_never_end_an_episode(seed):
    def step(position, action, rng):
        x, y = position
        x += (action == 0) - (action == 1)
        y += (action == 2) - (action == 3)
        return (min(max(x, -5), 5), min(max(y, -5), 5)), -1.0, x == y == 0

    env = mcx.envs.Simulator(lambda rng: (rng.integers(-5, 6), rng.integers(1, 6)), step, actions=4)
    run = train(env, total_steps=5 * 10**6, seed=seed)
    assert run.steps == pytest.approx(5 * 10**6, rel=0.001)
    assert run.evaluation.value == pytest.approx(-(30 / 11 + 3), abs=0.2)  # the mean distance


def count_covering_seeds(env, value, **options):
    estimates = [mcx.evaluate(env, mcx.Uniform(), seed=seed, **options) for seed in range(20)]
    assert all(math.isfinite(estimate.low) for estimate in estimates)
    return sum(estimate.low <= value <= estimate.high for estimate in estimates)


def test_an_average_reward_covers_a_level_that_each_trajectory_keeps():
    env = mcx.envs.Simulator(
        lambda rng: rng.uniform(2, 8),
        lambda level, _, rng: (level, rng.poisson(level), False),
        actions=1,
    )
    assert count_covering_seeds(env, 5, objective="average", total_steps=400_000) >= 17


def test_a_mean_return_covers_a_level_that_each_stream_remembers():
    def reset(rng, memory):
        memory[0] = memory[0] or rng.uniform(2, 8)
        return 0

    env = mcx.envs.Simulator(
        reset,
        lambda state, _, rng, memory: (state, rng.poisson(memory[0]), True),
        actions=1,
        memory=np.zeros(1),
    )
    assert count_covering_seeds(env, 5, episodes=40_000) >= 17


@pytest.mark.parametrize(
    ("cut_share", "imbalance", "moments", "expected"),
    [
        (1, 0, (0.1, 1, 10), 128),  # the tails are noise
        (1, 0, (5, 1, 10), 512),  # they are significant
        (1, 0, (5, 1, 1000), 128),  # but negligible
        (1, 0, (3, 1, 10), 256),  # the evidence is weak
        (0, 0, (0.1, 1, 10), 256),  # few rollouts reach the horizon
        (1, 1, (0.1, 1, 10), 512),  # they end within a cycle
        (1, 0, (0, 0, 0), 512),  # they all tie
    ],
)
def test_the_horizon_follows_the_tails(cut_share, imbalance, moments, expected):
    controller = HorizonController(AverageReward(), True)
    assert controller.choose(0, 10**6, 0) == 256
    controller.adapt(any(moments), cut_share, imbalance, np.array(moments, float)[:, None])
    assert controller.choose(0, 10**6, 0) == expected


def test_a_new_network_begins_with_short_rollouts_unless_episodes_terminate():
    controller = HorizonController(FiniteHorizon(10**5), False)
    assert controller.choose(0, 10**6, 0) == MIN_HORIZON
    assert controller.choose(0, 10**6, 1000) >= 2000
