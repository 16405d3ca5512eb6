"""Strategies behave identically on the native engine, through step() and on workers."""

import tracemalloc
from collections import Counter, defaultdict

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import mcx
from mcx.envs import Blackjack, FixedLength
from mcx.policies.strategies import Strategy, as_strategy
from mcx.policies.tabulation import compute_step_probabilities


@pytest.fixture(params=["natively", "through step", "on workers"])
def run(request):
    """Call train, play or evaluate on one of the three backends."""
    n_jobs = 1 if request.param == "on workers" else None
    if n_jobs:
        pytest.importorskip("joblib")

    def call(function, env, *arguments, episodes=2000, **options):
        env = env if request.param == "natively" else gymnasium.Wrapper(env)
        return function(env, *arguments, episodes=episodes, seed=0, n_jobs=n_jobs, **options)

    return call


def make_known_policy(state, action, actions=None):
    policy = mcx.Policy(actions)
    policy.update(state, action, 1)
    return policy


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (make_known_policy(0, "hit", ["stick", "hit"]), "has actions"),
        (make_known_policy(0, 2), "has actions"),
        (make_known_policy("0", 0, 2), "knows none"),
        (make_known_policy((0, 0), 0, 2), "knows none"),
    ],
)
def test_a_policy_with_the_wrong_labels(run, policy, message):
    env = FixedLength(4)
    with pytest.raises(ValueError, match=message):
        run(mcx.evaluate, env, policy)
    with pytest.raises(ValueError, match=message):
        run(mcx.train, env, behaviour=mcx.EpsilonGreedy(policy, 0.5))
    with pytest.raises(ValueError, match=message):
        run(mcx.train, env, mcx.OffPolicyPrediction(1, policy))
    with pytest.raises(ValueError, match=message):
        mcx.exact_value(env, policy)


def test_a_policy_that_knows_only_a_later_state_is_played(run):
    estimate = run(mcx.evaluate, FixedLength(4), make_known_policy(3, 0, 2))
    assert estimate.value == pytest.approx(2.5, abs=0.1)


@pytest.mark.parametrize("batch", [False, True])
def test_a_learners_target_with_the_wrong_labels(batch):
    log = mcx.play("Blackjack-v1", mcx.Uniform(), episodes=10, seed=0)
    policy = mcx.Policy()
    with pytest.raises(ValueError, match="knows none"):
        mcx.OffPolicyPrediction(1, mcx.solve(Blackjack()))(log if batch else log[0].steps, policy)
    assert len(policy) == 0


def test_a_behaviour_that_does_not_cover_the_target(run):
    learner = mcx.OffPolicyPrediction(1, [[0.5, 0.5]] * 5, [[1, 0]] * 5)
    with pytest.raises(ValueError, match="takes action 1, which the behaviour never does"):
        run(mcx.train, FixedLength(4), learner)


def test_a_target_takes_its_actions_from_the_environment(run):
    learner = mcx.OffPolicyPrediction(1, mcx.Uniform(), [[0.6, 0.4]] * 5)
    run(mcx.train, FixedLength(4), learner, mcx.Policy())
    assert learner.value(0) == pytest.approx(2, abs=0.15)
    with pytest.raises(ValueError, match=r"sum to 1\.8"):
        run(mcx.train, FixedLength(4), mcx.OffPolicyPrediction(1, lambda s, a: 0.9), mcx.Policy())


def test_a_target_is_read_once_in_a_run(run):
    call_counts = Counter()
    learner = mcx.OffPolicyPrediction(1, lambda *pair: call_counts.update([pair]) or 0.5)
    run(mcx.train, FixedLength(4), learner)
    assert set(call_counts.values()) == {1}
    policy = mcx.Policy(2)  # uniform until the run updates it
    learner = mcx.OffPolicyPrediction(1, policy)
    run(mcx.train, FixedLength(4), learner, policy)
    assert learner.value(0) == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize(
    "learner", [mcx.MonteCarloPrediction(), mcx.OffPolicyPrediction(1, np.full((500, 6), 1 / 6))]
)
def test_exploring_starts_reject_a_strategy_that_ignores_the_mask(learner):
    unmasked_uniform = np.full((500, 6), 1 / 6)
    with pytest.raises(ValueError, match="which an exploring start never does"):
        mcx.train(
            "Taxi-v4", learner, behaviour=unmasked_uniform, exploring_starts=True, episodes=10
        )


