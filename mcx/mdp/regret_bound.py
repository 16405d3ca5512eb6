"""A bound on a policy's regret, from the Bayesian bootstrap (Rubin, 1981) of transition counts."""

from dataclasses import replace
from math import ceil, inf, log
from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtri

from mcx._core.values import ValueTable
from mcx.common.graph import expand_offsets
from mcx.common.intervals import Range
from mcx.common.types import FloatArray
from mcx.mdp.action_schedule import ActionSchedule
from mcx.mdp.backward_induction import count_induction_steps, run_backward_induction
from mcx.mdp.empirical_model import UNKNOWN_INDEX, EmpiricalModel
from mcx.mdp.empirical_planning import DEFAULT_MAX_BACKUPS
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.mdp.objectives import AverageReward, Discounted, FiniteHorizon, Objective
from mcx.mdp.solver import NEARLY_UNDISCOUNTED, compute_start_value, iterate_values, solve_mdp
from mcx.mdp.sparse_mdp import NO_PAIR, TERMINATED, Pairs, SparseMDP

PSEUDO_COUNT = 0.1  # of an unseen outcome for each pair, unless a table gives its variance
DISPERSION = 1.6  # of the variances, since the policy and the stopping time were fitted to the data
MISSED_OUTCOME_COUNT = 2.0  # at a bound of the return, which shift a mean by one standard error
# With fewer samples, a transition to unknown states of any value may well have been missed.
MIN_PAIR_COUNT = 4
MIN_STATE_COUNT = 48
MIN_TABLE_COUNT = 2
MAX_DRAWS = 999  # beyond this, the tail is extrapolated as an exponential one
SOLVER_TOLERANCE = 1e-4  # of the error of a value, relative to the range of the values
MAX_SWEPT_GAMMA = 0.999
MAX_REACH_STEPS = 2000  # within which the probability of reaching an unsampled state counts
MIN_RELATIVE_RANGE = 1e-9  # a smaller range of the values is rounding error
SETTLED_SHARE = 0.25  # of a tolerance: a sampling error that shows whether it can be met
UNLIMITED_STEPS = 10**9


class RegretSample(NamedTuple):
    """`doubt` says why `bound` is infinite. The other fields are then meaningless."""

    bound: float
    doubt: str = ""
    empirical_regret: float = 0.0  # the part of the bound that more samples would not remove
    value: float = 0.0  # of the policy in the model
    value_error: float = 0.0  # the standard deviation of the policy's value over the draws

    @property
    def sampling_bound(self) -> float:
        return max(self.bound - self.empirical_regret, 0.0)


