"""`train` with its default learner: objectives, budgets, evaluation, bounds and hidden state."""

import pickle
from math import inf

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete, MultiDiscrete
from gymnasium.wrappers import TimeLimit

import mcx
from mcx.envs import FixedLength, TabularEnv
from mcx.learners.certainty_equivalence import CertaintyEquivalence
from mcx.runners.budget import Budget, build_checkpoints

LAKE = "FrozenLake-v1"
both_backends = pytest.mark.parametrize(
    "wrap", [lambda env: env, gymnasium.Wrapper], ids=["native", "stepped"]
)


def make_chain(length, prize, start):
    """Action 0 ends the episode with reward 1, and action 1 advances toward `prize`."""
    table = {s: {0: [(1, s, 1, True)], 1: [(1, s + 1, 0, False)]} for s in range(length)}
    table[length - 1][1] = [(1, 0, prize, True)]
    return TabularEnv(table, start)


def make_river(scale=1.0, offset=0.0):
    """Swimming upstream (action 1) mostly fails, and pays only in the last of 8 states."""

    def list_outcomes(state, action):
        below, reward = max(state - 1, 0), [0.005 * (state == 0), state == 7][action]
        moves = [(0.35, min(state + 1, 7)), (0.6, state), (0.05, below)] if action else [(1, below)]
        return [(p, following, scale * reward + offset, False) for p, following in moves]

    return TimeLimit(TabularEnv([[list_outcomes(s, a) for a in (0, 1)] for s in range(8)], 0), 100)


class HiddenChoice(gymnasium.Env):
    """The first action pays 0 or 1.5. The next state hides it, and pays 1 or -1."""

    observation_space = action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.first_action = None
        return 0, {}

    def step(self, action):
        if self.first_action is None:
            self.first_action = action
            return 1, 1.5 * action, False, False, {}
        return 1, 1 - 2 * self.first_action, True, False, {}


class TurningGrid(gymnasium.Env):
    """The 3x3 interior of a walled 5x5 grid, whose goal pays 1 - 0.009 x steps."""

    observation_space, action_space = MultiDiscrete([3, 3, 4]), Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.x = self.y = self.heading = self.step_count = 0
        return (0, 0, 0), {}

    def step(self, action):
        self.step_count += 1
        if action < 2:
            self.heading = (self.heading + 2 * action - 1) % 4
        else:
            dx, dy = [(1, 0), (0, 1), (-1, 0), (0, -1)][self.heading]
            self.x, self.y = min(max(self.x + dx, 0), 2), min(max(self.y + dy, 0), 2)
        at_goal = self.x == self.y == 2
        reward = at_goal * (1 - 0.009 * self.step_count)
        return (self.x, self.y, self.heading), reward, at_goal, self.step_count == 100, {}


class RarelyLegalPrize(gymnasium.Env):
    """Take 1 now, or move to a state whose prize of 2 is legal on a fifth of the visits."""

    observation_space = action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        if self.state == 0 and action == 1:
            self.state, mask = 1, np.array([1, self.np_random.random() < 0.2], np.int8)
            return 1, 0, False, False, {"action_mask": mask}
        return 0, 2 * action if self.state else 1, True, False, {}


@both_backends
def test_the_default_objective_is_undiscounted(wrap):
    env = make_chain(50, 1.5, 0)
    run = mcx.train(wrap(env), episodes=600, seed=0)
    assert (run.evaluation.value, run.gamma, run.policy.state_value(0)) == (1.5, 1, 1.5)
    assert mcx.train(wrap(env), episodes=600, gamma=0.99, seed=0).evaluation.value == 1


@both_backends
def test_the_default_objective_respects_the_time_limit(wrap):
    env = TimeLimit(make_chain(12, 10, {0: 0.9, 5: 0.1}), 10)
    policy = mcx.train(wrap(env), episodes=2000, seed=0).policy
    assert mcx.exact_value(env, policy) == pytest.approx(1.9)


def test_gamma_1_gives_a_policy_that_terminates():
    policy = mcx.train(LAKE, episodes=50_000, gamma=1, seed=0).policy
    assert mcx.exact_value(gymnasium.make(LAKE).unwrapped, policy) == pytest.approx(14 / 17)


def test_values_converge_to_those_of_solve():
    run, exact = mcx.train(LAKE, episodes=200_000, gamma=0.9, seed=0), mcx.solve(LAKE, 0.9)
    pairs = run.policy.states(), range(4)
    assert run.policy.values(*pairs) == pytest.approx(exact.values(*pairs), abs=0.02)


@both_backends
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1e9, 0), (1, -1e4), (1, 1e4)])
def test_exploration_ignores_the_scale_and_offset_of_rewards(wrap, scale, offset):
    run = mcx.train(wrap(make_river(scale, offset)), total_steps=4000, gamma=0.99, seed=0)
    assert run.policy.to_dict() == dict.fromkeys(range(8), 1)


@pytest.mark.parametrize("seed", range(3))
def test_a_given_policy_is_kept_until_data_shows_a_better_one(seed):
    policy = mcx.solve(LAKE, 0.99)
    for _ in range(2):
        mcx.train(LAKE, policy=policy, episodes=100, seed=seed)
        assert mcx.exact_value(LAKE, policy) == pytest.approx(0.7402, abs=1e-4)
    always_up = mcx.Policy.from_table(range(16), range(4), np.eye(4)[[3] * 16])
    mcx.train(LAKE, policy=always_up, episodes=20_000, seed=seed)
    assert mcx.exact_value(LAKE, always_up) > 0.73


@pytest.mark.parametrize("n_jobs", [None, 1])
def test_hidden_state_is_detected_and_handled(n_jobs):
    run = mcx.train(HiddenChoice(), episodes=1000, seed=0, n_jobs=n_jobs)
    assert (run.evaluation.value, run.episodes, len(run.history)) == (1, 1000, 100)
    assert "hidden state" in repr(run) and run.compute_regret_bound() == inf


