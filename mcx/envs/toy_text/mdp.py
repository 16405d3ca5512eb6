"""Read the table of a toy-text environment, and detect modifications that invalidate it."""

import inspect
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.envs.toy_text import blackjack, cliffwalking, frozen_lake, taxi

from mcx.envs.toy_text.blackjack import build_blackjack_mdp
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.mdp.nested_tables import read_table

_CLASSES = (
    blackjack.BlackjackEnv,
    cliffwalking.CliffWalkingEnv,
    frozen_lake.FrozenLakeEnv,
    taxi.TaxiEnv,
)
_ENTRY_POINTS = {
    f"{env_class.__module__}:{env_class.__name__}": env_class for env_class in _CLASSES
}


def build_toy_text_mdp(env: Any) -> FiniteMDP | None:
    """Build the current table of an unwrapped `env`. Return None if it may differ from step()."""
    env_class = type(env)
    if env_class not in _CLASSES or env.render_mode == "human" or _is_patched(env_class):
        return None
    if env_class is blackjack.BlackjackEnv:
        return build_blackjack_mdp(bool(env.sab), bool(env.natural), tuple(blackjack.deck))
    if env_class is taxi.TaxiEnv and env.fickle_passenger:
        return None
    transitions = read_table(env.P, np.asarray(env.initial_state_distrib))
    if env_class is taxi.TaxiEnv:
        return transitions.to_model(np.array([*map(env.action_mask, transitions.states)], np.bool_))
    return transitions.to_model()


def compute_fingerprint(spec: EnvSpec) -> Hashable | None:
    """Return a key of all that determines the toy-text environment of `spec`, or None."""
    env_class = _ENTRY_POINTS.get(spec.entry_point) if isinstance(spec.entry_point, str) else None
    # Other arguments may be mutated in place, and map_name=None samples a new lake each time.
    is_immutable = all(isinstance(value, int | float | str) for value in spec.kwargs.values())
    if env_class is None or not is_immutable or spec.additional_wrappers:
        return None
    maps = frozen_lake.MAPS, taxi.MAP, cliffwalking.POSITION_MAPPING, blackjack.deck
    functions = tuple(filter(callable, _list_members(env_class)))
    return env_class, functions, repr(maps), tuple(spec.kwargs.items()), spec.max_episode_steps


def _list_members(env_class: type) -> tuple[Any, ...]:
    return *vars(env_class).values(), *vars(sys.modules[env_class.__module__]).values()


def _is_patched(env_class: type) -> bool:
    """Return whether a method of the class, or a function of its module, has been replaced."""
    return any(
        not getattr(member, "__globals__", {}).get("__name__", "").startswith("gymnasium.")
        for member in _list_members(env_class)
        if callable(member) and not (inspect.isclass(member) or isinstance(member, staticmethod))
    )
