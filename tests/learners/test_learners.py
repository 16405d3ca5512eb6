"""The learners against hand values."""

import math

import numpy as np
import pytest

import mcx
from mcx.common.importance_sampling import SAMPLINGS

REPEATED_PAIR = [("s", "a", 1), ("t", "b", 0), ("s", "a", 2)]


@pytest.fixture(params=["one by one", "batch"])
def fit(request):
    def learn(learner, *episodes, policy=None):
        policy = policy or mcx.Policy()
        for update in [mcx.Episodes(episodes)] if request.param == "batch" else episodes:
            learner(update, policy)
        return policy

    return learn


def make_constant_strategy(probability):
    return lambda state, action: probability


@pytest.mark.parametrize(("first_visit", "value", "visits"), [(True, 3, 1), (False, 2.5, 2)])
def test_visit_rule(fit, first_visit, value, visits):
    policy = fit(mcx.MonteCarlo(first_visit=first_visit), REPEATED_PAIR)
    assert (policy.value("s", "a"), policy.visits("s", "a")) == (value, visits)


def test_q_is_keyed_by_pair_and_v_by_state(fit):
    learner = mcx.MonteCarloPrediction()
    policy = fit(learner, [("s", "a", 1), ("s", "b", 2)])
    assert (policy.actions("s"), learner.value("s")) == ({"a": 3, "b": 2}, 3)


def test_discounting(fit):
    policy = fit(mcx.MonteCarlo(gamma=0.5), [(0, 0, 1), (1, 0, 2), (2, 0, 4)])
    assert [policy.value(s, 0) for s in range(3)] == [3, 4, 4]
    assert mcx.returns([1, 2, 4], 0.5).tolist() == [3, 4, 4]


@pytest.mark.parametrize(
    ("alpha", "value"),
    [(0.5, 5.0), (lambda n: 1 / n, 6.0), (mcx.Forgetting(1), 6.0), (mcx.Forgetting(3), 7.0)],
)
def test_step_sizes(fit, alpha, value):
    assert fit(mcx.MonteCarlo(alpha=alpha), [(0, 0, 4)], [(0, 0, 8)]).value(0, 0) == value


def test_only_v_includes_the_first_ratio(fit):
    learner = mcx.OffPolicyPrediction(
        1, make_constant_strategy(0.9), make_constant_strategy(0.5), "ordinary"
    )
    assert (fit(learner, [("s", 0, 1)]).value("s", 0), learner.value("s")) == (1, 1.8)


def test_behaviour_is_read_before_any_value_changes(fit):
    policy = mcx.Policy(actions=2)
    policy.update("last", 0, 1)
    mcx.MonteCarlo()([("first", 0, 0)], policy)
    learner = mcx.OffPolicyMonteCarlo(behaviour=mcx.EpsilonGreedy(policy, 0.2))
    fit(learner, [("first", 0, 0), ("last", 1, 11)], policy=policy)
    assert policy.value("first", 0) == pytest.approx(10 * 11 / (1 + 10))


def test_logged_probability_overrides_behaviour(fit):
    learner = mcx.OffPolicyPrediction(
        1, make_constant_strategy(1), make_constant_strategy(0.5), "ordinary"
    )
    fit(learner, [("s", 0, 1, 0.25)])
    assert learner.value("s") == 4


def test_untried_actions_are_not_greedy_under_negative_rewards(fit):
    learner = mcx.OffPolicyMonteCarlo(behaviour=mcx.Uniform())
    policy = fit(learner, [(s, 1, -1) for s in range(3)], policy=mcx.Policy(actions=2))
    assert [policy.value(s, 1) for s in range(3)] == [-3, -2, -1]


@pytest.mark.parametrize(("target", "b"), [(1, 0.5), (0.5, 1), (1e-300, 1), (1, 1e-320)])
def test_weighted_sampling_is_safe_at_any_length(fit, target, b):
    learner = mcx.OffPolicyPrediction(1, make_constant_strategy(target))
    fit(learner, *[[(s, 0, reward, b) for s in range(2000)] for reward in (1, 3)])
    assert learner.value(0) == pytest.approx(4000, rel=1e-12)


def test_off_policy_control_is_safe_at_any_length(fit):
    episodes = [[(s, 0, reward, 0.5) for s in range(5000)] for reward in (1, 3)]
    assert fit(mcx.OffPolicyMonteCarlo(), *episodes).value(0, 0) == pytest.approx(10_000)


