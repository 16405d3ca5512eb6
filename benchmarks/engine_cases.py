"""train, play, evaluate and solve."""

import multiprocessing.util
import subprocess
import time
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
from benchmark_case import BenchmarkCase, TimedCall, make_timed_call
from scipy import sparse

import mcx
from mcx.envs.adapter import resolve_env

METHODS = {
    "exploring-starts": {"learner": mcx.MonteCarlo(), "exploring_starts": True},
    "on-policy": {"learner": mcx.MonteCarlo(), "epsilon": 0.1},
    "off-policy": {"learner": mcx.OffPolicyMonteCarlo(), "behaviour": mcx.Uniform()},
    # The baseline takes its limit of 100 steps for the end.
    "frozen-lake": {"learner": mcx.MonteCarlo(0.99, truncation="terminal"), "epsilon": 0.4},
}


def compile_c_baseline(method: str, episodes: int) -> TimedCall:
    source = Path(__file__).parent / "baselines" / "handwritten.c"
    subprocess.run(["cc", "-O3", "-march=native", source, "-o", "handwritten"], check=True)

    def call() -> float:
        played, steps, *_ = subprocess.check_output(
            ["./handwritten", method, str(episodes)]
        ).split()
        return int(steps if method == "frozen-lake" else played)

    return call


def make_training_call(method: str, episodes: int, env=None, **options) -> TimedCall:
    env = env or ("FrozenLake-v1" if method == "frozen-lake" else mcx.envs.Blackjack())

    def call() -> float:
        run = mcx.train(
            env, episodes=episodes, seed=0, **{"threads": 1} | METHODS[method] | options
        )
        return run.steps if method == "frozen-lake" else run.episodes

    return call


def compare_with_c(method: str, episodes: int, **options) -> BenchmarkCase:
    unit, c_episodes = ("step", 1_000_000) if method == "frozen-lake" else ("game", 10_000_000)
    return BenchmarkCase(
        unit,
        make_training_call(method, episodes, **options),
        "C",
        compile_c_baseline(method, c_episodes),
    )


def compare_thread_counts(method: str, episodes: int) -> BenchmarkCase:
    unit = "step" if method == "frozen-lake" else "game"
    return BenchmarkCase(
        unit,
        make_training_call(method, episodes, threads=2),
        "one thread",
        make_training_call(method, episodes),
    )


def compare_short_runs(episodes: int) -> BenchmarkCase:
    c_call = compile_c_baseline("on-policy", 10_000_000)
    train_once = make_training_call("on-policy", episodes, threads=None)
    mcx_call = make_timed_call(200, lambda: [train_once() for _ in range(200)])
    return BenchmarkCase("run", mcx_call, "C, with no set-up", lambda: c_call() / episodes)


def build_random_table(states: int, actions: int) -> mcx.envs.TabularEnv:
    """Each pair leads to two random states, or terminates with probability 0.02."""
    rng, pairs = np.random.default_rng(0), states * actions
    targets = np.c_[rng.integers(1, states, size=(pairs, 2)), np.zeros(pairs, int)]
    probabilities = np.tile([0.6, 0.38, 0.02], pairs)
    transitions = sparse.csr_array(
        (probabilities, targets.ravel(), np.arange(pairs + 1) * 3), (pairs, states)
    )
    start = np.r_[0, np.full(states - 1, 1 / (states - 1))]
    return mcx.envs.TabularEnv.from_arrays(
        transitions, rng.normal(size=(states, actions)), start, [0]
    )


def get_table_arrays(env) -> tuple:
    """Return the arrays for the Numba loops, which assume a uniform start distribution."""
    model = resolve_env(env).model
    columns = model.offsets, model.probability, model.next_state.astype(np.int64), model.reward
    return *columns, np.flatnonzero(model.start), len(model.actions)


def make_on_policy_call(env, episodes: int, limit: int) -> TimedCall:
    learner = mcx.MonteCarlo(0.99, truncation="terminal")
    arguments = {"episodes": episodes, "max_steps": limit, "seed": 0, "threads": 1}
    return lambda: mcx.train(env, learner, **arguments).steps


