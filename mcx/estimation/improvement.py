"""`improve_policy`: a better strategy than the logger, and an estimate of its gain."""

import textwrap
from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from mcx.common.estimate import Estimate, format_percentage, wrap_lines
from mcx.common.limits import MAX_TREE_DEPTH
from mcx.common.optional_packages import require_package
from mcx.common.types import BoolArray, FloatArray, Seed
from mcx.common.validation import check_count
from mcx.estimation.difference import estimate_difference
from mcx.estimation.estimator import Estimator
from mcx.estimation.folds import assign_folds
from mcx.estimation.improved_strategy import ImprovedStrategy
from mcx.estimation.logged_dataset import MAX_FEW_STATES, LoggedDataset
from mcx.estimation.options import EstimationOptions
from mcx.estimation.safe_planning import SafePlanner
from mcx.estimation.scoring_strategy import ScoringStrategy
from mcx.estimation.strategy_selection import StrategySelector
from mcx.estimation.tabulated_logger import TabulatedLogger
from mcx.policies.strategies import Strategy

_SMALL_LOG_EPISODES = 1000
_MIN_HELD_OUT_EPISODES = 10
_LISTED_CHANGE_COUNT = 5
# The share of episodes with an imputed probability: for a reliable gain or a kept logger, and for
# a changed strategy that does not defer.
_MAX_RELIABLE_IMPUTED_SHARE = 0.01
_MAX_IMPUTED_SHARE = 0.15
_NO_GAIN_REASON = "Keep the logger: the held-out episodes show no significant gain over it."
_DEFERRAL_NOTE = (
    "The strategy defers to the logger in rare and new states, and raises ValueError if it is "
    "asked there. Pass the logging strategy as behaviour to complete it."
)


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
    strategy : ImprovedStrategy or ScoringStrategy
        The improved strategy, or the logger if `changed_states` is 0. It has `to_frame()`. A
        `ScoringStrategy` acts on any state's fields, has `action(state)`, and prints its rules.
    gain : Estimate
        The value of `strategy` minus the logger's, from held-out episodes.
    reason : str or None
        Why `strategy` is no improvement on the logger, if it is not.
    changed_states : int
        The number of states in which `strategy` departs from the logger.
    largest_changes : tuple of StateChange
        The changes that affect the most logged steps.
    """

    strategy: ImprovedStrategy | ScoringStrategy
    gain: Estimate
    reason: str | None
    changed_states: int
    largest_changes: tuple[StateChange, ...]

    def __repr__(self) -> str:
        lines = [f"Gain over the logger: {self.gain}"]
        if self.reason:
            lines.append(wrap_lines(self.reason))
        if isinstance(self.strategy, ScoringStrategy):
            return "\n".join([*lines, "Strategy:", textwrap.indent(str(self.strategy), "  ")])
        if self.strategy.defers:
            lines.append(wrap_lines(_DEFERRAL_NOTE))
        if self.changed_states:
            lines.append(f"Changed states: {self.changed_states:,}. The largest changes:")
        return "\n".join([*lines, *map(str, self.largest_changes)])


def improve_policy(
    episodes: Any,
    *,
    return_range: tuple[float, float],
    gamma: float = 1.0,
    behaviour: Any = None,
    model: Any = None,
    max_depth: int | None = None,
    full_support: bool = False,
    confidence: float = 0.95,
    seed: Seed = None,
) -> Improvement:
    """Find a strategy that departs from the logging policy only where the episodes support it.

    A fifth of the episodes or clusters, or as few as a tenth in a small log, are held out to
    estimate the gain. The others choose the strategy, by planning on their empirical MDP. If the
    states are too many for counts, cross-validation chooses among that plan, the logger, one
    action, shallow trees and the best action by a regression.

    Parameters
    ----------
    episodes : Episodes or iterable of episodes
        The log.
    return_range : tuple of float
        The lowest and highest return that any episode could have, logged or not.
    gamma : float, default 1.0
        The discount factor.
    behaviour : StrategyLike, scikit-learn classifier or "estimate", optional
        The logging strategy, which the result follows wherever it does not depart. By default it
        is taken from the logged probabilities. The other forms are as in `estimate`.
    model, full_support
        As in `estimate`.
    max_depth : int, optional
        Asks for a decision tree of at most this depth, however few the states.
    confidence : float, default 0.95
        The confidence level of `gain`, and the posterior probability with which a departure from
        the logger must lose less than 0.5% of `return_range`.
    seed : int, sequence of int or SeedSequence, optional
        Seeds the choice of held-out episodes, the folds and the models.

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
    options = EstimationOptions(
        return_range, gamma, "auto", "auto", confidence, behaviour, seed, model, full_support
    )
    if max_depth is not None:
        max_depth = check_count("max_depth", max_depth, 0, MAX_TREE_DEPTH)
        require_package("sklearn", "max_depth", "logs")
    return _Improver(LoggedDataset(episodes, options), max_depth).improve()


