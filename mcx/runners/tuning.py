"""The search for the best parameters of a user's rule: `tune_parameters`."""

import inspect
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
lazy from scipy.optimize import differential_evolution

from mcx.common.estimate import Estimate
from mcx.common.progress import Progress
from mcx.common.types import FloatArray, IndexArray, Seed
from mcx.common.validation import check_count
from mcx.envs.adapter import EnvLike
from mcx.mdp.objectives import AverageReward, make_objective
from mcx.policies.bound_rule import BoundRule
from mcx.policies.strategies import Deterministic
from mcx.runners.rule_sampler import Parameters, RuleSampler
from mcx.runners.sampling_config import open_sampling_config

type Bounds = list[tuple[int, int] | tuple[float, float]]

MAX_PARAMETER_COUNT = 100
MAX_BOUND = 2**53
SEARCH_SHARE = 0.6  # of total_steps
EVALUATION_SHARE = 0.1  # the finalists get the rest
MIN_GENERATION_COUNT = 8  # that total_steps must pay for, at one round each
MIN_TRAJECTORY_STEPS = 1000  # a shorter trajectory mostly measures its start-up transient
BOUND_MARGIN = 0.05  # trials this far outside the unit cube are clipped, so a bound can be reached
CROSSOVER_PROBABILITY = 0.9


@dataclass(frozen=True, repr=False)
class TuningResult:
    """The result of `tune_parameters`.

    Attributes
    ----------
    parameters : tuple of int or float
        The best parameters found.
    strategy : Deterministic
        The rule with those parameters.
    evaluation : Estimate
        Its value, from steps that took no part in the search.
    steps : int
        The number of steps sampled, those of `evaluation` included.
    """

    parameters: Parameters
    strategy: Deterministic
    evaluation: Estimate
    steps: int

    def __repr__(self) -> str:
        return f"Parameters {self.parameters}, after {self.steps:,} steps\n{self.evaluation!r}"


