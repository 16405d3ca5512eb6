"""`NetworkPolicy` against a NumPy forward pass, and its checkpoints. None of this needs Numba."""

import copy
import pickle
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mcx
from mcx._core.common import list_instruction_sets, use_instruction_set
from mcx._core.network import Network
from mcx.policies.checkpoint.container import read_sections, write_sections

LOGIT_TOLERANCE = 1e-4
SIZES, OFFSETS, SCALES, PARAMETERS = range(-4, 0)  # the last sections of a checkpoint

layer_sizes = st.lists(st.integers(1, 70), min_size=2, max_size=5)
seeds = st.integers(0, 2**32)


def make_policy(sizes=(2, 5, 3), actions=None, needs_mask=False, seed=0):
    rng = np.random.default_rng(seed)
    network = Network(sizes)
    for layer in network.split_layers(network.parameters):
        layer[:] = rng.normal(0, len(layer) ** -0.5, layer.shape)
    network.offsets[:] = rng.normal(size=sizes[0])
    network.scales[:] = rng.uniform(0.5, 2, sizes[0])
    return mcx.NetworkPolicy(network, actions or range(sizes[-1]), needs_mask)


def make_identity_policy(actions, needs_mask=False):
    """Return the policy whose logits are the fields of the state."""
    network = Network([len(actions)] * 2)
    network.split_layers(network.parameters)[0][:-1] = np.eye(len(actions))
    return mcx.NetworkPolicy(network, actions, needs_mask)


def compute_logits(policy, states):
    arrays = policy.to_arrays()
    units = (states - arrays["offsets"]) / arrays["scales"]
    for weights, biases in zip(arrays["weights"], arrays["biases"], strict=True):
        logits = units @ weights + biases
        units = np.maximum(logits, 0)
    return logits


@pytest.fixture
def path(tmp_path):
    make_policy().save(tmp_path / "network.mcx")
    return tmp_path / "network.mcx"


def list_sections(path):
    return list(map(bytes, read_sections(path)[1]))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(sizes=layer_sizes, state_count=st.integers(0, 100), is_masked=st.booleans(), seed=seeds)
def test_the_best_actions_match_a_numpy_forward_pass(sizes, state_count, is_masked, seed):
    policy, rng = make_policy(sizes, seed=seed), np.random.default_rng(seed)
    states = rng.normal(0, 3, (state_count, sizes[0]))
    rows = np.arange(state_count)
    mask = rng.random((state_count, sizes[-1])) < (0.3 if is_masked else 1)
    mask[rows, rng.integers(sizes[-1], size=state_count)] = True
    logits = np.where(mask, compute_logits(policy, states), -np.inf)
    actions = policy.best_actions(states, mask if is_masked else None)
    assert actions.shape == (state_count,)
    assert (logits[rows, actions] >= logits.max(axis=1) - LOGIT_TOLERANCE).all()
    assert list(map(policy.best_action, states, mask, strict=True)) == actions.tolist()


def test_near_ties_do_not_depend_on_the_instruction_set_or_the_row():
    policy, rng = make_policy((7, 33, 31, 5)), np.random.default_rng(0)
    last_layer = policy._network.split_layers(policy._network.parameters)[-1]
    last_layer[:] = last_layer[:, :1] * rng.normal(1, 1e-7, last_layer.shape)
    states = rng.normal(size=(1000, 7))
    expected = policy.best_actions(states)
    assert len(set(expected)) == 5
    for name in list_instruction_sets():  # ends with the default
        use_instruction_set(name)
        assert np.array_equal(policy.best_actions(states[::-1]), expected[::-1])


def test_a_tie_goes_to_the_first_legal_action():
    policy = make_identity_policy("abc")
    assert policy.best_action([0, 1, 1]) == "b"
    assert policy.best_action([1, 1, 1], [False, True, True]) == "b"


@pytest.mark.parametrize("actions", [(5, 7), ("a", "b"), (1, "a"), ((0, 1), (1, 0)), (None, 0.5)])
def test_actions_keep_their_labels(actions, tmp_path):
    make_identity_policy(actions).save(tmp_path / "labels.mcx")
    policy = mcx.Policy.load(tmp_path / "labels.mcx")
    assert repr(policy.best_actions([[1, 0], [0, 1]]).tolist()) == repr(list(actions))
    assert repr(policy.best_action([0, 1])) == repr(actions[1])
    assert [policy.probability((0, 1), action) for action in actions] == [0, 1]
    assert policy.to_arrays()["actions"] == policy.actions == actions


def test_a_state_of_one_field_may_be_a_number():
    policy, states = make_policy((1, 8, 4)), np.linspace(-9, 9, 50)
    expected = compute_logits(policy, states[:, None]).argmax(axis=1).tolist()
    assert policy.best_actions(states).tolist() == expected
    assert [policy.best_action(state) for state in states] == expected


@pytest.mark.parametrize("dtype", [np.int8, np.uint64, np.float32, ">f8", bool, object])
def test_states_may_have_any_numeric_dtype_and_order(dtype):
    states = np.asfortranarray(np.array([[0, 1], [1, 0], [0, 1]], dtype))
    assert make_identity_policy("ab").best_actions(states).tolist() == ["b", "a", "b"]


