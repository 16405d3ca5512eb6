import numpy as np

from entry_points import bind_method, exercise, make_halves, make_ints
from mcx._core.common import compute_levels
from mcx._core.planning import PolicySweeper, SparseRows, ValueIterator


def make_rows_arguments():
    offsets = make_ints(0, 1, 2), make_ints(0, 1, 3)
    return [*offsets, make_ints(1, 0, -1, dtype=np.int32), make_halves(3)]


def make_rows():
    return SparseRows(*make_rows_arguments())


def make_sweeper_arguments():
    return [make_rows(), make_halves(2), make_halves(2), 0.9, make_ints(1, 0), True]


def make_sweeper():
    return PolicySweeper(*make_sweeper_arguments())


def make_iterator():
    return ValueIterator(make_rows(), make_halves(2), make_halves(2))


@exercise.register
def exercise_iterator(iterator: ValueIterator):
    iterator.run_backward_induction(True, 0.9, 9, 0.0, None, None, None, None)


@exercise.register
def exercise_rows(rows: SparseRows):
    rows.compute_expectations(make_halves(2))


@exercise.register
def exercise_sweeper(sweeper: PolicySweeper):
    sweeper.improve_policy(make_ints(0, 1), make_halves(2), make_halves(2), 0.0)
    sweeper.evaluate_policy(make_halves(2), True)


PAIR_STEPS = np.tile(make_ints(0, 1), (3, 1))
INDUCTION_OPTIONS = 0.0, PAIR_STEPS, make_halves(3), make_halves(4, 2), PAIR_STEPS.copy()
ROWS_CALLS = {
    "summarize_pairs": [make_halves(3)],
    "compute_expectations": [make_halves(2)],
    "find_best_pairs": [make_halves(2)],
    "find_descending_pairs": [np.int32([0, 1])],
}
ITERATOR_CALLS = {
    "run_backward_induction": [False, 0.9, 3, *INDUCTION_OPTIONS],
    "iterate_relative_values": [make_halves(2), 1e-9, True],
}
SWEEPER_CALLS = {
    "improve_policy": [make_ints(0, -1), make_halves(2), make_halves(2), 0.0, 0.0],
    "evaluate_policy": [make_halves(2), True],
    "precondition": [make_halves(2)],
}
ENTRY_POINTS = {
    "compute_levels": lambda: [compute_levels, np.int32([0, 1]), np.int32([1, 0]), make_ints(0, 1)],
    "SparseRows": lambda: [SparseRows, *make_rows_arguments()],
    "ValueIterator": lambda: [ValueIterator, make_rows(), make_halves(2), make_halves(2)],
    **{
        f"ValueIterator.{name}": bind_method(make_iterator, name, *arguments)
        for name, arguments in ITERATOR_CALLS.items()
    },
    "PolicySweeper": lambda: [PolicySweeper, *make_sweeper_arguments()],
    **{
        f"SparseRows.{name}": bind_method(make_rows, name, *arguments)
        for name, arguments in ROWS_CALLS.items()
    },
    **{
        f"PolicySweeper.{name}": bind_method(make_sweeper, name, *arguments)
        for name, arguments in SWEEPER_CALLS.items()
    },
}
