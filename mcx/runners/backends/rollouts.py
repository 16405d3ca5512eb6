"""The improvement of a network by rollouts."""

import copy
import math
from collections import deque
from time import monotonic

import numpy as np

from mcx._core.common import ThreadPool
from mcx._core.network import (
    BLOCK_RECORDS,
    MAX_BLOCK_COUNT,
    SAMPLE_COLUMNS,
    TICK_STEPS,
    TILE_SIZE,
    BranchSampler,
    PolicyGradient,
    RecordSimulator,
)
from mcx.common.types import FloatArray
from mcx.learners.network_optimizer import NetworkOptimizer, standardise_inputs
from mcx.mdp.objectives import AverageReward, Objective
from mcx.policies.network_policy import NetworkPolicy
from mcx.runners.backends.streams import find_last_step
from mcx.runners.budget import Budget, Checkpoints, Totals
from mcx.runners.sampling_config import SamplingConfig

ACTIONS_COLUMN, ADVANTAGES_COLUMN, STATE_COLUMN = SAMPLE_COLUMNS

# A tick is one step of every stream and branch. An iteration is some ticks and a gradient step.
ITERATION_COUNT = 1500
MIN_ITERATION_TICKS = 4
MAX_ITERATION_TICKS = 64
MIN_BATCH_SIZE = 16
MIN_RUN_TICKS = 8000  # more blocks mean fewer ticks, of which a long rollout needs many
MAX_RECORD_BYTES = 2**30  # of all blocks
BATCH_SECONDS = 0.03

# These fall linearly over the run; the uniform share, quadratically.
LEARNING_RATE = 0.02
FIRST_TEMPERATURE = 0.2
LAST_TEMPERATURE = 0.01
UNIFORM_SHARE = 0.3
AVERAGING_START = 0.6  # the progress from which the result is the mean of the iterates

EPOCH_COUNT = 50  # the inputs are standardised and the horizon adapts after each
RECENT_BATCH_COUNT = 64
MAGNITUDE_DECAY = 0.98

FIRST_HORIZON = 512
MIN_HORIZON = 32
MIN_RUN_HORIZONS = 8
EPISODE_HORIZON_RATIO = 4  # of the horizon to the mean length of episodes that terminate
DISCOUNT_HORIZON_RATIO = 8  # of the horizon to 1 / (1 - gamma)
NEGLIGIBLE_TAIL_SHARE = 0.01
LENGTHENING_SCORE = 4.0  # in standard errors
SHORTENING_SCORE = 2.0
MAX_CUT_SHARE = 0.5


