"""Logged episodes, indexed by decision context, with the logger's probabilities."""

import math
from collections.abc import Hashable
from functools import cached_property
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcx._core.episodes import EpisodeStore, encode_labels
from mcx._core.estimation import summarize_probabilities
from mcx.common.intervals import check_return_in_range
from mcx.common.limits import MAX_REGRESSION_FIELDS, MAX_REGRESSION_VALUES, STRATEGY_SUM_TOLERANCE
from mcx.common.types import BoolArray, FloatArray, IndexArray, Labels
from mcx.common.validation import find_first
from mcx.data.action_masks import ActionMasks
from mcx.data.column_validation import parse_probabilities
from mcx.data.episodes import Episodes
from mcx.data.label_codes import decode_labels
from mcx.estimation.features import FeatureEncoder
from mcx.estimation.folds import Fold, split_steps
from mcx.estimation.options import MODEL_METHODS, EstimationOptions
from mcx.estimation.regression import fit_logger
from mcx.policies.strategies import Strategy, as_strategy
from mcx.policies.tabulation import (
    compute_pair_probabilities,
    compute_state_table,
    compute_step_probabilities,
)

ROUNDING_TOLERANCE = 0.02  # on a sum or mean of probabilities that were rounded for logging
EQUALITY_TOLERANCE = 1e-3  # probabilities within this relative difference count as equal
MAX_FEW_STATES = 100
_MIN_COUNTED_VISITS = 20  # the mean for a state, with which counts estimate the logger
_MAX_LOGGER_COLUMNS = 64
_FORCED_STEP_WEIGHT = 1e-3


class Target(NamedTuple):
    """A target's probabilities of the logged actions."""

    probabilities: FloatArray  # [pair] if is_tabular, otherwise [step]
    is_tabular: bool  # whether it depends only on the context
    uses_masks: bool = True
    table: FloatArray | None = None  # [step, action], of a strategy in a log that has features


class PairSummary(NamedTuple):
    """Statistics of the behaviour probabilities, by pair."""

    visits: FloatArray
    min_probability: FloatArray
    max_probability: FloatArray


def sum_by_cluster(values: NDArray[Any], clusters: IndexArray | None) -> FloatArray:
    """Sum per-episode `values` within each cluster. Without clusters, return them as they are."""
    return values if clusters is None else np.asarray(np.bincount(clusters, values), np.float64)


def combine_codes(first: IndexArray, second: IndexArray) -> IndexArray:
    """Number the distinct combinations of two columns of codes."""
    return np.unique(first * (np.int64(second.max()) + 1) + second, return_inverse=True)[1]


def average_by_group(values: NDArray[Any], groups: IndexArray) -> FloatArray:
    """Replace each of `values` by the mean of its group."""
    return np.asarray(np.bincount(groups, values)[groups] / np.bincount(groups)[groups], np.float64)


