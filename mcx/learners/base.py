"""The interface that every learner implements."""

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import numpy as np

from mcx._core import learning as core
from mcx._core.learning import TRUNCATIONS, UpdateRule
from mcx._core.planning import Agent
from mcx.common.types import FloatArray, Labels
from mcx.common.validation import check_choice, check_gamma, find_first
from mcx.data.action_masks import ActionMasks
from mcx.data.column_validation import parse_probabilities
from mcx.data.episode import Episode
from mcx.data.episodes import Episodes
from mcx.learners.final_masks import MaskIndex, recorded_masks
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.mdp.model_analysis import can_terminate
from mcx.policies.base_strategy import CachedStrategy, Lookup, Strategy
from mcx.policies.policy import Policy
from mcx.policies.tabulation import (
    compute_pair_probabilities,
    compute_step_probabilities,
    make_lookup,
)

type Validators = Mapping[str, Callable[[Any], Any]]
type UpdateFunction = Callable[[Any, Policy], None]

MIN_EPISODES_TO_JUDGE_TERMINATION = 100


@dataclass
class TrainingState:
    """The state that the updates of one training run share."""

    actions: Labels  # of the environment
    frozen_target: bool
    target: Strategy | None
    target_lookups: dict[Any, Lookup] = field(default_factory=dict)


