"""The test whether separate copies of an environment sample the same episodes as a single one."""

from typing import Any

from mcx.envs.adapter import Env, resolve_env
from mcx.policies.strategies import Strategy
from mcx.runners.backends.sequential import create_strategy_runner
from mcx.runners.env_factory import EnvFactory
from mcx.runners.env_state import find_difference, inspect_state
from mcx.runners.generators import draw_entropy, make_seed_function

OVERRIDE_KEY = "independent_episodes"  # of Env.metadata


def find_parallel_obstacle(
    factory: EnvFactory, strategy: Strategy, max_steps: int, episode_count: int
) -> str | None:
    """Return why copies from `factory` might not sample what one environment would, or None.

    One episode is sampled twice from equal generator states, with `episode_count` others in
    between. Any difference in its steps, or in the state after it, depends on earlier episodes or
    on a generator that cannot be seeded.
    """
    with factory.open() as env, factory.open() as other_env:
        if env.metadata.get(OVERRIDE_KEY):
            return factory.find_lost_edit()
        if reason := factory.find_lost_edit():
            return reason
        if path := find_difference(inspect_state(env).digests, inspect_state(other_env).digests):
            reason = f"two calls of the factory differ in {path}"
        else:
            reason = _find_carry_over(factory, env, strategy, max_steps, episode_count)
    return reason and (
        f"{reason}; if that cannot affect the episodes, set env.metadata[{OVERRIDE_KEY!r}] = True"
    )


def requires_reset_seed(env: Env, seed: int) -> bool:
    """Reset `env` with `seed`, and return whether each episode should be seeded through reset().

    That is needed if an unseeded reset creates new generators, as ``default_rng(seed)`` does. It
    is safe if the episodes are declared independent, and then reaches hidden generators too.
    """
    env.reset(seed=seed)
    if env.metadata.get(OVERRIDE_KEY):
        return True
    before = inspect_state(env).generators
    env.reset()
    after = inspect_state(env).generators
    return any(after.get(path) is not generator for path, generator in before.items())


def _find_carry_over(
    factory: EnvFactory, env: Env, strategy: Strategy, max_steps: int, episode_count: int
) -> str | None:
    adapter = resolve_env(env)

    def replay_episode(skipped_count: int) -> tuple[Any, dict[str, int | str]]:
        runner = create_strategy_runner(adapter, strategy, max_steps, 1)
        runner.reset_seed = None
        for _ in range(skipped_count):
            runner.play_episode()
        with factory.control_generators(env) as generators:
            make_seed_function(generators)(draw_entropy(0))
            runner = create_strategy_runner(adapter, strategy, max_steps, 0)
            runner.reset_seed = 0 if needs_reset_seed else None
            return runner.play_episode(), inspect_state(env).digests

    with factory.control_generators(env):
        needs_reset_seed = requires_reset_seed(env, 0)
        episode, digests = replay_episode(0)
        later_episode, later_digests = replay_episode(episode_count)
    if path := find_difference(digests, later_digests):
        return f"{path} is carried from one episode to the next"
    if episode != later_episode:
        return "env has state or a random generator that mcx cannot reach"
    return None
