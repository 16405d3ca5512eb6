"""Simulators written as Python functions, which Numba compiles."""

import copy
import pickle
import random
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import TimeLimit
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import mcx
from mcx._core.envs import TupleStates
from mcx._core.rng import RandomStream
from mcx.envs import Simulator

numba = pytest.importorskip("numba")


@numba.njit
def reset_to_zero(rng):
    return 0


@numba.njit
def terminate(state, action, rng):
    return state, 0.0, True


@pytest.fixture(scope="module")
def ruin():
    """Gambler's ruin from 1 to 4. A round is won with probability 0.4 + 0.2 * action."""

    def step(state, action, rng):
        state += 1 if rng.random() < 0.4 + 0.2 * action else -1
        return state, state == 4, state in (0, 4)

    return Simulator(lambda rng: 1, step, states=5, actions=2)


@pytest.fixture(scope="module")
def faulty():
    """Each action causes a different error."""

    def step(state, action, rng):
        if action == 0:
            raise KeyError("no stock in row", state[0])
        if action == 1:
            return state, np.ones(2)[state[0] + 5], True
        if action == 2:
            return state, 1 / state[1], True
        if action == 3:
            return state, np.nan, True
        return ((0, 4), (1, -1), (2, 2), (2, 3))[action - 4], 0.0, False

    def is_legal(state, action):
        if state == (2, 3):
            raise OverflowError("too many")
        return state != (2, 2)

    names = ["raise", "index", "divide", "nan", "high", "low", "dead end", "legality"]
    return Simulator(lambda rng: (1, 0), step, states=(3, 4), actions=names, is_legal=is_legal)


def test_simulator_is_gymnasium_env(ruin):
    check_env(ruin, skip_render_check=True)


def test_engine_learns_known_answer(ruin):
    run = mcx.train(ruin, episodes=50_000, seed=0)
    assert run.native
    assert [run.policy.best_action(state) for state in (1, 2, 3)] == [1, 1, 1]
    score = mcx.evaluate(ruin, run.policy, episodes=200_000, seed=0)
    expected = (1 - 2 / 3) / (1 - (2 / 3) ** 4)
    assert score.value == pytest.approx(expected, abs=score.high - score.low)


def test_time_limit_truncates_episodes(ruin):
    score = mcx.evaluate(TimeLimit(ruin, 1), mcx.Uniform(), episodes=20_000, seed=0)
    assert score.truncated_share == pytest.approx(0.5, abs=0.02)


@pytest.fixture(scope="module")
def sampler():
    """The reward of each action is a draw from a different method of the generator."""

    @numba.njit(numba.float64(numba.typeof(np.random.default_rng())))
    def draw_normal(rng):
        return rng.normal(1, 2)

    def step(state, action, rng):
        if action == 0:
            return 0, rng.random(), False
        draws = (
            draw_normal(rng),
            float(rng.poisson(3.0)),
            float(rng.integers(6)),
            float(rng.integers(-3, 2, endpoint=True) + 3),
            float(rng.integers(0, 6, size=2)[1]),
            float(rng.integers(6, dtype=np.int8)),
            float(rng.integers(0, 6 << 40) >> 40),
        )
        return 0, draws[action - 1], False

    return Simulator(reset_to_zero, step, states=1, actions=8)


def test_generator_has_numpy_distributions(sampler):
    sampler.reset(seed=0)
    samples = ([sampler.step(action)[1] for _ in range(3000)] for action in range(8))
    uniform, normal, poisson, *dice = samples
    assert stats.kstest(uniform, "uniform").pvalue > 1e-4
    assert stats.kstest(normal, stats.norm(1, 2).cdf).pvalue > 1e-4
    assert (np.mean(poisson), np.var(poisson)) == pytest.approx((3, 3), rel=0.1)
    for rolls in dice:
        assert set(rolls) == set(range(6))
        assert stats.chisquare(np.bincount(np.int64(rolls))).pvalue > 1e-4


def test_inlined_draws_equal_stream_across_refills(sampler):
    sampler.reset(seed=0)
    stream = RandomStream(np.random.default_rng(0).integers(2**32, size=4).tolist())
    assert [sampler.step(0)[1] for _ in range(1000)] == [stream.uniform() for _ in range(1000)]


