import mcx
from entry_points import STEPS, bind_method, exercise, make_halves, make_ints
from mcx._core.planning import (
    Explorer,
    export_model,
    export_table,
    get_count_totals,
    merge_counts,
    write_values,
)
from mcx.learners.certainty_equivalence import CertaintyEquivalence


def make_counted_policy():
    policy = mcx.Policy()
    CertaintyEquivalence(0.9)(STEPS, policy)
    return policy


def make_explorer():
    return Explorer(make_counted_policy(), 0.9, True, 3)


def make_merge_call():
    (vocabulary, *_), counts = export_table(make_counted_policy())
    policy = make_counted_policy()

    def merge_and_plan(table, *arguments):
        merge_counts(table, *arguments)
        CertaintyEquivalence()(STEPS, policy)

    return [merge_and_plan, policy, vocabulary, *counts]


exercise.register(Explorer, lambda explorer: explorer.plan_round())

ENTRY_POINTS = {
    "export_model": lambda: [export_model, make_counted_policy()],
    "get_count_totals": lambda: [get_count_totals, make_counted_policy()],
    "write_values": lambda: [write_values, make_counted_policy(), make_ints(0, 1), make_halves(2)],
    "export_table": lambda: [export_table, make_counted_policy()],
    "merge_counts": make_merge_call,
    "Explorer": lambda: [Explorer, make_counted_policy(), 0.9, True, 3],
    "Explorer.add_legal_actions": bind_method(
        make_explorer, "add_legal_actions", 7, (0, 1), b"\1\0"
    ),
    "Explorer.copy_state_values": bind_method(make_explorer, "copy_state_values"),
    "Explorer.drop_counts": bind_method(make_explorer, "drop_counts"),
    "Explorer.test_markov_property": bind_method(make_explorer, "test_markov_property"),
    "Explorer.plan_round": bind_method(make_explorer, "plan_round"),
}
