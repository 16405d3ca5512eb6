"""A finite environment as arrays: the input of the native engine and of the exact solver."""

from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from mcx._core.episodes import encode_labels
from mcx._core.planning import SparseRows
from mcx.common.graph import compute_offsets, find_reachable, find_recurrent_classes, has_cycle
from mcx.common.limits import MAX_REWARD, TRANSITION_SUM_TOLERANCE
from mcx.common.types import BoolArray, FloatArray
from mcx.common.validation import find_first
from mcx.mdp.sparse_mdp import TERMINATED, SparseMDP, round_cancelled_sums

type Outcome = tuple[float, Any, float, bool]  # probability, next state, reward, terminated


@dataclass(frozen=True, eq=False)
class FiniteMDP(SparseMDP):
    """An environment's MDP, with its labels. State s and action a are the pair s * A + a.

    The agent observes `observations[observation_of[s]]`; several states may share an observation.
    A legal pair has at least one outcome, and its probabilities are positive and sum to 1. An
    illegal pair is still available if it has outcomes, since a strategy may ignore the mask.
    """

    observations: Sequence[Hashable]
    actions: Sequence[Hashable]
    observation_of: NDArray[np.int32]  # [state]
    legal: BoolArray  # [observation, action]; every observation has a legal action
    exploring_start: FloatArray  # [state]: uniform over the reachable, non-terminal states
    reward: FloatArray  # [outcome]
    revisits: bool  # whether an observation can occur twice in one episode