class RolloutBackend:
    """The `Backend` that improves `policy`, on a schedule that spans `budget`."""

    has_stopped = False

    def __init__(
        self,
        policy: NetworkPolicy,
        config: SamplingConfig,
        objective: Objective,
        budget: Budget,
        key: int,
        thread_pool: ThreadPool | None,
    ) -> None:
        simulator = config.adapter.simulator
        assert simulator is not None
        max_block_count = min(
            budget.estimate_steps() // (TICK_STEPS * MIN_RUN_TICKS),
            MAX_RECORD_BYTES // (BLOCK_RECORDS * simulator.record_bytes),
            MAX_BLOCK_COUNT,
        )
        self.block_count: int = 2 ** int(math.log2(max(max_block_count, 1)))  # threads divide it
        self.policy = policy
        self.objective = objective
        self.budget = budget
        self.network = copy.copy(policy._network)
        self.optimizer = NetworkOptimizer(self.network)
        self.gradient = PolicyGradient(self.network, thread_pool)
        self.sampler = BranchSampler(
            RecordSimulator(simulator),
            self.network,
            self.block_count,
            config.time_limit,
            find_last_step(config, objective.gamma),
            None if isinstance(objective, AverageReward) else objective.gamma,
            key,
            thread_pool,
        )
        self.tick_count = 0
        self.progress = 0.0
        self.epoch = 0
        self.batches: deque[FloatArray] = deque(maxlen=RECENT_BATCH_COUNT)
        self.pending: list[FloatArray] = []  # too few samples for a batch
        self.magnitude_sum = 0.0  # of the advantages; both sums decay
        self.branch_sum = 0.0
        self.parameter_sum = np.zeros(len(self.network.parameters))
        self.averaged_count = 0
        self.discount_horizon = math.inf
        if objective.gamma < 1:
            self.discount_horizon = DISCOUNT_HORIZON_RATIO / (1 - objective.gamma)
        self._set_horizon(min(FIRST_HORIZON, self.discount_horizon))

    def get_totals(self) -> Totals:
        return Totals(**self.sampler.totals)

    def advance(self, checkpoints: Checkpoints) -> None:
        target, deadline = Budget(*checkpoints[0].tolist()), monotonic() + BATCH_SECONDS
        while not target.is_spent(self.get_totals()) and monotonic() < deadline:
            self._run_iteration()
        network = copy.copy(self.network)
        if self.averaged_count:
            network.parameters[:] = self.parameter_sum / self.averaged_count
        self.policy._network = network

    def _estimate_run_ticks(self) -> float:
        if self.progress:
            return self.tick_count / self.progress
        return self.budget.estimate_steps() / (self.block_count * TICK_STEPS)

    def _run_iteration(self) -> None:
        remainder = self.budget.subtract(self.get_totals())
        tick_count = min(
            max(int(self._estimate_run_ticks() / ITERATION_COUNT), MIN_ITERATION_TICKS),
            MAX_ITERATION_TICKS,
            remainder.steps // (self.block_count * TICK_STEPS) + 1,
            remainder.episodes // (self.block_count * TILE_SIZE) + 1,
        )
        self.pending.append(self.sampler.sample(tick_count))
        self.tick_count += tick_count
        totals = self.get_totals()
        self.progress = max(
            totals.steps / self.budget.steps, totals.episodes / self.budget.episodes
        )
        if sum(map(len, self.pending)) >= MIN_BATCH_SIZE:
            self.batches.append(np.concatenate(self.pending))
            self.pending.clear()
            self._learn_batch(self.batches[-1])
        if EPOCH_COUNT * self.progress >= self.epoch + 1:
            self.epoch = int(EPOCH_COUNT * self.progress)
            self._adapt_horizon()
            if self.batches and not self.averaged_count:
                standardise_inputs(self.network, np.concatenate(self.batches)[:, STATE_COLUMN:])

    def _learn_batch(self, samples: FloatArray) -> None:
        magnitude = float(np.abs(samples[:, ADVANTAGES_COLUMN:STATE_COLUMN]).sum())
        branch_count = int(np.count_nonzero(samples[:, ACTIONS_COLUMN:ADVANTAGES_COLUMN] >= 0))
        if not magnitude:  # the entropy alone would erase the policy
            return
        self.magnitude_sum = MAGNITUDE_DECAY * self.magnitude_sum + magnitude
        self.branch_sum = MAGNITUDE_DECAY * self.branch_sum + branch_count
        remaining = max(1 - self.progress, 0)
        gradient = self.gradient.compute(
            samples,
            self.magnitude_sum / self.branch_sum,
            LAST_TEMPERATURE + (FIRST_TEMPERATURE - LAST_TEMPERATURE) * remaining,
            UNIFORM_SHARE * remaining**2,
        )
        self.optimizer.ascend(gradient, LEARNING_RATE * remaining)
        if self.progress >= AVERAGING_START:
            self.parameter_sum += self.network.parameters
            self.averaged_count += 1

    def _adapt_horizon(self) -> None:
        """Lengthen the rollouts if their second half changes the gradient, or they find no reward.

        Otherwise shorten them, if most are cut short. An episode that terminates may pay only at
        its end, so it is played out.
        """
        cut_share, (sums, squares, magnitudes) = self.sampler.pop_statistics()
        excess, errors = np.abs(sums) - NEGLIGIBLE_TAIL_SHARE * magnitudes, np.sqrt(squares)
        horizon: float = self.sampler.horizon
        if (excess > LENGTHENING_SCORE * errors).any():
            horizon *= 2
        elif cut_share > MAX_CUT_SHARE and (excess <= SHORTENING_SCORE * errors).all():
            horizon *= 0.5 if magnitudes.any() else 2
        totals = self.get_totals()
        if totals.episodes > totals.truncated and not isinstance(self.objective, AverageReward):
            mean_length = self.tick_count * self.block_count * TILE_SIZE / totals.episodes
            horizon = max(horizon, min(EPISODE_HORIZON_RATIO * mean_length, self.discount_horizon))
        self._set_horizon(horizon)

    def _set_horizon(self, horizon: float) -> None:
        max_horizon = self._estimate_run_ticks() / MIN_RUN_HORIZONS
        self.sampler.horizon = max(int(min(horizon, max_horizon)), MIN_HORIZON)
