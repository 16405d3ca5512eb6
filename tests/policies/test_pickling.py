import copy
import pickle

import numpy as np
import pytest

import mcx

FROZEN_LAKE = "FrozenLake-v1"


@pytest.fixture(params=["deepcopy", 2, pickle.HIGHEST_PROTOCOL])
def clone(request):
    if request.param == "deepcopy":
        return copy.deepcopy
    return lambda original: pickle.loads(pickle.dumps(original, request.param))


@pytest.fixture(scope="module")
def episodes():
    return mcx.play(FROZEN_LAKE, mcx.Uniform(), episodes=500, seed=0, max_steps=12)


class NamedPolicy(mcx.Policy):
    def __init__(self, name):
        super().__init__(actions=2)
        self.name = name


def compute_step_size(visits):
    return visits**-0.7


def get_uniform_probability(state, action):
    return 0.25


def serialize_values(policy):
    readers = (policy.value, policy.visits, policy.standard_error)
    q = [read(state, action) for read in readers for state in range(16) for action in range(4)]
    return np.array([*q, *map(policy.state_value, range(16))]).tobytes()


@pytest.mark.parametrize(
    "learner",
    [
        mcx.MonteCarlo(0.9, first_visit=False, truncation="skip"),
        mcx.MonteCarlo(0.8, alpha=compute_step_size),
        mcx.MonteCarloPrediction(0.7),
        mcx.OffPolicyMonteCarlo(0.9, mcx.Uniform(4)),
        mcx.OffPolicyPrediction(0.9, get_uniform_probability, sampling="per_decision"),
        mcx.Retrace(0.9, mcx.Forgetting(3)),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_copied_learner_and_policy_update_identically_and_independently(learner, clone, episodes):
    policy = mcx.Policy(actions=4)
    learner(episodes[:250], policy)
    before = serialize_values(policy)
    copied_learner, copied = clone((learner, policy))
    copied_learner(episodes[250:], copied)
    copied_learner.gamma = 0.0
    assert serialize_values(policy) == before
    learner(episodes[250:], policy)
    assert serialize_values(policy) == serialize_values(copied) != before
    assert copied.declared_actions == (0, 1, 2, 3)


def test_copied_prediction_learner_keeps_its_values(clone):
    learner = mcx.MonteCarloPrediction()
    learner([("s", "a", 3)], mcx.Policy())
    assert clone(learner).value("s") == 3


def test_a_subclass_keeps_its_type_and_attributes(clone):
    policy = NamedPolicy("mine")
    policy.update(frozenset("ab"), 1, 2.5)
    policy.itself = policy
    copied = clone(policy)
    assert (type(copied), copied.name, copied.value(frozenset("ab"), 1)) == (
        NamedPolicy,
        "mine",
        2.5,
    )
    assert copied.itself is copied


@pytest.mark.parametrize(
    "strategy",
    [
        mcx.Uniform(4),
        mcx.EpsilonGreedy(mcx.Policy.from_table([0], range(4), [[0, 1, 0, 1]]), 0.2),
        mcx.Deterministic({0: 2}),
        mcx.policies.strategies.as_strategy(get_uniform_probability),
        mcx.policies.strategies.as_strategy(np.array([[0.1, 0.2, 0.3, 0.4]])),
    ],
    ids=lambda strategy: type(strategy).__name__,
)
def test_strategies(strategy, clone):
    for action in range(4):
        assert clone(strategy).probability(0, action) == strategy.probability(0, action)


def test_a_strategy_follows_the_policy_that_it_was_copied_with(clone):
    policy = mcx.Policy(actions=2)
    copied, strategy = clone((policy, mcx.EpsilonGreedy(policy, 0)))
    copied.update("s", 1, 1)
    assert strategy.probability("s", 1) == 1


def test_schedules(clone):
    for schedule in (mcx.Linear(1, 0.1), mcx.Exponential(1, 0.1), mcx.Forgetting(3)):
        assert clone(schedule)(1) == schedule(1)


def test_episodes(clone, episodes):
    unlogged = mcx.Episodes([[("s", None, 1)], mcx.Episode([((1, 2), "a", 2)], False, "t")])
    for batch in (episodes, unlogged, mcx.Episodes()):
        assert list(clone(batch)) == list(batch) == clone(list(batch))


def test_results(clone):
    run = mcx.train(FROZEN_LAKE, episodes=500, seed=0)
    copied = clone(run)
    assert (repr(copied), serialize_values(copied.policy)) == (
        repr(run),
        serialize_values(run.policy),
    )
    assert np.array_equal(copied.history, run.history)
    estimate = mcx.evaluate(FROZEN_LAKE, run.policy, episodes=100, seed=0)
    assert clone(estimate) == estimate


@pytest.mark.parametrize(
    "create_env",
    [
        mcx.envs.Blackjack,
        lambda: mcx.envs.Blackjack(decks=2),
        mcx.envs.InfiniteVariance,
        mcx.envs.FixedLength,
        mcx.envs.Racetrack,
        lambda: mcx.envs.TabularEnv({0: {0: [(0.5, 0, 1, False), (0.5, 0, 2, True)]}}, [1.0]),
    ],
)
def test_copied_environment_continues_identically(create_env, clone):
    def sample_transitions(env):
        transitions = []
        for _ in range(30):
            transitions.append(env.step(0)[:4])
            if any(transitions[-1][2:]):
                env.reset()
        return transitions, list(mcx.play(env, mcx.Uniform(), episodes=5, seed=1, max_steps=20))

    env = create_env()
    env.reset(seed=0)
    assert sample_transitions(clone(env)) == sample_transitions(env)
