"""With declared states: the choice between a table and a network, and a table's baseline."""

from functools import cache, partial

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import RecordEpisodeStatistics

import mcx

LAST_DAY = 4
PRICE_COUNT = 20_000
BEST_SALE_VALUE = 0.77508  # four steps of v -> (1 + v**2) / 2 from 0.5
STEP_COUNT = 2**20
ANSWERS = np.random.default_rng(0).integers(2, size=3000)

train = partial(mcx.train, seed=0, threads=1)


@cache
def make_sale():
    """Its states are too many for the budget, but its best policy is a threshold."""

    def step(state, action, rng):
        day, price = state
        next_state = min(day + 1, LAST_DAY), rng.integers(0, PRICE_COUNT)
        return next_state, action * price / PRICE_COUNT, action == 1

    return mcx.envs.Simulator(
        lambda rng: (0, rng.integers(0, PRICE_COUNT)),
        step,
        states=(LAST_DAY + 1, PRICE_COUNT),
        actions=2,
        is_legal=lambda state, action: action == 1 or state[0] < LAST_DAY,
    )


@cache
def make_quiz():
    """Its best actions are random, so only a table can hold them."""
    return mcx.envs.Simulator(
        lambda rng: rng.integers(0, len(ANSWERS)),
        lambda state, action, rng: (0, 1.0 * (action == ANSWERS[state]), True),
        states=len(ANSWERS),
        actions=2,
    )


@cache
def train_network():
    return train(make_sale(), mcx.RolloutPolicyIteration(), total_steps=300_000)


def test_a_network_replaces_a_sparse_table():
    types = []
    run = train(
        make_sale(),
        total_steps=STEP_COUNT,
        baseline=mcx.Uniform([1]),
        checkpoints=[1000, 300_000],
        callback=lambda run: types.append(type(run.policy)),
    )
    assert (types[0], types[-1]) == (mcx.Policy, mcx.NetworkPolicy)
    assert (type(run.policy), type(run.learner)) == (mcx.NetworkPolicy, mcx.RolloutPolicyIteration)
    assert run.steps == pytest.approx(STEP_COUNT, abs=200)
    assert run.evaluation.value == pytest.approx(BEST_SALE_VALUE, abs=0.015)
    assert run.gain.value == pytest.approx(BEST_SALE_VALUE - 0.5, abs=0.02)
    assert run.compute_regret_bound() == np.inf


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"episodes": 600_000}, BEST_SALE_VALUE),
        ({"total_steps": STEP_COUNT, "gamma": 0.6}, 0.5556),  # v = (1 + (0.6 * v)**2) / 2
        ({"total_steps": STEP_COUNT, "objective": "average"}, 0.5),
    ],
)
def test_the_network_has_the_objective_of_the_table(arguments, expected):
    run = train(make_sale(), **arguments)
    assert type(run.policy) is mcx.NetworkPolicy
    assert run.evaluation.value == pytest.approx(expected, abs=0.01)


def test_a_table_that_measures_better_is_kept():
    run = train(make_quiz(), total_steps=STEP_COUNT)
    assert (type(run.policy), type(run.learner)) == (mcx.Policy, mcx.CertaintyEquivalence)
    assert list(map(run.policy.best_action, range(len(ANSWERS)))) == ANSWERS.tolist()
    assert (run.evaluation.value, run.steps) == (1, STEP_COUNT)
    assert run.compute_regret_bound() < 0.01


@pytest.mark.parametrize(
    "make_arguments",
    [lambda: {"learner": mcx.CertaintyEquivalence()}, lambda: {"policy": mcx.Policy()}],
)
def test_a_given_learner_or_table_always_gives_a_table(make_arguments):
    assert type(train(make_sale(), total_steps=STEP_COUNT, **make_arguments()).policy) is mcx.Policy


def test_rollouts_can_be_chosen_for_declared_states():
    policy = train_network().policy
    episodes = mcx.play(make_sale(), policy, episodes=10_000, seed=0)
    assert episodes.returns().mean() == pytest.approx(BEST_SALE_VALUE, abs=0.015)
    assert episodes.actions == policy.best_actions(episodes.states).tolist()
    assert {type(field) for state in episodes.states for field in state} == {int}


def test_a_given_network_stays_a_network():
    policy = train(make_sale(), mcx.RolloutPolicyIteration(), total_steps=100).policy
    assert train(make_sale(), policy=policy, total_steps=1000).policy is policy
    with pytest.raises(TypeError, match=r"must be an mcx\.Policy"):
        train(make_sale(), mcx.CertaintyEquivalence(), policy, total_steps=1000)


@pytest.mark.parametrize("state", [(5, 0), (0, -1), (0, 0.5)])
def test_a_default_mask_needs_a_declared_state(state):
    with pytest.raises(ValueError, match=r"outside states=\(5, 20000\)"):
        train_network().policy.best_action(state)


@pytest.mark.parametrize("is_native", [True, False])
def test_the_gain_of_a_table_matches_the_exact_values(is_native):
    env = gymnasium.make("FrozenLake-v1")
    baseline = mcx.Deterministic([0, 3, 0, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 1, 1, 0])
    run = train(
        env if is_native else RecordEpisodeStatistics(env),
        total_steps=STEP_COUNT if is_native else 60_000,
        baseline=baseline,
    )
    expected = mcx.exact_value(env, run.policy) - mcx.exact_value(env, baseline)
    assert run.native == is_native
    assert run.gain.low <= expected <= run.gain.high < run.gain.low + 0.8
    assert run.gain.episodes == run.evaluation.episodes


def test_a_table_says_that_an_optimal_baseline_was_not_beaten():
    baseline = mcx.Deterministic(ANSWERS.tolist())
    run = train(make_quiz(), total_steps=3000, baseline=baseline)
    assert run.gain.value == pytest.approx(run.evaluation.value - 1)
    assert any("not beaten: the policy is worse" in doubt for doubt in run.doubts)


def test_an_invalid_baseline_is_refused_before_a_table_is_learnt():
    with pytest.raises(ValueError, match="7, chosen in state"):
        train(
            "FrozenLake-v1",
            total_steps=100_000,
            baseline=mcx.Deterministic(lambda state: 7),
            callback=lambda run: run.steps > 10_000,
        )


def test_a_baseline_needs_a_learner_that_measures_its_policy():
    with pytest.raises(ValueError, match="baseline="):
        train("FrozenLake-v1", mcx.MonteCarlo(), episodes=10, baseline=mcx.Uniform())