def test_memory_persists_across_episodes_and_controls_legality():
    def reset(rng, memory):
        memory[0]["games"] += 1
        return 0

    def step(state, action, rng, memory):
        return 0, memory[0]["games"] * memory[0]["stake"], True

    def is_legal(state, action, memory):
        return action == memory[0]["games"] % 2

    memory = np.array([(0, 0.5)], dtype=[("games", "i4"), ("stake", "f8")])
    env = Simulator(reset, step, states=1, actions=2, memory=memory, is_legal=is_legal)
    results = []
    for seed in (0, None, None, 0):
        action = env.reset(seed=seed)[1]["action_mask"].argmax()
        results.append((action, env.step(action)[1]))
    assert results == [(1, 0.5), (0, 1.0), (1, 1.5), (1, 0.5)]
    assert memory["games"] == 0
    episodes = mcx.play(env, mcx.Uniform(), episodes=200, seed=0)
    assert set(episodes.probabilities) == {1}
    assert list(episodes.actions) == [2 * reward % 2 for reward in episodes.rewards]


@pytest.mark.parametrize("dtype", ["float16", np.dtype("int32").newbyteorder()])
def test_unsupported_memory_dtype_is_refused(dtype):
    with pytest.raises(TypeError, match="dtype"):
        Simulator(reset_to_zero, terminate, states=1, actions=1, memory=np.zeros(1, dtype))


def test_pickle_keeps_stream_and_variables_as_compiled():
    scale = 2

    def step(state, action, rng):
        return state, scale * rng.random(), True

    env = Simulator(lambda rng: (1, 2), step, states=(2, 3), actions=["a", "b"])
    scale = 100
    env.reset(seed=5)
    script = (
        "import pickle, sys; env = pickle.load(sys.stdin.buffer);"
        "print([(env.step('b'), env.reset()) for _ in range(30)])"
    )
    child = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(env), capture_output=True, check=True
    )
    for clone in (copy.deepcopy(env), env):
        expected = [(clone.step("b"), clone.reset()) for _ in range(30)]
        assert child.stdout.decode().strip() == str(expected)


@pytest.mark.parametrize(
    ("action", "error_type", "message"),
    [
        ("raise", RuntimeError, r"\(1, 0\), action='raise'\) raised KeyError: .*no stock.*, 1"),
        ("index", RuntimeError, "action='index'.* raised IndexError"),
        ("divide", RuntimeError, "raised ZeroDivisionError"),
        ("nan", ValueError, "action='nan'.* reward=nan"),
        ("high", ValueError, r"returned state \(0, 4\), outside states=\(3, 4\)"),
        ("low", ValueError, r"returned state \(1, -1\), outside"),
        ("dead end", ValueError, r"no legal action in state \(2, 2\)"),
        ("legality", RuntimeError, r"is_legal\(state=\(2, 3\).* OverflowError: too many"),
    ],
)
def test_failed_step_reports_cause(faulty, action, error_type, message):
    faulty.reset(seed=0)
    with pytest.raises(error_type, match=message):
        faulty.step(action)
    strategy = mcx.Deterministic(lambda state: action)
    with pytest.raises(error_type, match=message):
        mcx.evaluate(faulty, strategy, episodes=100_000, max_steps=3, seed=0, threads=2)


def test_named_tuple_state_and_step_that_always_raises():
    position = namedtuple("Position", "row column")

    def step(state, action, rng):
        raise NotImplementedError("no rules yet")

    env = Simulator(lambda rng: position(np.uint8(1), 2), step, states=(2, 3), actions=1)
    with pytest.raises(RuntimeError, match=r"state=\(1, 2\), action=0.*no rules yet"):
        mcx.play(env, mcx.Uniform(), episodes=1)


@pytest.mark.parametrize("action", ["fly", 8, -1, None, [0]])
def test_unknown_action_is_refused(faulty, action):
    faulty.reset(seed=0)
    with pytest.raises(ValueError, match="action must be in"):
        faulty.step(action)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.integers(1, 50_000), min_size=1, max_size=4), st.data())
def test_tuple_states_are_in_row_major_order(shape, data):
    states = TupleStates(shape)
    key = data.draw(st.integers(0, len(states) - 1))
    assert np.ravel_multi_index(states[key], shape) == key
    with pytest.raises(IndexError):
        states[len(states)]


