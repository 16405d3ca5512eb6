"""Read a Minari dataset, with the labels that its environment would give."""

from itertools import compress
from typing import Any, Literal

import numpy as np
from gymnasium.spaces import Discrete

from mcx.data.action_masks import ActionMasks
from mcx.data.episode import Episode
from mcx.data.episodes import Episodes
from mcx.envs.spaces import make_observation_encoder


def read_minari(
    dataset: Any, probability: str | None, action_mask: str | Literal[False] | None
) -> Episodes:
    """Read every episode. `probability` and `action_mask` are keys of the infos."""
    encode_state = make_observation_encoder(dataset.observation_space)
    encode_action = make_observation_encoder(dataset.action_space)
    mask_key = "action_mask" if action_mask is None else action_mask or None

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
        if (probabilities := _get_info(data, "probability", probability)) is not None:
            # The first info, if there is one more than there are actions, is that of reset().
            columns.append(np.ravel(probabilities)[-action_count:])
        terminated = bool(data.terminations[-1])
        final_state = None if terminated else encode_state(observations[-1])
        masks = final_actions = None
        if (flags := _get_info(data, "action_mask", mask_key)) is not None:
            space, flags = dataset.action_space, np.asarray(flags, bool)
            if not isinstance(space, Discrete) or flags.shape != (action_count + 1, space.n):
                raise ValueError(
                    f"action_mask={mask_key!r}: Minari episode {data.id} has masks of shape "
                    f"{flags.shape} for {action_count + 1} observations and the actions {space}; "
                    "pass action_mask=False to ignore them"
                )
            labels = range(int(space.start), int(space.start + space.n))
            masks = ActionMasks(labels, flags[:-1])
            final_actions = None if terminated else list(compress(labels, flags[-1])) or None
        return Episode(zip(*columns, strict=True), terminated, final_state, masks, final_actions)

    return Episodes(map(convert_episode, dataset.iterate_episodes()))


def _get_info(data: Any, parameter: str, key: str | None) -> Any:
    """Return an entry of an episode's infos. Only the parameter's default key may be missing."""
    if key and key != parameter and key not in (data.infos or {}):
        raise ValueError(
            f"{parameter}={key!r} is missing from the infos of Minari episode {data.id}"
        )
    return (data.infos or {}).get(key)


def _unbatch(batch: Any) -> list[Any]:
    """Convert a tuple or dict of sequences to a list of tuples or dicts."""
    if isinstance(batch, dict):
        return [dict(zip(batch, row, strict=True)) for row in _unbatch(tuple(batch.values()))]
    if isinstance(batch, tuple):
        return list(zip(*map(_unbatch, batch), strict=True))
    return list(batch)
