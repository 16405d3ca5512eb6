from entry_points import bind_method, exercise, make_env, make_halves, make_policy
from mcx._core.engine import EnvRunner, StrategyRunner, reseed_stream
from mcx._core.rng import RandomStream
from mcx.envs.adapter import resolve_env


def make_runner():
    return StrategyRunner(resolve_env(make_env()), 5, 0, make_policy(), None, False)


exercise.register(StrategyRunner, lambda runner: [runner.record_steps() for _ in range(5)])

ENTRY_POINTS = {
    "EnvRunner": lambda: [EnvRunner, resolve_env(make_env()), 5, 0],
    "EnvRunner.record_steps": bind_method(make_runner, "record_steps"),
    "StrategyRunner.sample_returns": bind_method(
        make_runner, "sample_returns", make_halves(3), 0.9, list, abs, 7
    ),
    "StrategyRunner.sample_steps": bind_method(make_runner, "sample_steps", 9, abs, 7),
    "reseed_stream": lambda: [reseed_stream, RandomStream(0), 7],
    "StrategyRunner": lambda: [
        StrategyRunner,
        resolve_env(make_env()),
        5,
        0,
        None,
        lambda state, mask: [0.5, 0.5],
        True,
    ],
}
