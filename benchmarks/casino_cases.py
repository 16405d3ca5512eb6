"""evaluate on CasinoBlackjack under basic strategy, with every card dealt."""

import subprocess
from functools import partial
from pathlib import Path

from benchmark_case import BenchmarkCase, TimedCall, make_timed_call

import mcx

BASELINE_ROUNDS = 20_000_000


def make_evaluation(round_count: int, threads: int, **rules) -> TimedCall:
    env = mcx.envs.CasinoBlackjack(**rules)
    arguments = {"episodes": round_count, "seed": 0, "threads": threads}
    return make_timed_call(round_count, mcx.evaluate, env, env.get_basic_strategy(), **arguments)


def compare_with_c(round_count: int, **rules) -> BenchmarkCase:
    """The C program always plays the default rules."""
    source = Path(__file__).parent / "baselines" / "casino.c"
    subprocess.run(["cc", "-O3", "-march=native", source, "-o", "casino"], check=True)
    command = ["./casino", str(BASELINE_ROUNDS)]
    baseline = make_timed_call(BASELINE_ROUNDS, subprocess.check_output, command)
    return BenchmarkCase("round", make_evaluation(round_count, 1, **rules), "C", baseline)


def compare_thread_counts(round_count: int) -> BenchmarkCase:
    return BenchmarkCase(
        "round", make_evaluation(round_count, 2), "one thread", make_evaluation(round_count, 1)
    )


CASES = {
    "evaluate: CasinoBlackjack": partial(compare_with_c, 50_000_000),
    "evaluate: CasinoBlackjack, 1,000,000 rounds": partial(compare_with_c, 1_000_000),
    "evaluate: CasinoBlackjack, shuffled every round": partial(
        compare_with_c, 20_000_000, penetration=0
    ),
    "two threads: evaluate CasinoBlackjack": partial(compare_thread_counts, 100_000_000),
}
