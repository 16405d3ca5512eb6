"""`train` maximises the right objective: time limits, time-dependent policies, average reward."""

import math
from math import inf

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

import mcx
from mcx.envs import Simulator, TabularEnv

both_backends = pytest.mark.parametrize(
    "wrap", [lambda env: env, gymnasium.Wrapper], ids=["native", "stepped"]
)


class OwnClock(gymnasium.Wrapper):
    """Ends episodes after `limit` steps, with no TimeLimit that mcx could read."""

    def __init__(self, env, limit, terminates):
        super().__init__(env)
        self.limit, self.terminates = limit, terminates

    def reset(self, **options):
        self.age = 0
        return self.env.reset(**options)

    def step(self, action):
        state, reward, terminated, _, info = self.env.step(action)
        self.age += 1
        is_late = self.age == self.limit
        return state, reward, terminated or (is_late and self.terminates), is_late, info


def make_sale():
    """A low price sells at once for 5. A high one sells for 10 with probability 0.3."""
    return TabularEnv([[[(1, 0, 5, True)], [(0.3, 0, 10, True), (0.7, 0, 0, False)]]], 0)


def make_shuffle(offset):
    """Action 1 pays 1 more than action 0, and the next of 10 states is uniform."""
    actions = [[(0.1, s, offset + a, False) for s in range(10)] for a in (0, 1)]
    return TabularEnv([actions] * 10, 0)


@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize(("rate", "prize", "expected"), [(1, 40, 40), (1, 8, 12), (-1, -30, -12)])
def test_a_time_limit_that_step_reports_is_respected(terminates, rate, prize, expected):
    staying = [(1, 1, rate, False)]
    table = [[staying, [(1, 0, prize, True)]], [staying, staying]]
    run = mcx.train(OwnClock(TabularEnv(table, 0), 12, terminates), total_steps=5000, seed=0)
    assert (run.evaluation.value, run.has_hidden_state) == (expected, False)
    assert run.compute_regret_bound() < 1


@pytest.mark.parametrize("terminates", [False, True])
def test_a_time_limit_that_a_costly_loop_would_reach_is_found(terminates):
    env = OwnClock(TabularEnv([[[(1, 0, -1, False)], [(1, 0, -40, True)]]], 0), 30, terminates)
    assert mcx.train(env, tolerance=0.5, seed=0).evaluation.value == -30


@pytest.mark.parametrize("offset", [1, -2])
def test_a_horizon_reported_as_termination_is_not_blamed_on_the_last_action(offset):
    env = OwnClock(make_shuffle(offset), 300, terminates=True)
    run, logged = mcx.train(env, total_steps=30_000, seed=0), mcx.Policy()
    days = [list(episode) for episode in mcx.play(env, mcx.Uniform(), episodes=30, seed=0)]
    mcx.CertaintyEquivalence()(mcx.Episodes(days), logged)
    assert run.policy.to_dict() == logged.to_dict() == dict.fromkeys(range(10), 1)
    assert not run.has_hidden_state


def test_masks_that_vary_in_a_log_are_averaged_over(tmp_path):
    """In "shop", exactly one of the actions worth 8 and 4 is legal in half of the visits."""
    rows, policy = [[1, 1, 0], [1, 0, 1], [1, 0, 0], [1, 0, 0]], mcx.Policy(3)
    episodes = [
        mcx.Episode(
            [("home", 0, 0), ("shop", action, [0, 8, 4][action])],
            action_masks=mcx.ActionMasks(range(3), [[1, 1, 1], row]),
        )
        for row, action in zip(rows, [1, 2, 0, 0], strict=True)
    ]
    mcx.CertaintyEquivalence()(mcx.Episodes(episodes), policy)
    assert policy.value("home", 0) == pytest.approx(3)
    policy.save(tmp_path / "policy.mcx")
    policy = mcx.Policy.load(tmp_path / "policy.mcx")
    mcx.CertaintyEquivalence()(episodes[0], policy)
    assert policy.value("home", 0) == pytest.approx(4)


@both_backends
def test_gamma_1_with_a_positive_loop_is_refused(wrap):
    env = TimeLimit(TabularEnv([[[(1, 0, 1, False)], [(1, 0, 50, True)]]], 0), 20)
    with pytest.raises(ValueError, match="gamma=1"):
        mcx.train(wrap(env), gamma=1, episodes=1000, seed=0)


def test_values_are_right_for_gamma_near_1():
    env = TimeLimit(
        TabularEnv([[[(1, 1, 1, False)], [(1, 0, 0, False)]], [[(1, 0, 1, False)]]], 0), 50
    )
    run = mcx.train(env, gamma=1 - 1e-8, total_steps=2000, seed=0)
    assert run.policy.best_value(0) == pytest.approx(1e8, rel=1e-6)


