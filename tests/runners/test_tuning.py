import itertools
import math
import pickle

import gymnasium
import numpy as np
import pytest

import mcx

BLACKJACK_BOUNDS = [(4, 21), (12, 21)]


def hit_below_threshold(state, thresholds):
    return int(state[0] < thresholds[state[2]])


def return_parameter(state, parameters):
    return parameters[0]


class CountingEnv(gymnasium.Env):
    """Action 1 ends the episode, and pays `get_reward(state)`. Action 0 adds 1 to the state."""

    observation_space = gymnasium.spaces.Discrete(10**6)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, get_reward):
        self.get_reward = get_reward
        self.step_count = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        self.step_count += 1
        if action:
            return (
                self.state,
                self.get_reward(self.state) + self.np_random.normal(),
                True,
                False,
                {},
            )
        self.state += 1
        return self.state, 0.0, False, False, {}


def stop_at_threshold(state, parameters):
    return int(state >= parameters[0])


def test_blackjack_thresholds_are_the_best_of_the_grid():
    result = mcx.tune_parameters(
        "Blackjack-v1", hit_below_threshold, BLACKJACK_BOUNDS, total_steps=10**7, seed=0
    )
    values = {
        point: mcx.exact_value(
            "Blackjack-v1", mcx.Deterministic(lambda state, p=point: hit_below_threshold(state, p))
        )
        for point in itertools.product(range(4, 22), range(12, 22))
    }
    assert result.parameters == max(values, key=values.get)
    assert mcx.exact_value("Blackjack-v1", result.strategy) == values[result.parameters]
    assert result.evaluation.low < values[result.parameters] < result.evaluation.high
    assert repr(result).startswith(f"Parameters {result.parameters}, after {result.steps:,} steps")
    assert result.steps == pytest.approx(10**7, abs=50)
    assert pickle.loads(pickle.dumps(result)).strategy.action((20, 5, 0)) == 0


def test_the_evaluation_has_no_selection_bias():
    env = mcx.envs.TabularEnv(
        {
            0: {
                action: [(0.5, 0, 1.0, True), (0.5, 0, -1.0, True)][::sign]
                for action, sign in enumerate([1, -1])
            }
        },
        [1.0],
    )
    results = [
        mcx.tune_parameters(env, return_parameter, [(0, 1)], total_steps=200, seed=seed)
        for seed in range(40)
    ]
    scores = [each.evaluation.value * math.sqrt(each.evaluation.episodes) for each in results]
    assert abs(np.mean(scores)) < 3 / math.sqrt(len(scores))


@pytest.mark.parametrize("objective", ["total", "average"])
def test_threads_do_not_change_the_result(objective):
    first, second = (
        mcx.tune_parameters(
            "Blackjack-v1",
            hit_below_threshold,
            [(4.0, 21.0), (12.0, 21.0)],
            total_steps=5 * 10**6,
            objective=objective,
            seed=1,
            threads=threads,
        )
        for threads in (1, 3)
    )
    assert (first.parameters, first.evaluation) == (second.parameters, second.evaluation)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 9),  # the highest reward
        ({"gamma": 0.8}, 4),  # the maximum of 0.8**n * (n + 0.5)
        ({"max_steps": 4}, 3),
    ],
)
def test_a_stepped_environment_follows_the_objective_and_the_budget(options, expected):
    env = CountingEnv(lambda state: state + 0.5)
    result = mcx.tune_parameters(
        env, stop_at_threshold, [(0, 9)], total_steps=5000, seed=0, **options
    )
    assert result.parameters == (expected,)
    assert 4900 < result.steps == env.step_count <= 5010


def test_the_average_reward_through_step():
    env = CountingEnv(lambda state: 100.0 * min(state, 2) ** 2)
    result = mcx.tune_parameters(
        env, stop_at_threshold, [(0, 9)], total_steps=5000, objective="average", seed=0
    )
    assert result.parameters == (2,)
    assert result.evaluation.value == pytest.approx(400 / 3, rel=0.01)
    assert env.step_count == 5000


def test_unending_candidates_leave_the_budget_to_the_others():
    env = CountingEnv(lambda state: 10.0 + state)
    result = mcx.tune_parameters(
        env, lambda state, p: int(state >= p[0] <= 6), [(0, 30)], total_steps=20_000, seed=0
    )
    assert result.parameters == (6,)
    assert env.step_count <= 20_007
    assert result.evaluation.episodes > 250


def test_a_budget_that_truncates_the_best_candidates_raises():
    env = CountingEnv(float)
    with pytest.raises(ValueError, match=r"total_steps=4,000 is too small: .* at most 20 steps"):
        mcx.tune_parameters(env, stop_at_threshold, [(0, 100)], total_steps=4000, seed=0)


def test_discounting_bounds_unending_episodes():
    env = mcx.envs.TabularEnv({0: {k: [(1.0, 0, -abs(k - 2.0) + 1, False)] for k in range(4)}}, [1])
    result = mcx.tune_parameters(env, return_parameter, [(0, 3)], total_steps=10**5, gamma=0.9)
    assert result.parameters == (2,)
    assert result.evaluation.value == pytest.approx(10)
    assert result.steps <= 10**5