@pytest.mark.parametrize("seed", range(3))
def test_a_reward_that_decays_with_time_gives_the_shortest_path(seed):
    assert mcx.train(TurningGrid(), episodes=3000, seed=seed).evaluation.value == pytest.approx(
        0.955
    )


def test_a_mask_that_varies_between_visits_is_not_overvalued():
    assert mcx.train(RarelyLegalPrize(), episodes=4000, seed=0).policy.to_dict() == {0: 0, 1: 1}


@pytest.mark.parametrize("env", [LAKE, "Taxi-v4", mcx.envs.Blackjack(), make_river()])
def test_a_markov_environment_is_not_reported(env):
    assert not any(mcx.train(env, total_steps=200_000, seed=s).has_hidden_state for s in range(3))


@both_backends
@pytest.mark.parametrize(("episodes", "expected"), [(19, None), (20, 2), (500, 50), (4000, 200)])
def test_evaluation_is_held_out_of_the_budget(wrap, episodes, expected):
    run = mcx.train(wrap(FixedLength(1)), episodes=episodes, seed=0)
    assert (run.episodes, run.evaluation and run.evaluation.episodes) == (episodes, expected)
    assert run.policy.to_frame().visits.sum() == episodes - (expected or 0)
    assert ("evaluation" in repr(run)) == (expected is not None)


@both_backends
@pytest.mark.parametrize("learner", [None, mcx.MonteCarlo(), mcx.Retrace()])
@pytest.mark.parametrize("n_jobs", [None, 1])
def test_the_first_budget_reached_ends_the_run(wrap, learner, n_jobs):
    arguments = {"env": wrap(FixedLength(7)), "learner": learner, "n_jobs": n_jobs, "seed": 0}
    run = mcx.train(total_steps=1000, episodes=500, **arguments)
    assert (run.steps, run.history.steps[-1]) == (1001, 1001)
    assert mcx.train(total_steps=1000, episodes=50, **arguments).steps == 350


def test_the_last_checkpoint_of_a_huge_budget_is_the_budget():
    checkpoints = build_checkpoints(None, Budget(episodes=10**15))[:, 0]
    assert checkpoints.tolist() == [k * 10**13 for k in range(1, 101)]


def test_the_regret_bound_covers_and_shrinks():
    unlimited = gymnasium.make(LAKE).unwrapped
    bounds = {}
    for steps in 100, 30_000, 1_000_000:
        runs = [mcx.train(LAKE, total_steps=steps, gamma=0.99, seed=seed) for seed in range(5)]
        bounds[steps] = np.array([run.compute_regret_bound() for run in runs])
        regrets = [0.542025 - mcx.exact_value(unlimited, run.policy, 0.99) for run in runs]
        assert np.all(bounds[steps] >= regrets)
    assert bounds[100].min() == inf and bounds[1_000_000].max() < 0.01
    restored = pickle.loads(pickle.dumps(runs[0]))
    assert restored.compute_regret_bound() == bounds[1_000_000][0]
    assert restored.evaluation == runs[0].evaluation


@pytest.mark.parametrize("gamma", [None, 0.99])
def test_tolerance_stops_the_run(gamma):
    run = mcx.train(LAKE, tolerance=0.03, gamma=gamma, seed=0)
    assert run.compute_regret_bound() <= 0.03 and run.history.episodes[-1] == run.episodes
    assert 2 <= run.evaluation.episodes <= run.episodes / 10
    assert mcx.exact_value(LAKE, run.policy) > 0.71


@pytest.mark.parametrize(
    "arguments",
    [
        {"epsilon": 0.2},
        {"behaviour": mcx.Uniform()},
        {"exploring_starts": True},
        {"improve_every": 50},
    ],
)
def test_other_ways_of_exploring_also_learn(arguments):
    policy = mcx.train(LAKE, episodes=20_000, seed=0, **arguments).policy
    assert mcx.exact_value(LAKE, policy) > 0.72


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs a budget"),
        ({"episodes": 0}, "episodes"),
        ({"total_steps": -1}, "total_steps"),
        ({"tolerance": 0}, "tolerance"),
        ({"tolerance": np.nan}, "tolerance"),
        ({"tolerance": 1, "learner": mcx.MonteCarlo()}, "tolerance=1"),
        ({"tolerance": 1, "epsilon": mcx.Linear(1, 0)}, "needs episodes or total_steps"),
        ({"episodes": 1, "gamma": 1.5}, "gamma"),
        ({"episodes": 1, "gamma": 0.9, "learner": mcx.MonteCarlo()}, "contradicts"),
        ({"episodes": 1, "gamma": 0.9, "learner": CertaintyEquivalence(0.5)}, "contradicts"),
    ],
)
def test_invalid_arguments_are_refused_before_any_step(arguments, message):
    with pytest.raises(ValueError, match=message):
        mcx.train(lambda: pytest.fail("the environment was created"), **arguments)


@pytest.mark.parametrize(
    ("tolerance", "total_steps", "expected"),
    [(None, 5000, None), (0.5, 20, False), (0.5, 5000, True)],
)
def test_run_reports_whether_the_tolerance_was_met(tolerance, total_steps, expected):
    coin = [(0.5, 0, 1, True), (0.5, 0, 0, True)]
    env = TabularEnv({0: {0: coin, 1: coin}}, start=0)
    run = mcx.train(env, tolerance=tolerance, total_steps=total_steps, seed=0)
    assert run.has_met_tolerance is expected
    assert (run.compute_regret_bound() <= 0.5) == (expected is not False)
    assert ("tolerance not met" in str(run)) == (expected is False)
