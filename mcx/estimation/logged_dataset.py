"""Logged episodes, indexed by decision context, with the logger's probabilities."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcx._core.estimation import summarize_probabilities
from mcx.common.limits import STRATEGY_SUM_TOLERANCE
from mcx.common.types import BoolArray, FloatArray, IndexArray, Labels
from mcx.common.validation import find_first
from mcx.data.column_validation import parse_probabilities
from mcx.data.episodes import Episodes
from mcx.policies.strategies import Strategy, as_strategy
from mcx.policies.tabulation import compute_pair_probabilities, compute_step_probabilities

ROUNDING_TOLERANCE = 0.02  # on a sum or mean of probabilities that were rounded for logging
EQUALITY_TOLERANCE = 1e-3  # probabilities within this relative difference count as equal
_FORCED_STEP_WEIGHT = 1e-3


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


class ContextLabels(NamedTuple):
    """The meaning of the context and pair indices."""

    actions: Labels
    pair_actions: IndexArray  # [pair]: an index into `actions`
    context_states: IndexArray  # [context]: an index into the source's states
    legal: BoolArray | None  # [context, action], or None without action masks


def as_episodes(episodes: Any) -> Episodes:
    """Convert the `episodes` argument to a non-empty `Episodes`."""
    episodes = episodes if isinstance(episodes, Episodes) else Episodes(episodes)
    if len(episodes) == 0:
        raise ValueError("episodes must not be empty, got no episodes")
    return episodes  # type: ignore[no-any-return]


def encode_clusters(episodes: Episodes) -> IndexArray | None:
    """Return the cluster of each episode, numbered from 0 without gaps, or None."""
    if episodes.clusters is None:
        return None
    return np.unique(episodes.clusters, return_inverse=True)[1]


class LoggedDataset:
    """Episodes in the form that the estimators read.

    A *context* is a state together with an action mask, so that a strategy has one distribution
    per context. A *pair* is a context and an action. `episodes` is `source` with contexts as its
    states, and with a behaviour probability at every step: from `probabilities` if given, otherwise
    from the log or from `behaviour`, as in `estimate`.
    """

    def __init__(
        self, source: Episodes, behaviour: Any, probabilities: FloatArray | None = None
    ) -> None:
        self.source = self.episodes = source
        self.is_estimated = isinstance(behaviour, str)
        if self.is_estimated and behaviour != "estimate":
            raise ValueError(f"behaviour must be a strategy or 'estimate', got {behaviour!r}")
        strategy = None if self.is_estimated or behaviour is None else as_strategy(behaviour)
        if source.action_masks is not None:
            states = source.vocabulary.pair_state[source.pair_codes].astype(np.int64)
            keys = states * len(source.action_masks.table) + source.action_masks.indices
            keys, contexts = np.unique(keys, return_inverse=True)
            self.episodes = _recode_episodes(source, contexts, len(keys), source.probabilities)
        self._index_contexts()

        if self.is_estimated:
            visits = np.bincount(self.pairs)
            probabilities = (visits / self.sum_by_context(visits)[self.pair_contexts])[self.pairs]
        elif probabilities is None and not source.logged:
            if strategy is None:
                raise ValueError(
                    "episodes has no probabilities and behaviour=None: log a probability with each "
                    "step, pass the logging strategy as behaviour, or pass behaviour='estimate'"
                )
            probabilities = parse_probabilities(
                self.tabulate_strategy("behaviour", strategy)[self.pairs],
                source.locate_step,
                "behaviour's probability",
            )
        if probabilities is not None:
            contexts = self.pair_contexts[self.pairs]
            self.episodes = _recode_episodes(source, contexts, self.context_count, probabilities)
            self._index_contexts()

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
        """The behaviour probability of each step."""
        return np.asarray(self.episodes.probabilities)

    @cached_property
    def clusters(self) -> IndexArray | None:
        """The cluster of each episode, or None."""
        return encode_clusters(self.source)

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
    def labels(self) -> ContextLabels:
        """The source's state, mask and action behind each context and pair."""
        vocabulary, masks = self.source.vocabulary, self.source.action_masks
        if masks is None:
            states = np.zeros(self.context_count, np.intp)
            states[self.pair_contexts] = vocabulary.pair_state
            return ContextLabels(vocabulary.actions, vocabulary.pair_action, states, None)
        actions = tuple(dict.fromkeys((*masks.actions, *vocabulary.actions)))
        indices = {action: index for index, action in enumerate(actions)}
        columns = np.array([indices[action] for action in vocabulary.actions])
        pairs = self.source.pair_codes[self.pair_steps]
        first_pairs = np.unique(self.pair_contexts, return_index=True)[1]
        legal = np.pad(masks.table, [(0, 0), (0, len(actions) - len(masks.actions))])
        return ContextLabels(
            actions,
            columns[vocabulary.pair_action[pairs]],
            vocabulary.pair_state[pairs[first_pairs]],
            legal[masks.indices[self.pair_steps[first_pairs]]],
        )

    @cached_property
    def summary(self) -> PairSummary:
        """The visit count and the range of behaviour probabilities of each pair."""
        return PairSummary(*summarize_probabilities(self.episodes._store))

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
            return Target(self.tabulate_strategy("target", strategy), True, strategy.uses_masks)
        columns = self.source.target_probabilities
        if target not in columns:
            raise ValueError(
                f"target={target!r} is not among the episodes' target_probabilities "
                f"{list(columns)}: name the column in read_episodes(target_probabilities=[...])"
            )
        by_pair = columns[target][self.pair_steps]
        is_tabular = self.sum_by_context(
            by_pair
        ).max() <= 1 + STRATEGY_SUM_TOLERANCE and np.array_equal(
            by_pair[self.pairs], columns[target]
        )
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
        if self.source.action_masks is None:  # the pairs are then numbered as in `source`
            probabilities = compute_pair_probabilities(strategy, self.source)
        else:
            probabilities = compute_step_probabilities(strategy, self.source)[self.pair_steps]
        sums = self.sum_by_context(probabilities)[self.pair_contexts]
        if (pair := find_first(sums > 1 + STRATEGY_SUM_TOLERANCE)) is not None:
            state = self.source.states[self.pair_steps[pair]]
            raise ValueError(
                f"{parameter}'s probabilities in state {state!r} sum to {sums[pair]:.8g}, not 1"
            )
        return probabilities

    def _index_contexts(self) -> None:
        self.pair_contexts = self.episodes.vocabulary.pair_state.astype(np.intp)
        self.context_count = len(self.episodes.vocabulary.states)


def _recode_episodes(
    source: Episodes, contexts: IndexArray, context_count: int, probabilities: FloatArray | None
) -> Episodes:
    """Return `source` with the given context and behaviour probability at each step."""
    vocabulary = source.vocabulary
    return Episodes.from_codes(
        range(context_count),
        range(len(vocabulary.actions)),
        contexts,
        vocabulary.pair_action[source.pair_codes],
        source.rewards,
        source.lengths,
        probabilities,
        source.terminated,
    )
