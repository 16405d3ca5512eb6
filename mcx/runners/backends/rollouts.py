"""The improvement of a network by rollouts."""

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
    BranchSampler,
    Network,
    RecordSimulator,
)
from mcx.common.types import FloatArray
from mcx.learners.network_optimizer import NetworkOptimizer, standardise_inputs
from mcx.mdp.objectives import AverageReward, Objective
from mcx.runners.budget import Budget, Checkpoints, Totals
from mcx.runners.run import Run
from mcx.runners.sampling_config import SamplingConfig

_, ADVANTAGES_COLUMN, STATE_COLUMN = SAMPLE_COLUMNS

ITERATIONS = 4000
MIN_TICKS = 4
MAX_TICKS = 64
MIN_BLOCK_TICKS = 8000
MAX_RECORD_MEMORY = 2**30
EPOCH_COUNT = 50
BATCH_SECONDS = 0.03

LEARNING_RATE = 0.01
FIRST_TEMPERATURE = 0.05
LAST_TEMPERATURE = 0.005
UNIFORM_SHARE = 0.3
SCALE_DECAY = 0.98
REPLAY_STEPS = 1
REPLAY_SIZE = 64
MIN_ACCEPTANCE = 0.1
LOGIT_SCALE = 1.0
AVERAGING = 0.0

FIRST_HORIZON = 512
MIN_HORIZON = 32
TAIL_SCORE = 4.0


class RolloutBackend:
    """The `Backend` that improves `network` in place, on a schedule that spans `budget`."""

    has_stopped = False

    def __init__(
        self,
        network: Network,
        config: SamplingConfig,
        objective: Objective,
        end: Budget,
        run: Run,
        rng: np.random.Generator,
        thread_pool: ThreadPool | None,
    ) -> None:
        simulator = config.adapter.simulator
        assert simulator is not None
        budget = end.subtract(run)
        step_estimate = min(budget.steps, budget.episodes * run.steps // max(run.episodes, 1))
        block_count = min(
            step_estimate // (TICK_STEPS * MIN_BLOCK_TICKS),
            MAX_RECORD_MEMORY // (BLOCK_RECORDS * simulator.record_bytes),
            MAX_BLOCK_COUNT,
        )
        block_count = 2 ** int(math.log2(max(block_count, 1)))
        self.tick_steps = block_count * TICK_STEPS
        self.tick_count = min(
            max(step_estimate // (ITERATIONS * self.tick_steps), MIN_TICKS), MAX_TICKS
        )
        self.sampler = BranchSampler(
            RecordSimulator(simulator),
            network,
            block_count,
            config.time_limit,
            config.max_steps,
            None if isinstance(objective, AverageReward) else objective.gamma,
            int(rng.integers(2**63)),
            thread_pool,
        )
        self.sampler.horizon = FIRST_HORIZON
        self.sampler.min_acceptance = MIN_ACCEPTANCE
        self.sampler.logit_scale = LOGIT_SCALE
        self.network = network
        self.optimizer = NetworkOptimizer(network, thread_pool)
        self.budget = budget
        self.rng = rng
        self.batches: deque[FloatArray] = deque(maxlen=REPLAY_SIZE)
        self.magnitude_sum = self.weight_sum = 0.0
        self.epoch = 0
        self.log = []
        self.average = network.parameters.copy()

    def get_totals(self) -> Totals:
        return Totals(**self.sampler.totals)

    def advance(self, checkpoints: Checkpoints) -> None:
        target, deadline = Budget(*checkpoints[0].tolist()), monotonic() + BATCH_SECONDS
        while not target.is_spent(self.get_totals()) and monotonic() < deadline:
            self._improve_network()

    def _improve_network(self) -> None:
        totals = self.sampler.totals
        progress = max(
            totals["steps"] / self.budget.steps, totals["episodes"] / self.budget.episodes
        )
        tick_count = min(
            self.tick_count, (self.budget.steps - totals["steps"]) // self.tick_steps + 1
        )
        samples = self.sampler.sample(tick_count)
        if not len(samples):
            return
        self.batches.append(samples)
        magnitudes = np.abs(samples[:, ADVANTAGES_COLUMN:STATE_COLUMN])
        self.magnitude_sum = SCALE_DECAY * self.magnitude_sum + magnitudes.sum()
        self.weight_sum = SCALE_DECAY * self.weight_sum + np.count_nonzero(
            samples[:, 1:ADVANTAGES_COLUMN] >= 0
        )
        if self.magnitude_sum:
            remaining = max(1 - progress, 0)
            for step in range(REPLAY_STEPS):
                if step:
                    samples = (
                        self.batches[int(len(self.batches) * step / REPLAY_STEPS * 0.999)]
                        if step
                        else samples
                    )
                gradient = self.optimizer.gradient.compute(
                    samples,
                    self.magnitude_sum / self.weight_sum,
                    LAST_TEMPERATURE + (FIRST_TEMPERATURE - LAST_TEMPERATURE) * remaining,
                    UNIFORM_SHARE * remaining**2,
                )
                self.optimizer.ascend(gradient, LEARNING_RATE * remaining)
        if EPOCH_COUNT * progress >= self.epoch + 1:
            self.epoch = int(EPOCH_COUNT * progress)
            standardise_inputs(self.network, np.vstack(self.batches)[:, STATE_COLUMN:])
            self._adapt_horizon()

    def _adapt_horizon(self) -> None:
        cut_share, (sums, squares) = self.sampler.pop_statistics()
        scores = sums[squares > 0] ** 2 / squares[squares > 0]
        self.log.append(
            (
                self.sampler.horizon,
                round(cut_share, 2),
                round(scores.max(initial=0)),
                len(self.batches[-1]),
            )
        )
        if scores.max(initial=0) > TAIL_SCORE**2:
            self.sampler.horizon *= 2
        elif len(scores) and cut_share > 0.5:
            self.sampler.horizon = max(self.sampler.horizon // 2, MIN_HORIZON)
