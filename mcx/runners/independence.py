"""The replay that checks whether workers' copies of an environment behave like the caller's."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import count, islice
from time import perf_counter
from typing import Any

import numpy as np

from mcx.policies.strategies import Strategy
from mcx.runners.backends.sequential import create_strategy_runner
from mcx.runners.env_factory import EnvFactory, Payload
from mcx.runners.env_seeder import EnvSeeder, open_seeder
from mcx.runners.generators import draw_entropy, seed_generators
lazy from mcx.runners.env_state import find_difference, inspect_state

# The caller records episodes until it has reached both minimums, or the maximum.
MIN_REPLAY_SECONDS = 0.01
MIN_REPLAY_STEPS = 16
MAX_REPLAY_EPISODES = 256


@dataclass
class ReplayCheck:
    """The caller calls `record`, and a worker then `find_serial_fallback_reason`.

    If `prior_episode_count` is positive, a copy must also give the recorded episodes after that
    many others. If it is 0, each run has its own copy, which may carry state between episodes.
    """

    factory: EnvFactory
    strategies: Payload[list[Strategy]]
    max_steps: int
    prior_episode_count: int
    episodes: list[Any] = field(default_factory=list)

    def record(self) -> str | None:
        """Sample the episodes that the worker must reproduce. Return why that failed, or None."""
        try:
            with self._open_seeder(0) as seeder:
                deadline = perf_counter() + MIN_REPLAY_SECONDS
                step_count = 0
                for episode in self._iterate_episodes(seeder, 0):
                    self.episodes.append(episode)
                    step_count += len(episode[0])
                    if len(self.episodes) >= len(self.strategies.value) and (
                        len(self.episodes) >= MAX_REPLAY_EPISODES
                        or (step_count >= MIN_REPLAY_STEPS and perf_counter() > deadline)
                    ):
                        break
        except Exception as error:  # the run itself may stop sooner, or take other actions
            return f"the replay check raised {error!r}"
        return None

    def find_serial_fallback_reason(self) -> str | None:
        """Return how two copies differ from each other or from the recording, or None."""
        try:
            first_episodes, first_state = self._replay(0)
            second_episodes, second_state = self._replay(self.prior_episode_count)
        except Exception as error:  # for example, because the prior episodes exhausted its data
            return f"the replay check raised {error!r}"
        if name := find_difference(first_state, second_state):
            reason = f"{name} differs between copies of env, or depends on earlier episodes"
        elif first_episodes != second_episodes:
            reason = "env has state or a random generator that its seed does not control"
        elif first_episodes != self.episodes:
            reason = "a worker's copy of env gives other episodes than the caller's"
        else:
            return None
        return f"{reason}; if that cannot affect the results, pass independent_episodes=True"

    def _replay(self, prior_count: int) -> tuple[list[Any], Any]:
        # Another seed reveals whatever only the constructor or the first reset() draws.
        with self._open_seeder(prior_count) as seeder:
            for _ in islice(self._iterate_episodes(seeder, 1), prior_count):
                pass
            episodes = list(islice(self._iterate_episodes(seeder, 0), len(self.episodes)))
            return episodes, inspect_state(seeder.adapter.env)

    def _open_seeder(self, seed: int) -> AbstractContextManager[EnvSeeder]:
        self.strategies.value  # noqa: B018  (loading it may reset the globals of a class)
        return open_seeder(self.factory.open(), draw_entropy(seed), False)

    def _iterate_episodes(self, seeder: EnvSeeder, seed: int) -> Iterator[Any]:
        """Yield episodes of each strategy in turn, on random numbers from `seed` alone."""
        seed_generators(seeder.generators, draw_entropy(seed))
        seeder.adapter.env.np_random = np.random.default_rng(seed)  # which also fixes spawn()
        runners = [
            create_strategy_runner(seeder.adapter, strategy, self.max_steps, seed, is_frozen=True)
            for strategy in self.strategies.value
        ]
        for index in count():
            runner = runners[index % len(runners)]
            runner.reset_seed = index if seeder.seeds_reset else None
            yield runner.record_steps()
