"""The long-run reward per unit of time, from the batch means of one trajectory per strategy."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy.special import fdtri

from mcx.common.estimate import RateEstimate
from mcx.common.intervals import (
    Range,
    StandardError,
    Term,
    compute_interval,
    compute_unseen_count,
    sum_ranges,
)
from mcx.common.types import FloatArray
from mcx.runners.budget import Totals
from mcx.runners.return_summary import ReturnSummary

_UNBOUNDED = -math.inf, math.inf
_MIN_WARMUP_SHARE = 1 / 16
_MAX_WARMUP_SHARE = 1 / 2
# The widths of two windows, as shares of the run. A period that divides one shows in the other.
_WINDOW_SHARES = 1 / 16, 1 / 22.6
_DEGREES_OF_FREEDOM = 22  # 1.5 * (16 - 1), for overlapping windows (Meketon and Schmeiser, 1984)
# Effective sample counts. A queue that has missed its long excursions looks both shorter and better
# mixed than it is, so the margin grows without bound as the count falls to that of a random walk.
_MIN_SAMPLE_COUNT = 28
_RELIABLE_SAMPLE_COUNT = 100
_ROUNDING_TOLERANCE = 1e-12  # of a batch's reward; a smaller residual would look like a drift
_EXCURSION_WEIGHT = 1.5  # of a missed extreme batch, in effective samples
_STREAM_TEST_LEVEL = 0.001
_STREAM_TOLERANCE = 1e-4  # relative; the phase at which a cycle stops may cause this much

_STREAMS_DOUBT = (
    "independent trajectories disagree, so the chain has several long-run classes or mixes slowly; "
    "the value is their mean."
)
_SHORT_RUN_DOUBT = (
    "the run is short for its mixing time: it is worth about {:.0f} independent samples, and needs "
    f"{_RELIABLE_SAMPLE_COUNT}; raise total_steps."
)
_MULTICHAIN_DOUBT = (
    "the strategy can reach states that never lead to the trajectory's last state, so one "
    "trajectory may not represent the long run; use exact_value."
)
_EQUAL_RATES_DOUBT = (
    "all steps had the same reward per unit of time, so the size of a rarer outcome is unknown."
)
_ZERO_DURATION_DOUBT = "every step after the warm-up had duration=0, so the value is undefined."


class TrajectorySummary(NamedTuple):
    steps: ReturnSummary  # of two rows: the rewards and the durations
    totals: Totals
    is_representative: bool  # False if another trajectory may have another long-run value
    stream_sums: FloatArray | None = None  # [row, stream], if the steps alternate between streams


class _Deviations(NamedTuple):
    """A signed sum of ratio estimates, and the share of each batch in its error."""

    value: float
    residuals: FloatArray  # they sum to 0
    step_range: Range  # bounds on the residual of one step
    resolution: float  # the size of a residual that rounding may cause


@dataclass
class RateEstimator:
    """Has the two methods of `ReturnEstimator`. `reward_range` bounds the rewards of a table."""

    trajectories: list[TrajectorySummary]
    confidence: float
    reward_range: Range | None

    def compute_standard_error(self, index: int, baseline: int | None = None) -> StandardError:
        """Return the standard error of `estimate_mean`, with no widening."""
        error, sample_count = _compute_batch_error(self._combine(index, baseline))
        if stream_error := self._find_stream_error(index, baseline, error):
            return stream_error
        is_resolved = sample_count >= _RELIABLE_SAMPLE_COUNT
        is_resolved &= self._is_representative(index, baseline)
        return StandardError(error, _DEGREES_OF_FREEDOM, is_resolved)

    def estimate_mean(self, index: int, baseline: int | None = None) -> RateEstimate:
        """Estimate the average reward of strategy `index`, less that of `baseline` if given."""
        if index == baseline:
            return self._create_estimate(index, 0.0, (0.0, 0.0))
        deviations = self._combine(index, baseline)
        value, residuals, step_range, _ = deviations
        signs = [1] if baseline is None else [1, -1]
        value_range = sum_ranges((sign, self.reward_range or _UNBOUNDED) for sign in signs)
        error, sample_count = _compute_batch_error(deviations)
        if math.isnan(value):
            return self._create_estimate(index, value, value_range, _ZERO_DURATION_DOUBT)
        if not self._is_representative(index, baseline):
            return self._create_estimate(index, value, value_range, _MULTICHAIN_DOUBT)
        if stream_error := self._find_stream_error(index, baseline, error):
            terms = [Term(1, value, value_range, (value, value))]
            interval = compute_interval(terms, stream_error, self.confidence, 0)
            return self._create_estimate(index, value, interval, _STREAMS_DOUBT)
        if self.reward_range is None and step_range[0] == step_range[1]:
            return self._create_estimate(index, value, value_range, _EQUAL_RATES_DOUBT)
        is_short = sample_count < _RELIABLE_SAMPLE_COUNT
        doubts = [_SHORT_RUN_DOUBT.format(sample_count)] if is_short else []
        if sample_count <= _MIN_SAMPLE_COUNT:
            return self._create_estimate(index, value, value_range, *doubts)
        batch_values = value + len(residuals) * residuals
        batch_range = float(batch_values.min()), float(batch_values.max())
        unseen_count = compute_unseen_count(self.confidence)
        widening = 1 / (1 - _MIN_SAMPLE_COUNT / sample_count)
        interval = compute_interval(
            [Term(1, value, value_range, batch_range)],
            StandardError(widening * error, _DEGREES_OF_FREEDOM),
            self.confidence,
            widening * _EXCURSION_WEIGHT / sample_count,
            (-unseen_count * step_range[0], unseen_count * step_range[1]),
        )
        return self._create_estimate(index, value, interval, *doubts)

    def _find_stream_error(
        self, index: int, baseline: int | None, batch_error: float
    ) -> StandardError | None:
        """Return the error between streams, if an F test finds that it exceeds `batch_error`."""
        sums = [self.trajectories[k].stream_sums for k in (index, baseline) if k is not None]
        if sums[0] is None or (count := sums[0].shape[1]) == 1:
            return None
        residuals = np.zeros(count)
        for sign, (rewards, durations) in zip((1, -1), np.array(sums), strict=False):
            time = durations.sum() or math.nan
            residuals += sign * (rewards - rewards.sum() / time * durations) / time
        error = math.hypot(*residuals) * math.sqrt(count / (count - 1))
        ratio = math.sqrt(fdtri(count - 1, _DEGREES_OF_FREEDOM, 1 - _STREAM_TEST_LEVEL))
        magnitude = abs(self._compute_deviations(index).value)
        is_significant = error > max(ratio * batch_error, _STREAM_TOLERANCE * magnitude)
        return StandardError(error, count - 1, False) if is_significant else None

    @cached_property
    def _warmup_share(self) -> float:
        """One for all strategies, so that their batches stay paired."""
        shares = [_find_transient_share(each.steps) for each in self.trajectories]
        return min(max(_MIN_WARMUP_SHARE, 2 * max(shares)), _MAX_WARMUP_SHARE)

    def _count_warmup_batches(self, steps: ReturnSummary) -> int:
        return int(self._warmup_share * len(steps.batch_sizes))

    def _is_representative(self, *indices: int | None) -> bool:
        return all(self.trajectories[k].is_representative for k in indices if k is not None)

    def _compute_deviations(self, index: int) -> _Deviations:
        steps = self.trajectories[index].steps
        rewards, durations = steps.batch_sums[:, self._count_warmup_batches(steps) :]
        time = float(durations.sum()) or math.nan
        value = float(rewards.sum()) / time
        lowest, highest = self.reward_range or (steps.minima.item(0), steps.maxima.item(0))
        if self.reward_range is not None:
            value = min(max(value, lowest), highest)  # rounding may put it outside
        shortfalls = value * steps.minima.item(1), value * steps.maxima.item(1)
        step_range = (lowest - max(shortfalls)) / time, (highest - min(shortfalls)) / time
        resolution = _ROUNDING_TOLERANCE * float(np.abs(rewards).max()) / time
        return _Deviations(value, (rewards - value * durations) / time, step_range, resolution)

    def _combine(self, index: int, baseline: int | None) -> _Deviations:
        first = self._compute_deviations(index)
        if baseline is None:
            return first
        second = self._compute_deviations(baseline)
        # Only an interrupted run has trajectories of two lengths, whose batches are not paired.
        is_paired = len({self.trajectories[k].totals.steps for k in (index, baseline)}) == 1
        residuals = first.residuals - second.residuals if is_paired else np.zeros(1)
        step_range = sum_ranges([(1, first.step_range), (-1, second.step_range)])
        resolution = first.resolution + second.resolution
        return _Deviations(first.value - second.value, residuals, step_range, resolution)

    def _create_estimate(
        self, index: int, value: float, interval: Range, *doubts: str
    ) -> RateEstimate:
        steps, totals, *_ = self.trajectories[index]
        return RateEstimate(
            value,
            *interval,
            self.confidence,
            totals.episodes,
            totals.truncated / max(totals.episodes, 1),
            totals.steps,
            int(steps.batch_sizes[: self._count_warmup_batches(steps)].sum()),
            doubts=doubts,
        )


def _find_transient_share(steps: ReturnSummary) -> float:
    """Return the share of the batches before the first within the range of the second half."""
    middle = len(steps.batch_sizes) // 2
    rewards, durations = steps.batch_sums / steps.batch_sizes
    residuals = rewards - rewards[middle:].sum() / (durations[middle:].sum() or 1) * durations
    is_outside = (residuals < residuals[middle:].min()) | (residuals > residuals[middle:].max())
    return int(is_outside.argmin()) / len(residuals)


def _compute_batch_error(deviations: _Deviations) -> tuple[float, float]:
    """Return the standard error, by overlapping batch means, and the effective sample count."""
    count = len(deviations.residuals)
    scale = float(np.abs(deviations.residuals).max())
    if count == 1 or not math.isfinite(scale):
        return math.inf, 1
    if scale <= deviations.resolution:
        return 0.0, count
    residuals = deviations.residuals / scale  # the squares of the residuals may overflow
    sums = np.append(0, residuals.cumsum())
    variances = []
    for share in _WINDOW_SHARES:
        width = math.ceil(share * count)
        mean_square = float(np.mean((sums[width:] - sums[:-width]) ** 2))
        variances.append(mean_square * count**2 / (width * (count - width)))
    independent_variance = float(residuals @ residuals)
    inflation = max(1.0, max(variances) / independent_variance)
    return scale * math.sqrt(max(variances)), count / inflation