class LoggedDataset:
    """Episodes in the form that the estimators read.

    A *context* is a state together with an action mask, so that a strategy has one distribution
    per context. A *pair* is a context and an action. Both are numbered by first occurrence.
    `mixture`, if given, replaces the logged behaviour probability of each step.
    `uses_features` says whether a regression replaces the table; by default the states decide.
    """

    def __init__(
        self,
        episodes: Any,
        options: EstimationOptions,
        mixture: FloatArray | None = None,
        *,
        uses_features: bool | None = None,
    ) -> None:
        episodes = episodes if isinstance(episodes, Episodes) else Episodes(episodes)
        self.episodes: Episodes = episodes
        self.options = options
        self.mixture = mixture
        if len(episodes) == 0:
            raise ValueError("episodes must not be empty, got no episodes")
        self.returns = episodes.returns(options.gamma)
        for index in self.returns.argmin(), self.returns.argmax():
            check_return_in_range(self.returns[index], options.return_range, f"episode {index}")
        self.clusters: IndexArray | None = None  # [episode], numbered from 0 without gaps
        if episodes.clusters is not None:
            self.clusters = np.unique(episodes.clusters, return_inverse=True)[1]

        vocabulary = self.episodes.vocabulary
        self.actions: Labels = vocabulary.actions
        self.pair_actions: IndexArray = vocabulary.pair_action  # indices into `actions`
        self.pair_contexts = vocabulary.pair_state.astype(np.intp)
        self.context_states: IndexArray = np.arange(len(vocabulary.states))
        self.legal: BoolArray | None = None  # [context, action], if there are action masks
        if episodes.action_masks is not None:
            self._split_states_by_mask(episodes.action_masks)
        self.context_count = len(self.context_states)

        # Regression generalises less well, and costs more, the longer the episodes are.
        state_limit = max(MAX_FEW_STATES, math.sqrt(episodes.steps)) * episodes.lengths.max()
        self.has_many_states = bool(len(vocabulary.states) > state_limit)
        if uses_features is None:
            is_identifier = not isinstance(vocabulary.states[0], tuple | float)
            has_counts = episodes.steps >= _MIN_COUNTED_VISITS * len(vocabulary.states)
            prefers_table = is_identifier or (has_counts and isinstance(options.behaviour, str))
            uses_features = options.model is not None or (self.may_regress and not prefers_table)
        self.uses_regression = uses_features and options.method in MODEL_METHODS
        self.has_features = uses_features or options.classifier is not None
        if self.has_features:
            self._check_regression_size()
        self.is_counted = options.is_estimated and not self.has_features
        self.is_fitted = options.is_estimated and self.has_features

    @cached_property
    def may_regress(self) -> bool:
        """Whether the states are too many for counts, and a regression can replace them."""
        return self.has_many_states and self._is_affordable and find_spec("sklearn") is not None

    @property
    def _is_affordable(self) -> bool:
        state = self.episodes.vocabulary.states[0]
        has_few_fields = not isinstance(state, tuple) or len(state) <= MAX_REGRESSION_FIELDS
        return has_few_fields and self.episodes.steps * len(self.actions) <= MAX_REGRESSION_VALUES

    def _check_regression_size(self) -> None:
        """Raise ValueError if the log is too large for a regression."""
        if not self._is_affordable:
            raise ValueError(
                f"a regression allows states of {MAX_REGRESSION_FIELDS:,} fields, and "
                f"{MAX_REGRESSION_VALUES:,} steps times actions; got episodes={self.episodes!r} "
                f"with {len(self.actions):,} actions"
            )

    @property
    def candidate_methods(self) -> tuple[str, ...]:
        """The methods whose estimate may be the centre of an interval."""
        method = self.options.method
        if method not in MODEL_METHODS:
            return (method,)
        if self.is_counted:  # probabilities from all episodes would make the folds dependent
            return ("weighted_per_decision",)
        if method == "doubly_robust" or (self.uses_regression and self.is_fitted):
            return ("doubly_robust",)
        return "weighted_per_decision", "doubly_robust"

    @cached_property
    def pairs(self) -> NDArray[np.int32]:
        """The pair of each step."""
        return self.episodes.pair_codes

    @cached_property
    def rewards(self) -> FloatArray:
        """The reward of each step."""
        return self.episodes.rewards

    @cached_property
    def probabilities(self) -> FloatArray:
        """The behaviour probability of each step. See `behaviour` in `estimate`."""
        if self.is_counted:
            return self._count_equal(self.pairs) / self._count_equal(self.pair_contexts[self.pairs])
        if self.mixture is not None:
            return self.mixture
        if self.episodes.logged and not self.options.is_estimated:
            return np.asarray(self.episodes.probabilities)
        if self.logger_table is not None:
            by_step = self.select_logged(self.logger_table)
        elif self.options.behaviour_strategy is None:
            raise ValueError(
                "episodes has no probabilities and behaviour=None: log a probability with each "
                "step, pass the logging strategy as behaviour, or pass behaviour='estimate'"
            )
        else:
            by_pair = self.tabulate_strategy("behaviour", self.options.behaviour_strategy)
            by_step = by_pair[self.pairs]
        return parse_probabilities(by_step, self.episodes.locate_step, "behaviour's probability")

    @cached_property
    def logger_table(self) -> FloatArray | None:
        """The logger's probabilities [step, action], if `behaviour` gives them for features."""
        options = self.options
        if self.is_fitted:
            legal = self.step_masks | self.mark_logged()
            features = self.features
            if (loggers := self.episodes.loggers) is not None:
                codes = np.unique(loggers)[:_MAX_LOGGER_COLUMNS]
                features = np.hstack([features, loggers[:, None] == codes])
            rows = features, self.step_actions, legal
            return fit_logger(options.classifier, *rows, self.folds, options.model_seed)
        if self.has_features and options.behaviour_strategy and not self.episodes.logged:
            return self.tabulate_steps("behaviour", options.behaviour_strategy)
        return None

    @cached_property
    def encoder(self) -> FeatureEncoder:
        """The conversion of states to features."""
        return FeatureEncoder(self.episodes.vocabulary.states, self.episodes.state_names)

    @cached_property
    def features(self) -> FloatArray:
        """The features [step, column] of the states."""
        features = self.encoder.encode_states(self.episodes.vocabulary.states)
        return np.asarray(features[self.step_states])

    @cached_property
    def state_groupings(self) -> list[tuple[str, IndexArray]]:
        """Partitions of the states by one field, with its name, whose parts have several steps."""
        groupings = self.encoder.list_groupings(self.episodes.vocabulary.states)
        return [(name, codes) for name, codes in groupings if codes.max() < len(self.pairs) / 2]

    @cached_property
    def folds(self) -> list[Fold]:
        """The folds of each regression."""
        return split_steps(self.episodes.lengths, self.clusters, self.options.seed_sequence)

    @cached_property
    def step_states(self) -> IndexArray:
        """The index of each step's state."""
        return np.asarray(self.context_states[self.pair_contexts[self.pairs]])

    @cached_property
    def step_clusters(self) -> IndexArray:
        """The cluster of each step. Without clusters, each episode is one."""
        clusters = np.arange(len(self.episodes)) if self.clusters is None else self.clusters
        return np.repeat(clusters, self.episodes.lengths)

    @cached_property
    def step_times(self) -> IndexArray:
        """The index of each step within its episode."""
        return np.arange(len(self.pairs)) - np.repeat(self.start_indices, self.episodes.lengths)

    @cached_property
    def step_actions(self) -> IndexArray:
        """The index of each step's action."""
        return self.pair_actions[self.pairs]

    @cached_property
    def step_masks(self) -> BoolArray:
        """Whether each action is legal, as [step, action]."""
        if self.legal is None:
            return np.broadcast_to(True, (len(self.pairs), len(self.actions)))
        return np.asarray(self.legal[self.pair_contexts[self.pairs]])

    @cached_property
    def store(self) -> EpisodeStore:
        """The pairs, rewards and behaviour probabilities, packed for the kernels."""
        is_logged = self.episodes.logged and self.mixture is None and not self.options.is_estimated
        if is_logged and self.legal is None:
            return self.episodes._store
        labels = range(self.context_count), range(len(self.actions))
        codes = self.pair_contexts[self.pairs], self.pair_actions[self.pairs]
        numbers = self.rewards, self.probabilities
        return EpisodeStore(*labels, *codes, *numbers, self.episodes.lengths, None, None)

    @cached_property
    def start_indices(self) -> NDArray[np.int64]:
        """The index of each episode's first step."""
        return np.cumsum(self.episodes.lengths) - self.episodes.lengths

    @cached_property
    def pair_steps(self) -> NDArray[np.intp]:
        """The index of one step with each pair."""
        steps = np.empty(len(self.pair_contexts), np.intp)
        steps[self.pairs] = np.arange(len(self.pairs))
        return steps

    @cached_property
    def summary(self) -> PairSummary:
        """The visit count and the range of behaviour probabilities of each pair."""
        return PairSummary(*summarize_probabilities(self.store))

    @cached_property
    def context_visits(self) -> FloatArray:
        """The visit count of each context."""
        return self.sum_by_context(self.summary.visits)

    @cached_property
    def is_varying_context(self) -> BoolArray:
        """Whether no single distribution explains the behaviour probabilities in each context."""
        _, lowest, highest = self.summary
        has_varying_pair = self.sum_by_context(highest > lowest * (1 + EQUALITY_TOLERANCE)) > 0
        return has_varying_pair | (self.sum_by_context(lowest) > 1 + ROUNDING_TOLERANCE)

    @cached_property
    def is_logger_tabular(self) -> bool:
        """Whether the logger shows no dependence on anything but the context."""
        return not self.is_varying_context.any()

    @cached_property
    def step_weights(self) -> FloatArray | None:
        """Inverse propensity weights with mean 1 in each pair, or None for a tabular logger.

        An unlogged input of the logger may also affect the outcome. Weighted counts remove that
        confounding. A step with probability 1 says nothing about alternatives, so it counts little.
        """
        if self.is_logger_tabular:
            return None
        weights = self.summary.min_probability[self.pairs] / self.probabilities
        weights[self.probabilities == 1] *= _FORCED_STEP_WEIGHT
        return weights * (self.summary.visits / np.bincount(self.pairs, weights))[self.pairs]

    def resolve_target(self, target: Any) -> Target:
        """Return the probabilities of a strategy, or of a named column of target probabilities."""
        if not isinstance(target, str):
            strategy = as_strategy(target)
            if not self.has_features:
                return Target(self.tabulate_strategy("target", strategy), True, strategy.uses_masks)
            table = self.tabulate_steps("target", strategy)
            by_pair = self.select_logged(table)[self.pair_steps]
            return Target(by_pair, True, strategy.uses_masks, table)
        columns = self.episodes.target_probabilities
        if target not in columns:
            raise ValueError(
                f"target={target!r} is not among the episodes' target_probabilities "
                f"{list(columns)}: name the column in read_episodes(target_probabilities=[...])"
            )
        by_pair = columns[target][self.pair_steps]
        is_distribution = self.sum_by_context(by_pair).max() <= 1 + STRATEGY_SUM_TOLERANCE
        is_tabular = is_distribution and np.array_equal(by_pair[self.pairs], columns[target])
        return Target(by_pair, True) if is_tabular else Target(columns[target], False)

    def build_greedy_target(self, scores: FloatArray) -> Target:
        """Return the target that takes the best legal action by `scores` [step, action]."""
        best_actions = np.where(self.step_masks, scores, -np.inf).argmax(axis=1)
        table = 1.0 * (best_actions[:, None] == np.arange(len(self.actions)))
        return Target(self.select_logged(table), False, True, table)

    def mark_logged(self) -> BoolArray:
        """Return whether each action was taken, as [step, action]."""
        return np.asarray(self.step_actions[:, None] == np.arange(len(self.actions)))

    def select_logged(self, table: FloatArray) -> FloatArray:
        """Return the entry of `table` [step, action] for each step's action."""
        return table[np.arange(len(table)), self.step_actions]

    def shift_values(self, values: FloatArray) -> FloatArray:
        """Return for each step the next one's entry of `values`, or 0 at the end of an episode."""
        next_values = np.roll(values, -1)
        next_values[self.start_indices - 1] = 0
        return next_values

    def get_step_probabilities(self, target: Target) -> FloatArray:
        """Return the target's probability of the logged action at each step."""
        return target.probabilities[self.pairs] if target.is_tabular else target.probabilities

    def sum_by_context(self, pair_values: NDArray[Any]) -> FloatArray:
        """Sum `pair_values` over the pairs of each context."""
        sums = np.bincount(self.pair_contexts, pair_values, self.context_count)
        return np.asarray(sums, np.float64)

    def tabulate_strategy(self, parameter: str, strategy: Strategy) -> FloatArray:
        """Return the probability of each pair. The remainder belongs to unlogged actions."""
        if self.legal is None:  # the pairs are then numbered as in `episodes`
            probabilities = compute_pair_probabilities(strategy, self.episodes)
        else:
            probabilities = compute_step_probabilities(strategy, self.episodes)[self.pair_steps]
        self._check_sums(parameter, self.sum_by_context(probabilities))
        return probabilities

    def get_state(self, context: int) -> Hashable:
        """Return the label of the state in `context`."""
        return self.episodes.vocabulary.states[int(self.context_states[context])]

    def tabulate_steps(self, parameter: str, strategy: Strategy) -> FloatArray:
        """Return the probabilities [step, action]."""
        # A final state has a context, but no step.
        contexts, rows = np.unique(self.pair_contexts, return_inverse=True)
        states = decode_labels(self.episodes.vocabulary.states, self.context_states[contexts])
        legal = None if self.legal is None else self.legal[contexts]
        table = compute_state_table(strategy, self.episodes, states, self.actions, legal)
        self._check_sums(parameter, np.bincount(contexts, table.sum(axis=1)))
        return np.asarray(table[rows[self.pairs]])

    def _count_equal(self, codes: IndexArray) -> FloatArray:
        """Return for each step the number of its logger's steps that have its code."""
        if (loggers := self.episodes.loggers) is not None:
            codes = combine_codes(codes, loggers)
        return np.asarray(np.bincount(codes)[codes], np.float64)

    def _check_sums(self, parameter: str, sums: NDArray[Any]) -> None:
        if (context := find_first(sums > 1 + STRATEGY_SUM_TOLERANCE)) is not None:
            raise ValueError(
                f"{parameter}'s probabilities in state {self.get_state(context)!r} sum to "
                f"{sums[context]:.8g}, not 1"
            )

    def _split_states_by_mask(self, masks: ActionMasks) -> None:
        vocabulary, codes = self.episodes.vocabulary, self.episodes.pair_codes
        mask_count = np.int64(len(masks.table))
        steps, self.pairs = _encode_keys(codes * mask_count + masks.indices)
        states, pair_masks = vocabulary.pair_state[codes[steps]], masks.indices[steps]
        first_pairs, contexts = _encode_keys(states * mask_count + pair_masks)
        self.pair_contexts = contexts.astype(np.intp)
        self.context_states = states[first_pairs]
        self.actions, columns = encode_labels([*masks.actions, *vocabulary.actions])
        self.pair_actions = columns[len(masks.actions) :][vocabulary.pair_action[codes[steps]]]
        padding = [(0, 0), (0, len(self.actions) - len(masks.actions))]
        self.legal = np.pad(masks.table, padding)[pair_masks[first_pairs]]


def _encode_keys(keys: IndexArray) -> tuple[IndexArray, NDArray[np.int32]]:
    """Number the distinct `keys` by first occurrence. Return those occurrences, and the codes."""
    _, first_indices, codes = np.unique(keys, return_index=True, return_inverse=True)
    first_indices, ranks = np.unique(first_indices, return_inverse=True)
    return first_indices, ranks.astype(np.int32)[codes]
