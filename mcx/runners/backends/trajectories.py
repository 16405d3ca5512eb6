"""One long trajectory of each strategy, for the average reward."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcx._core.engine import ActionSampler, StrategyRunner
from mcx._core.evaluation import ReturnAccumulator, TrajectorySampler
from mcx.common.graph import find_reachable
from mcx.common.intervals import Range
from mcx.mdp.objectives import AverageReward
from mcx.policies.strategies import Strategy
from mcx.runners.backends.parallel import log_serial_fallback
from mcx.runners.backends.stepped_returns import ProgressFunction, create_runners
from mcx.runners.backends.streams import StreamTrajectory
from mcx.runners.budget import UNLIMITED, Totals
from mcx.runners.env_seeder import EnvSeeder
from mcx.runners.generators import draw_entropy
from mcx.runners.return_rates import RateEstimator, TrajectorySummary
from mcx.runners.return_summary import ReturnSummary
from mcx.runners.sampling_config import SamplingConfig

# The steps between two reports of progress.
NATIVE_BATCH_STEPS = 2**21
STEPPED_BATCH_STEPS = 2**10

type Trajectory = TrajectorySampler | SteppedTrajectory | StreamTrajectory


@contextmanager
def open_trajectories(
    config: SamplingConfig,
    strategies: list[Strategy],
    samplers: list[ActionSampler],
    objective: AverageReward,
    copies_env: bool,
) -> Iterator[list[Trajectory]]:
    """Yield a trajectory for each of `samplers`, or through step() if there are none."""
    max_steps = min(objective.max_steps or UNLIMITED, UNLIMITED)
    key = draw_entropy(config.seed) >> 64
    if samplers:
        yield [TrajectorySampler(each, max_steps, key, len(samplers) > 1) for each in samplers]
        return
    if config.n_jobs is not None:
        log_serial_fallback(config.n_jobs, "objective='average' follows one trajectory")
    with ExitStack() as stack:
        config = replace(config, max_steps=max_steps)
        runners = create_runners(stack, config, strategies, copies_env)
        yield [
            SteppedTrajectory(strategy, runner, seeder, key)
            for strategy, (runner, seeder) in zip(strategies, runners, strict=True)
        ]


class SteppedTrajectory:
    """The counterpart of `TrajectorySampler`. With `seeder`, step i follows `key` and i."""

    def __init__(
        self, strategy: Strategy, runner: StrategyRunner, seeder: EnvSeeder | None, key: int
    ) -> None:
        self.strategy = strategy
        self.runner = runner
        self.seeder = seeder
        self.key = key
        self.accumulator = ReturnAccumulator(2, 1)
        runner.reads_durations = True

    @property
    def totals(self) -> dict[str, Any]:
        runner = self.runner
        totals = runner.episodes, runner.steps + runner.age, runner.truncated, runner.total_reward
        return Totals(*totals)._asdict()

    def advance(self, step_count: int) -> None:
        """Sample one batch, toward a total of `step_count` steps."""
        runner, seeder, done = self.runner, self.seeder, self.accumulator.episode_count
        # The first batch is one step, which reveals wrong labels and the generators in use.
        size = step_count - done if done else 1
        seed_step = seeder.begin_batch(runner, draw_entropy([self.key, done])) if seeder else None
        self.accumulator.add_returns(runner.sample_steps(size, seed_step, self.key), 0)
        if seeder:
            seeder.end_batch()
        if not done:
            first_states = [step[0] for step in runner.first_steps]
            self.strategy.validate_labels(first_states, runner.actions, is_sample=True)


@dataclass
class TrajectoryEvaluator:
    """Has the interface of `Evaluator`, with rounds of one step of every strategy.

    Through step(), strategies may share an environment, in which a trajectory cannot be resumed
    after another. Each then samples its whole share of `step_budget` before the next one starts.
    """

    config: SamplingConfig
    objective: AverageReward
    trajectories: Sequence[Trajectory]
    samplers: list[ActionSampler]  # of each TrajectorySampler
    report_progress: ProgressFunction
    step_budget: int

    @property
    def strategy_count(self) -> int:
        return len(self.trajectories)

    @property
    def max_round_steps(self) -> int:
        return self.strategy_count

    @property
    def round_count(self) -> int:
        """The steps of the shortest trajectory."""
        return min(each.accumulator.episode_count for each in self.trajectories)

    def get_totals(self) -> Totals:
        """Return the sums over all strategies."""
        rows = [Totals(**each.totals) for each in self.trajectories]
        return Totals(*map(sum, zip(*rows, strict=True)))

    def advance(self, round_count: int) -> None:
        """Sample at most the steps of as many rounds as `round_count` is ahead."""
        width = self.strategy_count
        done = sum(each.accumulator.episode_count for each in self.trajectories) // width
        is_native = not isinstance(self.trajectories[0], SteppedTrajectory)
        batch_steps = NATIVE_BATCH_STEPS if is_native else STEPPED_BATCH_STEPS
        done += min(round_count - self.round_count, batch_steps // width + 1)
        share = self.step_budget // width
        for index, trajectory in enumerate(self.trajectories):
            target = done if is_native else min(done * width - index * share, share)
            while trajectory.accumulator.episode_count < target:
                trajectory.advance(target)
        self.report_progress(min(done, share))

    def create_estimator(self, confidence: float, return_range: Range | None) -> RateEstimator:
        """Return the picklable statistics of the steps so far. `return_range` does not apply."""
        summaries = [
            TrajectorySummary(
                ReturnSummary.from_accumulators([trajectory.accumulator]),
                Totals(**trajectory.totals),
                self._is_representative(index),
                trajectory.stream_sums.copy() if isinstance(trajectory, StreamTrajectory) else None,
            )
            for index, trajectory in enumerate(self.trajectories)
        ]
        model = self.config.adapter.model
        reward_range = (float(model.reward.min()), float(model.reward.max())) if model else None
        return RateEstimator(summaries, confidence, reward_range)

    def _is_representative(self, index: int) -> bool:
        """Return False if a table has a reachable state that cannot reach the trajectory's last.

        The trajectory has then not left its transient states, or is in one of several classes.
        """
        model, trajectory = self.config.adapter.model, self.trajectories[index]
        if (
            model is None
            or self.objective.max_steps
            or not isinstance(trajectory, TrajectorySampler)
        ):
            return True
        if self.samplers[index].schedule is not None:  # its episodes end within the horizon
            return True
        rows = np.reshape(self.samplers[index].probabilities, model.legal.shape)
        sources, targets = model.apply_policy(rows[model.observation_of].ravel()).list_edges()
        restart = model.state_count  # the node between two episodes; TERMINATED indexes it too
        starts = np.flatnonzero(model.start)
        sources = np.append(sources, np.full(len(starts), restart))
        targets = np.append(np.where(targets < 0, restart, targets), starts)
        nodes = np.arange(restart + 1)
        is_reachable = find_reachable(sources, targets, nodes == restart)
        leads_to_last = find_reachable(targets, sources, nodes == nodes[trajectory.state])
        return bool(leads_to_last[is_reachable].all())
