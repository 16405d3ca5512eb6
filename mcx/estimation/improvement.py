"""`improve_policy`: a better strategy than the logger, and an estimate of its gain."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from mcx.common.estimate import Estimate, format_percentage, wrap_lines
from mcx.common.types import BoolArray, FloatArray, Seed
from mcx.data.episodes import Episodes
from mcx.estimation.cross_fitting import assign_folds
from mcx.estimation.difference import estimate_difference
from mcx.estimation.estimator import Estimator
from mcx.estimation.improved_strategy import ImprovedStrategy
from mcx.estimation.logged_dataset import LoggedDataset
from mcx.estimation.options import EstimationOptions
from mcx.estimation.safe_planning import SafePlanner
from mcx.policies.strategies import Strategy, StrategyLike

_SMALL_LOG_EPISODES = 1000
_MIN_HELD_OUT_EPISODES = 10
_MAX_IMPUTED_SHARE = 0.01  # of the episodes, for a reliable gain
_LISTED_CHANGE_COUNT = 5


class StateChange(NamedTuple):
    """The action that gained probability in a state."""

    state: Hashable
    legal_actions: tuple[Hashable, ...] | None  # None if every action is legal
    action: Hashable
    logger_probability: float
    probability: float

    def __str__(self) -> str:
        mask = f" with legal actions {list(self.legal_actions)}" if self.legal_actions else ""
        return (
            f"  state {self.state!r}{mask}: action {self.action!r} from probability "
            f"{self.logger_probability:.3g} to {self.probability:.3g}"
        )


@dataclass(frozen=True, repr=False)
class Improvement:
    """The result of `improve_policy`.

    Attributes
    ----------
    strategy : ImprovedStrategy
        The improved strategy, or the logger if `changed_states` is 0. It has `to_frame()`.
    gain : Estimate
        The value of `strategy` minus the logger's, from held-out episodes.
    reason : str or None
        Why `strategy` is no improvement on the logger, if it is not.
    changed_states : int
        The number of states in which `strategy` departs from the logger.
    largest_changes : tuple of StateChange
        The changes that affect the most logged steps.
    """

    strategy: ImprovedStrategy
    gain: Estimate
    reason: str | None
    changed_states: int
    largest_changes: tuple[StateChange, ...]

    def __repr__(self) -> str:
        lines = [f"Gain over the logger: {self.gain}"]
        if self.reason:
            lines.append(wrap_lines(self.reason))
        if self.changed_states:
            lines.append(f"Changed states: {self.changed_states:,}. The largest changes:")
        return "\n".join([*lines, *map(str, self.largest_changes)])


def improve_policy(
    episodes: Any,
    *,
    return_range: tuple[float, float],
    gamma: float = 1.0,
    behaviour: StrategyLike | str | None = None,
    confidence: float = 0.95,
    seed: Seed = None,
) -> Improvement:
    """Find a strategy that departs from the logging policy only where the episodes support it.

    A fifth of the episodes or clusters, or as few as a tenth in a small log, are held out to
    estimate the gain. The others choose the strategy, by planning on their empirical MDP.

    Parameters
    ----------
    episodes : Episodes or iterable of episodes
        The log.
    return_range : tuple of float
        The lowest and highest return that any episode could have, logged or not.
    gamma : float, default 1.0
        The discount factor.
    behaviour : StrategyLike or "estimate", optional
        The logging strategy, which the result follows wherever it does not depart. By default it
        is taken from the logged probabilities; "estimate" takes it from action counts.
    confidence : float, default 0.95
        The confidence level of `gain`, and the posterior probability with which a departure from
        the logger must lose less than 0.5% of `return_range`.
    seed : int, sequence of int or SeedSequence, optional
        Seeds the choice of held-out episodes.

    Returns
    -------
    Improvement
        The strategy and its gain. With too little evidence, the strategy is the logger and
        `reason` says why.

    Raises
    ------
    TypeError, ValueError
        If an argument is invalid, `episodes` is empty, a return is outside `return_range`, or
        neither `episodes` nor `behaviour` provides the logger's probabilities.
    """
    options = EstimationOptions(return_range, gamma, "auto", "auto", confidence, behaviour, seed)
    dataset = LoggedDataset(episodes, options)
    is_training = _select_training_episodes(dataset)
    held_out = dataset.episodes[~is_training]
    is_exact = dataset.is_logger_tabular and not options.is_estimated
    logger = _tabulate_logger(dataset, is_training, is_exact)

    policy = cause = None
    if len(held_out) < _MIN_HELD_OUT_EPISODES:
        cause = (
            f"there is too little data: {len(held_out)} of the {len(is_training):,} episodes "
            f"can be held out, and estimating a gain requires {_MIN_HELD_OUT_EPISODES}"
        )
    elif (policy := SafePlanner(dataset, is_training, logger, options).plan()) is None:
        level = format_percentage(options.confidence)
        cause = f"there is too little data to show a better strategy at {level} confidence"
    strategy = ImprovedStrategy(dataset, logger if policy is None else policy)

    gain = no_gain = Estimate(0.0, 0.0, 0.0, options.confidence, len(held_out), 0.0)
    if policy is not None or not is_exact:
        gain = _estimate_gain(held_out, strategy, options)
    if gain.high < 0 and is_exact:
        cause = f"the planned strategy lost {-gain.value:.3g} on the held-out episodes"
        policy = None
        gain = no_gain
        strategy = ImprovedStrategy(dataset, logger)
    if is_exact and behaviour is None:
        gain = _add_imputation_margin(gain, dataset, logger)

    reason = cause and f"The logger is returned unchanged, because {cause}."
    if not is_exact and (policy is None or gain.value < 0):
        reason = (
            f"Keep the logger: {cause or 'the held-out episodes show no gain'}. The "
            "strategy only approximates it, by its action frequencies in each state."
        )
    changes = (0, ()) if policy is None else _summarize_changes(dataset, logger, policy)
    return Improvement(strategy, gain, reason, *changes)


def _select_training_episodes(dataset: LoggedDataset) -> BoolArray:
    """Hold out one fold of five, or of up to ten in a small log, where planning needs the rest."""
    count = len(dataset.episodes)
    is_small = count < _SMALL_LOG_EPISODES and dataset.clusters is None
    fold_count = min(max(count // _MIN_HELD_OUT_EPISODES, 5), 10) if is_small else 5
    folds = assign_folds(count, dataset.clusters, fold_count, dataset.options.seed_sequence)
    return folds < fold_count - 1


def _estimate_gain(held_out: Episodes, strategy: Strategy, options: EstimationOptions) -> Estimate:
    """Estimate the value of `strategy` minus the logger's."""
    if len(held_out) == 0:
        doubts = ("no episode could be held out.",)
        return Estimate(0.0, -options.span, options.span, options.confidence, 0, 0.0, doubts=doubts)
    estimator = Estimator(LoggedDataset(held_out, options))
    estimates = {
        "the strategy": estimator.estimate_target(strategy),
        "the logger": estimator.estimate_logger(),
    }
    return estimate_difference(estimator.intervals, estimates, *estimates)


