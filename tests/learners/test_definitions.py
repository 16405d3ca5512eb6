"""The learners against their definitions, written out in exact fractions."""

import itertools
from collections import defaultdict
from fractions import Fraction
from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mcx
from mcx.common.importance_sampling import SAMPLINGS

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
eighths = st.integers(0, 8).map(lambda k: Fraction(k, 8))
steps = st.tuples(st.integers(0, 2), st.integers(0, 1), st.integers(-5, 5), eighths.filter(bool))
batches = st.lists(st.lists(steps, min_size=1, max_size=7), min_size=1, max_size=5)
targets = st.lists(eighths.map(lambda p: [p, 1 - p]), min_size=3, max_size=3)


def compute_sample(rewards, ratios, gamma, sampling):
    """Return one visit's numerator and denominator: equations 5.5, 5.6, 5.9, 5.10, 5.15."""
    size = len(rewards)
    if sampling == "per_decision":
        return sum(gamma**k * rewards[k] * prod(ratios[: k + 1]) for k in range(size)), 1
    if sampling.startswith("discounting"):
        weights = [
            (1 - gamma if k < size else 1) * gamma ** (k - 1) * prod(ratios[:k])
            for k in range(1, size + 1)
        ]
        total, mass = sum(w * sum(rewards[: k + 1]) for k, w in enumerate(weights)), sum(weights)
    else:
        mass = prod(ratios)
        total = mass * sum(gamma**k * reward for k, reward in enumerate(rewards))
    return total, mass if sampling.endswith("weighted") else 1


def compute_reference_values(episodes, target, gamma, sampling, first_visit):
    """{(state,): V, (state, action): Q}. A target of None is the behaviour itself."""
    sums = defaultdict(lambda: np.array([Fraction(0), Fraction(0)]))
    for episode in episodes:
        rewards = [step[2] for step in episode]
        ratios = [target[s][a] / b if target else 1 for s, a, _, b in episode]
        for t, size in itertools.product(range(len(episode)), (1, 2)):
            key = episode[t][:size]
            if not (first_visit and any(step[:size] == key for step in episode[:t])):
                first = ratios[t] if size == 1 else 1
                sums[key] += compute_sample(rewards[t:], [first, *ratios[t + 1 :]], gamma, sampling)
    return {key: float(total / mass) if mass else 0.0 for key, (total, mass) in sums.items()}


def get_values(policy, keys):
    return {key: policy.value(*key) if key[1:] else policy.state_value(*key) for key in keys}


def fit_policy(learner, updates):
    policy = mcx.Policy()
    for update in updates:
        learner(update, policy)
    return policy


@pytest.mark.parametrize("sampling", SAMPLINGS)
@seeded
@given(batches, targets, eighths, st.booleans())
def test_off_policy_prediction(sampling, episodes, target, gamma, first_visit):
    learner = mcx.OffPolicyPrediction(gamma, np.array(target, float), None, sampling, first_visit)
    expected = compute_reference_values(episodes, target, gamma, sampling, first_visit)
    assert get_values(fit_policy(learner, episodes), expected) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("sampling", SAMPLINGS)
@settings(seeded, max_examples=150)
@given(st.data(), st.sampled_from([1, Fraction(1, 2), Fraction(1, 2**100)]))
def test_weights_far_outside_the_range_of_a_double(sampling, data, gamma):
    probability = st.sampled_from([0, 1, 100, 300, 700]).map(lambda bits: Fraction(1, 2**bits))
    step = st.tuples(st.integers(0, 2), st.integers(0, 1), st.integers(0, 3), probability)
    episodes = data.draw(st.lists(st.lists(step, min_size=1, max_size=8), min_size=1, max_size=3))
    target = [
        [data.draw(probability), data.draw(st.sampled_from([0, Fraction(1)]))] for _ in range(3)
    ]
    learner = mcx.OffPolicyPrediction(gamma, lambda s, a: target[s][a], None, sampling, True)
    try:
        for count in range(len(episodes)):
            expected = compute_reference_values(
                episodes[: count + 1], target, gamma, sampling, True
            )
    except OverflowError:
        with pytest.raises(OverflowError):
            fit_policy(learner, episodes)
    else:
        # A weighted value is a mean of returns, so it is exact to the size of those.
        floor = 1e-13 if sampling.endswith("weighted") else 1e-250
        actual = get_values(fit_policy(learner, episodes), expected)
        assert actual == pytest.approx(expected, rel=1e-9, abs=floor)


@seeded
@given(batches, eighths, st.booleans())
def test_on_policy_averages(episodes, gamma, first_visit):
    expected = compute_reference_values(episodes, None, gamma, "ordinary", first_visit)
    policy = fit_policy(mcx.MonteCarloPrediction(gamma, first_visit), episodes)
    assert get_values(policy, expected) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("sampling", SAMPLINGS)
