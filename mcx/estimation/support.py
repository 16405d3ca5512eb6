"""Whether the logger could take the actions that a target takes."""

from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from mcx.common.limits import STRATEGY_SUM_TOLERANCE
from mcx.common.types import BoolArray, FloatArray
from mcx.estimation.logged_dataset import LoggedDataset, Target

type Cause = Literal["impossible", "rare", "overlap"]

_MAX_SUPPORTED_RATIO = 20  # an unlogged action with a larger importance ratio is unsupported
_MAX_UNOBSERVED_COUNT = 14  # an event with this expected count is missed with probability 1e-6
_MIN_SAMPLED_STEPS = 30
_RATIO_MARGIN = 2
_MIN_TABULAR_VISITS = 30  # visits without variation that show a context to have one distribution


def find_unsupported_steps(dataset: LoggedDataset, target: Target) -> dict[Cause, FloatArray]:
    """Return the target's probability of an unsupported action at each step, by cause.

    An "impossible" action is one that the logger is known never to take. A "rare" one is unlogged,
    and the logger takes it far less often than the target does. A step lacks "overlap" if a fitted
    logger never takes it at similar steps. A cause with only zeros is omitted.
    """
    steps: dict[Cause, FloatArray] = {}
    if target.is_tabular and not dataset.is_fitted:
        for cause, by_context in _find_unsupported_contexts(dataset, target).items():
            if by_context.any():
                steps[cause] = by_context[dataset.pair_contexts][dataset.pairs]
    if target.table is not None:
        barred = np.vecdot(target.table, ~find_possible_actions(dataset))
        # The actions that were logged once show how often the logger takes one that never was.
        unlogged = 1 - target.table.sum(axis=1)
        singleton_count = np.count_nonzero(np.bincount(dataset.step_actions) == 1)
        barred += unlogged * (unlogged.sum() > _MAX_SUPPORTED_RATIO * (singleton_count + 1))
        cause = "overlap" if dataset.is_fitted else "impossible"
        steps[cause] = np.maximum(barred * (barred > STRATEGY_SUM_TOLERANCE), steps.get(cause, 0))
    if dataset.summary.max_probability.max() == 1 and not dataset.options.is_estimated:
        # A step with probability 1 excludes every other action, whatever other visits show.
        is_forced = dataset.probabilities == 1
        remainder = 1 - dataset.get_step_probabilities(target)
        remainder[remainder <= STRATEGY_SUM_TOLERANCE] = 0
        steps["impossible"] = np.where(is_forced, remainder, steps.get("impossible", 0))
        if "rare" in steps:
            steps["rare"][is_forced] = 0
    return {cause: by_step for cause, by_step in steps.items() if by_step.any()}


def find_possible_actions(dataset: LoggedDataset) -> BoolArray:
    """Return whether the logger may have taken each action, as [step, action]."""
    is_logged = dataset.mark_logged()
    is_possible = dataset.step_masks | (is_logged & ~dataset.step_masks).any(axis=0)
    if dataset.logger_table is None:
        return np.asarray(is_possible & (is_logged | (dataset.probabilities < 1)[:, None]))
    is_zero = is_possible & (dataset.logger_table == 0)
    if dataset.is_fitted:  # sampling noise can leave an action out of a few steps
        is_zero &= is_zero.sum(axis=0) * is_logged.mean(axis=0) > _MAX_UNOBSERVED_COUNT
    return np.asarray(is_possible & ~is_zero)


def has_partly_forced_context(dataset: LoggedDataset) -> bool:
    """Return whether a context has both steps with probability 1 and steps with a choice."""
    _, lowest, highest = dataset.summary
    return bool((dataset.sum_by_context(highest == 1) * dataset.sum_by_context(lowest < 1)).any())


def _find_unsupported_contexts(dataset: LoggedDataset, target: Target) -> dict[Cause, FloatArray]:
    """Like `find_unsupported_steps`, by context and for actions never logged there."""
    visits = dataset.context_visits
    unlogged = 1 - dataset.sum_by_context(target.probabilities)
    unlogged[(unlogged <= STRATEGY_SUM_TOLERANCE) | (visits == 0)] = 0
    if dataset.options.is_estimated:
        is_impossible = is_rare = unlogged * (visits + 1) > _MAX_SUPPORTED_RATIO
    else:
        # Where the logger has one distribution, its remainder belongs to the unlogged actions.
        is_tabular = dataset.is_logger_tabular | (visits >= _MIN_TABULAR_VISITS)
        is_tabular &= ~dataset.is_varying_context
        remainder = 1 - dataset.sum_by_context(dataset.summary.min_probability)
        is_rare = is_tabular & (unlogged > _MAX_SUPPORTED_RATIO * remainder)
        if is_rare.any():  # such actions count through their logged visits in other contexts
            is_rare &= unlogged > _RATIO_MARGIN * _find_sampled_ratio(dataset, target) * remainder
        is_rounding = remainder * visits > _MAX_UNOBSERVED_COUNT
        is_impossible = is_tabular & ((remainder <= STRATEGY_SUM_TOLERANCE) | is_rounding)
    illegal = np.minimum(_sum_illegal_probabilities(dataset, target), unlogged)
    unlogged -= illegal
    impossible = illegal + unlogged * is_impossible
    return {"impossible": impossible, "rare": unlogged * (is_rare & ~is_impossible)}


def _find_sampled_ratio(dataset: LoggedDataset, target: Target) -> float:
    """Return the largest importance ratio that the log has often enough to show its variance."""
    ratios = target.probabilities / np.maximum(dataset.summary.max_probability, 1e-300)
    order = np.argsort(-ratios)
    rank = np.searchsorted(np.cumsum(dataset.summary.visits[order]), _MIN_SAMPLED_STEPS)
    return float(ratios[order[rank]]) if rank < len(order) else 0.0


def _sum_illegal_probabilities(dataset: LoggedDataset, target: Target) -> FloatArray | float:
    """Return the target's probability of illegal actions by context, if the logger obeys masks."""
    legal, pair_actions = dataset.legal, dataset.pair_actions
    if target.uses_masks or legal is None:
        return 0.0
    if not legal[dataset.pair_contexts, pair_actions].all():
        return 0.0
    pair_states = dataset.context_states[dataset.pair_contexts].astype(np.int64)
    first = np.unique(pair_states * legal.shape[1] + pair_actions, return_index=True)[1]
    by_state = csr_array(
        (target.probabilities[first], (pair_states[first], pair_actions[first])),
        (dataset.context_states.max() + 1, legal.shape[1]),
    )
    return np.asarray(by_state[dataset.context_states].multiply(~legal).sum(axis=1), np.float64)