def tune_parameters(
    env: EnvLike,
    rule: Callable[[Any, Any], Hashable],
    bounds: Iterable[Sequence[float]],
    *,
    total_steps: int,
    objective: Literal["total", "average"] = "total",
    gamma: float | None = 1.0,
    seed: Seed = None,
    max_steps: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> TuningResult:
    """Find the parameters with which `rule` has the highest mean return or average reward.

    Differential evolution proposes candidates. Each generation is compared on new common random
    numbers, and successive halving selects one candidate of the last.

    Parameters
    ----------
    rule : callable
        ``rule(state, parameters) -> action``, where `parameters` is a tuple.
    bounds : sequence of (low, high)
        The inclusive range of each parameter. Two integers make an integer parameter.
    total_steps : int
        The budget of the search and the final evaluation. An episode in progress may finish.
    env, objective, gamma, seed, max_steps, threads, progress
        As in `evaluate`.

    Returns
    -------
    TuningResult
        The `parameters`, their `strategy` and its `evaluation`.

    Raises
    ------
    TypeError, ValueError
        If an argument is invalid, `rule` returns an invalid or illegal action, or `total_steps` is
        too small for the number of parameters and the length of an episode.
    """
    _check_rule(rule)
    ranges = _check_bounds(bounds)
    population_size = 8 + 4 * len(ranges)
    min_episode_count = MIN_GENERATION_COUNT * 2 * population_size
    total_steps = check_count("total_steps", total_steps, min_episode_count)
    with (
        open_sampling_config(env, max_steps, seed, threads, None, False) as config,
        Progress(total_steps, progress, "steps") as bar,
    ):
        goal = make_objective(None if gamma == 1 else gamma, config.time_limit, objective=objective)
        max_length = total_steps // min_episode_count
        sampler = RuleSampler(config, goal, rule, max_length, bar.update)
        finalists = _evolve_population(sampler, ranges, population_size, total_steps)
        best = _select_finalist(sampler, finalists, (1 - EVALUATION_SHARE) * total_steps)
        evaluation = sampler.evaluate(best, total_steps)
    return TuningResult(best, Deterministic(BoundRule(rule, best)), evaluation, sampler.steps)


def _evolve_population(
    sampler: RuleSampler, bounds: Bounds, population_size: int, total_steps: int
) -> list[Parameters]:
    """Return the finalists. Generation g gets steps in proportion to g."""
    rng = np.random.default_rng(sampler.seeds.spawn(1)[0])
    strata = np.tile(np.arange(2 * population_size), (len(bounds), 1))
    points = (rng.permuted(strata, axis=1) + rng.random(strata.shape)).T / strata.shape[1]
    min_steps = 0
    if isinstance(sampler.objective, AverageReward):
        min_steps = len(points) * min(MIN_TRAJECTORY_STEPS, sampler.max_length)
    generation_count = 10 + 8 * len(bounds)
    for generation in range(1, generation_count + 1):
        steps_left = SEARCH_SHARE * total_steps - sampler.steps
        if steps_left <= 0:
            break
        steps = steps_left * generation / sum(range(generation, generation_count + 1))
        point_of = {_decode_point(point, bounds): point for point in points}
        candidates = list(point_of)
        means = sampler.compare(candidates, max(steps, min_steps))
        survivors = [candidates[k] for k in _rank_candidates(means)[:population_size]]
        population = np.array([point_of[each] for each in survivors])
        centroid = population[: population_size // 2].mean(axis=0)  # it averages the noise out
        population = np.resize([centroid, *population], (population_size, len(bounds)))
        points = np.vstack([_propose_trials(population, rng), population])
    best, *others = survivors
    finalists = [best, _decode_point(centroid, bounds), *_list_neighbours(best, bounds), *others]
    return list(dict.fromkeys(finalists))[:population_size]


def _rank_candidates(means: FloatArray) -> IndexArray:
    """Return indices by decreasing mean, with ties last, so no plateau fills the population."""
    is_repeat = np.ones(len(means), bool)
    is_repeat[np.unique(means, return_index=True)[1]] = False
    return np.lexsort([-means, is_repeat])


def _propose_trials(population: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Return one generation of trials around `population[0]`, in the unit cube.

    SciPy's own selection is not used, because it would keep a candidate for one favourable sample.
    """
    batches = []

    def record_points(points: FloatArray) -> FloatArray:
        batches.append(points.T)
        return np.arange(points.shape[1], dtype=float)

    differential_evolution(  # type: ignore[call-overload, unused-ignore]  # in older stubs
        record_points,
        [(-BOUND_MARGIN, 1 + BOUND_MARGIN)] * population.shape[1],
        strategy="best2bin",
        maxiter=1,
        recombination=CROSSOVER_PROBABILITY,
        rng=rng,
        polish=False,
        init=population,
        updating="deferred",
        vectorized=True,
    )
    return batches[-1].clip(0, 1)


def _select_finalist(
    sampler: RuleSampler, finalists: list[Parameters], step_limit: float
) -> Parameters:
    """Run successive halving (Karnin, Koren and Somekh, 2013) until `step_limit` steps in all."""
    totals = np.zeros(len(finalists))
    while len(finalists) > 1 and sampler.steps < step_limit:
        steps = (step_limit - sampler.steps) / math.ceil(math.log2(len(finalists)))
        totals += sampler.compare(finalists, steps) * sampler.round_count
        order = np.argsort(-totals, kind="stable")[: math.ceil(len(finalists) / 2)]
        finalists = [finalists[index] for index in order]
        totals = totals[order]
    return finalists[0]


def _list_neighbours(parameters: Parameters, bounds: Bounds) -> list[Parameters]:
    """Return the candidates that differ by 1 in one integer, which random trials may miss."""
    return [
        (*parameters[:index], value, *parameters[index + 1 :])
        for index, (low, high) in enumerate(bounds)
        for value in (parameters[index] - 1, parameters[index] + 1)
        if isinstance(low, int) and low <= value <= high
    ]


def _decode_point(point: FloatArray, bounds: Bounds) -> Parameters:
    """Return the parameters at `point` of the unit cube."""
    values = []
    for share, (low, high) in zip(point.tolist(), bounds, strict=True):
        if isinstance(low, int):
            value = low + math.floor(share * (high - low + 1))
        else:
            value = (1 - share) * low + share * high
        values.append(min(max(value, low), high))
    return tuple(values)


def _check_rule(rule: Any) -> None:
    if not callable(rule):
        raise TypeError(f"rule must be a function (state, parameters) -> action, got {rule!r}")
    try:
        signature = inspect.signature(rule)
    except ValueError, TypeError:  # some compiled callables have none
        return
    try:
        signature.bind("state", "parameters")
    except TypeError:
        raise TypeError(f"rule must take (state, parameters), but takes {signature}") from None


def _check_bounds(bounds: Any) -> Bounds:
    try:
        pairs = [(low, high) for low, high in bounds]
    except TypeError, ValueError:
        raise TypeError(
            f"bounds must list (low, high) for each parameter, such as [(0, 10)], got {bounds!r}"
        ) from None
    check_count("len(bounds)", len(pairs), maximum=MAX_PARAMETER_COUNT)
    for index, (low, high) in enumerate(pairs):
        if not all(isinstance(bound, Real) for bound in (low, high)):
            raise TypeError(f"bounds[{index}] must hold two numbers, got {(low, high)!r}")
        if not -MAX_BOUND <= low <= high <= MAX_BOUND:
            raise ValueError(
                f"bounds[{index}] must have -2**53 <= low <= high <= 2**53, got {(low, high)!r}"
            )
        is_integer = all(isinstance(bound, Integral) for bound in (low, high))
        pairs[index] = (int(low), int(high)) if is_integer else (float(low), float(high))
    return pairs
