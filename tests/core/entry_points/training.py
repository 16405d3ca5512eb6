from contextlib import suppress

import mcx
from entry_points import (
    bind_method,
    exercise,
    make_env,
    make_halves,
    make_ints,
    make_policy,
    make_predictor,
)
from entry_points.engine import make_mdp, make_sampler
from mcx._core.engine import ActionSampler
from mcx._core.evaluation import EpisodeCollector
from mcx._core.planning import Explorer
from mcx._core.training import (
    AgentRunner,
    ExploringTrainer,
    StreamingTrainer,
    Trainer,
    count_unvisited_pairs,
)
from mcx.envs.adapter import resolve_env
from mcx.learners.certainty_equivalence import CountingLearner

CHECKPOINTS = make_ints((5, 10**6), (300, 10**6))
BUDGET = make_ints(300, 10**6)


def make_trainer_arguments():
    updates = [(make_predictor(), make_policy())]
    return [make_sampler(), 5, 0, None, updates, make_halves(4), make_halves(2), 0, BUDGET]


def make_trainer():
    return Trainer(*make_trainer_arguments())


def make_explorer():
    return Explorer(make_policy(), 0.9, True, 3)


def make_runner():
    return AgentRunner(resolve_env(make_env()), 5, 0, make_explorer())


def bind_streaming_trainer(trainer_type):
    def create_trainer(agent, *arguments):
        return trainer_type(*arguments, agent=agent)

    def list_arguments():
        sampler, explorer = ActionSampler(make_mdp(), None, False), make_explorer()
        updates = [(CountingLearner(explorer), explorer.table), (mcx.Retrace(), mcx.Policy())]
        learning = [updates, None, make_halves(1), 0, BUDGET]
        return [create_trainer, explorer, sampler, 5, 0, None, *learning]

    return list_arguments


@exercise.register
def exercise_sampler(sampler: ActionSampler):
    exercise(Trainer(sampler, 5, 0, None, [(mcx.Retrace(), make_policy())], None, [0.5], 0, BUDGET))
    with suppress(ValueError):  # the collector accepts only a fixed strategy
        exercise(EpisodeCollector(sampler, 5, 0, None))


exercise.register(Trainer, lambda trainer: trainer.advance(CHECKPOINTS))
exercise.register(AgentRunner, lambda runner: [runner.sample_episode() for _ in range(5)])

ENTRY_POINTS = {
    "Trainer": lambda: [Trainer, *make_trainer_arguments()],
    "Trainer.advance": bind_method(make_trainer, "advance", CHECKPOINTS),
    "Trainer.get_totals": bind_method(make_trainer, "get_totals"),
    "StreamingTrainer": bind_streaming_trainer(StreamingTrainer),
    "ExploringTrainer": bind_streaming_trainer(ExploringTrainer),
    "AgentRunner": lambda: [AgentRunner, resolve_env(make_env()), 5, 0, make_explorer()],
    "AgentRunner.sample_episode": bind_method(make_runner, "sample_episode"),
    "count_unvisited_pairs": lambda: [count_unvisited_pairs, make_mdp(), make_policy()],
}
