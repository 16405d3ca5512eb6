import copy

import numpy as np

import mcx
from entry_points import (
    bind_method,
    exercise,
    make_env,
    make_ints,
    make_policy,
)
from mcx._core.episodes import PairVocabulary


@exercise.register
def exercise_vocabulary(vocabulary: PairVocabulary):
    stats = np.ones(len(vocabulary), make_policy()._export()[1].dtype)
    for policy in (mcx.Policy(), make_policy()):
        policy._merge_stats(vocabulary, stats, stats[:0])
        exercise(policy)


@exercise.register
def exercise_policy(policy: mcx.Policy):
    mcx.train(make_env(), mcx.MonteCarloPrediction(), policy, episodes=3)
    [policy.actions(state) for state in copy.copy(policy).states()]


ENTRY_POINTS = {
    **{
        f"ValueTable.{name}": bind_method(make_policy, name, 0, 0)
        for name in ("value", "visits", "standard_error")
    },
    **{
        f"ValueTable.{name}": bind_method(make_policy, name, 0)
        for name in ("state_value", "actions", "_require_stationary")
    },
    **{
        f"ValueTable.{name}": bind_method(make_policy, name, 0, 0)
        for name in ("best_action", "best_value")
    },
    **{
        f"ValueTable.{name}": bind_method(make_policy, name)
        for name in ("_export", "_labels", "_count_learnt", "_clear_values")
    },
    "ValueTable.values": bind_method(make_policy, "values", make_ints(0, 1), make_ints(0, 1)),
    "ValueTable._find_best_columns": bind_method(
        make_policy, "_find_best_columns", make_ints(0, 1), (0, 1), np.ones((2, 2), bool)
    ),
    "ValueTable._declare": bind_method(make_policy, "_declare", make_ints(0, 1)),
    "ValueTable._assign": bind_method(make_policy, "_assign", 5, 5, 1.0),
    "ValueTable._assign_pairs": lambda: [
        make_policy()._assign_pairs,
        PairVocabulary.grid([0, 5], [0]),
        np.ones(2),
        np.ones(2, np.bool_),
    ],
    "ValueTable._merge_stats": lambda: [make_policy()._merge_stats, *make_policy()._export()],
}