@pytest.mark.parametrize("seed", range(5))
def test_parameters_have_the_types_and_the_ranges_of_their_bounds(seed):
    rng = np.random.default_rng(seed)
    low = int(rng.integers(-100, 100))
    bounds = [(np.int64(low), low + seed), (low, low + 0.1 * seed), (-1e-9, 1e9)]
    candidates = set()

    def record_candidate(state, parameters):
        candidates.add(parameters)
        return 1

    env = mcx.envs.TabularEnv({0: {k: [(1.0, 0, 1.0, True)] for k in range(2)}}, [1])
    result = mcx.tune_parameters(env, record_candidate, bounds, total_steps=2000, seed=seed)
    assert result.parameters in candidates
    assert {tuple(map(type, each)) for each in candidates} == {(int, float, float)}
    assert {each[0] for each in candidates} == set(range(low, low + seed + 1))
    assert (np.min(list(candidates), axis=0) >= np.transpose(bounds)[0]).all()
    assert (np.max(list(candidates), axis=0) <= np.transpose(bounds)[1]).all()


def test_ten_mixed_parameters_with_noise():
    optimum = np.array([3, -7, 0, 10, 0.5, -2.25, 4.0, 8.5, -10.0, 1.0])

    def step(state, action, rng):
        return state, -1.0 * (action - 100 - 10 * optimum[state]) ** 2 + rng.normal(0, 50), True

    env = mcx.envs.Simulator(lambda rng: rng.integers(10), step, actions=201)
    bounds = [(-10, 10)] * 4 + [(-10.0, 10.0)] * 6
    result = mcx.tune_parameters(
        env,
        lambda state, p: round(100 + 10 * np.array(p)[state]),
        bounds,
        total_steps=10**6,
        seed=0,
    )
    assert result.parameters == pytest.approx(optimum, abs=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_a_plateau_does_not_hide_a_narrow_optimum(seed):
    """Every level above about 45 with a cap of 4 orders the same, and costs 10% more."""

    def step(state, order, rng):
        surplus = state[0] - rng.poisson(5.0)
        cost = max(surplus, -4.0 * surplus)
        return (max(surplus, 0) + state[1], state[2], state[3], order), -cost, False

    def order_up_to_level(state, parameters):
        return min(max(parameters[0] - sum(state), 0), parameters[1])

    env = mcx.envs.Simulator(lambda rng: (0, 0, 0, 0), step, actions=16)
    first, second = (
        mcx.tune_parameters(
            env,
            order_up_to_level,
            [(0, 120), (0, 15)],
            total_steps=10**6,
            objective="average",
            seed=seed,
            threads=threads,
        )
        for threads in (1, 2)
    )
    assert first.parameters == (26, 5)
    assert (first.parameters, first.evaluation) == (second.parameters, second.evaluation)


def test_an_illegal_action_names_the_parameters():
    env = mcx.envs.Simulator(
        lambda rng: 0,
        lambda state, action, rng: (state + 1, 0.0, state == 5),
        actions=3,
        is_legal=lambda state, action: action < 2 or state < 3,
    )
    with pytest.raises(ValueError, match=r"^parameters=\(2,\): .* state 3, where it is not legal"):
        mcx.tune_parameters(env, return_parameter, [(0, 2)], total_steps=10**4)


def test_an_invalid_action_names_the_parameters():
    with pytest.raises(ValueError, match=r"^parameters=\(2,\): 2, chosen in state"):
        mcx.tune_parameters("Blackjack-v1", return_parameter, [(0, 2)], total_steps=10**4)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"rule": 3}, TypeError, "rule must be a function"),
        ({"rule": lambda state: 0}, TypeError, r"\(state, parameters\), but takes \(state\)"),
        ({"bounds": (0, 1)}, TypeError, r"bounds must list \(low, high\) .* got \(0, 1\)"),
        ({"bounds": [(0, 1, 2)]}, TypeError, "bounds must list"),
        ({"bounds": []}, ValueError, r"len\(bounds\) must lie between 1 and 100"),
        ({"bounds": [(0, None)]}, TypeError, r"bounds\[0\] must hold two numbers"),
        ({"bounds": [(0, 1), (2, 1)]}, ValueError, r"bounds\[1\] must .* got \(2, 1\)"),
        ({"bounds": [(0, math.inf)]}, ValueError, r"bounds\[0\] must .* got \(0, inf\)"),
        ({"bounds": [(math.nan, 1)]}, ValueError, r"bounds\[0\] must .* got \(nan, 1\)"),
        ({"total_steps": 50}, ValueError, "total_steps must lie between 192 and .*, not 50"),
        ({"objective": "average", "gamma": 0.9}, ValueError, "gamma=0.9 contradicts"),
        ({"gamma": 2}, ValueError, "gamma must lie between 0 and 1"),
    ],
)
def test_invalid_arguments_raise(arguments, error, message):
    defaults = {"rule": return_parameter, "bounds": [(0, 1)], "total_steps": 10**4}
    with pytest.raises(error, match=message):
        mcx.tune_parameters("Blackjack-v1", **defaults | arguments)
