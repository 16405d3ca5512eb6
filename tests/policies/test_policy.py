"""Policies, episodes, strategies and schedules."""

import random

import numpy as np
import pytest

import mcx
from mcx.policies.strategies import as_strategy


def test_reading_never_adds_an_entry():
    policy = mcx.Policy()
    assert (policy.value(0, 0), policy.visits(0, 0), policy.actions(0)) == (0.0, 0, {})
    assert (policy.best_action(0), policy.best_value(0), len(policy)) == (None, None, 0)


def test_the_best_action_is_among_those_learnt_and_ties_go_to_the_first():
    policy = mcx.Policy(actions=["a", "b", "c"])
    policy.update("s", "c", -1)
    policy.update("s", "b", -1)
    assert (policy.best_action("s"), policy.best_value("s")) == ("b", -1)
    assert list(policy.actions("s")) == ["b", "c"]


def test_labels_compare_as_dict_keys_do():
    policy = mcx.Policy()
    policy.update((1, True), np.int64(2), 5)
    assert (policy.value((1.0, 1), 2), policy.value(("1", True), 2)) == (5, 0)


def test_a_set_value_keeps_its_weight_against_later_returns():
    policy = mcx.Policy()
    mcx.MonteCarlo()([(0, 0, 100)], policy)
    policy.update(0, 0, 2)
    mcx.MonteCarlo()([(0, 0, 4)], policy)
    assert (policy.value(0, 0), policy.visits(0, 0)) == (3, 2)


def test_states_with_actions_of_their_own_need_no_square_table():
    policy, count = mcx.Policy(), 200_000
    mcx.MonteCarlo(gamma=0)([(s, f"to {s}", s) for s in range(count)], policy)
    assert (len(policy), policy.actions(count - 1)) == (count, {f"to {count - 1}": count - 1})


def test_merging_with_itself_doubles_the_evidence():
    policy = mcx.Policy()
    mcx.MonteCarlo()([(0, 0, 3)], policy)
    assert (policy.merge(policy).visits(0, 0), policy.value(0, 0)) == (2, 3)


def test_to_frame_keeps_labels_as_they_are():
    policy = mcx.Policy()
    mcx.MonteCarlo()([(1, "a", 1), (None, "a", 2), ((1, 2), "b", 3)], policy)
    frame = policy.to_frame()
    assert (frame.state.tolist(), frame.value.tolist()) == ([1, None, (1, 2)], [6, 5, 3])
    assert policy.states() == [1, None, (1, 2)]


@pytest.mark.parametrize("actions", [0, [], ["a", "a"], "ab", 1.5, [[1]]])
def test_bad_actions(actions):
    with pytest.raises((TypeError, ValueError), match="action"):
        mcx.Policy(actions)


@pytest.mark.parametrize(
    "states",
    [
        [1, "1", (2, None)],
        np.array([5, -7, 2**62]),
        np.array([3, 1, 3], np.uint8),
        np.array([3, 0, 1, 0, 2, 0], ">i4")[::2],
        np.array(["007", "7", "x"]),
        np.array([True, False, True]),
    ],
)
def test_episodes_give_back_what_went_in(states):
    batch = mcx.Episodes.from_arrays(
        states, ["a", "b", "a"], [1, 2, 4], [2, 1], [0.5, 1, 0.25], [False, True], ["end", None]
    )
    assert list(batch) == [
        mcx.Episode([(states[0], "a", 1, 0.5), (states[1], "b", 2, 1)], False, "end"),
        mcx.Episode([(states[2], "a", 4, 0.25)]),
    ]
    assert (len(batch), batch.steps, batch.returns(0.5).tolist()) == (2, 3, [2, 4])
    assert list(mcx.Episodes.concatenate([batch[1:], batch[:0], batch[[0]]])) == list(batch[::-1])
    assert (batch.states, batch[-1]) == (list(states), batch[1])


def test_rows_of_a_matrix_are_tuple_states():
    batch = mcx.Episodes.from_arrays(np.array([[1, 2], [3, 4]]), [0, 0], [0, 0], [2])
    assert batch.states == [(1, 2), (3, 4)]


def test_episodes_do_not_follow_later_changes_to_their_arrays():
    states, rewards, lengths = np.array([0, 1]), np.array([1.0, 2.0]), np.array([2])
    batch = mcx.Episodes.from_arrays(states, states, rewards, lengths)
    states[:], rewards[:], lengths[:] = 99, 99, 99
    assert batch[0].steps == [(0, 0, 1), (1, 1, 2)]


