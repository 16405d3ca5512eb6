"""Logged episodes, indexed by decision context, with the logger's probabilities."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcx._core.episodes import EpisodeStore, encode_labels
from mcx._core.estimation import summarize_probabilities
from mcx.common.intervals import check_return_in_range
from mcx.common.limits import STRATEGY_SUM_TOLERANCE
from mcx.common.types import BoolArray, FloatArray, IndexArray, Labels
from mcx.common.validation import find_first
from mcx.data.action_masks import ActionMasks
from mcx.data.column_validation import parse_probabilities
from mcx.data.episodes import Episodes
from mcx.estimation.options import EstimationOptions
from mcx.policies.strategies import Strategy, as_strategy
from mcx.policies.tabulation import compute_pair_probabilities, compute_step_probabilities

ROUNDING_TOLERANCE = 0.02  # on a sum or mean of probabilities that were rounded for logging
EQUALITY_TOLERANCE = 1e-3  # probabilities within this relative difference count as equal
_FORCED_STEP_WEIGHT = 1e-3
_MIN_UNAVAILABLE_SCORE = 4  # in standard errors


class Target(NamedTuple):
    """A target's probabilities of the logged actions."""

    probabilities: FloatArray  # [pair] if is_tabular, otherwise [step]
    is_tabular: bool  # whether it depends only on the context
    uses_masks: bool = True


class PairSummary(NamedTuple):
    """Statistics of the behaviour probabilities, by pair."""

    visits: FloatArray
    min_probability: FloatArray
    max_probability: FloatArray


def sum_by_cluster(values: NDArray[Any], clusters: IndexArray | None) -> FloatArray:
    """Sum per-episode `values` within each cluster. Without clusters, return them as they are."""
    return values if clusters is None else np.asarray(np.bincount(clusters, values), np.float64)


class LoggedDataset:
    """Episodes in the form that the estimators read.

    A *context* is a state together with an action mask, so that a strategy has one distribution
    per context. A *pair* is a context and an action. Both are numbered by first occurrence.
    `mixture`, if given, replaces the logged behaviour probability of each step.
    """

    def __init__(
        self, episodes: Any, options: EstimationOptions, mixture: FloatArray | None = None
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
        if self.options.is_estimated:
            visits = np.bincount(self.pairs)
            frequencies: FloatArray = visits / self.sum_by_context(visits)[self.pair_contexts]
            return frequencies[self.pairs]
        if self.mixture is not None:
            return self.mixture
        if self.episodes.logged:
            return np.asarray(self.episodes.probabilities)
        if self.options.behaviour_strategy is None:
            raise ValueError(
                "episodes has no probabilities and behaviour=None: log a probability with each "
                "step, pass the logging strategy as behaviour, or pass behaviour='estimate'"
            )
        by_step = self.tabulate_strategy("behaviour", self.options.behaviour_strategy)[self.pairs]
        return parse_probabilities(by_step, self.episodes.locate_step, "behaviour's probability")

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
    def has_unavailable_actions(self) -> bool:
        """Whether some logged action had probability 0 at other visits to its context.

        For any constants c(a), sum(c) - c(A) / b(A) has mean 0 at a step that allows every action,
        and a positive mean otherwise. Its variance is smallest where c is close to b, so c is the
        harmonic mean of the probabilities logged at the other visits to each pair.
        """
        if self.is_logger_tabular:
            return False
        pairs, visits = self.pairs, self.summary.visits
        inverses = 1 / np.maximum(self.probabilities, 1e-12)
        inverse_sums = np.bincount(pairs, inverses)
        means = visits / inverse_sums
        other_actions = self.sum_by_context(means)[self.pair_contexts] - means
        own_action = (visits[pairs] - 1) / np.maximum(inverse_sums[pairs] - inverses, 1)
        deficits = other_actions[pairs] + own_action * (1 - inverses)
        totals = sum_by_cluster(np.add.reduceat(deficits, self.start_indices), self.clusters)
        return bool(totals.sum() > _MIN_UNAVAILABLE_SCORE * np.linalg.norm(totals))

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
            return Target(self.tabulate_strategy("target", strategy), True, strategy.uses_masks)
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
        sums = self.sum_by_context(probabilities)[self.pair_contexts]
        if (pair := find_first(sums > 1 + STRATEGY_SUM_TOLERANCE)) is not None:
            state = self.get_state(self.pair_contexts[pair])
            raise ValueError(
                f"{parameter}'s probabilities in state {state!r} sum to {sums[pair]:.8g}, not 1"
            )
        return probabilities

    def get_state(self, context: int) -> Hashable:
        """Return the label of the state in `context`."""
        return self.episodes.vocabulary.states[int(self.context_states[context])]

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