def _tabulate_logger(dataset: LoggedDataset, is_training: BoolArray, is_exact: bool) -> FloatArray:
    """Return the logger's probability of each pair; its average, if it varies within a context."""
    if (behaviour := dataset.options.behaviour_strategy) is not None:
        return dataset.tabulate_strategy("behaviour", behaviour)
    contexts = dataset.pair_contexts
    if not is_exact:
        counts = np.bincount(dataset.pairs, np.repeat(is_training, dataset.episodes.lengths))
        totals = dataset.sum_by_context(counts)[contexts]
        uniform = 1 / (dataset.sum_by_context(np.ones(len(contexts))) + _count_unlogged(dataset))
        return np.asarray(np.where(totals > 0, counts / np.maximum(totals, 1), uniform[contexts]))
    probabilities = dataset.summary.min_probability
    sums = dataset.sum_by_context(probabilities)
    # Rounding can leave a remainder that no action could take, or a sum above 1.
    is_complete = (_count_unlogged(dataset) == 0) | (sums > 1)
    return np.asarray(probabilities / np.where(is_complete, sums, 1)[contexts])


def _count_unlogged(dataset: LoggedDataset) -> FloatArray:
    """Return the number of legal actions that were never logged in each context."""
    if dataset.legal is None:
        return len(dataset.actions) - dataset.sum_by_context(np.ones(len(dataset.pair_actions)))
    is_legal = dataset.legal[dataset.pair_contexts, dataset.pair_actions]
    return np.asarray(dataset.legal.sum(axis=1) - dataset.sum_by_context(is_legal))


def _add_imputation_margin(gain: Estimate, dataset: LoggedDataset, logger: FloatArray) -> Estimate:
    """Widen `gain` for the episodes in which an imputed logger probability changes the action.

    As in Good-Turing estimation, each pair that was logged once stands for the unlogged ones.
    """
    pairs, count = np.flatnonzero(dataset.summary.visits == 1), len(dataset.episodes)
    contexts = dataset.pair_contexts[pairs]
    remainders = 1 - dataset.sum_by_context(logger)[contexts] + logger[pairs]
    imputed = remainders / (_count_unlogged(dataset)[contexts] + 1)
    share = min(float(np.maximum(1 - imputed / logger[pairs], 0).sum()) / count, 1)
    doubt = (
        f"in about {format_percentage(share, 2)} of its episodes the strategy needs a logger "
        "probability that was never logged. Pass the logging strategy as behaviour."
    )
    span = dataset.options.span
    margin = (share + 1 / count) * span
    return replace(
        gain,
        low=max(gain.low - margin, -span),
        high=min(gain.high + margin, span),
        doubts=(*gain.doubts, doubt) if share > _MAX_IMPUTED_SHARE else gain.doubts,
    )


def _summarize_changes(
    dataset: LoggedDataset, logger: FloatArray, policy: FloatArray
) -> tuple[int, tuple[StateChange, ...]]:
    """Return the number of changed states, and the changes that affect the most logged steps."""
    actions, legal = dataset.actions, dataset.legal
    pairs = np.flatnonzero(policy > logger)
    contexts = dataset.pair_contexts[pairs]
    affected = (policy - logger)[pairs] * dataset.context_visits[contexts]
    largest = np.argsort(-affected, kind="stable")[:_LISTED_CHANGE_COUNT]
    changes = tuple(
        StateChange(
            dataset.get_state(context),
            None
            if legal is None or legal[context].all()
            else (*compress(actions, legal[context]),),
            actions[dataset.pair_actions[pair]],
            float(logger[pair]),
            float(policy[pair]),
        )
        for pair, context in zip(pairs[largest], contexts[largest], strict=True)
    )
    return len(np.unique(dataset.context_states[contexts])), changes
