from functools import partial

import numpy as np
import pytest

import mcx
from entry_points import (
    STEPS,
    bind_method,
    exercise,
    make_halves,
    make_ints,
    make_policy,
    make_predictor,
)
from mcx._core.episodes import (
    EpisodeStore,
    PairVocabulary,
    annotate_error,
    copy_indices,
    encode_labels,
    returns,
    validate_number,
    validate_probability,
    validate_step,
)
from mcx._core.learning import Learner
from mcx._core.values import apply_epsilon_greedy, compute_epsilon_greedy_row
from mcx.data.action_masks import ActionMasks


def call_abstract_method(name, *arguments):
    with pytest.raises(NotImplementedError):
        getattr(Learner(), name)(*arguments)


def bind_abstract_method(name):
    return partial(call_abstract_method, name)


def make_masks(step_count):
    return ActionMasks([0, 1], np.ones((step_count, 2)))


def make_store_arguments():
    codes, terminated = make_ints(0, 1, 0), make_ints(1, 0, dtype=np.uint8)
    return [
        "ab",
        "xy",
        codes,
        codes,
        make_halves(3),
        make_halves(3),
        make_ints(2, 1),
        terminated,
        make_ints(-1, 1),
    ]


def make_store():
    return EpisodeStore(*make_store_arguments())


@exercise.register
def exercise_store(store: EpisodeStore):
    store.columns(np.arange(len(store.returns(0.5))))
    mcx.Retrace()._learn_store(store, make_policy(), None, None, None, None)


ENTRY_POINTS = {
    "Learner": lambda: [make_predictor(), STEPS, make_policy()],
    "Learner._learn_steps": lambda: [
        make_predictor()._learn_steps,
        STEPS,
        make_policy(),
        False,
        1,
        make_masks(len(STEPS)),
        None,
        frozenset([0]),
    ],
    "Learner._learn_store": lambda: [
        make_predictor()._learn_store,
        make_store(),
        make_policy(),
        make_halves(2),
        make_halves(2),
        None,
        None,
    ],
    "Learner._learn_store.masks": lambda: [
        mcx.Retrace()._learn_store,
        make_store(),
        make_policy(),
        None,
        make_halves(3),
        make_masks(3),
        None,
        [None, frozenset("x")],
    ],
    "EpisodeStore.find_constants_by_pair": bind_method(
        make_store, "find_constants_by_pair", make_ints(0, 1, 0, dtype=np.int32)
    ),
    "Learner._learn_any": lambda: [bind_abstract_method("_learn_any"), STEPS, make_policy(), None],
    "Learner._make_target_lookup": lambda: [
        bind_abstract_method("_make_target_lookup"),
        None,
        None,
        None,
        None,
    ],
    "Learner._make_behaviour_lookup": lambda: [
        bind_abstract_method("_make_behaviour_lookup"),
        None,
        None,
    ],
    "EpisodeStore.get_lengths": bind_method(make_store, "get_lengths", make_ints(1, 0)),
    "compute_epsilon_greedy_row": lambda: [
        compute_epsilon_greedy_row,
        make_policy(),
        0,
        (0, 1),
        b"\1\0",
        0.1,
    ],
    "EpisodeStore.get_rows": bind_method(make_store, "get_rows", make_ints(1, 0)),
    "EpisodeStore.compute_batch_order": bind_method(make_store, "compute_batch_order"),
    "apply_epsilon_greedy": lambda: [
        apply_epsilon_greedy,
        np.zeros((2, 2)),
        np.ones((2, 2), np.uint8),
        0.1,
    ],
    "EpisodeStore": lambda: [EpisodeStore, *make_store_arguments()],
    "EpisodeStore.columns": bind_method(
        make_store, "columns", make_ints(1, 0), ["pairs", "probabilities"]
    ),
    "EpisodeStore.get_final_states": bind_method(make_store, "get_final_states", make_ints(1, 0)),
    "EpisodeStore.returns": bind_method(make_store, "returns", 0.9),
    "returns": lambda: [returns, make_halves(3), 0.9],
    "PairVocabulary": lambda: [
        PairVocabulary,
        make_ints(5, 6),
        make_ints(0, 1),
        make_ints(0, 1),
        make_ints(1, 0),
    ],
    "PairVocabulary.grid": lambda: [
        PairVocabulary.grid,
        make_ints(5, 6),
        make_ints(0, 1),
    ],
    "copy_indices": lambda: [copy_indices, "name", make_ints(0, 1), 0, 2],
    "encode_labels": lambda: [encode_labels, make_ints(5, 6, 5), str],
    "annotate_error": lambda: [annotate_error, ValueError("cause"), "location"],
    "validate_number": lambda: [validate_number, 1.0, "name"],
    "validate_probability": lambda: [validate_probability, 1.0, "name", True],
    "validate_step": lambda: [validate_step, STEPS[0]],
}