def test_a_huge_weight_on_a_tiny_return(fit):
    learner = mcx.OffPolicyPrediction(0.5, make_constant_strategy(1), sampling="ordinary")
    fit(learner, [(s, 0, s == 2999, 0.5) for s in range(3000)])
    assert learner.value(0) == 2


def test_an_ordinary_average_that_fits_though_one_return_does_not(fit):
    learner = mcx.OffPolicyPrediction(
        1, make_constant_strategy(1), sampling="ordinary", first_visit=True
    )
    fit(learner, *[[(0, 0, 0, 0.5)]] * 7, [(0, 0, t == 1024, 0.5) for t in range(1025)])
    assert learner.value(0) == 2.0**1022


@pytest.mark.parametrize("sampling", ["ordinary", "per_decision"])
def test_an_ordinary_estimate_too_large_is_an_error_that_changes_nothing(fit, sampling):
    learner, policy = (
        mcx.OffPolicyPrediction(1, make_constant_strategy(1), sampling=sampling),
        mcx.Policy(),
    )
    fit(learner, [(1999, 0, 1, 0.5)], policy=policy)
    with pytest.raises(OverflowError, match="too large"):
        fit(learner, [(s, 0, 5, 0.5) for s in range(2000)], policy=policy)
    assert (len(policy), policy.value(1999, 0), learner.value(1999)) == (1, 1, 2)


@pytest.mark.parametrize(("sampling", "visits"), [("ordinary", 1), ("weighted", 0)])
def test_episode_with_zero_target_probability(fit, sampling, visits):
    learner = mcx.OffPolicyPrediction(1, mcx.Deterministic(lambda s: 0), sampling=sampling)
    policy = fit(learner, [("s", 0, 1, 0.5), ("t", 1, 1, 0.5)])
    assert (policy.visits("s", 0), policy.value("s", 0), learner.value("s")) == (visits, 0, 0)


@pytest.mark.parametrize(
    ("sampling", "v", "q"),
    list(
        zip(
            SAMPLINGS,
            [15 / 2, 15 / 4, 13 / 2, 13 / 3, 6],
            [9 / 2, 18 / 5, 4, 4, 15 / 4],
            strict=True,
        )
    ),
)
def test_five_samplings(fit, sampling, v, q):
    probabilities = {"x": 0.5, "y": 0.25, "z": 0.75}
    learner = mcx.OffPolicyPrediction(0.5, lambda s, a: probabilities[s], sampling=sampling)
    policy = fit(
        learner, [("x", 0, 1, 0.25), ("y", 0, 2, 0.5), ("z", 0, 8, 0.25)], [("x", 0, 3, 0.5)]
    )
    assert (learner.value("x"), policy.value("x", 0)) == pytest.approx((v, q))


def test_retrace_bootstraps_after_a_non_greedy_action(fit):
    policy = mcx.Policy()
    policy.update("t", "good", 10)
    fit(mcx.Retrace(gamma=0.5), [("s", "a", 1), ("t", "poor", 2)], policy=policy)
    assert (policy.value("t", "poor"), policy.value("s", "a")) == (2, 6)


LEARNERS = [
    mcx.MonteCarlo,
    lambda **parameters: mcx.MonteCarlo(alpha=1, **parameters),
    mcx.MonteCarloPrediction,
    mcx.OffPolicyMonteCarlo,
    mcx.Retrace,
    *(
        lambda kind=kind, **parameters: mcx.OffPolicyPrediction(
            target=make_constant_strategy(0.5), sampling=kind, **parameters
        )
        for kind in SAMPLINGS
    ),
]


@pytest.mark.parametrize("create_learner", LEARNERS)
@pytest.mark.parametrize(
    ("truncation", "value", "visits"), [("bootstrap", 5, 1), ("terminal", 1, 1), ("skip", 0, 0)]
)
def test_truncation(fit, create_learner, truncation, value, visits):
    truncated = mcx.Episode([("s", 0, 1, 0.5)], terminated=False, final_state="end")
    policy = fit(create_learner(gamma=0.5, truncation=truncation), [("end", 0, 8, 0.5)], truncated)
    assert (policy.value("s", 0), policy.visits("s", 0)) == (value, visits)


@pytest.mark.parametrize("create_learner", LEARNERS)
def test_bootstrapping_needs_the_final_state(fit, create_learner):
    with pytest.raises(ValueError, match=r"step 0.*final_state"):
        fit(create_learner(gamma=1), mcx.Episode([("s", 0, 1, 0.5)], terminated=False))


