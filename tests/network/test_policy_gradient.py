"""The gradient against finite differences, and the standardisation of a network's inputs."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from mcx._core.network import SAMPLE_COLUMNS, Network, compute_policy_gradient
from mcx.learners.network_optimizer import randomise_parameters, standardise_inputs

ACTIONS_COLUMN, ADVANTAGES_COLUMN, STATE_COLUMN = SAMPLE_COLUMNS
BRANCH_COUNT = ADVANTAGES_COLUMN - ACTIONS_COLUMN
DIFFERENCE_STEP = 1e-7
ADVANTAGE_SCALE = 2.5

layer_sizes = st.lists(st.integers(2, 40), min_size=2, max_size=4)
seeds = st.integers(0, 2**32)


def make_network(sizes, rng):
    network = Network(sizes)
    randomise_parameters(network, rng)
    network.offsets[:] = rng.normal(size=sizes[0])
    network.scales[:] = rng.uniform(1, 2, sizes[0])
    return network


def make_samples(sizes, count, rng):
    samples = rng.normal(size=(count, STATE_COLUMN + sizes[0]))
    samples[:, 0] = rng.uniform(1, 3, count)
    samples[:, ACTIONS_COLUMN:ADVANTAGES_COLUMN] = -1
    for sample in samples:
        actions = rng.permutation(sizes[-1])[: rng.integers(1, BRANCH_COUNT + 1)]
        sample[ACTIONS_COLUMN:][: len(actions)] = actions
    return samples


def compute_logits(network, parameters, states):
    units = (states - network.offsets) / network.scales
    for layer in network.split_layers(parameters):
        logits = units @ layer[:-1] + layer[-1]
        units = np.maximum(logits, 0)
    return logits


def compute_objective(network, parameters, samples, temperature):
    """Return the weighted sum of each sample's mean advantage and entropy under its softmax."""
    total = 0
    all_logits = compute_logits(network, parameters, samples[:, STATE_COLUMN:])
    for sample, logits in zip(samples, all_logits, strict=True):
        actions = sample[ACTIONS_COLUMN:ADVANTAGES_COLUMN].astype(int)
        shares = softmax(logits[actions[actions >= 0]])
        advantages = sample[ADVANTAGES_COLUMN:][: len(shares)] / ADVANTAGE_SCALE
        total += sample[0] * shares @ (advantages - temperature * np.log(shares))
    return total


@settings(derandomize=True, deadline=None, max_examples=30)
@given(sizes=layer_sizes, count=st.integers(1, 300), temperature=st.floats(0, 1), seed=seeds)
def test_the_gradient_matches_finite_differences(sizes, count, temperature, seed):
    rng = np.random.default_rng(seed)
    network, samples = make_network(sizes, rng), make_samples(sizes, count, rng)
    gradient = compute_policy_gradient(network, samples, ADVANTAGE_SCALE, temperature, 0)
    for direction in rng.normal(size=(2, len(gradient))):
        high, low = (
            compute_objective(network, network.parameters + step * direction, samples, temperature)
            for step in (DIFFERENCE_STEP, -DIFFERENCE_STEP)
        )
        expected = (high - low) / (2 * DIFFERENCE_STEP)
        assert gradient @ direction == pytest.approx(expected, rel=1e-3, abs=1e-3)


def test_the_uniform_share_lets_an_unlikely_action_recover():
    network = Network([1, 2])
    network.parameters[:] = 0, 0, 100, 0
    sample = np.zeros((1, STATE_COLUMN + 1))
    sample[0, :ADVANTAGES_COLUMN] = -1
    sample[0, [0, ACTIONS_COLUMN, ACTIONS_COLUMN + 1, ADVANTAGES_COLUMN + 1]] = 1, 0, 1, 1
    compute_gradient = partial(compute_policy_gradient, network, sample, 1, 0)
    assert compute_gradient(0) == pytest.approx(0)
    assert compute_gradient(0.2) == pytest.approx([0, 0, -0.9 * 0.1, 0.9 * 0.1])


def test_no_samples_have_a_gradient_of_zero():
    sizes, rng = (3, 20, 6), np.random.default_rng(0)
    network, samples = make_network(sizes, rng), make_samples(sizes, 1, rng)
    assert not compute_policy_gradient(network, samples[:0], 1, 0.1, 0.1).any()


@settings(derandomize=True, deadline=None, max_examples=30)
@given(sizes=layer_sizes, seed=seeds)
def test_standardisation_keeps_the_function(sizes, seed):
    rng = np.random.default_rng(seed)
    network = make_network(sizes, rng)
    states = rng.normal(5, rng.uniform(0.1, 10, sizes[0]), (50, sizes[0]))
    states[:, 0] = 0.1
    expected = compute_logits(network, network.parameters, states)
    standardise_inputs(network, states)
    assert network.offsets == pytest.approx(states.mean(axis=0))
    assert network.scales[1:] == pytest.approx(states.std(axis=0)[1:])
    assert compute_logits(network, network.parameters, states) == pytest.approx(expected, abs=1e-3)