def test_extreme_fields_give_a_valid_action():
    states = [[1e308, -1e308], [-1e308, 1e308]]
    assert make_identity_policy("ab").best_actions(states).tolist() == ["a", "b"]


def test_to_arrays_returns_copies_with_the_documented_shapes():
    sizes = 2, 5, 4, 3
    policy = make_policy(sizes)
    arrays = policy.to_arrays()
    assert policy.hidden_sizes == (5, 4)
    assert [each.shape for each in arrays["weights"]] == list(pairwise(sizes))
    assert [each.shape for each in arrays["biases"]] == [(5,), (4,), (3,)]
    for array in arrays["offsets"], arrays["scales"], *arrays["weights"], *arrays["biases"]:
        array[:] = 0
    np.testing.assert_equal(policy.to_arrays(), make_policy(sizes).to_arrays())


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda policy: pickle.loads(pickle.dumps(policy))]
)
def test_a_copy_has_its_own_parameters(duplicate):
    policy = make_policy()
    other = duplicate(policy)
    policy._network.parameters[:] = 0
    np.testing.assert_equal(other.to_arrays(), make_policy().to_arrays())


@pytest.mark.parametrize(
    "state",
    [
        (1,),
        (1, 2, 3),
        1,
        (0, np.nan),
        (np.inf, 0),
        ("1", "2"),
        (None, 0),
        (1j, 0),
        ((1, 2), 3),
        None,
    ],
    ids=repr,
)
def test_an_invalid_state_is_refused(state):
    with pytest.raises(ValueError, match="each state must have 2 finite numbers"):
        make_policy().best_action(state)


def test_the_error_has_the_index_of_the_invalid_state():
    with pytest.raises(ValueError, match=r"\[0.0, nan\] at index 1"):
        make_policy().best_actions([[0, 0], [0, np.nan]])


@pytest.mark.parametrize(
    ("mask", "message"),
    [([True] * 2, "shape"), ([[True] * 3], "shape"), ([False] * 3, r"no action in .*1.0, 2.0")],
)
def test_an_invalid_mask_is_refused(mask, message):
    with pytest.raises(ValueError, match=message):
        make_policy().best_action((1, 2), mask)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(sizes=layer_sizes, needs_mask=st.booleans(), seed=seeds)
def test_a_checkpoint_keeps_every_bit(tmp_path_factory, sizes, needs_mask, seed):
    policy = make_policy(sizes, None, needs_mask, seed)
    path = tmp_path_factory.mktemp("network") / "network.mcx"
    policy.save(path)
    assert read_sections(path)[0] == 3
    for loaded in mcx.Policy.load(path), mcx.NetworkPolicy.load(str(path)):
        assert (type(loaded), loaded.needs_mask) == (mcx.NetworkPolicy, needs_mask)
        np.testing.assert_equal(loaded.to_arrays(), policy.to_arrays())


def test_a_table_is_not_loaded_as_a_network(path):
    mcx.Policy().save(path)
    with pytest.raises(ValueError, match="holds a table"):
        mcx.NetworkPolicy.load(path)


def test_a_changed_byte_or_a_truncated_file_is_refused(path):
    content = path.read_bytes()
    for index in range(len(content)):
        changed = content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]
        for damaged in changed, content[:index]:
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"cannot load .*network\.mcx"):
                mcx.Policy.load(path)


@pytest.mark.parametrize(
    ("index", "values"),
    [
        (SIZES, np.array(sizes, np.int64))
        for sizes in ([], [2], [2, 3], [2, 0, 3], [2, -5, 3], [2, 2**40, 3], [2, 5, 4], [1] * 99)
    ]
    + [(OFFSETS, np.array(values)) for values in ([0.0], [0.0] * 3, [0, np.nan], [np.inf, 0])]
    + [(SCALES, np.array(values)) for values in ([1.0], [1, 0.0], [-1.0, 1], [1, np.inf])]
    + [(PARAMETERS, np.ones(count, np.float32)) for count in (0, 1, 32, 34)]
    + [(PARAMETERS, np.full(33, np.nan, np.float32)), (PARAMETERS, np.ones(5, np.uint8))],
)
def test_an_invalid_section_with_a_valid_checksum_is_refused(path, index, values):
    sections = list_sections(path)
    sections[index] = values.tobytes()
    write_sections(path, sections)
    with pytest.raises(ValueError, match="it is damaged"):
        mcx.Policy.load(path)


def test_a_missing_or_extra_section_is_refused(path):
    sections = list_sections(path)
    variants = [sections[:index] + sections[index + 1 :] for index in range(len(sections))]
    for variant in *variants, [*sections, b""]:
        write_sections(path, variant)
        with pytest.raises(ValueError, match="it is damaged"):
            mcx.Policy.load(path)


@pytest.mark.parametrize("actions", ["ab", "abcd", "aab"])
def test_actions_that_do_not_match_the_outputs_are_refused(path, actions):
    make_policy(actions=actions).save(path)
    with pytest.raises(ValueError, match="it is damaged"):
        mcx.Policy.load(path)
