"""The runners' view of an environment, and the decision whether the engine may bypass `step`."""

import copy
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from types import FunctionType
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Discrete
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from mcx.common.types import Labels
from mcx.common.validation import check_count
from mcx.envs.action_mask_reader import MASK_METHOD_NAME, ActionMaskReader
from mcx.envs.base import NativeEnv
from mcx.envs.continuous_spaces import is_continuous, make_continuous_encoder
from mcx.envs.spaces import (
    Decoder,
    Encoder,
    get_action_labels,
    get_element_ranges,
    make_action_decoder,
    make_observation_encoder,
)
from mcx.envs.toy_text.mdp import build_toy_text_mdp, compute_fingerprint
from mcx.mdp.compiled_simulator import CompiledSimulator
from mcx.mdp.finite_mdp import FiniteMDP

type Env = gymnasium.Env[Any, Any]
type EnvLike = str | EnvSpec | Env | Callable[[], Env]

_TRANSPARENT_WRAPPERS = (TimeLimit, OrderEnforcing, PassiveEnvChecker)


@dataclass(frozen=True, eq=False)
class EnvAdapter:
    """An environment, with its table or compiled simulator if one describes it exactly.

    Attributes
    ----------
    make : callable
        Returns the environment. It is called on the first use of `env`.
    model : FiniteMDP or None
        The transition table.
    simulator : CompiledSimulator or None
        The compiled simulator.
    max_steps : int or None
        The smallest limit of the TimeLimit wrappers.
    actions : sequence
        The action labels, in the order of an action mask.
    """

    make: Callable[[], Env]
    model: FiniteMDP | None
    simulator: CompiledSimulator | None
    max_steps: int | None
    actions: Labels

    @cached_property
    def env(self) -> Env:
        return self.make()

    @property
    def is_markov(self) -> bool:
        """Whether the environment is known to have no state besides its observation."""
        if self.model is not None:
            return len(self.model.observations) == self.model.state_count
        return self.simulator is not None and not self.simulator.memory_bytes

    @cached_property
    def has_continuous_states(self) -> bool:
        return is_continuous(self.env.observation_space)

    @cached_property
    def encode_observation(self) -> Encoder:
        """The function that validates an observation and returns its label."""
        if self.has_continuous_states:
            return make_continuous_encoder(self.env.observation_space)
        return make_observation_encoder(self.env.observation_space)

    @cached_property
    def observation_range(self) -> range:
        """The values of type int that are their own labels, and need no `encode_observation`."""
        space = self.env.observation_space
        return get_element_ranges(space)[0] if isinstance(space, Discrete) else range(0)

    @cached_property
    def decode_action(self) -> Decoder:
        """The function from the label of an action to the argument of `step`."""
        return make_action_decoder(self.env.action_space)

    @cached_property
    def mask_reader(self) -> ActionMaskReader:
        return ActionMaskReader(self.env)

    def resolve_time_limit(self, max_steps: int | None) -> int | None:
        """Return the lower of `max_steps` and the environment's limit, or None with neither."""
        if max_steps is None:
            return self.max_steps
        max_steps = check_count("max_steps", max_steps)
        return min(max_steps, self.max_steps or max_steps)


def resolve_env(env: EnvLike, *, allows_continuous: bool = False) -> EnvAdapter:
    """Return the adapter of a Gymnasium id or spec, an environment, or an environment factory.

    Raises
    ------
    TypeError
        If `env` is none of these, or is a vector environment.
    ValueError
        If the id is unknown, or a space is not discrete. `allows_continuous` exempts numeric
        observations.
    """
    if isinstance(env, str):
        spec = gymnasium.registry.get(env)
        if spec and (key := compute_fingerprint(spec)):
            # The copy shares the table, but creates its own environment.
            return copy.copy(_get_cached_adapter(env, key))
    return _inspect_env(create_env(env), allows_continuous)


def create_env(env: EnvLike) -> Env:
    """Return `env` if it is an instance, and otherwise the environment that it creates."""
    if isinstance(env, str | EnvSpec):
        try:
            return gymnasium.make(env)
        except gymnasium.error.Error as error:
            raise ValueError(f"Gymnasium cannot make env={env!r}: {error}") from error
    return env() if callable(env) and not isinstance(env, gymnasium.Env) else env


@lru_cache(maxsize=32)
def _get_cached_adapter(env_id: str, _fingerprint: Hashable) -> EnvAdapter:
    return replace(_inspect_env(create_env(env_id)), make=partial(create_env, env_id))


def _inspect_env(env: object, allows_continuous: bool = False) -> EnvAdapter:
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise TypeError(
            f"env must not be a vector environment, got {env!r}: pass one environment or its id, "
            "and use threads= or n_jobs= to run in parallel"
        )
    if not isinstance(env, gymnasium.Env):
        raise TypeError(
            "env must be a Gymnasium id, a gymnasium.Env or a function that returns one, "
            f"not {type(env).__name__}"
        )
    wrappers, unwrapped = [], env
    while isinstance(unwrapped, gymnasium.Wrapper):
        wrappers.append(unwrapped)
        unwrapped = unwrapped.env
    limits = [layer._max_episode_steps for layer in wrappers if isinstance(layer, TimeLimit)]

    model = simulator = None
    is_transparent = all(type(layer) in _TRANSPARENT_WRAPPERS for layer in wrappers)
    if is_transparent and not any(map(_has_user_override, [*wrappers, unwrapped])):
        if isinstance(unwrapped, NativeEnv):
            model, simulator = unwrapped.model, unwrapped.simulator
        else:
            model = build_toy_text_mdp(unwrapped)

    if source := model or simulator:
        actions = source.actions
    else:
        if not (allows_continuous and is_continuous(env.observation_space)):
            make_observation_encoder(env.observation_space)  # raises for an unsupported space
        actions = get_action_labels(env.action_space)
    make = partial(create_env, env)
    return EnvAdapter(make, model, simulator, min(limits, default=None), actions)


def _has_user_override(layer: Env) -> bool:
    """Return whether code outside Gymnasium and mcx may change the dynamics or masks of `layer`."""
    layer_type = type(layer)
    for method in (layer_type.step, layer_type.reset):
        if not is_library_module(getattr(method, "__globals__", {}).get("__name__", "")):
            return True
    classes = layer_type.__mro__
    base = next(parent for parent in classes if is_library_module(parent.__module__))
    # Special methods, including the compiler's __annotate_func__, take no part in a step.
    names = {
        name
        for namespace in (layer, *classes[: classes.index(base)])
        for name in vars(namespace)
        if not name.startswith("__") and name not in ("render", "close")
    }
    return MASK_METHOD_NAME in names or any(
        isinstance(getattr(base, name, None), FunctionType) for name in names
    )


def is_library_module(name: str) -> bool:
    """Return whether module `name` belongs to Gymnasium or mcx."""
    return name.startswith(("gymnasium.", "mcx."))