class Bootstrap:
    """Draws models around the counts of `table`, to judge its greedy policy or `schedule`.

    `known_mdp` is the environment's own table, if it has no hidden state. It supplies the start
    distribution, and the variance of outcomes that were never sampled.
    """

    def __init__(
        self,
        table: ValueTable,
        schedule: ActionSchedule | None,
        objective: Objective,
        known_mdp: FiniteMDP | None,
        return_range: Range | None,
    ) -> None:
        model = self.model = EmpiricalModel(table, keeps_values=False)
        self.objective = model.infer_horizon(objective)
        if isinstance(self.objective, Discounted) and objective.gamma >= NEARLY_UNDISCOUNTED:
            self.objective = FiniteHorizon(UNLIMITED_STEPS, objective.gamma)
        self.known_mdp = known_mdp
        self.return_range = return_range
        self.pairs = model.mdp.rows.find_best_pairs(
            np.where(model.is_legal, model.table_values, -inf)
        )
        if schedule is not None:
            self.pairs = self._find_pairs(schedule)
        if known_mdp is not None:
            self.known_states = model.find_states(known_mdp.observations)[known_mdp.observation_of]
            # The extra last state takes UNKNOWN_INDEX.
            start = np.zeros(model.mdp.state_count + 1)
            np.add.at(start, self.known_states, known_mdp.start)
            model.mdp = replace(model.mdp, start=start[:-1])
        self.max_change = 0.0
        # The optimal values and the policy's, from which the sweeps of the next draw start.
        self.values = np.zeros((2, model.mdp.state_count))

    def _find_pairs(self, schedule: ActionSchedule) -> Pairs:
        model = self.model
        states = model.find_states(schedule.states)
        actions = np.append(model.find_actions(schedule.actions), UNKNOWN_INDEX)
        pairs = np.full((schedule.horizon, model.mdp.state_count + 1), NO_PAIR, np.int64)
        pairs[:, states] = model.find_pairs(states, actions[schedule.action_indices])
        return np.where(pairs[:, :-1] == NO_PAIR, self.pairs, pairs[:, :-1])

    def predict_value(self, max_steps: int) -> float:
        """Return what the model expects an evaluation of the policy to measure."""
        objective = self.objective
        if not isinstance(objective, AverageReward):
            if isinstance(objective, FiniteHorizon):
                max_steps = min(max_steps, objective.max_steps)
            objective = self.model.infer_horizon(FiniteHorizon(max_steps, objective.gamma))
        return compute_start_value(self.model.mdp, objective, self.pairs, DEFAULT_MAX_BACKUPS)

    def compute_unseen_limit_regret(self) -> float:
        """Return the regret if step() has a time limit that no episode has yet reached."""
        longest = max(self.model.max_lengths)
        if not isinstance(self.objective, FiniteHorizon) or longest >= self.objective.max_steps:
            return 0.0
        horizon = FiniteHorizon(longest + 1, self.objective.gamma)
        pairs = self.pairs[: longest + 1] if self.pairs.ndim == 2 else self.pairs
        optimum, value = (
            compute_start_value(self.model.mdp, horizon, each, DEFAULT_MAX_BACKUPS)
            for each in (None, pairs)
        )
        return optimum - value

    def sample_regret(self, confidence: float, tolerance: float = inf) -> RegretSample:
        """Return the largest regret in 1 / (1 - confidence) - 1 models.

        The draws stop early at a regret that exceeds `tolerance` by sampling error.
        """
        model, mdp = self.model, self.model.mdp
        reach, doubt = self._compute_unsampled_reach()
        if reach > 1 - confidence:
            return RegretSample(inf, doubt)
        next_values, gain = self._compute_next_values()
        means = mdp.pair_reward + mdp.compute_continuations(next_values, 1)
        means = np.where(model.is_tried, means - gain * mdp.get_durations(), -np.inf)
        gaps = means[mdp.rows.find_best_pairs(means)][mdp.pair_state] - means.clip(-1e300)
        gaps[~model.is_tried] = 0
        variances = model.compute_variances(next_values)
        # An unseen outcome differs from the state's value by no more than the seen ones do.
        width = float((gaps + np.sqrt(variances)).max())
        means = means[model.is_tried]
        is_measurable = MIN_RELATIVE_RANGE * np.abs(means).max() < width
        if not (width < inf and (is_measurable or self.return_range)):
            return RegretSample(inf, _describe_unknown_scale(width))
        errors = self._compute_reward_errors(next_values, variances, gain)
        self.max_change = SOLVER_TOLERANCE * width * (1 - self.objective.gamma)
        empirical_regret, empirical_value = self._compute_regret(mdp)
        unsampled_regret = reach * (float(np.ptp(means)) + width)
        draw_count = max(1, ceil(1 / (1 - confidence) - 1 - 1e-9))
        extrapolation = max(1, log(draw_count + 1) / log(MAX_DRAWS + 1))
        draw_count = min(draw_count, MAX_DRAWS)

        rng, bound, values = np.random.default_rng(0), 0.0, []
        pseudo_count = PSEUDO_COUNT if self.known_mdp is None else 0
        # Each pair gets each quantile once, so that a few draws reach its tail.
        quantiles = ndtri((np.arange(draw_count) + 0.5) / draw_count)
        phases = rng.integers(draw_count, size=len(errors))
        for index in range(draw_count):
            weights = rng.standard_gamma(model.outcomes["count"] / DISPERSION)
            totals = np.where(model.counts > 0, model.sum_by_pair(weights), inf)
            draw = model.reweight_outcomes(weights / totals[model.outcome_pair])
            noise = DISPERSION**0.5 * errors * quantiles.take(phases + index, mode="wrap")
            unseen = rng.standard_gamma(pseudo_count, len(errors))
            noise += (
                unseen
                / (DISPERSION * totals + unseen)
                * (gaps + rng.uniform(-width, width, len(errors)))
            )
            regret, value = self._compute_regret(
                replace(draw, pair_reward=draw.pair_reward + noise)
            )
            bound = max(bound, extrapolation * (regret + unsampled_regret))
            values.append(value)
            if bound > tolerance and bound > empirical_regret + SETTLED_SHARE * tolerance:
                break
        return RegretSample(bound, "", empirical_regret, empirical_value, float(np.std(values)))

    def _compute_next_values(self) -> tuple[FloatArray, float]:
        """Return the discounted optimal values after the first step, and the gain or 0."""
        mdp, objective = self.model.mdp, self.objective
        if isinstance(objective, FiniteHorizon):
            step_count = count_induction_steps(mdp, objective.max_steps, DEFAULT_MAX_BACKUPS) - 1
            values, _ = run_backward_induction(mdp, FiniteHorizon(step_count, objective.gamma))
            return objective.gamma * values, 0.0
        solution = solve_mdp(mdp, objective, DEFAULT_MAX_BACKUPS)
        self.values[:] = solution.values
        return objective.gamma * solution.values, float(np.nan_to_num(solution.gain))

    def _compute_reward_errors(
        self, next_values: FloatArray, variances: FloatArray, gain: float
    ) -> FloatArray:
        """Return the standard errors that resampling the counted next states does not show."""
        model, counts = self.model, np.maximum(self.model.counts, 1)
        deviations = np.sqrt(model.compute_variances())
        if model.mdp.duration is not None:
            squares = model.timings["duration_squares"] / counts - (model.mdp.duration - 1) ** 2
            deviations += abs(gain) * np.sqrt(squares.clip(0))
        missing: FloatArray | float = 0.0
        if self.known_mdp is not None:
            missing = (self._compute_known_variances(next_values) - variances).clip(0)
        elif self.return_range is not None:
            missing = (MISSED_OUTCOME_COUNT * np.ptp(self.return_range)) ** 2 / counts
        return np.asarray(np.sqrt((deviations**2 + missing) / counts) * model.is_tried)

    def _compute_known_variances(self, next_values: FloatArray) -> FloatArray:
        """A state without counts may differ from the others by the whole range of the return."""
        known, model = self.known_mdp, self.model
        assert known is not None
        assert self.return_range is not None
        is_counted = model.mdp.count_by_state(model.is_tried) > 0
        extreme = next_values[is_counted].mean() + np.ptp(self.return_range)
        values = np.append(np.where(is_counted, next_values, extreme), extreme)[self.known_states]
        outcome_pair = expand_offsets(known.offsets)
        targets = known.reward + np.append(values, 0)[known.next_state]
        targets -= np.bincount(outcome_pair, known.probability * targets)[outcome_pair]
        pairs = model.find_pairs(self.known_states[:, None], model.find_actions(known.actions))
        variances = np.zeros(len(model.cells) + 1)  # the extra last pair takes NO_PAIR
        np.add.at(variances, pairs.ravel()[outcome_pair], known.probability * targets**2)
        return variances[:-1]

    def _compute_regret(self, mdp: SparseMDP) -> tuple[float, float]:
        """Return the regret and the value of the policy."""
        if isinstance(self.objective, Discounted) and self.objective.gamma <= MAX_SWEPT_GAMMA:
            policy = mdp.restrict_pairs(mdp.mark_pairs(self.pairs))
            for each, values in zip((mdp, policy), self.values, strict=True):
                limits = DEFAULT_MAX_BACKUPS, self.max_change
                values[:] = iterate_values(each, self.objective.gamma, values, None, *limits)[
                    0
                ].values
            optimum, value = self.values @ mdp.start
        else:
            optimum, value = (
                compute_start_value(mdp, self.objective, pairs, DEFAULT_MAX_BACKUPS)
                for pairs in (None, self.pairs)
            )
        return max(0.0, float(optimum - value)), float(value)

    def _compute_unsampled_reach(self) -> tuple[float, str]:
        """Return the highest probability of acting in a state with too few samples, as text too."""
        model, mdp = self.model, self.model.mdp
        if (total := model.counts[model.is_tried].sum()) < MIN_STATE_COUNT:
            return inf, f"the run has learnt from {total:.0f} steps, and needs {MIN_STATE_COUNT}."
        min_pair_count, min_state_count = MIN_PAIR_COUNT, MIN_STATE_COUNT
        if self.known_mdp is not None:  # its variances allow for what was missed
            min_pair_count = min_state_count = MIN_TABLE_COUNT
        is_unsampled = np.bincount(mdp.pair_state, model.counts, mdp.state_count) < min_state_count
        is_unsampled |= mdp.count_by_state(model.is_legal & (model.counts < min_pair_count)) > 0
        is_unsampled |= ~np.append(model.is_tried, False)[np.atleast_2d(self.pairs)].all(axis=0)
        is_exit = np.append(is_unsampled, False)[mdp.next_state]
        start = mdp.start * ~is_unsampled
        reach = max(0.0, 1 - float(start.sum()))
        step_count = MAX_REACH_STEPS
        if isinstance(self.objective, FiniteHorizon | AverageReward) and self.objective.max_steps:
            step_count = min(step_count, self.objective.max_steps - 1)
        if step_count and is_exit.any():
            next_state = np.where(is_exit, np.int32(TERMINATED), mdp.next_state)
            exit_mdp = replace(
                mdp,
                next_state=next_state,
                pair_reward=model.sum_by_pair(mdp.probability * is_exit),
                termination=model.sum_by_pair(mdp.probability * (next_state == TERMINATED)),
                start=start,
            )
            horizon = FiniteHorizon(step_count, self.objective.gamma)
            reach += compute_start_value(exit_mdp, horizon, None, DEFAULT_MAX_BACKUPS)
        is_seen = np.bincount(mdp.next_state + 1, minlength=len(start) + 1)[1:] + mdp.start > 0
        state_rule = f", or fewer than {min_state_count} in all" * (
            min_state_count > min_pair_count
        )
        return reach, (
            f"{np.count_nonzero(is_unsampled & is_seen):,} of the {np.count_nonzero(is_seen):,} "
            f"states seen have fewer than {min_pair_count} steps of some action in this run"
            f"{state_rule}, and a policy can reach one with probability {min(reach, 1):.0%}."
        )


def _describe_unknown_scale(width: float) -> str:
    if width < inf:
        return (
            "no two actions or outcomes of a state have differed in value, so the size of a rarer "
            "outcome is unknown; pass return_range=."
        )
    return "the variance of the returns overflows."
