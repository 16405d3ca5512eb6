import numpy as np

from entry_points import bind_method, exercise, make_halves, make_ints
from mcx._core.common import compute_levels
from mcx._core.planning import OutcomeTable, PolicySweeper


def make_table_arguments():
    return [make_ints(0, 1, 3), make_ints(1, 0, -1, dtype=np.int32), make_halves(3), 1]


def make_table():
    return OutcomeTable(*make_table_arguments())


def make_sweeper_arguments():
    return [make_table(), make_halves(2), make_halves(2), 0.9, make_ints(1, 0)]


def make_sweeper():
    return PolicySweeper(*make_sweeper_arguments())


@exercise.register
def exercise_table(table: OutcomeTable):
    table.compute_expectations(make_halves(table.state_count))


@exercise.register
def exercise_sweeper(sweeper: PolicySweeper):
    sweeper.improve_policy(make_ints(0, 0), make_halves(2), make_halves(2), 0.0)
    sweeper.evaluate_policy(make_halves(2), 1)


ENTRY_POINTS = {
    "compute_levels": lambda: [compute_levels, np.int32([0, 1]), np.int32([1, 0]), make_ints(0, 1)],
    "OutcomeTable": lambda: [OutcomeTable, *make_table_arguments()],
    "OutcomeTable.summarize_pairs": bind_method(make_table, "summarize_pairs", make_halves(3)),
    "OutcomeTable.compute_expectations": bind_method(
        make_table, "compute_expectations", make_halves(2)
    ),
    "OutcomeTable.compute_minima": bind_method(make_table, "compute_minima", np.int32([0, 1])),
    "OutcomeTable.sweep_states": bind_method(
        make_table, "sweep_states", make_ints(1, 0), make_halves(2), make_halves(2)
    ),
    "OutcomeTable.compute_max_returns": bind_method(
        make_table, "compute_max_returns", make_halves(3), np.ones(2, bool), make_halves(2), 0.9
    ),
    "PolicySweeper": lambda: [PolicySweeper, *make_sweeper_arguments()],
    "PolicySweeper.improve_policy": bind_method(
        make_sweeper, "improve_policy", make_ints(0, -1), make_halves(2), make_halves(2), 0.0
    ),
    "PolicySweeper.evaluate_policy": bind_method(
        make_sweeper, "evaluate_policy", make_halves(2), 2
    ),
}