class Learner(core.Learner):
    """Base class of the learners. `learner(episode, policy)` updates `policy`.

    A subclass that defines `__call__(episode, policy)` works in `train`, through step(). Each step
    of `episode` is then (state, action, reward, probability), and a truncated episode is an
    `Episode`.

    Parameters
    ----------
    **parameters
        They become attributes, which are validated on assignment and shown by `repr`.

    Attributes
    ----------
    gamma : float
        Discount factor.
    truncation : {"bootstrap", "terminal", "skip"}
        The return after a truncated episode is the estimated value of its final state, or 0; or
        the episode is ignored.
    default_exploration : float or callable
        The `epsilon` that `train` uses by default.
    uses_directed_exploration : bool
        Whether `train` by default seeks out the pairs that have been tried least.
    """

    gamma: float = 1.0
    truncation: str = "terminal"

    default_exploration: ClassVar[float | Callable[[float], float]] = 0.1
    uses_directed_exploration: ClassVar[bool] = False

    _validators: ClassVar[Validators] = {
        "gamma": check_gamma,
        "truncation": partial(check_choice, "truncation", options=TRUNCATIONS),
    }
    _parameters: Mapping[str, Any] = frozendict()  # as validated, so a strategy is a Strategy

    def __init__(self, **parameters: Any) -> None:
        self._set_parameters(parameters)

    @property
    def is_off_policy(self) -> bool:
        """Whether the update divides by the behaviour policy's probabilities."""
        return self._rule.needs_behaviour

    @property
    def learns_state_values(self) -> bool:
        """Whether the learner estimates V as well as Q."""
        return self._rule.state_values

    @property
    def counts_transitions(self) -> bool:
        """Whether the update only counts transitions, so that `train` must plan the values."""
        return self._rule.counts_transitions and self.supports_native_engine

    @property
    def validates_counts(self) -> bool:
        """Whether `train` must count transitions for `validate_counts` if it has no MDP."""
        return False

    @property
    def target_strategy(self) -> Strategy | None:
        """The fixed policy whose values are learnt, if there is one."""
        return self._parameters.get("target")

    @property
    def behaviour_strategy(self) -> Strategy | None:
        """The policy assumed for steps without a logged probability, if there is one."""
        return self._parameters.get("behaviour")

    @property
    def supports_native_engine(self) -> bool:
        """False if a subclass overrides `__call__`, which the engine does not call."""
        return type(self).__call__ is core.Learner.__call__

    def create_agent(self, policy: Policy) -> Agent | None:
        """Return what selects and learns each step in `train`, or None to learn whole episodes."""
        return None

    def make_training_update(
        self, actions: Labels, improve_every: int | None, target: CachedStrategy | None = None
    ) -> UpdateFunction:
        """Return the function that one run of `train` calls in place of the learner.

        Unless `improve_every` is 1, its greedy target does not change during an episode: a target
        that depends on the episode's own return would bias the values upward. `target` is the
        run's cache of `target_strategy`, if the caller shares one.
        """
        if not self.supports_native_engine:
            return self
        if target is None and self.target_strategy is not None:
            target = CachedStrategy(self.target_strategy, actions)
        return partial(self._learn_any, training=TrainingState(actions, improve_every != 1, target))

    def validate_mdp(self, mdp: FiniteMDP) -> None:
        """Raise ValueError, before training, if the values cannot converge on `mdp`."""
        is_undiscounted = self.gamma == 1 and self.truncation == "bootstrap"
        if is_undiscounted and mdp.revisits and mdp.reward.any() and not can_terminate(mdp):
            raise self._make_divergence_error("no episode of this environment can terminate")

    def validate_counts(self, counts: Policy, policy: Policy, is_final: bool) -> None:
        """Raise ValueError if a run's transition counts show that `policy` cannot converge."""

    def validate_run(self, episode_count: int, truncated_count: int, total_reward: float) -> None:
        """Raise ValueError if a finished run without an MDP shows that the values diverge."""
        is_continuing = truncated_count == episode_count >= MIN_EPISODES_TO_JUDGE_TERMINATION
        if self.gamma == 1 and self.truncation == "bootstrap" and is_continuing and total_reward:
            raise self._make_divergence_error(f"none of the {episode_count:,} episodes terminated")

    def _make_divergence_error(self, cause: str) -> ValueError:
        return ValueError(
            f"{cause}, so the values of {type(self).__name__} diverge with gamma=1 and "
            "truncation='bootstrap'; set gamma below 1, or truncation='terminal'"
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._parameters:
            self._set_parameters({name: value})
        elif name.startswith("_") or not type(self).__module__.startswith("mcx.learners."):
            super().__setattr__(name, value)
        else:
            raise AttributeError(f"{name!r} is not one of the parameters {list(self._parameters)}")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).__new__, (type(self),), (vars(self), self._last_policy)

    def __setstate__(self, state: tuple[dict[str, Any], Policy | None]) -> None:
        vars(self).update(state[0])
        self._last_policy = state[1]
        self._set_parameters({})

    def __repr__(self) -> str:
        parameters = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._parameters)
        return f"{type(self).__name__}({parameters})"

    def _create_rule(self) -> UpdateRule:
        """Return the compiled update for the current parameters. This one only raises."""
        return UpdateRule()

    def _set_parameters(self, parameters: dict[str, Any]) -> None:
        validated = {
            name: self._validators[name](value) if name in self._validators else value
            for name, value in parameters.items()
        }
        vars(self)["_parameters"] = {**self._parameters, **validated}
        for name, value in validated.items():  # a strategy reads back in its original form
            vars(self)[name] = parameters[name] if isinstance(value, Strategy) else value
        self._rule = self._create_rule()

    def _require_behaviour(self) -> Strategy:
        if self.behaviour_strategy is None:
            raise ValueError(
                "no probability was logged and the learner has no behaviour; give steps as "
                "(state, action, reward, probability), or set behaviour="
            )
        return self.behaviour_strategy

    def _make_behaviour_lookup(self, policy: Policy, masks: ActionMasks | None) -> Lookup:
        return make_lookup(self._require_behaviour(), policy.declared_actions, masks)

    def _make_target_lookup(
        self, policy: Policy, masks: ActionMasks | None, steps: Any, training: TrainingState | None
    ) -> Lookup:
        lookups, key = {} if training is None else training.target_lookups, masks and masks.actions
        if key not in lookups:
            target: Any = self.target_strategy
            target.validate_labels([step[0] for step in steps], source="episode", is_sample=True)
            target = target if training is None else training.target
            lookups[key] = make_lookup(target, policy.declared_actions, masks)
        return lookups[key]

    def _learn_any(self, episode: Any, policy: Policy, training: TrainingState | None) -> None:
        if type(episode) is list:
            self._learn_steps(episode, policy, True, None, None, training)
        elif isinstance(episode, (Episode, Episodes)):
            self._learn_recorded(episode, policy, training)
        elif isinstance(episode, Iterable) and not isinstance(episode, str | bytes | Mapping | Set):
            self._learn_steps(list(episode), policy, True, None, None, training)
        else:
            raise TypeError(f"an episode is a sequence of steps, not {type(episode).__name__}")

    def _learn_recorded(
        self, data: Episode | Episodes, policy: Policy, training: TrainingState | None
    ) -> None:
        """Learn from data that may have masks. Outside `train`, it may lack the final ones."""
        final_actions: Any = data.final_legal_actions
        masks, index = data.action_masks, None
        has_masks = masks is not None or (recorded_masks and policy in recorded_masks)
        if has_masks and training is None and self._bootstraps_from_actions():
            index = MaskIndex(data, policy)
            final_actions = index.complete_final_actions()
        if isinstance(data, Episode):
            ending = data.terminated, data.final_state
            self._learn_steps(data.steps, policy, *ending, masks, training, final_actions)
        else:
            self._learn_batch(data, policy, training, final_actions)
        if index is not None:
            index.commit()

    def _bootstraps_from_actions(self) -> bool:
        uses_action_values = not (self._rule.state_values or self._rule.counts_transitions)
        return uses_action_values and self.truncation == "bootstrap"

    def _learn_batch(
        self, episodes: Episodes, policy: Policy, training: TrainingState | None, final_actions: Any
    ) -> None:
        if not episodes.terminated.all():
            if self.truncation == "skip":
                episodes = episodes[episodes.terminated]
                final_actions = None
            elif self.truncation == "bootstrap":
                _check_final_states(episodes)
        if not episodes:
            return
        actions: Labels | None = policy.declared_actions
        target = behaviour = None
        if actions is not None:
            _check_actions(episodes, actions)
        elif training is not None:
            actions = training.actions
        if self.is_off_policy and not episodes.logged:
            try:
                strategy = self._require_behaviour()
            except ValueError as error:
                raise ValueError(f"episode 0, step 0: {error}") from None
            behaviour = _compute_store_probabilities(strategy, episodes, actions, "behaviour")
        if (target_strategy := training.target if training else self.target_strategy) is not None:
            target = _compute_store_probabilities(target_strategy, episodes, actions, "target")
        masks = episodes.action_masks
        store = episodes._store
        self._learn_store(store, policy, target, behaviour, masks, training, final_actions)