@numba.njit
def draw_globally():
    return random.random()


@numba.njit
def call_draw_globally():
    return draw_globally()


@numba.experimental.jitclass([])
class GlobalDie:
    def __init__(self):
        pass

    def roll(self):
        return np.random.randint(6)


@pytest.mark.parametrize(
    ("step", "usage"),
    [
        (lambda state, action, rng: (0, np.random.rand(), True), "np.random"),
        (lambda state, action, rng: (0, call_draw_globally(), True), "random"),
        (lambda state, action, rng: (GlobalDie().roll(), 0.0, True), "np.random"),
    ],
)
def test_global_generator_is_refused(step, usage):
    with pytest.raises(ValueError, match=f"step uses {usage}, which does not follow the seed"):
        Simulator(reset_to_zero, step, states=6, actions=1)


@numba.njit
def add_text(state):
    return state + "a"


def call_ill_typed_function(state, action, rng):
    return add_text(state), 0.0, True


def call_plain_function(state, action, rng):
    result = call_ill_typed_function(state, action, rng)
    return result[0], 0.0, True


def call_unsupported_method(state, action, rng):
    return rng.choice([0, 1]), 0.0, True


def read_undefined_name(state, action, rng):
    return undefined, 0.0, True  # noqa: F821


@pytest.mark.parametrize(
    ("step", "cause", "detail"),
    [
        (call_ill_typed_function, "add(int64, Literal[str](a))", 'return state + "a"'),
        (call_plain_function, "Untyped global name", "result = call_ill_typed_function("),
        (call_unsupported_method, "Unknown attribute 'choice'", "return rng.choice("),
        (read_undefined_name, "NameError", "name 'undefined' is not defined"),
    ],
)
def test_compile_error_names_function_line_and_cause(step, cause, detail):
    with pytest.raises(TypeError, match=r"^Numba cannot compile step\(") as caught:
        Simulator(reset_to_zero, step, states=2, actions=1)
    report = str(caught.value.__cause__)
    assert cause in report and detail in report
    assert f"{__file__}, line {step.__code__.co_firstlineno}" in str(caught.value)
    assert "@numba.njit" in str(caught.value)


GLOBAL_GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    "step",
    [
        lambda state, action, rng: (0, GLOBAL_GENERATOR.random(), True),
        lambda state, action, rng: (0, np.random.default_rng().random(), True),
    ],
)
def test_generator_of_the_user_is_refused(step):
    with pytest.raises(TypeError, match=r"^Numba cannot compile step\("):
        Simulator(reset_to_zero, step, states=1, actions=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"states": 0}, "states must"),
        ({"states": ()}, "one or more sizes"),
        ({"states": (3, 0)}, r"states\[1\] must"),
        ({"states": (2**32, 2**32)}, "product of at most"),
        ({"states": (3, 3)}, "reset must return the state as a tuple of 2 integers"),
        ({"actions": 1.5}, "actions must"),
        ({"actions": []}, r"len\(actions\) must"),
        ({"actions": range(10**9)}, r"len\(actions\) must"),
        ({"actions": "ab"}, "ordered list"),
        ({"actions": {"a", "b"}}, "ordered list"),
        ({"actions": ["a", "b", "a"]}, "distinct, got 'a'"),
        ({"actions": [bytearray(1)]}, "hashable"),
        ({"memory": 8}, "memory must"),
        ({"memory": np.array([None])}, "memory must"),
        ({"reset": None}, "must all be"),
        ({"reset": lambda: 0}, r"callable as reset\(rng\)"),
        ({"reset": lambda rng: 0.5}, "as an integer, got float64"),
        ({"step": lambda state, action, rng: (0, 1.0)}, "step must return"),
        ({"step": lambda state, action, rng: (0, True, 1.5)}, "step must return"),
        ({"is_legal": lambda state: True}, r"callable as is_legal\(state, action\)"),
        ({"is_legal": lambda state, action: None}, "is_legal must return a bool"),
    ],
)
def test_invalid_arguments_are_refused(arguments, message):
    defaults = {"reset": reset_to_zero, "step": terminate, "states": 3, "actions": 2}
    with pytest.raises((TypeError, ValueError), match=message):
        Simulator(**defaults | arguments)
