"""User-defined tables: their semantics and their validation."""

from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import mcx
from mcx.envs import TabularEnv
from mcx.mdp.finite_mdp import build_model
from mcx.mdp.sparse_mdp import TERMINATED

TERMINATE = [(1.0, 0, 0.0, True)]
SHOP = {
    "home": {"walk": [(0.75, "shop", -1, False), (0.25, "home", -1, False)]},
    "shop": {"buy": [(1, ("done", 1), 5, False)], "walk": [(1, "home", -1, False)]},
    ("done", 1): {},
}


def list_outcomes(model, state, action):
    pair = state * len(model.actions) + action
    rows = slice(*model.offsets[pair : pair + 2])
    columns = model.probability[rows], model.next_state[rows], model.reward[rows]
    return list(zip(*columns, strict=True))


def make_arrays():
    rng = np.random.default_rng(0)
    return {
        "transitions": rng.dirichlet(np.ones(4), size=(4, 2)),
        "rewards": rng.normal(size=(4, 2)),
        "start": [0.5, 0.5, 0, 0],
        "terminal": [3],
    }


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        ([(0.5, 0, 0, True)], "sum to 0.5"),
        ([(0.0, 0, 0, True)], "sum to 0"),
        ([(0.333, 0, 0, True)] * 3, "sum to 0.999"),
        ([(np.inf, 0, 0, True)], "sum to inf"),
        ([], "sum to 1"),
        (None, "list of outcomes"),
        ([(1.5, 0, 0, True), (-0.5, 0, 0, True)], "-0.5 is not a probability"),
        ([(np.nan, 0, 0, True)], "nan is not a probability"),
        ([("1", 0, 0, True)], "an outcome must be"),
        ([(1, 2, 0, False)], "outside the table"),
        ([(1, -1, 0, True)], "outside the table"),
        ([(1, 0.5, 0, False)], "outside the table"),
        ([(1, [0], 0, False)], "hashable"),
        ([(1, 0, np.nan, True)], "reward.*nan"),
        ([(1, 0, 1e300, True)], "reward"),
        ([(1, 0, 10**400, True)], "reward"),
        ([(1, 0, "1", True)], "reward.*'1'"),
        ([(1, 0, np.str_("1"), True)], "reward.*'1'"),
        ([(1, 0, np.complex128(1j), True)], "reward.*1j"),
        ([(1, 0, None, True)], "reward.*None"),
        ([(1, 0, 0, "False")], "bool"),
        ([(1, 0, 0)], "an outcome must be"),
        ((1, 0, 0, True), "an outcome must be"),
    ],
)
def test_invalid_outcome_error_names_state_and_action(outcomes, message):
    with pytest.raises(ValueError, match=f"state 1, action 'b': .*{message}"):
        TabularEnv([{"a": TERMINATE}, {"a": TERMINATE, "b": outcomes}], 0)


@pytest.mark.parametrize(
    "start",
    [2, -1, "x", None, [1], [0.5, 0.6], [2, -1], [np.nan, 1], ["1", 0], {5: 1}, {0: "1"}, {}],
)
def test_invalid_start_raises(start):
    with pytest.raises((ValueError, TypeError), match="start"):
        TabularEnv([[TERMINATE], [TERMINATE]], start)


@pytest.mark.parametrize("table", [{}, [[]], "P", [3], {np.nan: [TERMINATE]}])
def test_malformed_table_raises(table):
    with pytest.raises((ValueError, TypeError), match="P"):
        TabularEnv(table, 0)


@pytest.mark.parametrize("start", [1, np.int8(1), [0, 1], (0, 1), np.eye(2)[1], {1: Fraction(1)}])
def test_every_form_of_start(start):
    assert TabularEnv({1: [TERMINATE], 0: [TERMINATE]}, start).reset(seed=0)[0] == 1


def test_zero_probabilities_are_dropped_and_sums_normalized():
    third = np.float32(1 / 3)
    env = TabularEnv([[[(third, 0, 1, True)] * 3 + [(0, 0, 9, False)]]], 0)
    assert list_outcomes(env.model, 0, 0) == [(pytest.approx(1 / 3, abs=1e-16), TERMINATED, 1)] * 3
    assert not env.model.revisits


def test_any_labels_and_different_actions():
    env = TabularEnv(SHOP, "shop")
    state, info = env.reset(seed=0)
    assert (state, info["action_mask"].tolist()) == ("shop", [1, 1])
    assert env.step("walk")[4]["action_mask"].tolist() == [1, 0]
    with pytest.raises(ValueError, match="state 'home' has no action 'buy'"):
        env.step("buy")
    env.reset()
    assert env.step("buy")[:3] == (("done", 1), 5, True)
    assert mcx.solve(env).actions("home") == {"walk": pytest.approx(5 - 4 / 3)}


