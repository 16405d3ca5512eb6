from contextlib import suppress

import mcx
from entry_points import (
    bind_method,
    exercise,
    make_halves,
    make_ints,
    make_policy,
    make_predictor,
)
from entry_points.engine import make_sampler
from mcx._core.engine import ActionSampler
from mcx._core.evaluation import EpisodeCollector
from mcx._core.training import Trainer


def make_trainer_arguments():
    learning = [
        make_predictor(),
        make_policy(),
        make_halves(4),
        make_halves(2),
        0,
        make_ints(5, 300),
    ]
    return [make_sampler(), 5, 0, None, *learning]


def make_trainer():
    return Trainer(*make_trainer_arguments())


@exercise.register
def exercise_sampler(sampler: ActionSampler):
    exercise(Trainer(sampler, 5, 0, None, mcx.Retrace(), make_policy(), None, [0.5], 0, [300]))
    with suppress(ValueError):  # the collector accepts only a fixed strategy
        exercise(EpisodeCollector(sampler, 5, 0, None))


@exercise.register
def exercise_trainer(trainer: Trainer):
    trainer.advance(False)
    trainer.count_unvisited()


ENTRY_POINTS = {
    "Trainer": lambda: [Trainer, *make_trainer_arguments()],
    "Trainer.advance": bind_method(make_trainer, "advance", True),
    "Trainer.count_unvisited": bind_method(make_trainer, "count_unvisited"),
}
