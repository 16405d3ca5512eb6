import numpy as np

import mcx
from entry_points import STEPS, bind_method, exercise, make_halves, make_ints
from mcx._core.planning import EmpiricalModel, Explorer, export_table, merge_counts
from mcx.learners.certainty_equivalence import CertaintyEquivalence


def make_counted_policy():
    policy = mcx.Policy()
    CertaintyEquivalence(0.9)(STEPS, policy)
    return policy


def make_explorer():
    return Explorer(make_counted_policy(), 0.9, True, 3)


def make_model():
    return EmpiricalModel(make_counted_policy())


def make_merge_call():
    (vocabulary, *_), counts = export_table(make_counted_policy())
    policy = make_counted_policy()

    def merge_and_plan(table, *arguments):
        merge_counts(table, *arguments)
        CertaintyEquivalence()(STEPS, policy)

    return [merge_and_plan, policy, vocabulary, *counts]


exercise.register(Explorer, lambda explorer: explorer.plan_round())
exercise.register(EmpiricalModel, lambda model: model.run_backward_induction(None, 3, None))

CHOICES = make_ints(0, 1, dtype=np.int32)
MODEL_CALLS = {
    "get_offsets": (),
    "get_next_states": (),
    "solve": (0.9, make_halves(2), CHOICES, True, 1e-6, 1000),
    "run_backward_induction": (CHOICES, 3, make_halves(4, 2)),
    "average_action_values": (make_halves(4, 2), 3),
    "compute_action_values": (0.9, make_halves(2)),
    "find_choices": (make_halves(2),),
    "write_values": (make_halves(2), CHOICES, False),
}
ENTRY_POINTS = {
    **{
        f"EmpiricalModel.{name}": bind_method(make_model, name, *arguments)
        for name, arguments in MODEL_CALLS.items()
    },
    "EmpiricalModel": lambda: [EmpiricalModel, make_counted_policy()],
    "export_table": lambda: [export_table, make_counted_policy()],
    "merge_counts": make_merge_call,
    "Explorer": lambda: [Explorer, make_counted_policy(), 0.9, True, 3],
    "Explorer.add_legal_actions": bind_method(
        make_explorer, "add_legal_actions", 7, (0, 1), b"\1\0"
    ),
    "Explorer.plan_round": bind_method(make_explorer, "plan_round"),
}
