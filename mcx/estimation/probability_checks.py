"""What the logger's probabilities show about themselves, whatever the target."""

from functools import cached_property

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
        pairs, visits = dataset.pairs, dataset.summary.visits
        inverses = 1 / np.maximum(dataset.probabilities, _MIN_PROBABILITY)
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
    def contradiction(self) -> str | None:
        """A description of an action that is logged more often than its probabilities allow.

        The sum of 1 / b over the steps that take an action is expected to be at most the number of
        steps. That is tested for each action, in the whole log and in each context.
        """
        dataset = self._dataset
        if dataset.options.is_estimated:
            return None
        visits, lowest, _ = dataset.summary
        if dataset.is_logger_tabular:
            sums = visits / np.maximum(lowest, _MIN_PROBABILITY)
        else:
            sums = np.bincount(
                dataset.pairs, 1 / np.maximum(dataset.probabilities, _MIN_PROBABILITY)
            )
        min_score = -ndtri(_EXCESS_SIGNIFICANCE / (len(visits) + len(dataset.actions)))
        pair_indices, single_context = np.arange(len(visits)), np.zeros(len(visits), np.intp)
        for groups, contexts in (
            (dataset.pair_actions, single_context),
            (pair_indices, dataset.pair_contexts),
        ):
            counts, totals = np.bincount(groups, visits), np.bincount(groups, sums)
            allowed = (1 + ROUNDING_TOLERANCE) * np.bincount(contexts, visits)[contexts]
            # The most suspicious group by a Poisson score; a sum by cluster then decides.
            ratios = allowed / totals[groups]
            scores = (1 - ratios) * np.sqrt(
                counts[groups] / np.maximum(1 - counts[groups] / allowed, 1e-9)
            )
            pair = int(scores.argmax())
            if scores[pair] <= min_score:
                continue
            in_group, in_context = groups == groups[pair], contexts == contexts[pair]
            excess = in_group[dataset.pairs] / np.maximum(dataset.probabilities, _MIN_PROBABILITY)
            excess -= (1 + ROUNDING_TOLERANCE) * in_context[dataset.pairs]
            if self._compute_score(excess) > min_score:
                state = dataset.get_state(dataset.pair_contexts[pair])
                scope = "" if contexts is single_context else f" in state {state!r:.80}"
                return (
                    f"action {dataset.actions[dataset.pair_actions[pair]]!r:.80} was taken{scope} "
                    f"{(1 + ROUNDING_TOLERANCE) / ratios[pair]:.3g} times as often as they imply"
                )
        return None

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
