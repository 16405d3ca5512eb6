"""Read a Minari dataset, with the labels that its environment would give."""

from typing import Any

import numpy as np

from mcx.data.episode import Episode
from mcx.data.episodes import Episodes
from mcx.envs.spaces import make_observation_encoder


def read_minari(dataset: Any, probability: str | None) -> Episodes:
    """Read every episode. `probability` is the key of the probabilities in the infos, if any."""
    encode_state = make_observation_encoder(dataset.observation_space)
    encode_action = make_observation_encoder(dataset.action_space)

    def convert_episode(data: Any) -> Episode:
        observations, actions = _unbatch(data.observations), _unbatch(data.actions)
        action_count = len(actions)
        if not action_count or not (data.terminations[-1] or data.truncations[-1]):
            # Minari's Arrow storage drops the last step if the last observation is missing.
            (metadata,) = dataset.storage.get_episode_metadata([data.id])
            action_count = metadata.get("total_steps", action_count)
        if len(observations) != action_count + 1:
            raise ValueError(
                f"source: Minari episode {data.id} has {len(observations)} observations for "
                f"{action_count} actions; expected {action_count + 1}, including that of reset()"
            )
        states = map(encode_state, observations[:-1])
        columns = [states, map(encode_action, actions), data.rewards.tolist()]
        if probability in (data.infos or {}):
            # The first info, if there is one more than there are actions, is that of reset().
            columns.append(np.ravel(data.infos[probability])[-action_count:])
        elif probability and probability != "probability":
            raise ValueError(
                f"probability={probability!r} is missing from the infos of Minari episode {data.id}"
            )
        terminated = bool(data.terminations[-1])
        final_state = None if terminated else encode_state(observations[-1])
        return Episode(zip(*columns, strict=True), terminated, final_state)

    return Episodes(map(convert_episode, dataset.iterate_episodes()))


def _unbatch(batch: Any) -> list[Any]:
    """Convert a tuple or dict of sequences to a list of tuples or dicts."""
    if isinstance(batch, dict):
        return [dict(zip(batch, row, strict=True)) for row in _unbatch(tuple(batch.values()))]
    if isinstance(batch, tuple):
        return list(zip(*map(_unbatch, batch), strict=True))
    return list(batch)