def test_missing_action_raises_only_in_reachable_states():
    always_buy = mcx.Deterministic(lambda state: "buy")
    assert mcx.exact_value(TabularEnv(SHOP, "shop"), always_buy) == 5
    with pytest.raises(ValueError, match="action 'buy' in state 'home'"):
        mcx.exact_value(TabularEnv(SHOP, "home"), always_buy)


def test_step_follows_the_table():
    env = TabularEnv(SHOP, {"home": 0.8, "shop": 0.2})
    env.reset(seed=0)
    counts = Counter((env.reset()[0], env.step("walk")[0]) for _ in range(5000))
    expected = {("home", "shop"): 3000, ("home", "home"): 1000, ("shop", "home"): 1000}
    assert counts == pytest.approx(expected, abs=120)


def test_the_table_is_copied():
    table, arguments = [[[(1.0, 0, 3.0, True)]]], make_arrays()
    env, from_arrays = TabularEnv(table, 0), TabularEnv.from_arrays(**arguments)
    before = mcx.exact_value(from_arrays, mcx.Uniform())
    table[0][0][0] = (1.0, 0, 4.0, True)
    arguments["rewards"][:] = arguments["transitions"][:] = 0
    env.reset()
    assert env.step(0)[1] == mcx.exact_value(env, mcx.Uniform()) == 3
    assert mcx.exact_value(from_arrays, mcx.Uniform()) == before


@pytest.mark.parametrize(
    "form", [np.asarray, sparse.csr_array, sparse.coo_matrix, sparse.lil_array]
)
@pytest.mark.parametrize("terminal", [[3], {3}, 3, np.arange(4) == 3])
def test_every_form_of_arrays(form, terminal):
    transitions, rewards, start, _ = make_arrays().values()
    matrix = transitions.mean(axis=1)[:3, :3]
    expected = np.linalg.solve(np.eye(3) - matrix, rewards.mean(axis=1)[:3]) @ start[:3]
    transitions[3] = 0
    outcome_rewards = rewards[:, :, None].repeat(4, axis=2)
    if form is not np.asarray:
        transitions, outcome_rewards = (
            form(transitions.reshape(8, 4)),
            form(outcome_rewards.reshape(8, 4)),
        )
    for reward_form in (rewards, outcome_rewards):
        env = TabularEnv.from_arrays(transitions, reward_form, start, terminal)
        assert mcx.exact_value(env, mcx.Uniform()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("transitions", 0.5, "sum to 2"),
        ("transitions", -1, "not a probability"),
        ("transitions", np.nan, "not a probability"),
        ("rewards", np.nan, "reward"),
        ("rewards", np.inf, "reward"),
        ("rewards", "high", "numbers"),
    ],
)
def test_invalid_array_entry_error_names_its_index(name, value, message):
    arguments = make_arrays()
    arguments[name] = arguments[name].astype(object)
    arguments[name][2, 1] = value
    with pytest.raises(ValueError, match=message) as error:
        TabularEnv.from_arrays(**arguments)
    assert "state 2, action 1" in str(error.value)


@pytest.mark.parametrize(
    "change",
    [
        {"transitions": np.ones((4, 2, 5)) / 5},
        {"transitions": np.eye(4)},
        {"transitions": sparse.eye_array(7, 4)},
        {"transitions": [[[1], [1, 0]]]},
        {"rewards": np.zeros((2, 4))},
        {"start": np.ones((4, 1)) / 4},
        {"terminal": [4]},
        {"terminal": [-1]},
        {"terminal": [0, 0, 0, 1]},
        {"terminal": [True]},
        {"terminal": [1.5]},
    ],
)
def test_invalid_shape_raises(change):
    with pytest.raises((ValueError, TypeError), match=next(iter(change))):
        TabularEnv.from_arrays(**make_arrays() | change)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=6, max_size=6))
def test_reachability_and_revisits_match_matrix_powers(successors):
    table = [[[(1, target % 6, -1, target == 6)] for target in row] for row in successors]
    matrix = np.array([[target in row for target in range(6)] for row in successors], int)
    transitive_closure = sum(np.linalg.matrix_power(matrix, steps) for steps in range(1, 7)) > 0
    reachable = transitive_closure[0] | (np.arange(6) == 0)
    explored = build_model({0: 1}, lambda state, action: table[state][action], range(2))
    model = TabularEnv(table, 0).model
    assert model.exploring_start == pytest.approx(reachable / reachable.sum())
    assert sorted(explored.observations) == np.flatnonzero(reachable).tolist()
    assert model.revisits == explored.revisits == transitive_closure.diagonal()[reachable].any()


def test_hidden_states_share_an_observation():
    model = build_model({0: 1}, lambda n, _: [(1, n + 1, 0, n == 3)], ["go"], lambda n: n % 2)
    assert (model.observations, model.observation_of.tolist()) == ((0, 1), [0, 1, 0, 1])
    assert model.revisits