def compare_table_training(states: int, actions: int, episodes: int) -> BenchmarkCase:
    from baselines import numba_loops as loops

    env = build_random_table(states, actions)
    arguments = loops.table_step, loops.table_reset, get_table_arrays(env), (states, actions)
    baseline_call = partial(loops.on_policy_control, *arguments, episodes // 4, 1000, 0.1, 0.99)
    return BenchmarkCase("step", make_on_policy_call(env, episodes, 1000), "Numba", baseline_call)


def compare_q_learning(env, episodes: int) -> BenchmarkCase:
    from baselines import numba_loops as loops

    shape, learner = resolve_env(env).model.legal.shape, mcx.QLearning(0.99)
    arguments = loops.table_step, loops.table_reset, get_table_arrays(env), shape
    return BenchmarkCase(
        "step",
        lambda: mcx.train(env, learner, episodes=episodes, max_steps=200, seed=0).steps,
        "Numba",
        partial(loops.online_q_learning, *arguments, episodes, 200, 0.1, 0.99),
    )


def compare_simulator_training() -> BenchmarkCase:
    from baselines import numba_loops as loops
    from numba import njit

    @njit
    def restock(stock, order, uniform):
        shelf = min(stock + order, 20)
        sold = min(shelf, int(uniform * 8))
        return shelf - sold, 3.0 * sold - order - 0.1 * shelf

    env = mcx.envs.Simulator(
        lambda rng: 0,
        lambda stock, order, rng: (*restock(stock, order, rng.random()), False),
        states=21,
        actions=6,
    )
    step = njit(lambda context, stock, order: restock(stock, order, np.random.random()))
    arguments = step, njit(lambda context: 0), 0, (21, 6), 200_000, 30, 0.1, 0.99
    baseline_call = partial(loops.on_policy_control, *arguments)
    return BenchmarkCase(
        "step", make_on_policy_call(env, 200_000, 30), "fused by hand in Numba", baseline_call
    )


def compare_default_training(name, episodes: int = 100_000) -> BenchmarkCase:
    """The baseline has the same episodes, though it does not reach the optimum with them."""
    from baselines import numba_loops as loops

    adapter = resolve_env(name)
    arguments = (
        loops.table_step,
        loops.table_reset,
        get_table_arrays(name),
        adapter.model.legal.shape,
    )
    baseline_call = make_timed_call(
        1, loops.on_policy_control, *arguments, episodes, adapter.max_steps or 500, 0.1, 0.99
    )
    return BenchmarkCase(
        "run",
        make_timed_call(1, mcx.train, name, episodes=episodes, seed=0),
        "Numba",
        baseline_call,
    )


def compare_random_play(keeps_episodes: bool) -> BenchmarkCase:
    from baselines import numba_loops as loops

    name, episodes = "FrozenLake8x8-v1", 200_000
    mcx_call = mcx.play if keeps_episodes else mcx.evaluate
    return BenchmarkCase(
        "episode",
        make_timed_call(
            episodes, mcx_call, name, mcx.Uniform(), episodes=episodes, seed=0, threads=1
        ),
        "Numba",
        make_timed_call(
            episodes, loops.random_play, get_table_arrays(name), episodes, 200, keeps_episodes
        ),
    )


def compare_step_overhead(name: str, episodes: int) -> BenchmarkCase:
    """The baseline replays the calls of the training run, with nothing else in its loop."""

    class CallRecorder(gymnasium.Wrapper):
        def reset(self, *, seed=None, options=None):
            calls.append((seed, []))
            return self.env.reset(seed=seed)

        def step(self, action):
            calls[-1][1].append(action)
            return self.env.step(action)

    calls, env = [], gymnasium.Wrapper(gymnasium.make(name))
    steps = mcx.train(CallRecorder(env), episodes=episodes, seed=0).steps

    def replay():
        reset, step = env.reset, env.step
        for seed, actions in calls:
            reset(seed=seed)
            for action in actions:
                step(action)

    mcx_call = make_timed_call(steps, mcx.train, env, episodes=episodes, seed=0)
    return BenchmarkCase("step", mcx_call, "bare reset and step", make_timed_call(steps, replay), 7)


class SlowLake(gymnasium.Wrapper):
    def __init__(self) -> None:
        super().__init__(gymnasium.make("FrozenLake-v1"))

    def step(self, action):
        deadline = time.process_time() + 1e-3
        while time.process_time() < deadline:
            pass
        return self.env.step(action)


def compare_worker_counts() -> BenchmarkCase:
    from joblib.externals.loky import get_reusable_executor

    def run(n_jobs: int) -> float:
        return mcx.train(SlowLake, episodes=500, seed=0, n_jobs=n_jobs).steps

    # Idle workers would keep this row's process from ending.
    multiprocessing.util.Finalize(None, lambda: get_reusable_executor().shutdown(), exitpriority=99)
    return BenchmarkCase("step", partial(run, 2), "one worker", partial(run, 1), 2)


CASES = {
    **{
        f"train: Blackjack, {method}": partial(compare_with_c, method, 50_000_000)
        for method in list(METHODS)[:3]
    },
    "train: FrozenLake, first-visit": partial(compare_with_c, "frozen-lake", 5_000_000),
    **{
        f"train: Blackjack, 500,000 games, {method}": partial(compare_with_c, method, 500_000)
        for method in list(METHODS)[:3]
    },
    "train: Blackjack, 1,000,000,000 games": partial(compare_with_c, "exploring-starts", 10**9),
    "train: Blackjack, 1,000 games": partial(compare_short_runs, 1000),
    "train: Blackjack, 100 games": partial(compare_short_runs, 100),
    **{
        f"train: Blackjack, {name}": partial(compare_with_c, "on-policy", 20_000_000, **options)
        for name, options in {
            "a schedule": {"epsilon": mcx.Linear(1, 0.05)},
            "a callback": {"callback": lambda run: None},
            "a constant rate": {"learner": mcx.MonteCarlo(alpha=0.01)},
            "a rate function": {"learner": mcx.MonteCarlo(alpha=lambda n: n**-0.8)},
            "six-deck shoe": {"env": mcx.envs.Blackjack(decks=6)},
        }.items()
    },
    **{
        f"two threads: {method}": partial(compare_thread_counts, method, 100_000_000)
        for method in list(METHODS)[:3]
    },
    "two threads: frozen-lake": partial(compare_thread_counts, "frozen-lake", 10_000_000),
    "train: 16 states, 2 actions": partial(compare_table_training, 16, 2, 1_000_000),
    "train: 1,000 states, 100 actions": partial(compare_table_training, 1000, 100, 500_000),
    "train: 1,000,000 states, 4 actions": partial(compare_table_training, 1_000_000, 4, 1_000_000),
    "train: Q-learning, Taxi-v4": partial(compare_q_learning, "Taxi-v4", 200_000),
    "train: Q-learning, 100,000 states": lambda: compare_q_learning(
        build_random_table(100_000, 4), 100_000
    ),
    "train: Numba simulator": compare_simulator_training,
    **{
        f"default train: {name}": partial(compare_default_training, name)
        for name in ("FrozenLake8x8-v1", "CliffWalkingSlippery-v1", "Taxi-v4")
    },
    "default train: Racetrack": lambda: compare_default_training(
        mcx.envs.Racetrack("sweep"), 300_000
    ),
    "through step(): FrozenLake-v1": partial(compare_step_overhead, "FrozenLake-v1", 5000),
    "through step(): Taxi-v4": partial(compare_step_overhead, "Taxi-v4", 500),
    "two workers: 1 ms a step": compare_worker_counts,
    "play: FrozenLake8x8-v1": partial(compare_random_play, True),
    "evaluate: FrozenLake8x8-v1": partial(compare_random_play, False),
}
