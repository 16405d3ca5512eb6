from entry_points import COEFFICIENTS, bind_method, exercise, make_halves, make_ints
from entry_points.episodes import make_store
from mcx._core.estimation import (
    LoggedSteps,
    PerDecisionWeights,
    compute_mixture_probabilities,
    compute_start_samples,
    summarize_probabilities,
)


def make_weights():
    return PerDecisionWeights(make_ints(2, 1), make_halves(3))


def make_steps_arguments():
    return [make_ints(2, 1), make_ints(0, 1, 0), make_halves(3), make_halves(3), make_ints(0, 1), 2]


def make_steps():
    return LoggedSteps(*make_steps_arguments())


@exercise.register
def exercise_weights(weights: PerDecisionWeights):
    weights.estimate_mean_return(make_halves(3), 0.5)


@exercise.register
def exercise_steps(steps: LoggedSteps):
    steps.count_transitions([0])
    steps.compute_history_products(make_halves(3), make_halves(3), make_halves(2))
    steps.has_state_at_two_times()


ENTRY_POINTS = {
    "compute_start_samples": lambda: [
        compute_start_samples,
        make_store(),
        make_halves(2),
        False,
        0.9,
        COEFFICIENTS,
    ],
    "summarize_probabilities": lambda: [summarize_probabilities, make_store()],
    "compute_mixture_probabilities": lambda: [
        compute_mixture_probabilities,
        make_ints(2, 1),
        make_ints(0, 1, 0),
        make_ints(1, 1, 0),
        make_ints(0, 0),
        make_halves(2, 2),
        make_halves(1, 3, 2),
    ],
    "PerDecisionWeights": lambda: [PerDecisionWeights, make_ints(2, 1), make_halves(3)],
    "PerDecisionWeights.estimate_mean_return": bind_method(
        make_weights, "estimate_mean_return", make_halves(3), 0.9
    ),
    "LoggedSteps": lambda: [LoggedSteps, *make_steps_arguments()],
    "LoggedSteps.has_state_at_two_times": bind_method(make_steps, "has_state_at_two_times"),
    "LoggedSteps.count_transitions": bind_method(make_steps, "count_transitions", make_ints(1, 0)),
    "LoggedSteps.write_residuals": bind_method(
        make_steps,
        "write_residuals",
        make_ints(1, 0),
        make_halves(2, 2),
        make_halves(2, 2),
        0.9,
        make_halves(3),
    ),
    "LoggedSteps.accumulate_residuals": bind_method(
        make_steps, "accumulate_residuals", make_halves(3), make_halves(3)
    ),
    "LoggedSteps.compute_history_products": bind_method(
        make_steps, "compute_history_products", make_halves(3), make_halves(3), make_halves(2)
    ),
}
