"""Whether the logger could take the actions that a target takes."""

import numpy as np
from scipy.sparse import csr_array

from mcx.common.limits import STRATEGY_SUM_TOLERANCE
from mcx.common.types import FloatArray
from mcx.estimation.intervals import sum_by_cluster
from mcx.estimation.logged_dataset import LoggedDataset, Target

_MAX_SUPPORTED_RATIO = 20  # an unlogged action with a larger importance ratio is unsupported
_MAX_UNOBSERVED_COUNT = 14  # an event with this expected count is missed with probability 1e-6
_MIN_TABULAR_VISITS = 30  # visits without variation that show a context to have one distribution
_MIN_BARRED_SCORE = 4  # in standard errors


def find_unsupported_steps(
    dataset: LoggedDataset, target: Target
) -> tuple[FloatArray | None, FloatArray | None]:
    """Return the target's probability of an unsupported action at each step, in two parts.

    The first covers actions that the logger is known never to take. The second covers unlogged
    actions that it may take, but far more rarely than the target does. None stands for zeros.
    """
    impossible = rare = None
    if target.is_tabular:
        by_context = _find_unsupported_contexts(dataset, target)
        impossible, rare = (
            part[dataset.pair_contexts][dataset.pairs] if part.any() else None
            for part in by_context
        )
    if dataset.summary.max_probability.max() == 1 and not dataset.is_estimated:
        # A step with probability 1 excludes every other action, whatever other visits show.
        is_forced = dataset.probabilities == 1
        remainder = 1 - dataset.get_step_probabilities(target)
        remainder[remainder <= STRATEGY_SUM_TOLERANCE] = 0
        impossible = np.where(is_forced, remainder, 0 if impossible is None else impossible)
        rare = None if rare is None else rare * ~is_forced
    return impossible, rare


def has_partly_forced_context(dataset: LoggedDataset) -> bool:
    """Return whether a context has both steps with probability 1 and steps with a choice."""
    _, lowest, highest = dataset.summary
    return bool((dataset.sum_by_context(highest == 1) * dataset.sum_by_context(lowest < 1)).any())


def has_barred_actions(dataset: LoggedDataset) -> bool:
    """Test whether some logged action had probability 0 at other visits to its context.

    For any constants c(a), sum(c) - c(A) / b(A) has mean 0 at a step that allows every action, and
    a positive mean otherwise. Its variance is smallest where c is close to b, so c is the harmonic
    mean of the probabilities logged at the other visits to each pair.
    """
    if dataset.is_logger_tabular:
        return False
    pairs, visits = dataset.pairs, dataset.summary.visits
    inverses = 1 / np.maximum(dataset.probabilities, 1e-12)
    inverse_sums = np.bincount(pairs, inverses)
    means = visits / inverse_sums
    other_actions = dataset.sum_by_context(means)[dataset.pair_contexts] - means
    own_action = (visits[pairs] - 1) / np.maximum(inverse_sums[pairs] - inverses, 1)
    deficits = other_actions[pairs] + own_action * (1 - inverses)
    totals = sum_by_cluster(np.add.reduceat(deficits, dataset.start_indices), dataset.clusters)
    return bool(totals.sum() > _MIN_BARRED_SCORE * np.linalg.norm(totals))


def _find_unsupported_contexts(
    dataset: LoggedDataset, target: Target
) -> tuple[FloatArray, FloatArray]:
    """Like `find_unsupported_steps`, by context and for actions never logged there."""
    visits = dataset.sum_by_context(dataset.summary.visits)
    unlogged = 1 - dataset.sum_by_context(target.probabilities)
    unlogged[(unlogged <= STRATEGY_SUM_TOLERANCE) | (visits == 0)] = 0
    if dataset.is_estimated:
        is_impossible = is_rare = unlogged * (visits + 1) > _MAX_SUPPORTED_RATIO
    else:
        # Where the logger has one distribution, its remainder belongs to the unlogged actions.
        is_tabular = dataset.is_logger_tabular | (visits >= _MIN_TABULAR_VISITS)
        is_tabular &= ~dataset.is_varying_context
        remainder = 1 - dataset.sum_by_context(dataset.summary.min_probability)
        is_rare = is_tabular & (unlogged > _MAX_SUPPORTED_RATIO * remainder)
        is_rounding = remainder * visits > _MAX_UNOBSERVED_COUNT
        is_impossible = is_tabular & ((remainder <= STRATEGY_SUM_TOLERANCE) | is_rounding)
    illegal = np.minimum(_sum_illegal_probabilities(dataset, target), unlogged)
    unlogged -= illegal
    return illegal + unlogged * is_impossible, unlogged * (is_rare & ~is_impossible)


def _sum_illegal_probabilities(dataset: LoggedDataset, target: Target) -> FloatArray | float:
    """Return the target's probability of illegal actions by context, if the logger obeys masks."""
    if target.uses_masks or dataset.source.action_masks is None:
        return 0.0
    actions, pair_actions, context_states, legal = dataset.labels
    assert legal is not None
    if not legal[dataset.pair_contexts, pair_actions].all():
        return 0.0
    pair_states = context_states[dataset.pair_contexts].astype(np.int64)
    first = np.unique(pair_states * len(actions) + pair_actions, return_index=True)[1]
    by_state = csr_array(
        (target.probabilities[first], (pair_states[first], pair_actions[first])),
        (context_states.max() + 1, len(actions)),
    )
    return np.asarray(by_state[context_states].multiply(~legal).sum(axis=1), np.float64)