def test_a_mask_that_leaves_uniform_no_action():
    with pytest.raises(ValueError, match=r"state \d+ allows none of the actions"):
        mcx.exact_value("Taxi-v4", mcx.Uniform([4, 5]))


def test_observations_and_actions_as_the_environment_gives_them():
    class Echo(gymnasium.Env):
        """The reward is 1 if the action equals the two observed bits."""

        action_space = spaces.MultiBinary(2)
        observation_space = spaces.Dict(shown=spaces.Tuple([spaces.MultiBinary([2, 1])]))

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.bits = self.np_random.integers(2, size=(2, 1), dtype=np.int8)
            return {"shown": (self.bits,)}, {}

        def step(self, action):
            return {"shown": (self.bits,)}, float(all(action == self.bits.ravel())), True, False, {}

    policy = mcx.train(Echo, episodes=300, seed=0).policy
    for seed in range(8):
        observation, _ = Echo().reset(seed=seed)
        best = policy.best_action(observation)
        assert best == tuple(observation["shown"][0].ravel())
        assert policy.value(observation, best) == policy.actions(observation)[best] == 1
    echo = mcx.Deterministic(lambda state: np.array(state[0][1][0]))
    assert mcx.evaluate(Echo, echo, episodes=20).value == 1


def test_numpy_scalars_are_the_labels_that_they_equal():
    policy = mcx.Policy()
    mcx.OffPolicyPrediction(1, [[0.5, 0.5]] * 2)([(np.float32(1), np.True_, 3, 0.5)], policy)
    assert policy.value(1, 1) == 3
    days = np.array(["2020-01-01", "2020-01-02"], "datetime64[ns]")
    mcx.MonteCarlo()(mcx.Episodes.from_arrays(days, [0, 0], [1, 2], [2]), policy)
    assert policy.value(days[0], 0) == 3


@pytest.mark.parametrize("base", [mcx.EpsilonGreedy, mcx.Uniform, mcx.Deterministic])
def test_built_in_strategies_cannot_be_subclassed(base):
    with pytest.raises(TypeError, match=r"Custom cannot subclass.*\(state, action\)"):
        type("Custom", (base,), {})


class ReversedStrategy(Strategy):
    def __init__(self, strategy):
        self.strategy = strategy

    def compute_probabilities(self, states, actions, mask=None):
        return self.strategy.compute_probabilities(states, actions, mask)[:, ::-1]


def make_reversed_function(strategy):
    return lambda state, action: strategy.probability(state, 1 - action)


@pytest.mark.parametrize("reverse_actions", [ReversedStrategy, make_reversed_function])
def test_a_strategy_that_wraps_epsilon_greedy(run, reverse_actions):
    env = FixedLength(2)
    optimal = mcx.solve(env)
    strategy = reverse_actions(mcx.EpsilonGreedy(optimal, 0))
    assert run(mcx.evaluate, env, mcx.EpsilonGreedy(optimal, 0), episodes=20).value == 2
    assert run(mcx.evaluate, env, strategy, episodes=20).value == 0
    assert run(mcx.play, env, strategy, episodes=20).rewards.sum() == 0
    learner = mcx.OffPolicyPrediction(1, strategy)
    run(mcx.train, env, learner, episodes=100)
    assert learner.value(0) == mcx.exact_value(env, strategy) == 0


def test_policy_never_prefers_an_untried_action(run):
    env = gymnasium.make("CliffWalking-v1", max_episode_steps=200)
    policy = mcx.Policy()
    mcx.MonteCarlo()(mcx.play(env, mcx.solve(env), episodes=2), policy)
    assert run(mcx.evaluate, env, policy, episodes=3).value == mcx.exact_value(env, policy) == -13


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.lists(st.none() | st.integers(-1, 1), min_size=3, max_size=3), st.integers(1, 7))
def test_probabilities_under_a_mask_match_their_definitions(values, mask_bits):
    policy, mask = mcx.Policy(3), np.array([[mask_bits >> a & 1 for a in range(3)]], bool)
    for action, value in enumerate(values):
        if value is not None:
            policy.update("s", action, value)
    legal = np.flatnonzero(mask).tolist()
    tried = [a for a in legal if values[a] is not None]
    best = [a for a in legal if (values[a] or 0) == max(values[b] or 0 for b in legal)]

    def spread(actions):
        return np.array([(a in actions) / len(actions) for a in range(3)])

    episodes = mcx.Episodes.from_arrays(
        ["s"] * 3, range(3), [0] * 3, [3], action_masks=mask.repeat(3, axis=0)
    )
    for strategy, expected in [
        (mcx.Uniform(), spread(legal)),
        (mcx.EpsilonGreedy(policy, 0.3), 0.3 * spread(legal) + 0.7 * spread(best)),
        (as_strategy(policy), spread([max(tried, key=values.__getitem__)] if tried else legal)),
    ]:
        assert strategy.compute_probabilities(["s"], range(3), mask)[0] == pytest.approx(expected)
        assert compute_step_probabilities(strategy, episodes) == pytest.approx(expected)


