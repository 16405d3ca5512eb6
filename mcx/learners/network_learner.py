"""The updates of `RolloutPolicyIteration`, from samples of the advantages of actions."""

import copy
from collections import deque
from math import inf, sqrt

import numpy as np

from mcx._core.network import SAMPLE_COLUMNS, Network, compute_policy_gradient
from mcx.common.types import FloatArray
from mcx.learners.network_optimizer import NetworkOptimizer, standardise_inputs

ACTIONS_COLUMN, ADVANTAGES_COLUMN, STATE_COLUMN = SAMPLE_COLUMNS

# These fall linearly over the run; the uniform share, quadratically.
LEARNING_RATE = 0.02
FIRST_TEMPERATURE = 0.2
LAST_TEMPERATURE = 0.03
UNIFORM_SHARE = 0.3
AVERAGING_START = 0.6  # the progress from which the result is the mean of the iterates

MIN_BATCH_SIZE = 16
FULL_RATE_BATCH_SIZE = 200  # a smaller batch is noisier, and gets a lower learning rate
RECENT_BATCH_COUNT = 64  # whose states standardise the inputs
MAGNITUDE_DECAY = 0.98
SHARE_WEIGHT = 0.25  # of a new batch
COLLAPSE_SHARE = 0.001
COLLAPSE_RATE_FACTOR = 0.5


class NetworkLearner:
    """Updates `network`, a copy of the one that it is given."""

    def __init__(self, network: Network) -> None:
        self.network = copy.copy(network)
        self.optimizer = NetworkOptimizer(self.network)
        self.learning_rate = LEARNING_RATE
        self.pending: list[FloatArray] = []  # samples that are not yet in a batch
        self.batches: deque[FloatArray] = deque(maxlen=RECENT_BATCH_COUNT)
        self.magnitude_sum = 0.0  # of the advantages; both sums decay
        self.branch_sum = 0.0
        self.informative_share = 1.0  # of the recent samples, whose returns do not all tie
        self.parameter_sum = np.zeros(len(network.parameters))
        self.averaged_count = 0
        self.epoch_starts = [copy.copy(network)]
        self.best_start = self.epoch_starts[0]
        self.best_return = -inf  # of the epoch that began with `best_start`

    def copy_result(self) -> Network:
        """Return the network to use if the run ends now."""
        network = copy.copy(self.network)
        if self.averaged_count:
            network.parameters[:] = self.parameter_sum / self.averaged_count
        return network

    def learn_pending(self, progress: float) -> None:
        """Take a gradient step if enough samples are pending. `progress` runs from 0 to 1."""
        if sum(map(len, self.pending)) < MIN_BATCH_SIZE:
            return
        samples = np.concatenate(self.pending)
        self.pending.clear()
        self.batches.append(samples)
        magnitudes = np.abs(samples[:, ADVANTAGES_COLUMN:STATE_COLUMN]).sum(axis=1)
        magnitude = float(magnitudes.sum())
        share = np.count_nonzero(magnitudes) / len(samples)
        self.informative_share += SHARE_WEIGHT * (share - self.informative_share)
        if not magnitude:  # the entropy alone would erase the policy
            return
        branch_count = int(np.count_nonzero(samples[:, ACTIONS_COLUMN:ADVANTAGES_COLUMN] >= 0))
        self.magnitude_sum = MAGNITUDE_DECAY * self.magnitude_sum + magnitude
        self.branch_sum = MAGNITUDE_DECAY * self.branch_sum + branch_count
        remaining = max(1 - progress, 0)
        gradient = compute_policy_gradient(
            self.network,
            samples,
            self.magnitude_sum / self.branch_sum,
            LAST_TEMPERATURE + (FIRST_TEMPERATURE - LAST_TEMPERATURE) * remaining,
            UNIFORM_SHARE * remaining**2,
        )
        batch_share = min(sqrt(len(samples) / FULL_RATE_BATCH_SIZE), 1)
        self.optimizer.ascend(gradient, self.learning_rate * remaining * batch_share)
        if progress >= AVERAGING_START:
            self.parameter_sum += self.network.parameters
            self.averaged_count += 1

    def finish_epoch(self, mean_return: float) -> None:
        """Undo a collapse, and standardise the inputs. `mean_return` is NaN if no episode ended.

        A policy that loses a sparse reward never finds it again, since all its rollouts tie. The
        run then goes back to its best epoch, at a lower learning rate.
        """
        has_lost_signal = self.optimizer.step_count and self.informative_share < COLLAPSE_SHARE
        if mean_return >= self.best_return:
            self.best_return = mean_return
            self.best_start = self.epoch_starts[-1]
        elif mean_return < self.best_return and has_lost_signal:
            self.network.assign(self.best_start)
            self.optimizer = NetworkOptimizer(self.network)
            self.learning_rate *= COLLAPSE_RATE_FACTOR
            self.parameter_sum[:] = 0
            self.averaged_count = 0
        if self.batches and not self.averaged_count:
            standardise_inputs(self.network, np.concatenate(self.batches)[:, STATE_COLUMN:])
        self.epoch_starts.append(copy.copy(self.network))