@dataclass(frozen=True, eq=False)
class TransitionTable:
    """The outcomes as an environment states them, sorted by `pair`.

    Unlike a FiniteMDP, it keeps the next state of a terminating outcome, which step() returns.
    A state without outcomes is terminal.
    """

    states: Sequence[Hashable]
    actions: Sequence[Hashable]
    start: FloatArray  # [state]
    pair: NDArray[np.int64]  # state * len(actions) + action
    probability: FloatArray
    next_state: NDArray[np.int32]
    reward: FloatArray
    terminated: BoolArray

    def normalize_outcomes(self) -> Self:
        """Validate the table, and return a copy whose probabilities are positive and sum to 1.

        Each pair of a terminal state gets one outcome, which terminates with reward 0.
        """
        action_count = len(self.actions)
        if (index := find_first(~(self.probability >= 0))) is not None:
            self._raise_outcome_error(index, f"{self.probability[index]} is not a probability")
        if (index := find_first(~(np.abs(self.reward) <= MAX_REWARD))) is not None:
            reason = f"a reward must be a number within ±{MAX_REWARD}, not {self.reward[index]}"
            self._raise_outcome_error(index, reason)
        sums = np.bincount(self.pair, self.probability)[self.pair]
        if (index := find_first(np.abs(sums - 1) > TRANSITION_SUM_TOLERANCE)) is not None:
            self._raise_outcome_error(index, f"the probabilities sum to {sums[index]:.10g}, not 1")

        terminal = np.bincount(self.pair // action_count, minlength=len(self.states)) == 0
        terminal_pairs = np.flatnonzero(terminal.repeat(action_count))
        kept = slice(None) if self.probability.all() else self.probability > 0
        positions = np.searchsorted(self.pair[kept], terminal_pairs)

        def complete_column(column: NDArray[Any], fill_value: Any) -> NDArray[Any]:
            return np.insert(column[kept], positions, fill_value)

        return replace(
            self,
            start=self._normalize_start(),
            pair=complete_column(self.pair, terminal_pairs),
            probability=complete_column(self.probability / sums, 1.0),
            next_state=complete_column(self.next_state, terminal_pairs // action_count),
            reward=complete_column(self.reward, 0.0),
            terminated=complete_column(self.terminated | terminal[self.next_state], True),
        )

    def terminate_absorbing_states(self) -> Self:
        """Return a copy of a normalised table in which entering an absorbing state terminates.

        A state is absorbing if it recurs for ever with reward 0, whatever the actions. A table
        with no other states has no end to mark, and is returned as it is.
        """
        sources, state_count = self.pair // len(self.actions), len(self.states)
        active = np.zeros(state_count, np.bool_)
        active[sources[self.terminated | (self.reward != 0)]] = True
        active = find_reachable(self.next_state, sources, active)
        if active.all():
            return self
        absorbing = find_recurrent_classes(sources, self.next_state, active) >= 0
        if absorbing.all():
            return self
        return replace(self, terminated=self.terminated | absorbing[self.next_state])

    def to_model(
        self, legal: BoolArray | None = None, observe: Callable[[Any], Hashable] | None = None
    ) -> FiniteMDP:
        """Return the FiniteMDP of a normalised table.

        `legal[state, action]` can exclude pairs that have outcomes. `observe(state)` is the
        agent's observation, by default the state.
        """
        offsets = compute_offsets(self.pair, len(self.states) * len(self.actions))
        available = np.diff(offsets).reshape(len(self.states), -1) > 0
        observations, observation_of, legal = self._encode_observations(
            available if legal is None else available & legal, observe
        )
        state_offsets = np.arange(0, len(offsets), len(self.actions), dtype=np.int64)
        sources = np.arange(len(self.states), dtype=np.int32).repeat(
            np.diff(offsets[state_offsets])
        )
        next_state = np.where(self.terminated, np.int32(TERMINATED), self.next_state)
        reachable = find_reachable(sources, next_state, self.start > 0)
        # Unreachable states and TERMINATED map to -1, which has_cycle ignores.
        nodes = np.append(np.where(reachable, observation_of, np.int32(-1)), np.int32(-1))
        arrays = state_offsets, offsets, next_state, self.probability
        pair_reward, magnitude, termination = SparseRows(*arrays).summarize_pairs(self.reward)
        pair_reward = round_cancelled_sums(pair_reward, magnitude)
        return FiniteMDP(
            *arrays,
            pair_reward=np.where(available.ravel(), pair_reward, -np.inf),
            termination=termination.copy(),
            observations=observations,
            actions=self.actions,
            observation_of=observation_of,
            legal=legal,
            start=self.start,
            exploring_start=reachable / reachable.sum(),
            reward=self.reward,
            revisits=has_cycle(nodes[sources], nodes[next_state], len(observations)),
        )

    def _encode_observations(
        self, legal: BoolArray, observe: Callable[[Any], Hashable] | None
    ) -> tuple[Sequence[Hashable], NDArray[np.int32], BoolArray]:
        if (state := find_first(~legal.any(axis=1))) is not None:
            raise ValueError(f"state {self.states[state]!r} has no legal action")
        if observe is None:
            return self.states, np.arange(len(self.states), dtype=np.int32), legal
        observations, observation_of = encode_labels([*map(observe, self.states)])
        observed_legal = legal[np.unique(observation_of, return_index=True)[1]]
        if (state := find_first((observed_legal[observation_of] != legal).any(axis=1))) is not None:
            raise ValueError(
                f"state {self.states[state]!r} shares an observation with a state that has "
                "different legal actions"
            )
        return tuple(observations), observation_of, observed_legal

    def _normalize_start(self) -> FloatArray:
        if (state := find_first(~(self.start >= 0))) is not None:
            raise ValueError(
                f"start, state {self.states[state]!r}: {self.start[state]} is not a probability"
            )
        total = float(self.start.sum())
        if abs(total - 1) > TRANSITION_SUM_TOLERANCE:
            raise ValueError(f"the start probabilities sum to {total:.10g}, not 1")
        return self.start / total

    def _raise_outcome_error(self, outcome: int, reason: str) -> NoReturn:
        state, action = divmod(int(self.pair[outcome]), len(self.actions))
        raise ValueError(f"state {self.states[state]!r}, action {self.actions[action]!r}: {reason}")


def collect_transitions(
    states: Sequence[Hashable],
    actions: Sequence[Hashable],
    start: FloatArray,
    list_outcomes: Callable[[Any, Any], Iterable[Outcome]],
    get_state_index: Callable[[Outcome], int],
) -> TransitionTable:
    """Collect the outcomes of every pair into a normalised table.

    `get_state_index(outcome)` returns the index of the next state, and may append that state to
    `states`. Appended states have start probability 0.
    """
    pairs, next_states, terminations = array("q"), array("i"), array("b")
    probabilities, rewards = array("d"), array("d")
    for state_index, state in enumerate(states):
        for pair, action in enumerate(actions, state_index * len(actions)):
            for outcome in list_outcomes(state, action):
                try:
                    probability, _, reward, terminated = outcome
                    if isinstance(reward, np.complexfloating):
                        raise TypeError  # NumPy would drop the imaginary part
                    probabilities.append(probability)
                    rewards.append(reward)
                    terminations.append((False, True).index(terminated))
                    next_states.append(get_state_index(outcome))
                except KeyError:
                    raise ValueError(
                        f"state {state!r}, action {action!r}: the next state {outcome[1]!r} is "
                        "outside the table (a terminal state needs an entry too, such as {})"
                    ) from None
                except TypeError, ValueError, OverflowError:
                    raise ValueError(
                        f"state {state!r}, action {action!r}: an outcome must be (probability, "
                        "next state, reward, terminated), as a number, a hashable value, a number "
                        f"and a bool, not {outcome!r}"
                    ) from None
                pairs.append(pair)
    return TransitionTable(
        states,
        actions,
        np.pad(start, (0, len(states) - len(start))),
        np.asarray(pairs, np.int64),
        np.asarray(probabilities),
        np.asarray(next_states, np.int32),
        np.asarray(rewards),
        np.asarray(terminations, np.bool_),
    ).normalize_outcomes()


def build_model(
    start: Mapping[Any, float],
    list_outcomes: Callable[[Any, Any], Iterable[Outcome]],
    actions: Sequence[Hashable],
    observe: Callable[[Any], Hashable] | None = None,
) -> FiniteMDP:
    """Build the model of every state reachable from `start`, which maps states to probabilities.

    `list_outcomes(state, action)` yields (probability, next state, reward, terminated), or nothing
    if the action is illegal. `observe(state)` is the agent's observation, by default the state.
    """
    states = [state for state, probability in start.items() if probability != 0]
    indices = {state: index for index, state in enumerate(states)}

    def register_state(outcome: Outcome) -> int:
        probability, state, _, terminated = outcome
        if probability == 0 or terminated:
            return 0  # a FiniteMDP stores no next state for these outcomes
        if state not in indices:
            indices[state] = len(states)
            states.append(state)
        return indices[state]

    probabilities = np.array([start[state] for state in states], np.float64)
    table = collect_transitions(states, actions, probabilities, list_outcomes, register_state)
    return replace(table, states=tuple(states)).to_model(observe=observe)
