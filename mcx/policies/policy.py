"""The table of action values."""

import os
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from mcx._core.episodes import PairVocabulary, encode_labels, validate_number
from mcx._core.planning import export_table, merge_counts
from mcx._core.values import ValueTable
from mcx.common.labels import normalize_label
from mcx.common.limits import MAX_ACTIONS
from mcx.common.optional_packages import require_package
from mcx.common.types import FloatArray
from mcx.common.validation import check_count, find_first
from mcx.mdp.action_schedule import ActionSchedule
from mcx.mdp.empirical_planning import DEFAULT_MAX_BACKUPS, MaskCounts, Plan, update_values
from mcx.mdp.objectives import Objective
from mcx.policies.snapshot import Counts, Snapshot
lazy from mcx.policies.checkpoint.serialization import read_checkpoint, write_checkpoint
lazy from mcx.policies.network_policy import NetworkPolicy


def parse_actions(actions: int | Iterable[Hashable]) -> tuple[Hashable, ...]:
    """Validate a count or a list of actions, and return the actions."""
    if isinstance(actions, str | bytes):
        raise TypeError(f"actions must be a count or a list of actions, got {actions!r}")
    if not isinstance(actions, Iterable):
        return tuple(range(check_count("actions", actions, maximum=MAX_ACTIONS)))
    labels = tuple(islice(actions, MAX_ACTIONS + 1))
    if not 1 <= len(labels) <= MAX_ACTIONS:
        count = "more" if labels else "none"
        raise ValueError(f"actions must list from 1 to {MAX_ACTIONS:,} actions, got {count}")
    return _check_distinct("action", labels)


def _check_distinct(kind: str, labels: Sequence[Hashable]) -> tuple[Hashable, ...]:
    distinct, codes = encode_labels(labels, f"{kind} {{}}:".format)
    if len(distinct) < len(codes):
        index = int(np.argmax(codes != np.arange(len(codes))))
        raise ValueError(f"{kind}s must be distinct, got {labels[index]!r} twice")
    return tuple(distinct)


