"""Builders shared by the estimation tests."""

import numpy as np

import mcx


def contains_value(result, true_value):
    return result.low <= true_value <= result.high


def make_bandit_log(actions, rewards, probabilities, states=0, **columns):
    """Return one-step episodes. `states` and `probabilities` may be scalars."""
    states, probabilities = (np.full(len(actions), column) for column in (states, probabilities))
    lengths = np.ones(len(actions), int)
    return mcx.Episodes.from_arrays(
        states, actions, np.asarray(rewards, float), lengths, probabilities, **columns
    )


def sample_actions(rng, probabilities):
    """Return an action for each row of `probabilities`, and its probability."""
    actions = rng.multinomial(1, probabilities).argmax(axis=1)
    return actions, probabilities[np.arange(len(actions)), actions]