def test_function_of_state_only_error_names_deterministic():
    with pytest.raises(TypeError, match=r"mcx\.Deterministic"):
        mcx.evaluate(FixedLength(2), lambda state: 0, episodes=1)


def test_dataframe_is_read_by_its_labels():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame([[0.7, 0.3], [0.9, 0.1]], index=[1, 0], columns=[1, 0])
    episodes = mcx.Episodes([[(0, 0, 0), (0, 1, 0), (1, 0, 0)]])
    assert compute_step_probabilities(as_strategy(frame), episodes).tolist() == [0.1, 0.9, 0.3]
    assert mcx.exact_value(FixedLength(2), frame) == mcx.exact_value(
        FixedLength(2), lambda state, action: frame.loc[state, action]
    )
    with pytest.raises(ValueError, match=r"state '0' \(str\)"):
        compute_step_probabilities(as_strategy(frame), mcx.Episodes([[("0", 0, 0)]]))


@pytest.mark.parametrize(
    "target",
    [
        mcx.Policy.from_table(["10001"], [0, 1], [[0, 1]]),
        mcx.Policy.from_table(["10001", 7], [0, 1], [[0, 1], [0, 1]]),
        mcx.Deterministic(defaultdict(int, {"10001": 1})),
        mcx.Deterministic(defaultdict(int, {"10001": 1, 7: 1})),
    ],
)
def test_target_that_misses_a_state_because_of_its_type(target):
    episodes = mcx.Episodes([[(10001, 1, 1, 0.5), (7, 1, 1, 0.5)]])
    with pytest.raises(ValueError, match=r"10001 \(int\).*str"):
        mcx.OffPolicyPrediction(1, target)(episodes, mcx.Policy())


@pytest.mark.parametrize(
    "target",
    [
        mcx.Uniform(2),
        mcx.Deterministic(lambda state: 1),
        make_known_policy(0, 1),
        [[0.5, 0.5]],
        lambda state, action: float(action == 1),
    ],
)
def test_column_vector_of_actions_is_an_error(target):
    episodes = mcx.Episodes.from_arrays([0, 0], np.array([[0], [1]]), [0, 1], [1, 1])
    with pytest.raises(ValueError, match=r"such as \(0,\)"):
        compute_step_probabilities(as_strategy(target), episodes)


def test_policy_with_many_actions_needs_memory_linear_in_the_rows():
    size, action_count = 2000, 2500
    states = np.arange(size)
    episodes = mcx.Episodes.from_arrays(states, states, np.ones(size), np.ones(size, int))
    policy = mcx.Policy(action_count)
    mcx.MonteCarlo()(episodes, policy)
    tracemalloc.start()
    try:
        probabilities = compute_step_probabilities(as_strategy(policy), episodes)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (probabilities == 1).all()
    assert peak_bytes < 1000 * size


def test_invalid_strategy_error_names_the_conversion():
    env = mcx.envs.FixedLength(2)
    run = mcx.train(env, episodes=10, seed=0)
    log = mcx.play(env, mcx.Uniform(), episodes=10, seed=0)
    for strategy, message in [
        (run, r"not Run; pass its \.policy"),
        (run.policy.to_dict(), r"not dict; pass mcx\.Deterministic"),
        (mcx.improve_policy(log, return_range=(0, 2), seed=0), r"pass its \.strategy"),
    ]:
        with pytest.raises(TypeError, match=message):
            mcx.evaluate(env, strategy, episodes=2)
