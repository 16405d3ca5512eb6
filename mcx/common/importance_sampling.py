"""The five importance-sampling estimators, as coefficients of one recurrence."""

from mcx.common.validation import check_choice

SAMPLINGS = (
    "ordinary",
    "weighted",
    "discounting_aware_ordinary",
    "discounting_aware_weighted",
    "per_decision",
)


def get_importance_coefficients(sampling: str, gamma: float) -> dict[str, float]:
    """Return the coefficients of the recurrence in src/learning/importance_sampling.pxd."""
    check_choice("sampling", sampling, SAMPLINGS)
    stop_weight = 1.0 if sampling == "per_decision" else 0.0
    continue_weight = 1 - stop_weight
    if sampling.startswith("discounting_aware"):
        stop_weight, continue_weight = 1 - gamma, gamma
    return {
        "stop_weight": stop_weight,
        "continue_weight": continue_weight,
        "weighted": sampling.endswith("weighted"),
    }