@pytest.mark.parametrize("encoding", ["zero row", "pair reward", "outcome reward", "both"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_illegal_action_encodings(encoding, is_sparse):
    transitions = np.zeros((3, 2, 3))
    transitions[0, :, 1] = transitions[1, :, 2] = 1
    rewards = np.array([[1.0, 50.0], [2.0, 3.0], [0.0, 0.0]])
    if encoding in ("zero row", "both"):
        transitions[0, 1] = 0
    if encoding != "zero row":
        rewards[0, 1] = -np.inf
    if encoding == "outcome reward":
        rewards = np.where(transitions > 0, rewards[:, :, None], -np.inf)
    if is_sparse:
        transitions = sparse.csr_array(transitions.reshape(6, 3))
    env = TabularEnv.from_arrays(transitions, rewards, 0)
    assert env.reset(seed=0)[1]["action_mask"].tolist() == [1, 0]
    assert mcx.solve(env).actions(0) == {0: 4}
    assert mcx.exact_value(env, mcx.Uniform()) == 3.5


def test_state_with_only_infinite_rewards_must_be_terminal():
    arguments = make_arrays()
    arguments["rewards"][2] = -np.inf
    with pytest.raises(ValueError, match="state 2 with no legal action"):
        TabularEnv.from_arrays(**arguments)
    env = TabularEnv.from_arrays(**arguments | {"terminal": [2, 3]})
    assert np.isfinite(mcx.exact_value(env, mcx.Uniform()))


@pytest.mark.parametrize("container", [list, tuple, lambda items: np.fromiter(items, object)])
@pytest.mark.parametrize("action_count", [1, 2, 4])
def test_list_of_sparse_matrices_equals_dense_array(container, action_count):
    rng = np.random.default_rng(0)
    transitions = rng.dirichlet(np.ones(4), size=(4, action_count))
    rewards = rng.normal(size=transitions.shape)
    per_action = [
        container([sparse.csr_matrix(matrix) for matrix in array.swapaxes(0, 1)])
        for array in (transitions, rewards)
    ]
    model = TabularEnv.from_arrays(*per_action, 0, [3]).model
    expected = TabularEnv.from_arrays(transitions, rewards, 0, [3]).model
    for field in "offsets", "probability", "next_state", "reward":
        np.testing.assert_array_equal(getattr(model, field), getattr(expected, field))


def test_sparse_matrices_must_share_a_square_shape():
    with pytest.raises(ValueError, match=r"transitions\[1\] .* \[3, 3\], not \[2, 3\]"):
        TabularEnv.from_arrays([sparse.eye_array(3), sparse.eye_array(2, 3)], np.ones((3, 2)), 0)


def test_action_major_array_is_told_how_to_transpose():
    arguments = make_arrays()
    with pytest.raises(ValueError, match=r"np.transpose\(transitions, \(1, 0, 2\)\)"):
        TabularEnv.from_arrays(
            **arguments | {"transitions": arguments["transitions"].swapaxes(0, 1)}
        )

    square = np.random.default_rng(0).dirichlet(np.ones(3), size=(3, 3))
    square[2] = [0, 0, 1]
    TabularEnv.from_arrays(square, np.ones((3, 3)), 0, [2])
    with pytest.warns(UserWarning, match="np.transpose"):
        TabularEnv.from_arrays(square.swapaxes(0, 1), np.ones((3, 3)), 0, [2])


def test_absorbing_zero_reward_states_are_terminal():
    transitions = np.zeros((3, 2, 3))
    transitions[0, :, 1] = transitions[1:, :, 2] = 1
    chain = [[[(1, 1, 1, False)]], [[(1, 2, 1, False)]]]
    for env in [
        TabularEnv.from_arrays(transitions, [[1, 1], [1, 1], [0, 0]], 0),
        TabularEnv([*chain, [[(1, 2, 0, False), (0, 0, 5, False)]]], 0),
        TabularEnv([*chain, [[(1, 3, 0, False)]], [[(1, 2, 0, False)]]], 0),
    ]:
        env.reset(seed=0)
        assert [env.step(0)[:3] for _ in range(2)] == [(1, 1, False), (2, 1, True)]
        assert mcx.play(env, mcx.Uniform(), episodes=300, seed=0).rewards.size == 600


@pytest.mark.parametrize(
    "actions",
    [
        [[(1, 1, -1, False)]],
        [[(1, 1, 0, False)], [(1, 0, 0, False)]],
        [[(1, 1, 0, False)], TERMINATE],
        [[(0.5, 1, 1, False), (0.5, 1, -1, False)]],
    ],
)
def test_state_with_a_reward_or_an_exit_is_not_terminal(actions):
    env = TabularEnv([[[(1, 1, 1, False)]], actions], 0)
    env.reset(seed=0)
    assert not env.step(0)[2]
