"""Whether a run's transition counts agree with those that its policy already had."""

from math import log

import numpy as np
from numpy.typing import NDArray

from mcx.common.types import FloatArray

type Transitions = NDArray[np.void]  # as in `export_table`

SIGNIFICANCE = 1e-4
ROUNDING_ERROR = 1e-9  # relative, of a mean reward


def split_transitions(total: Transitions, earlier: Transitions) -> tuple[Transitions, Transitions]:
    """Return the earlier and the new part of each entry of `total`. A part may have the count 0."""

    def compute_keys(transitions: Transitions) -> NDArray[np.int64]:
        pairs = transitions["pair"].astype(np.int64)
        return np.asarray(pairs * 2**32 + transitions["next_state"])

    _, indices, earlier_indices = np.intersect1d(
        compute_keys(total), compute_keys(earlier), assume_unique=True, return_indices=True
    )
    old, new = total.copy(), total.copy()
    old["count"] = old["squared_error"] = 0
    old[indices] = earlier[earlier_indices]
    new["count"] -= old["count"]
    shift = total["reward"] - old["reward"]
    new_shift = shift * old["count"] / np.maximum(new["count"], 1)
    new["reward"] += new_shift
    between = old["count"] * shift**2 + new["count"] * new_shift**2
    new["squared_error"] = (total["squared_error"] - old["squared_error"] - between).clip(0)
    return old, new


def have_different_outcomes(old: Transitions, new: Transitions) -> bool:
    """Test each pair's mean reward, and the probability of each of its next states."""
    is_step = old["pair"] >= 0
    parts, pairs = (old[is_step], new[is_step]), old["pair"][is_step]
    outcome_counts = np.array([part["count"] for part in parts])
    counts = np.array([np.bincount(pairs, row) for row in outcome_counts], np.float64)
    rewards = np.array([part["reward"] for part in parts])
    totals = np.maximum(counts.sum(axis=0), 1)
    means = np.bincount(pairs, (outcome_counts * rewards).sum(axis=0)) / totals
    deviations = rewards - means[pairs]
    errors = np.array([part["squared_error"] for part in parts]) + outcome_counts * deviations**2
    reward_scores = _compute_scores(
        counts,
        np.bincount(pairs, outcome_counts[1] * deviations[1]),
        np.array([np.bincount(pairs, row) for row in errors])
        + counts * (ROUNDING_ERROR * means) ** 2,
    )
    shares = outcome_counts.sum(axis=0) / totals[pairs]
    outcome_scores = _compute_scores(
        counts[:, pairs],
        outcome_counts[1] - counts[1, pairs] * shares,
        outcome_counts * (1 - shares) ** 2 + (counts[:, pairs] - outcome_counts) * shares**2,
    )
    return _is_significant(np.append(reward_scores, outcome_scores))


def have_different_durations(
    old: Transitions, old_timings: NDArray[np.void], new: Transitions, new_timings: NDArray[np.void]
) -> bool:
    """Test the mean duration of each pair, unless all its durations are 1."""
    pairs = np.flatnonzero(
        old_timings["duration_squares"] + new_timings["duration_squares"][: len(old_timings)]
    )
    size = len(new_timings) + 1
    counts = np.array(
        [np.bincount(part["pair"] + 1, part["count"], size)[pairs + 1] for part in (old, new)],
        np.float64,
    )
    timings = np.array([old_timings[pairs], new_timings[pairs]])
    sums = timings["extra_duration"]
    means = sums.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
    squares = (timings["duration_squares"] - 2 * means * sums + counts * means**2).clip(0)
    squares += counts * ROUNDING_ERROR * means**2
    return _is_significant(_compute_scores(counts, sums[1] - counts[1] * means, squares))


def _is_significant(scores: FloatArray) -> bool:
    return bool(scores.max(initial=0) > 2 * log(2 * (len(scores) or 1) / SIGNIFICANCE))


def _compute_scores(counts: FloatArray, new_sums: FloatArray, squares: FloatArray) -> FloatArray:
    """Return z squared, from sums of deviations from the pooled mean, by [old or new, test].

    As in the Markov test, the realised and the predicted variance together allow for skew.
    """
    shares = counts / np.maximum(counts.sum(axis=0), 1)
    realised = (shares[::-1] ** 2 * squares).sum(axis=0)
    predicted = shares.prod(axis=0) * squares.sum(axis=0)
    variances = (realised + 2 * predicted) / 3
    scores = np.zeros(len(variances))
    np.divide(new_sums**2, variances, out=scores, where=variances > 0)
    return scores