def test_one_learner_updates_many_policies():
    learner, first, second = mcx.MonteCarloPrediction(), mcx.Policy(), mcx.Policy()
    learner([("s", 0, 1)], first)
    learner([("s", 0, 5)], second)
    assert (first.state_value("s"), second.state_value("s"), learner.value("s")) == (1, 5, 5)


def test_parameters_may_change_between_calls():
    learner, policy = mcx.MonteCarlo(gamma=0), mcx.Policy()
    learner.gamma = 1.0
    learner(REPEATED_PAIR, policy)
    assert policy.value("s", "a") == 3


def test_functions_are_called_once_for_each_distinct_pair_of_a_batch():
    calls = []

    def get_half(state, action):
        calls.append((state, action))
        return 0.5

    batch = mcx.Episodes([[(t % 3, t % 2, 1) for t in range(60)]] * 5)
    for actions in (None, 2):
        calls.clear()
        mcx.OffPolicyPrediction(1, get_half, make_constant_strategy(0.5))(
            batch, mcx.Policy(actions)
        )
        assert sorted(calls) == [(s, a) for s in range(3) for a in range(2)]


def test_any_iterable_of_steps_is_accepted():
    policy = mcx.Policy()
    for episode in ([[0, 1, 2]], np.array([[0, 1, 2]]), iter([(0.0, True, np.float32(2))]), []):
        mcx.MonteCarlo()(episode, policy)
    assert (policy.value(0, 1), policy.visits(0, 1), len(policy)) == (2, 3, 1)


def test_standard_error_is_precise_for_large_returns_and_nan_if_undefined(fit):
    noise = np.random.default_rng(0).normal(size=100)
    episodes = [[(0, 0, 1e9 + x, 0.5)] for x in noise]
    error = fit(mcx.MonteCarlo(), *episodes).standard_error(0, 0)
    assert error == pytest.approx(noise.std(ddof=1) / 10, rel=1e-6)
    assert math.isnan(fit(mcx.MonteCarlo(), episodes[0]).standard_error(0, 0))
    assert math.isnan(
        fit(mcx.MonteCarlo(first_visit=False), REPEATED_PAIR).standard_error("s", "a")
    )
    for learner in (mcx.MonteCarlo(alpha=0.1), mcx.Retrace(), mcx.OffPolicyMonteCarlo()):
        assert math.isnan(fit(learner, *episodes).standard_error(0, 0))


@pytest.mark.parametrize("length", [2, 7, 300])
@pytest.mark.parametrize("first_visit", [False, True])
@pytest.mark.parametrize("sampling", ["weighted", "discounting_aware_weighted"])
def test_skipping_zero_weight_steps_preserves_results(sampling, first_visit, length):
    generator = np.random.default_rng(length)
    lengths = generator.integers(1, 2 * length, 200)
    size = lengths.sum()
    columns = generator.integers(9, size=size), 1 * (generator.random(size) < 0.2)
    numbers = generator.normal(size=size), lengths, generator.uniform(0.01, 1, size)
    endings = generator.random(200) < 0.7, generator.integers(9, size=200)
    episodes = mcx.Episodes.from_arrays(*columns, *numbers, *endings)
    learner = mcx.OffPolicyPrediction(1, np.tile([1, 0], (9, 1)), None, sampling, first_visit)
    batched, sequential = mcx.Policy(), mcx.Policy()
    learner(episodes, batched)
    for episode in episodes:
        learner(episode, sequential)
    one, other = (p.to_frame().set_index(["state", "action"]) for p in (batched, sequential))
    assert one.sort_index().equals(other.sort_index())
    assert all(batched.state_value(s) == sequential.state_value(s) for s in range(9))


def test_huge_return_with_low_weight_causes_no_cancellation():
    learner, policy = mcx.OffPolicyPrediction(1, lambda s, a: 1e-30 if a else 1.0), mcx.Policy()
    learner([("s", 1, 1e17, 0.5)], policy)
    for _ in range(10):
        learner([("s", 0, 3.0, 0.5)], policy)
    assert learner.value("s") == pytest.approx(3, rel=1e-12)


def test_list_of_episodes_error_names_episodes_class():
    with pytest.raises(TypeError, match=r"wrap it in mcx\.Episodes"):
        mcx.MonteCarlo()([[(0, 0, 1)], [(0, 1, 1)]], mcx.Policy())
