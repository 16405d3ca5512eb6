"""What the logger's probabilities show about themselves, whatever the target."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from mcx.common.types import FloatArray, IndexArray
from mcx.estimation.logged_dataset import ROUNDING_TOLERANCE, LoggedDataset, sum_by_cluster

_MIN_UNAVAILABLE_SCORE = 4  # in standard errors
_EXCESS_SIGNIFICANCE = 1e-4
_MIN_PROBABILITY = 1e-12
# Beyond these numbers, the probabilities count as arbitrary.
_MAX_MASKS = 256
_MAX_SUMS = 100_000


class Contradiction(NamedTuple):
    """An action that was taken `ratio` times as often as its probabilities imply."""

    action: int
    context: int | None  # None for the whole log
    ratio: float


class ProbabilityChecks:
    """Tests of the behaviour probabilities of `dataset`. Each runs once, on first use."""

    def __init__(self, dataset: LoggedDataset) -> None:
        self._dataset = dataset

    @cached_property
    def has_unavailable_actions(self) -> bool:
        """Whether some logged action had probability 0 at other visits to its context.

        For any constants c(a), sum(c) - c(A) / b(A) has mean 0 at a step that allows every action,
        and a positive mean otherwise. Its variance is smallest where c is close to b, so c is the
        harmonic mean of the probabilities logged at the other visits to each pair.
        """
        dataset = self._dataset
        if dataset.is_logger_tabular or dataset.logger_table is not None:
            return False
        pairs, visits, inverses = dataset.pairs, dataset.summary.visits, self._inverses
        inverse_sums = np.bincount(pairs, inverses)
        means = visits / inverse_sums
        other_actions = dataset.sum_by_context(means)[dataset.pair_contexts] - means
        own_action = (visits[pairs] - 1) / np.maximum(inverse_sums[pairs] - inverses, 1)
        deficits = other_actions[pairs] + own_action * (1 - inverses)
        return self._compute_score(deficits) > _MIN_UNAVAILABLE_SCORE

    @cached_property
    def may_bar_actions(self) -> bool:
        """Whether a legal action may have had probability 0 at a step, with no other trace.

        It cannot if the table shows one distribution in each state, or if the probabilities logged
        for the other actions never sum to 1, as in a randomised trial.
        """
        dataset = self._dataset
        if self.has_unavailable_actions:
            return True
        if dataset.options.full_support or dataset.options.is_estimated:
            return False
        is_tabular = dataset.is_logger_tabular and not dataset.has_many_states
        if is_tabular or dataset.mixture is not None or dataset.logger_table is not None:
            return False
        masks = dataset.episodes.action_masks
        if masks is not None and len(masks.table) > _MAX_MASKS:
            return True
        groups = np.zeros(len(dataset.pairs), int) if masks is None else masks.indices
        # A step with probability 1 leaves a trace, which `find_unsupported_steps` follows.
        has_choice = dataset.probabilities < 1
        return any(
            _may_omit_action(dataset.step_actions[steps], dataset.probabilities[steps])
            for steps in (has_choice & (groups == group) for group in np.unique(groups[has_choice]))
        )

    @cached_property
    def contradiction(self) -> Contradiction | None:
        """An action that is logged more often than its probabilities allow, overall or in a state.

        The sum of 1 / b over the steps that take an action has at most the number of steps as mean.
        """
        dataset = self._dataset
        if dataset.options.is_estimated:
            return None
        if dataset.is_logger_tabular:
            sums = dataset.summary.visits / dataset.summary.min_probability.clip(_MIN_PROBABILITY)
        else:
            sums = np.bincount(dataset.pairs, self._inverses)
        if found := self._find_excess(sums, dataset.pair_actions, np.zeros(len(sums), np.intp)):
            return found._replace(context=None)
        return self._find_excess(sums, np.arange(len(sums)), dataset.pair_contexts)

    @cached_property
    def _inverses(self) -> FloatArray:
        return 1 / np.maximum(self._dataset.probabilities, _MIN_PROBABILITY)

    def _find_excess(
        self, sums: FloatArray, groups: IndexArray, scopes: IndexArray
    ) -> Contradiction | None:
        """Compare the `sums` of each of the `groups` of pairs with the visits to its scope."""
        dataset, visits = self._dataset, self._dataset.summary.visits
        counts, totals = (np.bincount(groups, each)[groups] for each in (visits, sums))
        allowed = (1 + ROUNDING_TOLERANCE) * np.bincount(scopes, visits)[scopes]
        min_score = -ndtri(_EXCESS_SIGNIFICANCE / len(visits))
        # A binomial score finds the most suspicious group, and a sum by cluster decides.
        scores = (1 - allowed / totals) * np.sqrt(counts / (1 - counts / allowed))
        if scores[pair := int(scores.argmax())] <= min_score:
            return None
        excess = (groups == groups[pair])[dataset.pairs] * self._inverses
        excess -= (1 + ROUNDING_TOLERANCE) * (scopes == scopes[pair])[dataset.pairs]
        if self._compute_score(excess) <= min_score:
            return None
        ratio = (1 + ROUNDING_TOLERANCE) * totals[pair] / allowed[pair]
        return Contradiction(
            int(dataset.pair_actions[pair]), int(dataset.pair_contexts[pair]), ratio
        )

    def _compute_score(self, step_values: FloatArray) -> float:
        """Return the sum of `step_values` in standard errors."""
        totals = np.add.reduceat(step_values, self._dataset.start_indices)
        totals = sum_by_cluster(totals, self._dataset.clusters)
        return float(totals.sum() / (np.linalg.norm(totals) or 1))


def _may_omit_action(actions: IndexArray, probabilities: FloatArray) -> bool:
    """Return whether a logged probability for each of some actions, but not all, can sum to 1."""
    order, counts = np.argsort(actions, kind="stable"), np.bincount(actions)
    if np.count_nonzero(counts) <= 2:
        return False
    tolerance = min(ROUNDING_TOLERANCE, probabilities.min() / 2)
    complete, partial = np.zeros(1), np.zeros(0)  # the sums with no action omitted, and the others
    for values in map(
        np.unique, np.split(probabilities[order], np.cumsum(counts[counts > 0])[:-1])
    ):
        if (len(complete) + len(partial)) * len(values) > _MAX_SUMS:
            return True
        partial = np.concatenate([complete, partial, np.add.outer(partial, values).ravel()])
        complete = np.add.outer(complete, values).ravel()
        complete, partial = (
            np.unique(sums[sums < 1 + tolerance].round(9)) for sums in (complete, partial)
        )
    return bool((partial > 1 - tolerance).any())
