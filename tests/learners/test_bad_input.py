"""Bad input gets an error that names the cause and the step, and changes nothing."""

import math

import numpy as np
import pytest

import mcx

VALID_STEP = ("s", 0, 1.0, 0.5)
INVALID_STEPS = [
    (("t", 0, math.nan, 0.5), "reward"),
    (("t", 0, math.inf, 0.5), "reward"),
    (("t", 0, 10**400, 0.5), "reward"),
    (("t", 0, "1", 0.5), "reward"),
    (("t", 0, None, 0.5), "reward"),
    (("t", 0, 1j, 0.5), "reward"),
    (("t", 0), "a step is"),
    (("t", 0, 1, 0.5, 2), "a step is"),
    ("abc", "a step is"),
    (7, "a step is"),
    ({1, 2, 3}, "a step is"),
    (([1], 0, 1, 0.5), "state.*unhashable"),
    (("t", {}, 1, 0.5), "action.*unhashable"),
    ((math.nan, 0, 1, 0.5), "state.*NaN"),
    (((1, (np.float32("nan"),)), 0, 1, 0.5), "state.*NaN"),
    (("t", 2, 1, 0.5), "action 2 is not"),
    *((("t", 0, 1, b), "probability") for b in (-0.69, 0, 1.2, math.nan, "0.5")),
]


@pytest.fixture(params=[list, lambda steps: mcx.Episodes([steps])], ids=["steps", "batch"])
def wrap_steps(request):
    return request.param


def list_statistics(policy):
    return [
        (state, action, value, policy.visits(state, action), policy.standard_error(state, action))
        for state in policy.states()
        for action, value in policy.actions(state).items()
    ]


@pytest.fixture
def policy():
    policy = mcx.Policy(actions=2)
    mcx.MonteCarlo()([("s", 0, 5)], policy)
    before = list_statistics(policy)
    yield policy
    np.testing.assert_equal(list_statistics(policy), before)


@pytest.mark.parametrize("learner", [mcx.MonteCarlo(), mcx.OffPolicyMonteCarlo(), mcx.Retrace()])
@pytest.mark.parametrize(("step", "message"), INVALID_STEPS)
def test_bad_steps(learner, wrap_steps, policy, step, message):
    with pytest.raises((TypeError, ValueError), match=f"step 1.*{message}"):
        learner(wrap_steps([VALID_STEP, step, VALID_STEP]), policy)


@pytest.mark.parametrize("b", [-0.69, 0, 1.2, math.nan, None])
def test_bad_behaviour(wrap_steps, b):
    learner = mcx.OffPolicyMonteCarlo(behaviour=lambda state, action: b if state == "t" else 0.5)
    with pytest.raises((TypeError, ValueError), match=r"step 1.*probability"):
        learner(wrap_steps([("s", 0, 1), ("t", 0, 1)]), mcx.Policy())


def test_missing_behaviour(wrap_steps, policy):
    with pytest.raises(ValueError, match=r"step 0.*no probability"):
        mcx.OffPolicyMonteCarlo()(wrap_steps([("s", 0, 1)]), policy)


def test_a_row_that_does_not_sum_to_one(wrap_steps, policy):
    with pytest.raises(ValueError, match=r"step 0.*sum to 1\.8"):
        mcx.OffPolicyPrediction(1, lambda state, action: 0.9)(wrap_steps([VALID_STEP]), policy)


def test_a_callback_that_raises(wrap_steps, policy):
    learner = mcx.OffPolicyPrediction(1, lambda state, action: {"s": 0.5}[state])
    with pytest.raises(KeyError, match="step 1"):
        learner(wrap_steps([VALID_STEP, ("t", 0, 1, 0.5)]), policy)


@pytest.mark.parametrize("alpha", [lambda n: 1 / (3 - n), lambda n: n / 2, lambda n: None])
def test_failing_step_size_function_is_rolled_back(wrap_steps, policy, alpha):
    with pytest.raises((ZeroDivisionError, TypeError, ValueError)):
        mcx.MonteCarlo(first_visit=False, alpha=alpha)(
            wrap_steps([VALID_STEP, VALID_STEP, ("new", 1, 2, 1)]), policy
        )


@pytest.mark.parametrize(
    "change", [list.clear, list.reverse, lambda steps: steps.append(VALID_STEP)]
)
def test_a_callback_that_changes_the_episode(policy, change):
    episode = [("s", 0, 1), ("t", 1, 2)]

    def behaviour(state, action):
        if (state, action) == ("s", 0):
            change(episode)
        return 0.5

    with pytest.raises(RuntimeError, match=r"step \d: a callback changed the episode"):
        mcx.OffPolicyMonteCarlo(behaviour=behaviour)(episode, policy)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("gamma", value) for value in (-0.1, 1.1, math.nan, "1", None)),
        *(("alpha", value) for value in (0, 2, "fast")),
        ("first_visit", "no"),
        ("truncation", "drop"),
    ],
)
def test_parameters_are_validated_on_assignment(name, value):
    learner = mcx.MonteCarlo()
    with pytest.raises((TypeError, ValueError), match=name):
        setattr(learner, name, value)
    with pytest.raises((TypeError, ValueError), match=name):
        mcx.MonteCarlo(**{name: value})
    assert repr(learner) == repr(mcx.MonteCarlo())


def test_misspelt_parameter_is_rejected():
    with pytest.raises(AttributeError, match="gama"):
        mcx.MonteCarlo().gama = 0.5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lengths": [1, 1]}, "add up"),
        ({"lengths": [4, -1]}, "episode 1"),
        ({"lengths": [1.5, 1.5]}, "whole numbers"),
        ({"lengths": [2**62, 2**62]}, "lengths"),
        ({"rewards": [1, 2]}, "rewards has 2"),
        ({"rewards": np.array([1, 2, np.nan])}, "episode 1, step 1.*reward"),
        ({"rewards": np.array(["1", "2", "3"])}, "step 0.*reward"),
        ({"states": np.array([0, np.nan, 1])}, "episode 1, step 0.*NaN"),
        ({"probabilities": [50, 50, 50]}, "step 0.*probability"),
        ({"terminated": ["yes", "no"]}, "terminated"),
    ],
)
def test_bad_columns(change, message):
    columns = {"states": [0, 1, 2], "actions": [0, 0, 0], "rewards": [1, 2, 3], "lengths": [1, 2]}
    with pytest.raises((TypeError, ValueError), match=message):
        mcx.Episodes.from_arrays(**columns | change)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"episodes": 0}, "episodes"),
        ({"episodes": 2.5}, "episodes"),
        ({"epsilon": 1.5}, "epsilon"),
        ({"epsilon": lambda done: 2 * done}, r"epsilon\(0\.6\)"),
        ({"epsilon": 0.1, "behaviour": mcx.Uniform()}, "no effect"),
        ({"behaviour": "random"}, "a strategy is"),
        ({"learner": mcx.MonteCarlo}, "instance"),
        ({"learner": mcx.OffPolicyPrediction(1, [[1, 0]], [[0, 1]])}, "never does"),
        ({"seed": -1}, "seed"),
        ({"threads": 0}, "threads"),
        ({"max_steps": 0}, "max_steps"),
        ({"improve_every": 0}, "improve_every"),
        ({"checkpoints": [11]}, "checkpoint"),
    ],
)
def test_bad_arguments_to_train(policy, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mcx.train(mcx.envs.InfiniteVariance(), policy=policy, **{"episodes": 10} | arguments)
