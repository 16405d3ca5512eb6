"""`evaluate` against `play`, and `evaluate_many` against separate calls of `evaluate`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
from benchmark_case import BenchmarkCase, make_timed_call

import mcx

MAX_DICE_TOTAL = 60

type Problem = tuple[Any, dict[str, Any]]  # an environment and two strategies


def make_dice_problem(kind: str = "table") -> Problem:
    """Action 0 rolls a die and adds it to the total, which a 1 loses. Action 1 pays the total."""
    strategies = {f"{k}": mcx.Deterministic(lambda total, k=k: int(total >= k)) for k in (19, 20)}
    if kind == "simulator":

        def step(total: int, action: int, rng: Any) -> tuple[int, float, bool]:
            if action == 1:
                return total, float(total), True
            face = 1 + int(6 * rng.random())
            return min(total + face, MAX_DICE_TOTAL), 0.0, face == 1

        states = MAX_DICE_TOTAL + 1
        return mcx.envs.Simulator(lambda rng: 0, step, states=states, actions=2), strategies
    table = {
        total: {
            0: [(1 / 6, min(total + face, MAX_DICE_TOTAL), 0, face == 1) for face in range(1, 7)],
            1: [(1.0, total, total, True)],
        }
        for total in range(MAX_DICE_TOTAL + 1)
    }
    env = mcx.envs.TabularEnv(table, [1.0] + [0.0] * MAX_DICE_TOTAL)
    return env if kind == "table" else gymnasium.Wrapper(env), strategies


def make_blackjack_problem(decks: int | None = None) -> Problem:
    """The strategies differ only on a hard 16 against a 10."""
    baseline = mcx.Deterministic(lambda state: int(state[0] < 17))
    edited = mcx.Deterministic(lambda state: int(state[0] < 17 and state[:3] != (16, 10, False)))
    return mcx.envs.Blackjack(decks=decks), {"baseline": baseline, "edited": edited}


def make_unrelated_problem(env: Any) -> Problem:
    return env, {"uniform": mcx.Uniform(), "optimal": mcx.solve(env, 0.99)}


def make_paired_case(make_problem: Callable[[], Problem], episodes: int) -> BenchmarkCase:
    env, strategies = make_problem()

    def evaluate_separately() -> None:
        for strategy in strategies.values():
            mcx.evaluate(env, strategy, episodes=episodes, seed=0)

    count = episodes * len(strategies)
    paired = make_timed_call(count, mcx.evaluate_many, env, strategies, episodes=episodes, seed=0)
    return BenchmarkCase("episode", paired, "evaluate", make_timed_call(count, evaluate_separately))


def make_single_case(env: Any, episodes: int) -> BenchmarkCase:
    def average_played_returns() -> None:
        returns = mcx.play(env, mcx.Uniform(), episodes=episodes, seed=0).returns()
        returns.mean(), returns.std()

    call = make_timed_call(episodes, mcx.evaluate, env, mcx.Uniform(), episodes=episodes, seed=0)
    return BenchmarkCase("episode", call, "play", make_timed_call(episodes, average_played_returns))


PAIRED_PROBLEMS = {
    "Blackjack, one cell apart": (make_blackjack_problem, 10_000_000),
    "Blackjack, one cell apart, small": (make_blackjack_problem, 10_000),
    "Blackjack, unrelated": (lambda: make_unrelated_problem(mcx.envs.Blackjack()), 10_000_000),
    "FrozenLake8x8-v1, unrelated": (partial(make_unrelated_problem, "FrozenLake8x8-v1"), 500_000),
    "Blackjack, 6 decks": (partial(make_blackjack_problem, 6), 2_000_000),
    "dice table": (make_dice_problem, 5_000_000),
    "dice simulator": (partial(make_dice_problem, "simulator"), 2_000_000),
    "dice through step()": (partial(make_dice_problem, "step"), 5_000),
}
CASES = {
    "evaluate: Blackjack, 1,000 episodes": lambda: make_single_case(mcx.envs.Blackjack(), 1_000),
    "evaluate: Blackjack, 5M episodes": lambda: make_single_case(mcx.envs.Blackjack(), 5_000_000),
} | {
    f"evaluate_many: {name}": partial(make_paired_case, *problem)
    for name, problem in PAIRED_PROBLEMS.items()
}