def test_epsilon_greedy_shares_ties_and_counts_an_untried_action_as_zero():
    policy = mcx.Policy.from_table(["s", "t"], range(3), [[1, 0, 1], [-1, 0, -1]], [1, 0, 1])
    strategy = mcx.EpsilonGreedy(policy, 0.3)
    expected = np.array([[0.45, 0.1, 0.45], [0.1, 0.8, 0.1]])
    assert np.array(
        [[strategy.probability(s, a) for a in range(3)] for s in "st"]
    ) == pytest.approx(expected)
    assert strategy.compute_probabilities("st", range(3)) == pytest.approx(expected)


@pytest.mark.parametrize("strategy", [mcx.Uniform(), mcx.EpsilonGreedy(mcx.Policy(), 0.1)])
def test_the_actions_are_never_guessed(strategy):
    with pytest.raises(ValueError, match=r"Policy\(actions="):
        strategy.probability(0, 0)


@pytest.mark.parametrize(
    "given",
    [
        mcx.Policy.from_table([0], range(2), [[0, 1]]),
        mcx.Deterministic({0: 1}),
        mcx.Deterministic(lambda state: 1),
        lambda state, action: action,
        np.array([[0, 1]]),
    ],
)
def test_every_form_of_strategy(given):
    strategy = as_strategy(given)
    assert [strategy.probability(0, action) for action in (0, 1)] == [0, 1]
    assert strategy.compute_probabilities([0], range(2)).tolist() == [[0, 1]]


@pytest.mark.parametrize("array", [[[0.5, 0.6]], [[-0.5, 1.5]], [[np.nan, 1]], [0, 1]])
def test_bad_arrays(array):
    with pytest.raises(ValueError, match="probabilit"):
        as_strategy(array)


def test_an_array_does_not_wrap_negative_states():
    with pytest.raises(ValueError, match="no state -1"):
        as_strategy([[1.0]]).probability(-1, 0)


def test_schedules():
    assert [mcx.Linear(1, 0.5)(done) for done in (0, 0.5, 1)] == [1, 0.75, 0.5]
    assert [mcx.Exponential(1, 0.25)(done) for done in (0, 0.5, 1)] == [1, 0.5, 0.25]
    assert [mcx.Forgetting(8)(n) for n in (1, 9)] == [1, 0.5]


ALIKE = [0, 1, True, 1.0, np.int64(1), -1, -2, 2**61, 2**63 - 2, 2**63, 2**64 + 1, "1", "", None]


@pytest.mark.parametrize("seed", range(5))
def test_labels_are_told_apart_just_as_a_dict_tells_them(seed):
    generator = random.Random(seed)

    def label():
        kind, number = generator.randrange(5), generator.randrange(300)
        pair = generator.choice(ALIKE), generator.choice(ALIKE)
        return [pair[0], pair, number * 1000, f"s{number}", (number, f"s{number % 3}")][kind]

    policy, expected = mcx.Policy(), {}
    for value in range(1, 5000):
        pair = label(), generator.choice(ALIKE)
        assert policy.value(*pair) == expected.get(pair, 0)
        policy.update(*pair, value)
        expected[pair] = value
    assert len(policy) == len(expected)


def test_to_dict_and_state_value_follow_the_best_action():
    policy = mcx.Policy.from_table("stu", ["a", "b"], [[1, 2], [-3, -4], [0, 0]], [[1], [1], [0]])
    assert policy.to_dict() == {"s": "b", "t": "a"}
    assert [policy.state_value(state) for state in "stu"] == [2, -3, 0]


@pytest.mark.parametrize(
    ("observation", "label"),
    [([1, 2], (1, 2)), (frozendict(x=1), (("x", 1),)), ((0, frozendict(x=1)), (0, (("x", 1),)))],
)
def test_best_action_accepts_a_raw_observation(observation, label):
    assert mcx.Policy.from_table([label], ["a", "b"], [[0, 1]]).best_action(observation) == "b"


def test_too_many_actions_are_refused_without_listing_them():
    with pytest.raises(ValueError, match="from 1 to 1,048,576 actions"):
        mcx.Policy(actions=range(10**18))


def test_from_table_names_a_value_that_is_not_finite():
    with pytest.raises(ValueError, match=r"values\[1, 1\]=nan \(state='t', action='b'\)"):
        mcx.Policy.from_table("st", ["a", "b"], [[0, 0], [0, np.nan]])
