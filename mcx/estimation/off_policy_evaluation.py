"""`estimate` and `compare`: the value of a strategy from another strategy's episodes."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from mcx.common.comparison import Comparison
from mcx.common.types import Seed
from mcx.estimation.difference import estimate_difference
from mcx.estimation.estimator import Estimator
from mcx.estimation.logged_dataset import LoggedDataset
from mcx.estimation.options import EstimationOptions
from mcx.estimation.result import LogEstimate
from mcx.policies.strategies import StrategyLike

LOGGER_NAME = "logging policy"


def estimate(
    episodes: Any,
    target: StrategyLike | str,
    *,
    return_range: tuple[float, float],
    gamma: float = 1.0,
    method: str = "auto",
    interval: str = "auto",
    confidence: float = 0.95,
    behaviour: Any = None,
    model: Any = None,
    full_support: bool = False,
    seed: Seed = 0,
) -> LogEstimate:
    """Estimate the mean discounted return of `target` from logged episodes.

    The episodes' action masks, clusters and loggers are honoured. Where the states are too many for
    counts, a regression on their fields replaces the table.

    Parameters
    ----------
    episodes : Episodes or iterable of episodes
        The log.
    target : StrategyLike or str
        The strategy to evaluate, or the name of one of the episodes' `target_probabilities`. A
        function is called once per logged state, mask and action; the probability that remains in
        a state belongs to the actions never logged there.
    return_range : tuple of float
        The lowest and highest return that any episode could have, logged or not.
    gamma : float, default 1.0
        The discount factor.
    method : str, default "auto"
        "auto", "model", "doubly_robust", "weighted_per_decision", or an importance sampling:
        "ordinary", "weighted", "discounting_aware_ordinary", "discounting_aware_weighted" or
        "per_decision".
    interval : {"auto", "guaranteed"}, default "auto"
        "guaranteed" is a finite-sample bound. "auto" is calibrated by experiment, and never wider.
    confidence : float, default 0.95
        The confidence level of the interval.
    behaviour : StrategyLike, scikit-learn classifier or "estimate", optional
        The logging strategy, used if the episodes have no probabilities. A classifier of the action
        estimates them, even if they were logged. So does "estimate", by counts or by boosting.
    model : scikit-learn regressor, optional
        Fitted for each action to a numeric matrix of the states' fields, however few the states.
        The default is histogram gradient boosting that starts from a linear model.
    full_support : bool, default False
        Declares that the logger never gave a legal action probability 0. That narrows the interval
        if the logged probabilities vary.
    seed : int, sequence of int or SeedSequence, default 0
        Seeds the assignment of episodes to cross-fitting folds, and the models.

    Returns
    -------
    LogEstimate
        The value, its interval, and the reasons why it is not reliable, if any.

    Raises
    ------
    TypeError, ValueError
        If an argument is invalid, `episodes` is empty, a return is outside `return_range`,
        neither `episodes` nor `behaviour` provides the logger's probabilities, or `improve_policy`
        learnt `target` from `episodes`.
    """
    options = EstimationOptions(
        return_range, gamma, method, interval, confidence, behaviour, seed, model, full_support
    )
    return Estimator(LoggedDataset(episodes, options)).estimate_target(target).result


def compare(
    episodes: Any,
    targets: Mapping[str, StrategyLike | str],
    *,
    return_range: tuple[float, float],
    gamma: float = 1.0,
    method: str = "auto",
    interval: str = "auto",
    confidence: float = 0.95,
    behaviour: Any = None,
    model: Any = None,
    full_support: bool = False,
    seed: Seed = 0,
    logger: str = LOGGER_NAME,
) -> Comparison[LogEstimate]:
    """Estimate several targets, and the logging policy, from the same episodes.

    The intervals are not adjusted for the number of targets.

    Parameters
    ----------
    episodes : Episodes or iterable of episodes
        The log.
    targets : mapping of str to StrategyLike or str
        The targets by name.
    return_range, gamma, method, interval, confidence, behaviour, model, full_support, seed
        As in `estimate`.
    logger : str, default "logging policy"
        The name of the first row, which holds the mean logged return.

    Returns
    -------
    Comparison
        A `LogEstimate` for each name. Its `estimate_difference` gives paired intervals.

    Raises
    ------
    TypeError, ValueError
        As `estimate` does, or if `targets` is not a mapping or has the key `logger`.
    """
    if not isinstance(targets, Mapping):
        raise TypeError(f"targets must map names to strategies, got {type(targets).__name__}")
    if logger in targets:
        raise ValueError(f"logger={logger!r} is also a key of targets; rename one of them")
    options = EstimationOptions(
        return_range, gamma, method, interval, confidence, behaviour, seed, model, full_support
    )
    estimator = Estimator(LoggedDataset(episodes, options))
    estimates = {logger: estimator.estimate_logger()}
    for name, target in targets.items():
        try:
            estimates[name] = estimator.estimate_target(target)
        except (TypeError, ValueError) as error:
            error.add_note(f"The target was {name!r}.")
            raise
    results = {name: target.result for name, target in estimates.items()}
    return Comparison(results, partial(estimate_difference, estimator.intervals, estimates))
