"""The improvement of a network by rollouts.

A tick is one step of every stream and branch. An iteration samples some ticks while it learns from
the previous ones. An epoch is a fixed share of the run.
"""

import copy
import math
from functools import partial
from time import monotonic

from mcx._core.common import ThreadPool
from mcx._core.network import (
    BLOCK_RECORDS,
    MAX_BLOCK_COUNT,
    TICK_STEPS,
    TILE_SIZE,
    BranchSampler,
    RecordSimulator,
)
from mcx.learners.horizon_controller import HorizonController
from mcx.learners.network_learner import NetworkLearner
from mcx.mdp.objectives import AverageReward, Objective
from mcx.policies.network_policy import NetworkPolicy
from mcx.runners.backends.streams import find_last_step
from mcx.runners.budget import Budget, Checkpoints, Totals
from mcx.runners.sampling_config import SamplingConfig

EPOCH_COUNT = 50
ITERATION_COUNT = 1500
MAX_ITERATION_TICKS = 64
MIN_RUN_TICKS = 8000  # more blocks mean fewer ticks, of which a long rollout needs many
MAX_RECORD_BYTES = 2**30  # of all blocks
BATCH_SECONDS = 0.03
CHALLENGE_PROBABILITY = 0.5  # at the start; it falls to 0
MIN_INFORMATIVE_SHARE = 0.1  # of the samples; below it the streams are stuck, and move at random


class RolloutBackend:
    """The `Backend` that improves `policy`, on a schedule that spans `budget`."""

    def __init__(
        self,
        policy: NetworkPolicy,
        config: SamplingConfig,
        objective: Objective,
        horizon: HorizonController,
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
        self.budget = budget
        self.learner = NetworkLearner(policy._network)
        self.horizon = horizon
        self.sampled_network = copy.copy(policy._network)
        self.sampler = BranchSampler(
            RecordSimulator(simulator),
            self.sampled_network,
            self.block_count,
            config.time_limit,
            find_last_step(config, objective.gamma),
            None if isinstance(objective, AverageReward) else objective.gamma,
            key,
            thread_pool,
        )
        self.totals = self.epoch_totals = Totals()  # now, and at the start of the epoch
        self.tick_count = 0
        self.progress = 0.0

    @property
    def has_stopped(self) -> bool:
        """Whether one more tick could exceed the budget of episodes."""
        return self.budget.episodes - self.totals.episodes < self.block_count * TILE_SIZE

    def get_totals(self) -> Totals:
        return self.totals

    def advance(self, checkpoints: Checkpoints) -> None:
        target, deadline = Budget(*checkpoints[0].tolist()), monotonic() + BATCH_SECONDS
        while not (target.is_spent(self.totals) or self.has_stopped) and monotonic() < deadline:
            epoch = int(EPOCH_COUNT * self.progress)
            self._run_iteration()
            if int(EPOCH_COUNT * self.progress) > epoch:
                self._finish_epoch()
        self.policy._network = self.learner.copy_result()

    def _run_iteration(self) -> None:
        totals, budget, sampler = self.totals, self.budget, self.sampler
        run_ticks = budget.estimate_steps() / (self.block_count * TICK_STEPS)
        if self.progress:
            run_ticks = self.tick_count / self.progress
        stream_count = self.block_count * TILE_SIZE
        tick_count = min(
            max(int(run_ticks / ITERATION_COUNT), 1),
            MAX_ITERATION_TICKS,
            (budget.steps - totals.steps) // (self.block_count * TICK_STEPS) + 1,
            (budget.episodes - totals.episodes) // stream_count,
        )
        sampler.randomness = max(1 - self.learner.informative_share / MIN_INFORMATIVE_SHARE, 0)
        sampler.horizon = self.horizon.choose(
            self.tick_count, run_ticks, sampler.mean_length, sampler.randomness
        )
        sampler.challenge_probability = CHALLENGE_PROBABILITY * (1 - self.progress)
        self.sampled_network.assign(self.learner.network)
        samples = sampler.sample(tick_count, partial(self.learner.learn_pending, self.progress))
        self.learner.pending.append(samples)
        self.tick_count += tick_count
        totals = self.totals = Totals(**sampler.totals)
        self.progress = max(totals.steps / budget.steps, totals.episodes / budget.episodes)

    def _finish_epoch(self) -> None:
        totals = self.totals.subtract(self.epoch_totals)
        self.epoch_totals = self.totals
        self.learner.finish_epoch(totals.reward / (totals.episodes or math.nan))
        self.horizon.adapt(self.learner.magnitude_sum > 0, *self.sampler.pop_statistics())
