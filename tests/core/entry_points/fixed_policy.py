import mcx
from entry_points import bind_method, exercise, make_halves, make_ints
from entry_points.engine import make_sampler, make_scheduled_sampler
from mcx._core.common import ThreadPool
from mcx._core.engine import ActionSampler
from mcx._core.envs import SimulatorSource
from mcx._core.evaluation import (
    EpisodeCollector,
    PairedEvaluator,
    ReturnAccumulator,
    ReturnEvaluator,
    TrajectorySampler,
)


def make_evaluator():
    return ReturnEvaluator(make_sampler(), 5, 0, None, 0.9, 1)


def make_collector():
    return EpisodeCollector(make_sampler(), 5, 0, None)


def make_accumulator():
    return ReturnAccumulator(2, 1)


def pair_table_strategies(first, second, *arguments):
    source = make_sampler().source
    sampler, other = (ActionSampler(source, each, False) for each in (first, second))
    return PairedEvaluator(sampler, *arguments, [other])


def make_simulator_sampler():
    source = SimulatorSource(mcx.envs.Blackjack(decks=1).simulator)
    return ActionSampler(source, lambda states, masks: masks / 2, False)


@exercise.register
def exercise_pool(pool: ThreadPool):
    ReturnEvaluator(make_sampler(), 5, 0, pool, 0.9, 0).advance(200_000)


@exercise.register
def exercise_scheduler(scheduler: ReturnEvaluator | EpisodeCollector):
    scheduler.advance(50)
    scheduler.get_accumulators() if hasattr(
        scheduler, "get_accumulators"
    ) else scheduler.pop_columns()


@exercise.register
def exercise_accumulator(accumulator: ReturnAccumulator):
    accumulator.add_returns(make_halves(2, 3000), make_ints(0, 1))


exercise.register(TrajectorySampler, lambda trajectory: trajectory.advance(1500))

ENTRY_POINTS = {
    "TrajectorySampler": lambda: [TrajectorySampler, make_simulator_sampler(), 5, 0, True],
    "TrajectorySampler.table": lambda: [TrajectorySampler, make_scheduled_sampler(), 5, 0, False],
    "TrajectorySampler.advance": bind_method(
        lambda: TrajectorySampler(make_sampler(), 5, 0, False), "advance", 5
    ),
    "EpisodeCollector.scheduled": lambda: [EpisodeCollector, make_scheduled_sampler(), 5, 0, None],
    "ReturnEvaluator": lambda: [ReturnEvaluator, make_sampler(), 5, 0, None, 0.9, 1],
    "ReturnEvaluator.advance": bind_method(make_evaluator, "advance", 5),
    "ReturnEvaluator.get_accumulators": bind_method(make_evaluator, "get_accumulators"),
    "EpisodeCollector": lambda: [EpisodeCollector, make_sampler(), 5, 0, None],
    "EpisodeCollector.advance": bind_method(make_collector, "advance", 5),
    "EpisodeCollector.pop_columns": bind_method(make_collector, "pop_columns"),
    "PairedEvaluator": lambda: [
        PairedEvaluator,
        make_simulator_sampler(),
        *(5, 0, None, 0.9, 1),
        [make_simulator_sampler(), make_simulator_sampler()],
    ],
    "PairedEvaluator.table": lambda: [
        pair_table_strategies,
        make_halves(4),
        make_halves(4) * [2, 0, 1, 1],
        *(5, 0, None, 0.9, 0),
    ],
    "ReturnAccumulator": lambda: [ReturnAccumulator, 2, 1],
    "ReturnAccumulator.add_returns": bind_method(
        make_accumulator, "add_returns", make_halves(2, 5), make_ints(0, 1)
    ),
    "ReturnAccumulator.get_sums": bind_method(make_accumulator, "get_sums"),
}