class _Improver:
    """Splits `dataset`, chooses a strategy on one part, and measures it on the other."""

    def __init__(self, dataset: LoggedDataset, max_depth: int | None) -> None:
        self._dataset, self._options = dataset, dataset.options
        self._max_depth = max_depth
        self._is_training = _select_training_episodes(dataset)
        self._held_out = dataset.episodes[~self._is_training]
        self._logger = TabulatedLogger(dataset, self._is_training)

    def improve(self) -> Improvement:
        dataset, options, count = self._dataset, self._options, len(self._held_out)
        if count < _MIN_HELD_OUT_EPISODES:
            return self._keep_logger(
                f"there is too little data: {count} of the {len(dataset.episodes):,} episodes "
                f"can be held out, and estimating a gain requires {_MIN_HELD_OUT_EPISODES}"
            )
        level, policy = format_percentage(options.confidence), self._plan_table()
        cause = f"there is too little data to show a better strategy at {level} confidence"
        if dataset.may_regress or options.model is not None or self._max_depth is not None:
            training = LoggedDataset(
                dataset.episodes[self._is_training], options, uses_features=True
            )
            selector = StrategySelector(training, self._max_depth)
            kind = selector.select_kind(None if policy is None else _cross_fit_planner(training))
            if kind is None:
                return self._keep_logger(
                    f"no strategy beat it in cross-validation, at {level} confidence"
                )
            if kind != "table":
                scorer = selector.fit_scorer(kind)
                return self._report_scoring(ScoringStrategy(dataset, training, scorer))
        elif dataset.has_many_states:
            cause += " by counts, and a regression needs scikit-learn and a log within its limits"
        return self._keep_logger(cause) if policy is None else self._report_table(policy)

    def _plan_table(self) -> FloatArray | None:
        logger = self._logger
        is_unknown = not logger.is_exact and self._should_defer(_MAX_IMPUTED_SHARE)
        if is_unknown or self._max_depth is not None:
            return None
        return SafePlanner(
            self._dataset, self._is_training, logger.probabilities, self._options
        ).plan()

    def _should_defer(self, max_share: float) -> bool:
        """Whether an even division of unlogged probabilities would misrepresent the logger."""
        has_few_states = len(self._dataset.episodes.vocabulary.states) <= MAX_FEW_STATES
        return not has_few_states and self._logger.imputed_share > max_share

    def _report_scoring(self, strategy: ScoringStrategy) -> Improvement:
        dataset = self._dataset
        gain = self._estimate_gain(strategy, uses_features=True)
        if gain.high < 0:
            return self._keep_logger(_describe_loss(gain))
        strategy.remember_episodes(dataset.episodes)
        table = dataset.tabulate_steps("strategy", strategy)
        logger, policy = dataset.summary.min_probability, dataset.select_logged(table)
        changes = _summarize_changes(dataset, logger, policy[dataset.pair_steps])
        return Improvement(
            strategy, gain, _NO_GAIN_REASON if gain.value <= 0 and gain.reliable else None, *changes
        )

    def _report_table(self, policy: FloatArray) -> Improvement:
        strategy, gain = self._measure_table(policy, self._should_defer(_MAX_IMPUTED_SHARE))
        reason = None
        if self._logger.is_exact and gain.high < 0:
            return self._keep_logger(_describe_loss(gain))
        if not self._logger.is_exact and gain.low <= 0:
            reason = _NO_GAIN_REASON
        strategy.remember_episodes(self._dataset.episodes)
        changes = _summarize_changes(self._dataset, self._logger.probabilities, policy)
        return Improvement(strategy, gain, reason, *changes)

    def _keep_logger(self, cause: str) -> Improvement:
        defers = self._should_defer(_MAX_RELIABLE_IMPUTED_SHARE)
        reason = f"The logger is returned unchanged, because {cause}."
        if not (self._logger.is_exact or defers):
            reason = (
                f"Keep the logger: {cause}. The strategy only approximates it, by its action "
                "frequencies in each state."
            )
        return Improvement(*self._measure_table(None, defers), reason, 0, ())

    def _measure_table(
        self, policy: FloatArray | None, defers: bool
    ) -> tuple[ImprovedStrategy, Estimate]:
        """Return the strategy of `policy`, or else of the logger, and its gain."""
        dataset, logger = self._dataset, self._logger
        probabilities = logger.probabilities if policy is None else policy
        if defers and not logger.is_exact:
            probabilities = np.full(len(probabilities), np.nan)
        strategy = ImprovedStrategy(dataset, probabilities, None if defers else logger.fill_weights)
        gain = Estimate(0.0, 0.0, 0.0, self._options.confidence, len(self._held_out), 0.0)
        if policy is not None or not (logger.is_exact or defers):
            gain = self._estimate_gain(strategy, uses_features=False)
        if logger.is_exact and self._options.behaviour is None and not defers:
            gain = _add_imputation_margin(gain, dataset, logger.imputed_share)
        return strategy, gain

    def _estimate_gain(self, strategy: Strategy, uses_features: bool) -> Estimate:
        """Estimate the value of `strategy` minus the logger's."""
        span, confidence = self._options.span, self._options.confidence
        if len(self._held_out) == 0:
            doubts = ("no episode could be held out.",)
            return Estimate(0.0, -span, span, confidence, 0, 0.0, doubts=doubts)
        held_out = LoggedDataset(self._held_out, self._options, uses_features=uses_features)
        estimator = Estimator(held_out)
        estimates = {
            "the strategy": estimator.estimate_target(strategy),
            "the logger": estimator.estimate_logger(),
        }
        return estimate_difference(estimator.intervals, estimates, *estimates)