@seeded
@given(batches, eighths)
def test_with_the_behaviour_as_target_every_sampling_is_plain_monte_carlo(
    sampling, episodes, gamma
):
    expected = compute_reference_values(episodes, None, gamma, "ordinary", False)
    learner = mcx.OffPolicyPrediction(gamma, mcx.Uniform(2), mcx.Uniform(2), sampling)
    policy = fit_policy(learner, [[step[:3] for step in episode] for episode in episodes])
    assert get_values(policy, expected) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("one", "other", "gamma", "last_reward_only"),
    [
        ("discounting_aware_ordinary", "ordinary", 1, False),
        ("discounting_aware_weighted", "weighted", 1, False),
        ("per_decision", "ordinary", 0.75, True),
    ],
)
@seeded
@given(batches, targets)
def test_identities(one, other, gamma, last_reward_only, episodes, target):
    if last_reward_only:
        episodes = [[(s, a, 0, b) for s, a, _, b in e[:-1]] + e[-1:] for e in episodes]
    first, second = (
        fit_policy(mcx.OffPolicyPrediction(gamma, np.array(target, float), None, kind), episodes)
        for kind in (one, other)
    )
    assert first.values(range(3), range(2)) == pytest.approx(second.values(range(3), range(2)))


@pytest.mark.parametrize("sampling", ["ordinary", "discounting_aware_ordinary", "per_decision"])
def test_exactly_unbiased_over_all_episodes_of_four_steps(sampling):
    env, target = mcx.envs.FixedLength(steps=4), np.tile([0.9, 0.1], (5, 1))
    episodes = []
    for actions in itertools.product(range(2), repeat=4):
        env.reset()
        episodes.append([(t, a, env.step(a)[1], 0.5) for t, a in enumerate(actions)])
    policy = fit_policy(mcx.OffPolicyPrediction(0.5, target, None, sampling), episodes)
    assert policy.state_value(0) == pytest.approx(0.9 * (1 + 0.5 + 0.25 + 0.125), rel=1e-14)


def compute_reference_control(episodes, gamma):
    """The pseudocode of Section 5.7."""
    q, mass = defaultdict(dict), defaultdict(float)
    for episode in episodes:
        g, weight = 0.0, 1.0
        for s, a, reward, b in reversed(episode):
            g = reward + gamma * g
            mass[s, a] += weight
            q[s][a] = q[s].get(a, 0) + weight / mass[s, a] * (g - q[s].get(a, 0))
            if q[s][a] < max(q[s].values()):
                break
            weight /= b
    return q


def compute_reference_retrace(episodes, gamma):
    q, visits = defaultdict(dict), defaultdict(int)
    for episode in episodes:
        next_return = 0.0
        for s, a, reward, _ in reversed(episode):
            g, old = reward + gamma * next_return, q[s].get(a, 0)
            greedy = all(old >= value for value in q[s].values())
            visits[s, a] += 1
            q[s][a] = old + 12 / (visits[s, a] + 11) * (g - old)
            next_return = max(q[s].values()) + 0.7 * greedy * (g - q[s][a])
    return q


@pytest.mark.parametrize(
    ("learner", "compute_reference"),
    [
        (mcx.OffPolicyMonteCarlo, compute_reference_control),
        (mcx.Retrace, compute_reference_retrace),
    ],
)
@pytest.mark.parametrize("seed", range(20))
def test_off_policy_control(learner, compute_reference, seed):
    rng = np.random.default_rng(seed)  # rewards from a continuum, so that no values tie
    episodes = [
        [(rng.integers(4), rng.integers(3), rng.normal(), rng.uniform(0.1, 1)) for _ in range(size)]
        for size in rng.integers(1, 9, 60)
    ]
    policy = fit_policy(learner(0.9), episodes)
    for state, values in compute_reference(episodes, 0.9).items():
        assert policy.actions(state) == pytest.approx(values)


ALL_LEARNERS = [
    mcx.MonteCarlo(0.9),
    mcx.MonteCarlo(0.9, first_visit=False, alpha=0.3),
    mcx.MonteCarlo(alpha=lambda n: n**-0.7),
    mcx.MonteCarloPrediction(0.9),
    mcx.OffPolicyMonteCarlo(),
    mcx.Retrace(),
    *(mcx.OffPolicyPrediction(0.9, [[0.3, 0.7], [1, 0], [0.6, 0.4]], None, s) for s in SAMPLINGS),
]


@pytest.mark.parametrize("learner", ALL_LEARNERS, ids=lambda learner: type(learner).__name__)
@settings(seeded, max_examples=30)
@given(batches, st.data())
def test_batch_is_bit_identical_to_one_call_per_episode(learner, episodes, data):
    finals = [data.draw(st.none() | st.integers(0, 3)) for _ in episodes]
    episodes = [mcx.Episode(e, f is None, f) for e, f in zip(episodes, finals, strict=True)]
    split = data.draw(st.integers(0, len(episodes)))
    single = fit_policy(learner, episodes)
    batched = fit_policy(learner, [mcx.Episodes(episodes[:split]), mcx.Episodes(episodes)[split:]])
    keys = [*itertools.product(range(3), range(2)), *itertools.product(range(3))]
    assert get_values(batched, keys) == get_values(single, keys)
    assert [batched.visits(*key) for key in keys[:6]] == [single.visits(*key) for key in keys[:6]]


@pytest.mark.parametrize("learner", [ALL_LEARNERS[3], *ALL_LEARNERS[6:]])
@settings(seeded, max_examples=30)
@given(batches, batches)
def test_merge_equals_learning_both_batches(learner, some, others):
    merged = fit_policy(learner, some).merge(fit_policy(learner, others))
    whole = fit_policy(learner, some + others)
    for state, action in itertools.product(range(3), range(2)):
        for method in ("value", "visits", "standard_error"):
            expected = pytest.approx(getattr(whole, method)(state, action), abs=1e-7, nan_ok=True)
            assert getattr(merged, method)(state, action) == expected
        assert merged.state_value(state) == pytest.approx(whole.state_value(state), abs=1e-9)