class Policy(ValueTable):
    """Action values, with the visits, weights and transition counts that they were learnt from.

    A time-dependent policy also has an action and a value for each step and state, which
    `best_action(state, t)` and `best_value(state, t)` return. Its other values are those of step 0.

    Parameters
    ----------
    actions : int or iterable, optional
        A count or a list of the actions. Declaring them lets `Uniform` and `EpsilonGreedy` compute
        probabilities, and makes any other action an error.

    Raises
    ------
    TypeError, ValueError
        If `actions` is empty, too long, or has a repeated or unhashable action.

    Examples
    --------
    >>> policy = Policy(actions=["stick", "hit"])
    >>> policy.update(20, "stick", 0.4)
    >>> policy.best_action(20), policy.value(20, "hit")
    ('stick', 0.0)
    """

    _normalize_label = staticmethod(normalize_label)
    _check_step = staticmethod(partial(check_count, "t", minimum=0))
    _schedule: ActionSchedule | None
    _objective: Objective | None = None  # for which the values were last planned from the counts
    _mask_counts: MaskCounts = frozendict()  # of logged steps at which some action was illegal

    def __init__(self, actions: int | Iterable[Hashable] | None = None) -> None:
        if actions is not None:
            self._declare(parse_actions(actions))

    @property
    def horizon(self) -> int | None:
        """The number of steps of a time-dependent policy, or None if the policy is stationary."""
        return None if self._schedule is None else self._schedule.horizon

    @classmethod
    def from_table(
        cls,
        states: Sequence[Hashable],
        actions: Sequence[Hashable],
        values: ArrayLike,
        known: ArrayLike = True,
    ) -> Self:
        """Create a policy from an array of values.

        Parameters
        ----------
        states, actions : sequence
            The distinct labels of the rows and the columns.
        values : array_like, shape (len(states), len(actions))
            The action values.
        known : array_like of bool, default True
            Where it is false, the pair is left unlearnt and its value is ignored.

        Returns
        -------
        Policy
            A policy with those values, and no visits.

        Raises
        ------
        ValueError
            If a label repeats, the shape is wrong, or a known value is not finite.
        """
        policy, shape = cls(actions), (len(states), len(actions))
        if not isinstance(states, range):
            _check_distinct("state", states)
        values = np.require(np.asarray(values, np.float64), requirements=["A"])
        if values.shape != shape:
            raise ValueError(f"values must have shape {shape}, got {values.shape}")
        known = np.broadcast_to(np.asarray(known, bool), shape)
        if (pair := find_first(known & ~np.isfinite(values))) is not None:
            row, column = divmod(pair, len(actions))
            raise ValueError(
                f"values must be finite, got values[{row}, {column}]={values[row, column]} "
                f"(state={states[row]!r}, action={actions[column]!r})"
            )
        policy._assign_pairs(PairVocabulary.grid(states, actions), values.ravel(), known.ravel())
        return policy

    def update(self, state: Hashable, action: Hashable, value: float) -> None:
        """Set one value, keeping its visits and its weight against later returns.

        Raises
        ------
        TypeError, ValueError
            If a label is invalid, `value` is not a finite number, or the policy is time-dependent.
        """
        if self._schedule is not None:
            self._require_stationary("update")
        self._assign(state, action, validate_number(value, "value"))

    def merge(self, other: Policy) -> Self:
        """Add the evidence of `other` to this policy, as if it had seen those episodes too.

        The result is exact for averages, importance sampling and transition counts. If the values
        of both policies were planned from their counts for one objective, they are planned again.
        Other values, such as those learnt with a step size, are averaged by their visits.

        Parameters
        ----------
        other : Policy
            It is not changed.

        Returns
        -------
        Policy
            This policy.

        Raises
        ------
        TypeError, ValueError
            If `other` is not a `Policy`, or has an action that this one has not declared; or if
            one of two policies is time-dependent, and the values are not planned again.
        """
        if not isinstance(other, Policy):
            raise TypeError(f"other must be a Policy, got {type(other).__name__}")
        snapshot = other._take_snapshot()
        if not len(self):
            return self._add_snapshot(snapshot)
        objective = self._objective
        is_planned = objective is not None and all(
            each.is_planned_for(objective) for each in (self._take_snapshot(), snapshot)
        )
        if len(other) and not is_planned:
            for policy in (self, other):
                policy._require_stationary("merge, unless both were planned for one objective,")
        self._add_snapshot(snapshot._replace(schedule=self._schedule))
        self._objective = None if len(other) else objective
        if objective is not None and is_planned:
            self._update_values(objective)
        return self

    def states(self) -> list[Hashable]:
        """Return the states in which a value has been learnt."""
        vocabulary, cells, _ = self._export()
        rows = np.unique(vocabulary.pair_state[cells["status"] > 0])
        return [vocabulary.states[row] for row in rows.tolist()]

    def to_dict(self, t: int | None = None) -> dict[Hashable, Hashable]:
        """Return `{state: best_action(state, t)}` for the states that have a learnt value."""
        return {state: self.best_action(state, t) for state in self.states()}

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each learnt pair: state, action, value, visits and standard_error."""
        require_package("pandas", "to_frame", "logs")
        vocabulary, cells, _ = self._export()
        learnt = np.flatnonzero(cells["status"])
        learnt = learnt[np.lexsort((vocabulary.pair_action[learnt], vocabulary.pair_state[learnt]))]
        states = [vocabulary.states[row] for row in vocabulary.pair_state[learnt].tolist()]
        actions = [vocabulary.actions[column] for column in vocabulary.pair_action[learnt].tolist()]
        columns = {
            # Labels of mixed types stay objects; pandas would convert 1 to 1.0 and None to NaN.
            name: pd.Series(labels, dtype=object if len(set(map(type, labels))) > 1 else None)
            for name, labels in (("state", states), ("action", actions))
        }
        return pd.DataFrame(columns).assign(
            value=list(map(self.value, states, actions, strict=False)),
            visits=cells["visits"][learnt].astype(np.int64),
            standard_error=list(map(self.standard_error, states, actions, strict=False)),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint to `path`, which is replaced atomically.

        Raises
        ------
        TypeError
            If a label has a type that checkpoints cannot store. The file is then untouched.
        OSError
            If the file cannot be written.
        """
        write_checkpoint(path, self._take_snapshot())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self | NetworkPolicy:
        """Read the checkpoint at `path`, in format 1, 2 or 3. No code in the file is executed.

        The result is a `NetworkPolicy` if one was saved.

        Raises
        ------
        ValueError
            If the file is damaged, is not a checkpoint, or has a newer format.
        """
        return read_checkpoint(path, lambda snapshot: cls(snapshot.actions)._add_snapshot(snapshot))

    def _take_snapshot(self) -> Snapshot:
        statistics, arrays = export_table(self)
        counts = None if arrays is None else Counts(*arrays, self._objective, self._mask_counts)
        return Snapshot(self.declared_actions, *statistics, counts, self._schedule)

    def _add_snapshot(self, snapshot: Snapshot) -> Self:
        if (counts := snapshot.counts) is not None:
            self._add_counts(snapshot.vocabulary, counts)
            self._objective = counts.objective
        self._merge_stats(snapshot.vocabulary, snapshot.cells, snapshot.state_cells)
        self._schedule = snapshot.schedule
        return self

    def _add_counts(self, vocabulary: PairVocabulary, counts: Counts) -> None:
        transitions = counts.transitions[counts.transitions["count"] != 0]
        merge_counts(self, vocabulary, transitions, *counts[1:4])
        self._mask_counts = Counter(self._mask_counts) + Counter(counts.mask_counts)

    def _update_values(
        self,
        objective: Objective,
        max_backups: float = DEFAULT_MAX_BACKUPS,
        state_values: FloatArray | None = None,
    ) -> Plan:
        """Plan the values from the transition counts."""
        plan = update_values(self, objective, max_backups, self._mask_counts, state_values)
        self._objective = objective
        self._schedule = plan.schedule
        return plan

    def _replace_values(self, other: Policy) -> None:
        """Take the values of `other`, and keep the transition counts."""
        self._clear_values()
        self._merge_stats(*other._export())
        self._objective = other._objective
        self._schedule = other._schedule

    def _check_actions(self, actions: Sequence[Hashable]) -> None:
        """Raise ValueError if an environment's `actions` differ from the policy's."""
        own, offered = list(self._labels()[1]), set(actions)
        if not offered.issuperset(own) or (self.declared_actions and len(own) < len(offered)):
            raise ValueError(
                f"the policy has actions {own}, but the environment has {list(actions)}"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).__new__, (type(self),), (self._take_snapshot(), vars(self))

    def __setstate__(self, state: tuple[Snapshot, dict[str, Any]]) -> None:
        snapshot, attributes = state
        Policy.__init__(self, snapshot.actions)
        self._add_snapshot(snapshot)
        vars(self).update(attributes | vars(self))  # a shallow copy must not share the counts

    def __len__(self) -> int:
        """Return the number of learnt pairs."""
        return self._count_learnt()

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        horizon = "" if self.horizon is None else f", horizon {self.horizon:,}"
        return f"<Policy: {len(self):,} pairs learnt{horizon}>"
