"""The optimal values of a finite horizon. Those of a process are the values of its policy."""

from functools import partial

import numpy as np

from mcx.common.types import FloatArray
from mcx.mdp.objectives import FiniteHorizon
from mcx.mdp.sparse_mdp import Pairs, SparseMDP

MAX_INDUCTION_STEPS = 2048  # or twice the state count; longer horizons are extrapolated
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
) -> tuple[FloatArray, bool]:
    """Return the value of each state at time 0, and whether longer horizons have the same values.

    Parameters
    ----------
    final_values : ndarray, optional
        The values after the last step. The default is 0.
    tolerance : float
        The induction stops once no value changes by more than this share of itself.
    pairs : ndarray, optional
        A policy to follow, in place of the best pairs.
    outcome_rewards : ndarray, optional
        Selects the best outcome of each pair, with these added rewards, in place of the mean.
    history : ndarray, optional
        Receives the values [time, state], for each time before `objective.max_steps`.
    """
    values = np.zeros(mdp.state_count) if final_values is None else final_values
    options = tolerance, pairs, outcome_rewards, history
    return mdp.rows.run_backward_induction(
        mdp.pair_reward, values, objective.gamma, objective.max_steps, *options
    )


def compute_value_history(mdp: SparseMDP, objective: FiniteHorizon) -> FloatArray:
    """Return the values [time, state], from time 0 up to and including `objective.max_steps`."""
    history = np.zeros((objective.max_steps + 1, mdp.state_count))
    run_backward_induction(mdp, objective, history=history)
    return history


def count_induction_steps(mdp: SparseMDP, max_steps: int, max_backups: float) -> int:
    """Return how many steps of backward induction to run before extrapolating to `max_steps`."""
    limit = max(MAX_INDUCTION_STEPS, 2 * mdp.state_count)
    return max(1, int(min(max_steps, limit, max_backups / mdp.sweep_backup_count)))


def compute_value_trend(
    mdp: SparseMDP, objective: FiniteHorizon, pairs: Pairs | None = None
) -> tuple[FloatArray, float]:
    """Return the values, and the start's increase per step over the last quarter of the steps."""
    span = max(1, objective.max_steps // 4)
    run_steps = partial(run_backward_induction, mdp, tolerance=_TREND_TOLERANCE, pairs=pairs)
    earlier, _ = run_steps(FiniteHorizon(objective.max_steps - span, objective.gamma))
    values, has_converged = run_steps(FiniteHorizon(span, objective.gamma), earlier)
    return values, 0.0 if has_converged else float(mdp.start @ (values - earlier)) / span
