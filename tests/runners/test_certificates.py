"""What a default run claims about its policy is true, or it says why it claims nothing."""

import itertools
from math import inf

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from gymnasium.wrappers import TimeLimit
from scipy.stats import poisson

import mcx
from mcx.envs import Simulator, TabularEnv

both_backends = pytest.mark.parametrize(
    "wrap", [lambda env: env, gymnasium.Wrapper], ids=["native", "stepped"]
)


def make_bandit(*arms):
    """Each arm is a list of (probability, reward)."""
    return TabularEnv([[[(p, 0, reward, True) for p, reward in arm] for arm in arms]], 0)


def make_ladder(length, offset=0.0):
    """Each of `length` steps pays `offset`, plus 1 with probability 0.4 or 0.5."""
    table = [
        [
            [(p, s + 1, offset + 1, s == length - 1), (1 - p, s + 1, offset, s == length - 1)]
            for p in (0.4, 0.5)
        ]
        for s in range(length)
    ]
    return TabularEnv([*table, {}], 0)


class TimedJobs(gymnasium.Env):
    """A job pays 2 in one hour, or 3 in four hours. A shift has 60 hours."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.hours = 0
        return 0, {}

    def step(self, action):
        self.hours += 1 + 3 * action
        return 0, 2.0 + action, False, self.hours >= 60, {}


def test_a_binned_price_gets_no_bound_and_a_policy_that_measures_well():
    def reset(rng, price):
        price[0] = 0.0
        return 0, 1

    def step(state, action, rng, price):
        reward = -price[0] * (action - state[0]) - 0.2 * abs(action - state[0])
        price[0] = 0.9 * price[0] + rng.standard_normal()
        return (action, int(price[0] > -1.5) + int(price[0] > 1.5)), reward, False

    env = TimeLimit(Simulator(reset, step, states=(2, 3), actions=2, memory=np.zeros(1)), 100)
    run = mcx.train(env, tolerance=2, total_steps=500_000, seed=0)
    assert run.has_hidden_state and run.compute_regret_bound() == inf
    assert (run.has_met_tolerance, run.stop_reason) == (False, "budget")
    assert (run.policy.best_action((0, 0)), run.policy.best_action((1, 2))) == (1, 0)


def test_an_episode_that_the_clock_ends_gets_no_bound():
    run = mcx.train(TimedJobs(), tolerance=5, total_steps=20_000, seed=0)
    assert not run.has_met_tolerance and run.compute_regret_bound() == inf
    assert "truncates episodes after" in run.doubts[0]
    assert run.evaluation.value == 120


@pytest.mark.parametrize("seed", range(5))
def test_a_tolerance_is_not_met_before_hidden_state_can_show(seed):
    def step(state, action, rng, memory):
        if state == 0:
            memory[0] = action
            return 1, -0.2 * action, False
        return 0, 0.5 * memory[0] + rng.normal(), True

    env = Simulator(lambda rng, memory: 0, step, states=2, actions=2, memory=np.zeros(1))
    run = mcx.train(env, tolerance=0.15, seed=seed)
    assert run.policy.best_action(0) == 1
    assert (run.has_met_tolerance, run.stop_reason) == (False, "unattainable_tolerance")


def test_a_model_that_mispredicts_fresh_episodes_gets_no_bound():
    """The reward changes after learning, so only the measurement can show it."""
    env = gymnasium.wrappers.TransformReward(make_ladder(2), lambda reward: reward + shift[0])
    shift = [0.0]

    def change_rewards(run):
        shift[0] = 1.0

    run = mcx.train(env, episodes=4000, checkpoints=[3800], callback=change_rewards, seed=0)
    assert run.compute_regret_bound() == inf and "the model predicts" in run.doubts[0]


@pytest.mark.parametrize("options", [{}, {"return_range": (0, 400)}])
def test_a_rare_reward_within_the_known_range_is_allowed_for(options):
    def step(state, action, rng):
        return 0, 400.0 * (rng.random() < 0.004) if action else 1.0, True

    env = make_bandit([(1, 1.0)], [(0.004, 400.0), (0.996, 0.0)])
    if options:
        env = Simulator(lambda rng: 0, step, states=1, actions=2)
    runs = [mcx.train(env, tolerance=0.3, seed=seed, **options) for seed in range(8)]
    assert [run.policy.best_action(0) for run in runs] == [1] * 8
    assert "return_range=" not in repr(runs[0])


def test_without_a_range_the_printed_bound_states_its_assumption():
    assert "return_range=" in repr(
        mcx.train(gymnasium.Wrapper(make_ladder(2)), episodes=2000, seed=0)
    )


def test_the_bound_with_exploring_starts_is_for_the_real_start():
    table = {s: {0: [(1, s, 0, True)], 1: [(1, s, 1, True)]} for s in range(1, 100)}
    table[0] = {a: [(p, 0, 1, True), (1 - p, 0, 0, True)] for a, p in enumerate([0.4, 0.5])}
    table[0][2] = [(1 / 99, s, -2, False) for s in range(1, 100)]
    for seed in range(10):
        run = mcx.train(TabularEnv(table, 0), tolerance=0.01, exploring_starts=True, seed=seed)
        assert run.policy.best_action(0) == 1


def test_a_tolerance_below_the_gain_of_reading_the_clock_is_not_met():
    env = TimeLimit(TabularEnv([[[(1, 0, 1, False)], [(1, 0, 30, True)]]], 0), 10)
    run = mcx.train(env, tolerance=0.5, seed=0)
    assert (run.has_met_tolerance, run.stop_reason) == (False, "unattainable_tolerance")
    assert run.compute_regret_bound() == pytest.approx(39 - 30, abs=0.2)
    assert "time_dependent=True" in run.doubts[-1]
    assert mcx.train(env, tolerance=0.5, time_dependent=True, seed=0).has_met_tolerance


@pytest.mark.parametrize("seed", range(3))
def test_a_sparsely_sampled_markov_task_is_not_reported_through_step(seed):
    demands = poisson.pmf(range(15), 4) / poisson.cdf(14, 4)

    def list_outcomes(stock, arrival, order):
        for demand, p in enumerate(demands.tolist()):
            left = max(stock - demand, 0)
            yield p, (min(left + arrival, 50), order), -left - 5 * max(demand - stock, 0), False

    states = itertools.product(range(51), range(9))
    table = {state: [list(list_outcomes(*state, a)) for a in range(9)] for state in states}
    env = gymnasium.Wrapper(TimeLimit(TabularEnv(table, (0, 0)), 500))
    assert not mcx.train(env, total_steps=80_000, seed=seed).has_hidden_state


@both_backends
@pytest.mark.parametrize("limit", [1, 3])
def test_states_beyond_the_time_limit_leave_the_bound_finite(wrap, limit):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        table = [
            [
                [(p, int(rng.integers(12)), rng.normal(), rng.random() < 0.2) for p in (0.4, 0.6)]
                for _ in range(3)
            ]
            for _ in range(12)
        ]
        env = TimeLimit(TabularEnv(table, 0), limit)
        run = mcx.train(wrap(env), total_steps=12_000 * limit**2, seed=seed)
        optimum = mcx.exact_value(env, mcx.solve(env, time_dependent=True))
        assert optimum - mcx.exact_value(env, run.policy) - 1e-9 <= run.compute_regret_bound() < inf


@pytest.mark.parametrize("offset", [0, 1e6, -1e6])
def test_the_bound_ignores_a_reward_offset(offset):
    run = mcx.train(make_ladder(5, offset), total_steps=200_000, seed=0)
    assert run.policy.to_dict() == dict.fromkeys(range(5), 1) and run.compute_regret_bound() < 0.01


@pytest.mark.parametrize("limit", [2, 3, 5])
def test_a_short_time_limit_with_terminations_is_not_hidden_state(limit):
    env = TimeLimit(
        TabularEnv([[[(0.4, 0, 5, True), (0.6, 0, 0, False)], [(1, 0, 1, False)]]], 0), limit
    )
    assert not mcx.train(gymnasium.Wrapper(env), total_steps=15_000, seed=0).has_hidden_state


def test_a_run_that_can_never_meet_its_only_budget_ends():
    run = mcx.train(make_ladder(2), tolerance=0.1, behaviour=mcx.Deterministic([0, 0]), seed=0)
    assert (run.stop_reason, run.has_met_tolerance) == ("unattainable_tolerance", False)


def test_an_infinite_bound_comes_with_its_reason_and_figures():
    run = mcx.train("Taxi-v4", total_steps=2000, seed=0)
    (doubt,) = run.doubts
    assert run.compute_regret_bound() == inf and "fewer than 2 steps of some action" in doubt
    assert "doubt:" in repr(run)
    assert "MonteCarlo" in mcx.train(make_ladder(2), mcx.MonteCarlo(), episodes=9).doubts[0]
    assert mcx.train(make_ladder(2), episodes=2000, seed=0).doubts == ()


@pytest.mark.parametrize("learner", [None, mcx.MonteCarlo()])
def test_each_way_of_stopping_has_its_reason(learner):
    def interrupt_run(run):
        assert run.stop_reason is None
        raise KeyboardInterrupt

    arguments = {"env": make_ladder(2), "learner": learner, "episodes": 1000, "seed": 0}
    assert mcx.train(**arguments).stop_reason == "budget"
    assert mcx.train(**arguments, callback=lambda run: True).stop_reason == "callback"
    with pytest.raises(KeyboardInterrupt) as interrupt:
        mcx.train(**arguments, callback=interrupt_run)
    assert interrupt.value.run.stop_reason == "interrupt"
    assert mcx.train(make_ladder(2), tolerance=0.1, seed=0).stop_reason == "tolerance"