def test_a_large_noisy_table_is_sampled_where_it_matters():
    fares, seat_count, period_count = np.arange(1.0, 9.0), 15, 120

    def step(state, action, rng):
        seats, period = state
        sold = rng.random() < 0.7 * math.exp(-fares[action] / 3)
        is_over = seats == sold or period + 1 == period_count
        return (seats - sold, period + 1), fares[action] * sold, is_over

    values, probabilities = np.zeros(seat_count + 1), 0.7 * np.exp(-fares / 3)[:, None]
    for _ in range(period_count):
        values[1:] += (probabilities * (fares[:, None] - np.diff(values))).max(axis=0)
    shape = seat_count + 1, period_count + 1
    env = Simulator(lambda rng: (seat_count, 0), step, states=shape, actions=len(fares))
    assert mcx.train(env, total_steps=2_000_000, seed=0).evaluation.value > 0.94 * values[-1]


@both_backends
def test_a_time_dependent_policy_lowers_its_price_at_the_deadline(wrap, tmp_path):
    env = TimeLimit(make_sale(), 3)
    run = mcx.train(wrap(env), time_dependent=True, total_steps=20_000, seed=0)
    run.policy.save(tmp_path / "policy.mcx")
    policy = mcx.Policy.load(tmp_path / "policy.mcx")
    expected = 3 + 0.7 * (3 + 0.7 * 5)
    assert [policy.best_action(0, t) for t in range(3)] == [1, 1, 0]
    assert mcx.exact_value(env, policy) == pytest.approx(expected)
    assert policy.best_value(0, 0) == pytest.approx(expected, abs=0.1)
    assert run.evaluation.low < expected < run.evaluation.high and run.compute_regret_bound() < inf
    mcx.train(wrap(env), policy=policy, time_dependent=True, total_steps=20_000, seed=1)
    assert [policy.best_action(0, t) for t in range(3)] == [1, 1, 0]
    with pytest.raises(ValueError, match="horizon=3"):
        mcx.train(wrap(env), policy=policy, total_steps=100)


@both_backends
def test_average_reward_on_a_periodic_chain(wrap):
    table = [[[(1, 0, 2, False)], [(1, 1, -1, False)]], [[(1, 0, 6, False)]]]
    run = mcx.train(wrap(TabularEnv(table, 0)), objective="average", total_steps=10_000, seed=0)
    assert run.policy.best_action(0) == 1 and run.steps == 10_000
    assert run.evaluation.value == pytest.approx(2.5, abs=0.02)


@both_backends
def test_average_reward_is_per_unit_of_duration(wrap):
    def step(state, action, rng):
        return 0, 2.0 + action, False, rng.exponential(1.0 + 3 * action)

    env = Simulator(lambda rng: 0, step, states=1, actions=2)
    run = mcx.train(wrap(env), objective="average", tolerance=0.2, seed=0)
    assert run.policy.best_action(0) == 0 and run.has_met_tolerance
    assert run.evaluation.low < 2 < run.evaluation.high


def test_average_reward_on_an_inventory_with_no_practical_bound():
    def step(state, order, rng):
        demand = rng.integers(0, 7)
        left = max(state[0] - demand, 0)
        return (min(left + state[1], 499), order), -left - 6.0 * max(demand - state[0], 0), False

    def list_outcomes(stock, arrival, order):
        for demand in range(7):
            left = max(stock - demand, 0)
            yield 1 / 7, (min(left + arrival, 39), order), -left - 6 * max(demand - stock, 0), False

    states = [(stock, arrival) for stock in range(40) for arrival in range(10)]
    table = TabularEnv({s: [list(list_outcomes(*s, a)) for a in range(10)] for s in states}, (0, 0))
    env = Simulator(lambda rng: (0, 0), step, states=(500, 10), actions=10)
    policies = (
        mcx.train(env, objective="average", total_steps=1_000_000, seed=0).policy,
        mcx.solve(table, objective="average"),
    )
    value, optimum = (mcx.exact_value(table, each, objective="average") for each in policies)
    assert value == pytest.approx(optimum, rel=0.005)


@pytest.mark.parametrize("episodes", [3, 20])
def test_a_continuing_task_under_the_default_objective_names_the_option(episodes):
    run = mcx.train(TabularEnv([[[(1, 0, 2.5, False)]]], 0), episodes=episodes, seed=0)
    text = " ".join(repr(run).split())
    assert "reward per step of 2.5;" in text and 'objective="average"' in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"objective": "mean"}, "objective.*'mean'"),
        ({"objective": "average", "gamma": 0.9}, "gamma=0.9"),
        ({"objective": "average", "time_dependent": True}, "time_dependent=True"),
        ({"objective": "average", "episodes": 5}, "episodes=5"),
        ({"objective": "average", "behaviour": mcx.Uniform()}, "behaviour="),
        ({"objective": "average", "learner": mcx.MonteCarlo()}, "gamma=1.0"),
        ({"time_dependent": True}, "max_steps=None"),
        ({"time_dependent": True, "max_steps": 3, "learner": mcx.Retrace()}, "time_dependent=True"),
        ({"return_range": (1, 0)}, "return_range"),
    ],
)
def test_contradictory_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        mcx.train(make_sale(), total_steps=100, **arguments)
