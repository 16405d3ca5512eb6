"""A network acts through step() on numeric observations, in logs and on tables."""

import tracemalloc

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import mcx
from mcx._core.network import Network


def create_linear_policy(weights, threshold=0.0):
    """Return a policy that takes action 1 if ``state @ weights > threshold``, and otherwise 0."""
    network = Network((len(weights), 1, 2))
    hidden, output = network.split_layers(network.parameters)
    hidden[:, 0] = [*weights, -threshold]
    output[0, 1] = 1
    return mcx.NetworkPolicy(network, range(2), False)


POLE_WEIGHTS = [0, 0, 1, 0.5]
BLACKJACK_POLICY = create_linear_policy([-1, 0, 0], -16.5)
BLACKJACK_RULE = mcx.Deterministic(lambda state: int(state[0] <= 16))


class ConstantEnv(gymnasium.Env):
    """One step from `observation`, which pays the action."""

    action_space = spaces.Discrete(2)

    def __init__(self, observation_space, observation):
        self.observation_space = observation_space
        self.observation = observation

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation, {}

    def step(self, action):
        return self.observation, float(action), True, False, {}


def test_play_records_the_observations_of_cart_pole():
    (episode,) = mcx.play("CartPole-v1", create_linear_policy(POLE_WEIGHTS), episodes=1, seed=0)
    assert len(episode) == 500
    for state, action, *_ in episode:
        assert tuple(map(type, state)) == (float,) * 4
        assert action == (np.dot(state, POLE_WEIGHTS) > 0)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_other_strategies_may_accompany_a_network(n_jobs, caplog):
    strategies = {
        "network": create_linear_policy([0, 0, 1, 0]),
        "rule": mcx.Deterministic(lambda state: int(state[2] > 0)),
        "uniform": mcx.Uniform(),
    }
    result = mcx.evaluate_many("CartPole-v1", strategies, episodes=30, seed=0, n_jobs=n_jobs)
    assert result["network"].value == result["rule"].value > result["uniform"].value
    assert not caplog.records


@pytest.mark.parametrize("run", [mcx.play, mcx.evaluate, mcx.train])
def test_without_a_network_the_error_names_simulator(run):
    strategy = mcx.MonteCarlo() if run is mcx.train else mcx.Uniform()
    with pytest.raises(ValueError, match=r"is continuous.*mcx\.envs\.Simulator"):
        run("CartPole-v1", strategy, episodes=1)


@pytest.mark.parametrize(
    ("space", "observation", "expected"),
    [
        (spaces.Box(0, 9, (2, 2)), np.float32([[1, 2], [3, 4]]), (1.0, 2.0, 3.0, 4.0)),
        (spaces.Box(0, 9, ()), np.float32(1.5), 1.5),
        (spaces.Box(0, 9, (2,), int), np.array([1, 2]), (1, 2)),
        (
            spaces.Tuple([spaces.Discrete(3), spaces.Tuple([spaces.Box(0, 1, (2,))])]),
            (np.int64(2), (np.float32([0.5, 1]),)),
            (2, 0.5, 1.0),
        ),
    ],
)
def test_an_observation_is_flattened(space, observation, expected):
    policy = create_linear_policy(np.ones(np.size(expected)))
    ((step,),) = mcx.play(ConstantEnv(space, observation), policy, episodes=1)
    assert repr(step[:2]) == repr((expected, 1))


@pytest.mark.parametrize("observation", [np.float32([0, np.nan]), np.zeros(3), "ab", None])
def test_an_invalid_observation_raises(observation):
    env = ConstantEnv(spaces.Box(0, 1, (2,)), observation)
    with pytest.raises(ValueError, match=r"episode 0, step 0: observation .* hold 2 finite"):
        mcx.evaluate(env, create_linear_policy([1, 1]), episodes=1)


def test_a_network_with_other_fields_raises():
    with pytest.raises(ValueError, match="must have 2 finite numbers"):
        mcx.evaluate("CartPole-v1", create_linear_policy([1, 1]), episodes=1)


@pytest.mark.parametrize("increment", [1, 0.5])
def test_a_wrapped_simulator_needs_constant_memory(increment):
    simulator = mcx.envs.Simulator(
        lambda rng: (0 * increment, 0),
        lambda state, action, rng: ((state[0] + increment, action), 1.0 * action, False),
        actions=2,
    )
    env = gymnasium.wrappers.TransformReward(simulator, lambda reward: 3 * reward)
    policy = create_linear_policy([1, 0])
    peaks = []
    for step_count in 100, 2000, 8000:
        tracemalloc.start()
        result = mcx.evaluate(env, policy, total_steps=step_count, objective="average")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert result.value == 3
    assert peaks[2] < peaks[1] + 100_000


def test_a_network_acts_on_a_table():
    exact_value = mcx.exact_value("Blackjack-v1", BLACKJACK_RULE)
    assert mcx.exact_value("Blackjack-v1", BLACKJACK_POLICY) == exact_value
    values = [
        mcx.train("Blackjack-v1", mcx.MonteCarloPrediction(), behaviour=each, episodes=500, seed=0)
        .policy.values([(15, 10, 0), (20, 10, 0)], range(2))
        .tolist()
        for each in (BLACKJACK_POLICY, BLACKJACK_RULE)
    ]
    assert values[0] == values[1] != [[0, 0], [0, 0]]


def test_a_network_is_a_target_on_logs():
    logs = mcx.play("Blackjack-v1", mcx.Uniform(), episodes=2000, seed=0)
    result = mcx.estimate(logs, BLACKJACK_POLICY, return_range=(-1, 1))
    assert result.value == mcx.estimate(logs, BLACKJACK_RULE, return_range=(-1, 1)).value


def test_a_network_is_a_target_on_logs_of_real_states():
    env = mcx.envs.Simulator(
        lambda rng: (rng.uniform(-1, 1),),
        lambda state, action, rng: (state, action * state[0], True),
        actions=2,
    )
    logs = mcx.play(env, mcx.Uniform(), episodes=5000, seed=0)
    result = mcx.estimate(logs, create_linear_policy([1]), return_range=(-1, 1))
    assert 0.2 < result.low < 0.25 < result.high < 0.3
