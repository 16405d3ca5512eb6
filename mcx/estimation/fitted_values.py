"""Cross-fitted action values of a log's steps, by fitted Q iteration."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcx._core.estimation import LoggedSteps
from mcx.common.types import FloatArray, IndexArray
from mcx.estimation.logged_dataset import LoggedDataset, Target
from mcx.estimation.regression import ActionValueModel

_MAX_ITERATIONS = 8  # each backs up several steps


class FittedValues(NamedTuple):
    """The model of each fold, and the values [step, action] of the steps that it did not see."""

    models: list[ActionValueModel]
    action_values: FloatArray


class ValueFitter:
    """Fits the values of any number of targets to `dataset`."""

    def __init__(self, dataset: LoggedDataset) -> None:
        self._dataset = dataset
        lengths = dataset.episodes.lengths
        self._times = dataset.step_times
        self._iteration_count = min(int(lengths.max()), _MAX_ITERATIONS)
        contexts = dataset.pair_contexts, dataset.context_count
        self._steps = LoggedSteps(lengths, dataset.pairs, dataset.rewards, None, *contexts)

    def fit_values(self, target: Target | None) -> FittedValues:
        """Return the values of `target`, or of the greedy policy if it is None.

        A target with no `table` gets one column, the value of the state.
        """
        if self._iteration_count == 1 and (target is None or target.table is not None):
            return self._reward_values
        return self._fit_folds(target)

    @cached_property
    def _reward_values(self) -> FittedValues:
        return self._fit_folds(None)

    def _fit_folds(self, target: Target | None) -> FittedValues:
        dataset, options = self._dataset, self._dataset.options
        actions, action_count = dataset.step_actions, len(dataset.actions)
        if target is not None and target.table is None:
            actions, action_count = np.zeros_like(actions), 1
        action_values, models = np.zeros((len(actions), action_count)), []
        for training, held_out in dataset.folds:
            features, times = dataset.features[training], self._times[training]
            returns = self._accumulate(dataset.rewards, np.ones(len(actions)))[training]
            for iteration in range(1, self._iteration_count + 1):
                # The model is stationary, like the strategy; an offset stands for the time step.
                counts = np.bincount(times, minlength=self._times.max() + 1)
                offsets = np.bincount(times, returns, len(counts)) / np.maximum(counts, 1)
                offsets -= offsets[0]
                rows = features, actions[training], returns - offsets[times]
                model = ActionValueModel(options.model, *rows, action_count, options.model_seed)
                if iteration < self._iteration_count and len(training):
                    values = model.predict(features) + offsets[times, None]
                    returns = self._back_up(target, training, values)
            values = model.predict(dataset.features[held_out])
            action_values[held_out] = values + offsets[self._times[held_out], None]
            models.append(model)
        return FittedValues(models, action_values.clip(-options.max_value, options.max_value))

    def _back_up(self, target: Target | None, steps: IndexArray, values: FloatArray) -> FloatArray:
        """Return the Retrace returns (Munos and others, 2016) of `steps`, which have `values`."""
        dataset = self._dataset
        action_values = np.zeros((len(dataset.pairs), values.shape[1]))
        action_values[steps] = values
        if target is None:
            target = dataset.build_greedy_target(action_values)
        state_values, residuals = compute_residuals(dataset, target, action_values)
        ratios = dataset.get_step_probabilities(target) / np.maximum(dataset.probabilities, 1e-300)
        logged_values = (
            state_values if target.table is None else dataset.select_logged(action_values)
        )
        return (logged_values + self._accumulate(residuals, np.minimum(ratios, 1)))[steps]

    def _accumulate(self, residuals: FloatArray, traces: FloatArray) -> FloatArray:
        later_sums = self._steps.accumulate_residuals(
            residuals, self._dataset.options.gamma * traces
        )
        return np.asarray(residuals + later_sums)


def compute_residuals(
    dataset: LoggedDataset, target: Target, action_values: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the state value V and the residual r + gamma * V' - Q of each step."""
    if target.table is None:
        state_values = logged_values = action_values.mean(axis=1)
    else:
        # An action that was never logged gets the mean value.
        means = action_values.mean(axis=1)
        state_values = means + np.vecdot(target.table, action_values - means[:, None])
        logged_values = dataset.select_logged(action_values)
    next_values = dataset.options.gamma * dataset.shift_values(state_values)
    return state_values, dataset.rewards + next_values - logged_values