class Prediction(Learner):
    """Base class of the learners that estimate V as well as Q. The policy stores both."""

    def value(self, state: Any) -> float:
        """Return V(state) from the policy that this learner last updated, or 0.0 if unknown."""
        return 0.0 if self._last_policy is None else self._last_policy.state_value(state)


def _compute_store_probabilities(
    strategy: Strategy, episodes: Episodes, actions: Labels | None, role: str
) -> FloatArray:
    """Return probabilities by pair, or by step in batch order if `episodes` has action masks."""
    by_step = episodes.action_masks is not None
    compute = compute_step_probabilities if by_step else compute_pair_probabilities
    probabilities = compute(strategy, episodes, actions)
    if role == "behaviour":
        locate = episodes.locate_step if by_step else episodes.locate_pair
        probabilities = parse_probabilities(probabilities, locate, "behaviour's probability")
    return probabilities[episodes._store.compute_batch_order()] if by_step else probabilities


def _check_final_states(episodes: Episodes) -> None:
    if (episode := find_first(~episodes.terminated & (episodes.final_codes < 0))) is not None:
        last_step = episodes.lengths[episode] - 1
        raise ValueError(f"episode {episode}, step {last_step}: {core.NO_FINAL_STATE}")


def _check_actions(episodes: Episodes, actions: Labels) -> None:
    declared = set(actions)
    for code, action in enumerate(episodes.vocabulary.actions):
        if action not in declared:
            pair = int(np.argmax(episodes.vocabulary.pair_action == code))
            raise ValueError(
                f"{episodes.locate_pair(pair)}: the action {action!r} is not one of the policy's "
                f"{list(actions)}"
            )
