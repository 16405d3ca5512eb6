import copy
import pickle

import numpy as np
import pytest

import mcx
from mcx.mdp.action_schedule import ActionSchedule
from mcx.mdp.objectives import AverageReward, Discounted, FiniteHorizon, make_objective

STATES, ACTIONS = [(0, 1), "b"], ["wait", "sell"]


@pytest.fixture
def policy():
    policy = mcx.Policy.from_table(STATES, ACTIONS, [[5, 4], [0, 3]])
    pairs, values = np.array([[0, 3], [1, -1]]), np.array([[5.0, 3.0], [2.0, 0.0]])
    policy._schedule = ActionSchedule.from_pairs(STATES, ACTIONS, np.arange(4) % 2, pairs, values)
    return policy


def assert_schedule(policy):
    assert policy.horizon == 2
    assert policy.to_dict(0) == {(0, 1): "wait", "b": "sell"}
    assert policy.to_dict(1) == {(0, 1): "sell", "b": None}
    assert [policy.best_value(state, t) for t in (0, 1) for state in STATES] == [5, 3, 2, None]


def test_a_schedule_is_read_by_label_or_observation(policy):
    assert_schedule(policy)
    assert policy.best_action(np.array([0, 1]), np.int64(1)) == "sell"
    assert policy.best_action("unknown", t=0) is None


def test_copies_keep_the_schedule(policy, tmp_path):
    policy.save(tmp_path / "policy.mcx")
    assert_schedule(mcx.Policy.load(tmp_path / "policy.mcx"))
    assert_schedule(pickle.loads(pickle.dumps(policy)))
    assert_schedule(copy.copy(policy))
    assert_schedule(copy.deepcopy(policy))
    assert_schedule(mcx.Policy().merge(policy))
    assert_schedule(policy.merge(mcx.Policy()))


@pytest.mark.parametrize(("action_count", "dtype"), [(1, "i1"), (128, "i1"), (129, "i2")])
def test_action_indices_have_the_smallest_type(action_count, dtype, tmp_path):
    actions, last = range(action_count), action_count - 1
    policy = mcx.Policy(actions)
    arrays = np.arange(action_count), np.array([[last]]), np.ones((1, 1))
    policy._schedule = ActionSchedule.from_pairs(["a"], actions, *arrays)
    policy.save(tmp_path / "policy.mcx")
    assert policy._schedule.action_indices.dtype == dtype
    assert mcx.Policy.load(tmp_path / "policy.mcx").best_action("a", 0) == last


@pytest.mark.parametrize("t", [None, -1, 2])
def test_a_missing_or_out_of_range_step_is_named(policy, t):
    for method in (policy.best_action, policy.best_value):
        with pytest.raises(ValueError, match=rf"\bt\b.*{t}"):
            method("b", t)


def test_a_stationary_policy_ignores_a_valid_step():
    policy = mcx.Policy.from_table(STATES, ACTIONS, [[5, 4], [0, 3]])
    assert policy.horizon is None
    assert (policy.best_action("b", 10**6), policy.best_value("b", 0)) == ("sell", 3)
    with pytest.raises(ValueError, match=r"t must .* not -1"):
        policy.best_action("b", -1)


@pytest.mark.parametrize(
    "operation",
    [
        lambda policy: policy.to_dict(),
        lambda policy: policy.update("b", "wait", 9),
        lambda policy: policy.merge(mcx.Policy.from_table(["b"], ACTIONS, [[9, 0]])),
        lambda policy: mcx.Policy.from_table(["b"], ACTIONS, [[9, 0]]).merge(policy),
        lambda policy: mcx.MonteCarlo()([("b", "wait", 9)], policy),
        lambda policy: mcx.CertaintyEquivalence()([("b", "wait", 9)], policy),
    ],
)
def test_stationary_operations_are_refused(policy, operation):
    with pytest.raises(ValueError, match="time-dependent"):
        operation(policy)
    assert_schedule(policy)
    assert policy.value("b", "wait") == 0


def test_arguments_combine_into_an_objective():
    assert make_objective(None, 5) == FiniteHorizon(5)
    assert make_objective(None, None) == Discounted(1.0)
    assert make_objective(0.5, 5) == Discounted(0.5)
    assert make_objective(0.5, 5, time_dependent=True) == FiniteHorizon(5, 0.5, True)
    assert make_objective(None, 5, objective="average") == AverageReward(5)


@pytest.mark.parametrize(
    ("gamma", "options", "message"),
    [
        (1.0, {"objective": "average"}, "gamma=1.0 .*objective='average'"),
        (None, {"objective": "average", "time_dependent": True}, "time_dependent=True .*'average'"),
        (None, {"time_dependent": True}, "time_dependent=True .*max_steps=None"),
        (None, {"objective": "mean"}, "objective .*'mean'"),
    ],
)
def test_contradictory_arguments_are_named(gamma, options, message):
    with pytest.raises(ValueError, match=message):
        make_objective(gamma, None, **options)
