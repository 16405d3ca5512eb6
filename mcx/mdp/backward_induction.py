"""The optimal values of a finite horizon. Those of a process are the values of its policy."""

from dataclasses import replace
from functools import partial

import numpy as np

from mcx._core.planning import ValueIterator
from mcx.common.types import FloatArray
from mcx.mdp.objectives import FiniteHorizon
from mcx.mdp.sparse_mdp import Pairs, SparseMDP

MAX_INDUCTION_STEPS = 2048  # or twice the state count; longer horizons are extrapolated
MIN_INDUCTION_STEPS = 64  # whatever the budget
_TREND_TOLERANCE = 1e-11


def run_backward_induction(
    mdp: SparseMDP,
    objective: FiniteHorizon,
    final_values: FloatArray | None = None,
    *,
    tolerance: float = 0.0,
    pairs: Pairs | None = None,
    outcome_rewards: FloatArray | None = None,
    history: FloatArray | None = None,
    pair_history: Pairs | None = None,
) -> tuple[FloatArray, bool]:
    """Return the value of each state at time 0, and whether longer horizons have the same values.

    Parameters
    ----------
    final_values : ndarray, optional
        The values after the last step. The default is 0.
    tolerance : float
        The induction stops once no value changes by more than this share of itself.
    pairs : ndarray, optional
        A policy to follow in place of the best pairs, by state or by [time, state].
    outcome_rewards : ndarray, optional
        Selects the best outcome of each pair, with these added rewards, in place of the mean.
    history, pair_history : ndarray, optional
        Receive the values and the pairs [time, state], for each time before `objective.max_steps`.
    """
    values = np.zeros(mdp.state_count) if final_values is None else final_values
    pairs = None if pairs is None else np.atleast_2d(pairs)
    options = tolerance, pairs, outcome_rewards, history, pair_history
    return ValueIterator(mdp.rows, mdp.pair_reward, values).run_backward_induction(
        mdp.can_terminate, objective.gamma, objective.max_steps, *options
    )


def compute_value_history(mdp: SparseMDP, objective: FiniteHorizon) -> FloatArray:
    """Return the values [time, state], from time 0 up to and including `objective.max_steps`."""
    history = np.zeros((objective.max_steps + 1, mdp.state_count))
    run_backward_induction(mdp, objective, history=history)
    return history


def count_induction_steps(mdp: SparseMDP, max_steps: int, max_backups: float) -> int:
    """Return how many steps of backward induction to run before extrapolating to `max_steps`."""
    limit = max(MAX_INDUCTION_STEPS, 2 * mdp.state_count)
    affordable = max(MIN_INDUCTION_STEPS, max_backups / mdp.sweep_backup_count)
    return max(1, int(min(max_steps, limit, affordable)))


def compute_value_trend(
    mdp: SparseMDP, objective: FiniteHorizon, pairs: Pairs | None = None
) -> tuple[FloatArray, float]:
    """Return the values, and the start's increase per step over the last quarter of the steps."""
    span = max(1, objective.max_steps // 4)
    run_steps = partial(run_backward_induction, mdp, tolerance=_TREND_TOLERANCE)
    last_steps = FiniteHorizon(objective.max_steps - span, objective.gamma)
    last_pairs = pairs[span:] if pairs is not None and pairs.ndim == 2 else pairs
    earlier, _ = run_steps(last_steps, pairs=last_pairs)
    values, has_converged = run_steps(FiniteHorizon(span, objective.gamma), earlier, pairs=pairs)
    return values, 0.0 if has_converged else float(mdp.start @ (values - earlier)) / span


def compute_survival(
    mdp: SparseMDP,
    objective: FiniteHorizon,
    pairs: Pairs | None = None,
    final_values: FloatArray | None = None,
) -> FloatArray:
    """Return the discounted probability of reaching the limit: by `pairs`, or else the highest."""
    mdp = replace(mdp, pair_reward=np.where(mdp.pair_reward > -np.inf, 0, -np.inf))
    final_values = np.ones(mdp.state_count) if final_values is None else final_values
    return run_backward_induction(mdp, objective, final_values, pairs=pairs)[0]


def extrapolate_return(
    mdp: SparseMDP, objective: FiniteHorizon, step_count: int, pairs: Pairs | None = None
) -> tuple[float, float]:
    """Return the start's value over `step_count` steps, and an estimate of what the others add.

    The increase per step is assumed to decay as the probability that the episode continues does.
    """
    gamma, remaining_steps = objective.gamma, float(objective.max_steps - step_count)
    values, slope = compute_value_trend(mdp, FiniteHorizon(step_count, gamma), pairs)
    if slope and remaining_steps and (gamma < 1 or mdp.can_terminate):
        if pairs is None:
            action_values = mdp.pair_reward + mdp.compute_continuations(values, gamma)
            pairs = mdp.rows.find_best_pairs(action_values)
        span = step_count // 4
        earlier = compute_survival(mdp, FiniteHorizon(step_count - span, gamma), pairs)
        survival = compute_survival(mdp, FiniteHorizon(span, gamma), pairs, earlier)
        ratio = float(mdp.start @ survival) / (float(mdp.start @ earlier) or 1)
        if ratio < 1 - _TREND_TOLERANCE:
            remaining_steps = span * ratio * (1 - ratio ** (remaining_steps / span)) / (1 - ratio)
    return float(mdp.start @ values), float(slope * remaining_steps)
