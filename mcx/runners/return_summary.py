"""Mergeable statistics of the returns of one or more strategies, and their standard errors."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import fdtrc

from mcx._core.evaluation import ReturnAccumulator
from mcx.common.intervals import StandardError
from mcx.common.types import FloatArray

# Batch counts at which to test for dependence, since it may have any time scale.
_TEST_BATCH_COUNTS = (512, 128, 32, 8)
_TEST_LEVEL = 0.005
_MIN_BATCH_EPISODES = 4
# If the batch means stay this correlated at 32 batches, 8 batches are not independent either.
_MAX_BATCH_CORRELATION = 0.5
# Outside these magnitudes, a sum of squares may underflow or overflow.
_MIN_SQUARABLE, _MAX_SQUARABLE = 1e-140, 1e140


def is_squarable(magnitude: float) -> bool:
    """Return whether sums of squares of numbers up to `magnitude` keep their precision."""
    return magnitude == 0 or _MIN_SQUARABLE <= magnitude <= _MAX_SQUARABLE


@dataclass(frozen=True)
class ReturnSummary:
    """The arrays are indexed by strategy. `batch_sizes` is empty for independent episodes."""

    episode_count: int
    truncated_counts: NDArray[np.int64]
    means: FloatArray
    comoments: FloatArray  # sums of products of deviations; only the lower triangle is valid
    minima: FloatArray
    maxima: FloatArray
    batch_sizes: NDArray[np.int64]  # [batch], in time order
    batch_sums: FloatArray  # [strategy, batch]

    @classmethod
    def from_accumulators(cls, accumulators: list[ReturnAccumulator]) -> Self:
        """Summarise the concatenation of streams of episodes."""
        summaries = (cls._convert(each) for each in accumulators if each.episode_count)
        with np.errstate(over="ignore", invalid="ignore"):  # the comoments may overflow
            return reduce(cls._merge, summaries)

    @classmethod
    def _convert(cls, accumulator: ReturnAccumulator) -> Self:
        count = accumulator.episode_count
        size, truncated, products, batches, shifts, sums, minima, maxima = accumulator.get_sums()
        batch_sizes = np.minimum(count - np.arange(0, count, size), size) if size else truncated[:0]
        batch_sums = batches[:, : len(batch_sizes)].copy()
        mean_shifts = sums / count
        comoments = products - sums[:, None] * mean_shifts
        means = shifts + mean_shifts
        return cls(count, truncated, means, comoments, minima, maxima, batch_sizes, batch_sums)

    def _merge(self, other: Self) -> Self:
        """Return the summary of both sets of episodes (Chan, Golub and LeVeque's update)."""
        episode_count = self.episode_count + other.episode_count
        shift, share = other.means - self.means, other.episode_count / episode_count
        between = shift[:, None] * shift * (self.episode_count * share)
        return type(self)(
            episode_count,
            self.truncated_counts + other.truncated_counts,
            self.means + shift * share,
            self.comoments + other.comoments + between,
            np.minimum(self.minima, other.minima),
            np.maximum(self.maxima, other.maxima),
            np.concatenate([self.batch_sizes, other.batch_sizes]),
            np.concatenate([self.batch_sums, other.batch_sums], axis=1),
        )

    def compute_variance(self, index: int, baseline: int | None = None) -> float:
        """Return the sample variance of a strategy's return, less that of `baseline` if given."""
        squares = self.comoments.item(index, index)
        if baseline is not None:
            squares += self.comoments.item(baseline, baseline)
            squares -= 2 * self.comoments.item(max(index, baseline), min(index, baseline))
        return max(squares, 0.0) / (self.episode_count - 1) if self.episode_count > 1 else math.nan

    def compute_standard_error(self, index: int, baseline: int | None = None) -> StandardError:
        """Return the standard error of a mean return, or of its difference from `baseline`.

        The episodes count as independent unless an F test finds that means of consecutive episodes
        vary too much. The error then comes from the means of a few long batches.
        """
        indices, count = [index] if baseline is None else [index, baseline], self.episode_count
        if not is_squarable(max(self.maxima.item(k) - self.minima.item(k) for k in indices)):
            deviation = sum(map(self._bound_standard_deviation, indices))
            return StandardError(deviation / math.sqrt(count - 1), count - 1)
        variance = self.compute_variance(index, baseline)
        independent = StandardError(math.sqrt(variance / count), count - 1)
        batch_counts = [k for k in _TEST_BATCH_COUNTS if k * _MIN_BATCH_EPISODES <= count]
        if not (len(self.batch_sizes) and batch_counts and 0 < variance < math.inf):
            return independent
        sums = self.batch_sums[index] - (0 if baseline is None else self.batch_sums[baseline])
        deviations = (sums - self.batch_sizes * (sums.sum() / count)) / math.sqrt(variance)
        scores = {k: _compute_batch_scores(deviations, self.batch_sizes, k) for k in batch_counts}
        if not any(_has_excess_variance(score, count) for score in scores.values()):
            return independent
        coarse, fine = scores[batch_counts[-1]], scores[batch_counts[-2:][0]]
        inflation = max(1, *(float(score @ score) / (len(score) - 1) for score in (coarse, fine)))
        is_resolved = fine[1:] @ fine[:-1] <= _MAX_BATCH_CORRELATION * (fine @ fine)
        degrees_of_freedom = len(coarse) - 1 if is_resolved else len(coarse) // 2 - 1
        error = independent.value * math.sqrt(inflation)
        return StandardError(error, degrees_of_freedom, bool(is_resolved))

    def _bound_standard_deviation(self, index: int) -> float:
        """Return the Bhatia-Davis upper bound, which needs no squares."""
        mean = self.means.item(index)
        below, above = mean - self.minima.item(index), self.maxima.item(index) - mean
        return math.sqrt(max(below, 0.0)) * math.sqrt(max(above, 0.0))


def _compute_batch_scores(
    deviations: FloatArray, sizes: NDArray[np.int64], batch_count: int
) -> FloatArray:
    """Pool into about `batch_count` batches, whose scores have variance 1 under independence."""
    ends = sizes.cumsum()
    batches = ((ends - sizes / 2) * (batch_count / ends[-1])).astype(np.intp)
    pooled_sizes, pooled = np.bincount(batches, sizes), np.bincount(batches, deviations)
    return pooled[pooled_sizes > 0] / np.sqrt(pooled_sizes[pooled_sizes > 0])


def _has_excess_variance(scores: FloatArray, episode_count: int) -> bool:
    """Run the F test of a one-way analysis of variance, with the batches as groups."""
    between, between_count = float(scores @ scores), len(scores) - 1
    within, within_count = episode_count - 1 - between, episode_count - len(scores)
    ratio = between / between_count / (within / within_count) if within > 0 else math.inf
    return bool(fdtrc(between_count, within_count, ratio) < _TEST_LEVEL)