def _cross_fit_planner(dataset: LoggedDataset) -> FloatArray:
    """Return the probability of each step under the plan from the other folds."""
    probabilities = dataset.probabilities.copy()
    for training, held_out in dataset.folds:
        is_training = np.isin(dataset.start_indices, training)
        logger = TabulatedLogger(dataset, is_training).probabilities
        policy = SafePlanner(dataset, is_training, logger, dataset.options).plan()
        probabilities[held_out] = (logger if policy is None else policy)[dataset.pairs[held_out]]
    return probabilities


def _describe_loss(gain: Estimate) -> str:
    return f"the planned strategy lost {-gain.value:.3g} on the held-out episodes"


def _select_training_episodes(dataset: LoggedDataset) -> BoolArray:
    """Hold out one fold of five, or of up to ten in a small log, where planning needs the rest."""
    count = len(dataset.episodes)
    is_small = count < _SMALL_LOG_EPISODES and dataset.clusters is None
    fold_count = min(max(count // _MIN_HELD_OUT_EPISODES, 5), 10) if is_small else 5
    folds = assign_folds(count, dataset.clusters, fold_count, dataset.options.seed_sequence)
    return folds < fold_count - 1


def _add_imputation_margin(gain: Estimate, dataset: LoggedDataset, share: float) -> Estimate:
    """Widen `gain` for the `share` of episodes whose action an imputed probability changes."""
    doubt = (
        f"in about {format_percentage(share, 2)} of its episodes the strategy needs a logger "
        "probability that was never logged. Pass the logging strategy as behaviour."
    )
    span = dataset.options.span
    margin = (share + 1 / len(dataset.episodes)) * span
    return replace(
        gain,
        low=max(gain.low - margin, -span),
        high=min(gain.high + margin, span),
        doubts=(*gain.doubts, doubt) if share > _MAX_RELIABLE_IMPUTED_SHARE else gain.doubts,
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
    changed_contexts = dataset.pair_contexts[policy != logger]
    return len(np.unique(dataset.context_states[changed_contexts])), changes
