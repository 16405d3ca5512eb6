"""The description of a simulator in machine code: a transition source with no table."""

from collections.abc import Callable, Hashable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NoReturn, Self

from mcx.common.limits import MAX_REWARD
from mcx.common.types import Labels
from mcx.mdp.state_layout import FIELD_BYTES, StateLayout, count_doubles

FAILED = -(2**63)  # the result by which `reset` and `step` report a failure

type FunctionName = Literal["reset", "step", "is_legal"]
type SimulatorCall = tuple[FunctionName, int | None, int | None]  # function, state, action


@dataclass(frozen=True, eq=False)
class CompiledSimulator:
    """The C functions declared in src/envs/simulator_abi.pxd, with their labels and memory.

    Attributes
    ----------
    reset, step, is_legal : int
        Function addresses. `is_legal` is 0 if every action is always legal.
    memory_bytes : int
        Size of the memory of each stream of episodes.
    observations : sequence
        The label of each state key. It may be lazy and too long to iterate over.
    actions : sequence
        The label of each action index.
    owner : object
        Keeps the machine code alive.
    initial_memory : bytes
        Copied over the start of each stream's zeroed memory.
    legality_uses_memory : bool
        Whether the action mask of a state may differ between visits.
    has_durations : bool
        Whether a step may have a duration other than 1.
    enumerate_states : bool
        Whether the engine registers every key up front, so that a state's index is its key.
    revisits : bool
        False if no episode can visit a state twice.
    rollout_type : callable, optional
        Factory of a specialised `Rollout`.
    rebuild : callable, optional
        Picklable function that creates the simulator again in another process.
    layout : StateLayout, optional
        The states as rows of numbers, which networks need. If it has no `shape`, the only key is 0,
        and the functions keep the state in the record that begins with their memory.
    get_exception : callable, optional
        Returns the exception that caused a failed call, or None if none was recorded.
    """

    reset: int
    step: int
    is_legal: int = 0
    _: KW_ONLY
    memory_bytes: int
    observations: Labels
    actions: Labels
    owner: object = None
    initial_memory: bytes = b""
    legality_uses_memory: bool = False
    has_durations: bool = False
    enumerate_states: bool = False
    revisits: bool = True
    rollout_type: Callable[..., Any] | None = None
    rebuild: Callable[[], CompiledSimulator] | None = None
    layout: StateLayout | None = None
    get_exception: Callable[[SimulatorCall], BaseException | None] | None = None

    @property
    def has_declared_states(self) -> bool:
        return self.layout is None or self.layout.shape is not None

    @property
    def record_bytes(self) -> int:
        """The size of the memory, padded to whole doubles, and of the fields after it."""
        field_count = len(self.layout.field_types) if self.layout else 0
        return FIELD_BYTES * (count_doubles(self.memory_bytes) + field_count)

    def read_observation(self, key: int, record: bytearray) -> Hashable:
        """Return the label of a stream's current state."""
        if self.layout is None or self.has_declared_states:
            return self.observations[key]
        return self.layout.to_label(memoryview(record).cast("d")[-len(self.layout.field_types) :])

    def raise_error(
        self,
        function: FunctionName,
        state: int | None,
        action: int | None,
        result: int,
        reward: float = 0.0,
        duration: float = 1.0,
        *,
        label: Hashable = None,
    ) -> NoReturn:
        """Raise the error for a call that failed or returned an invalid result.

        Parameters
        ----------
        function : {"reset", "step", "is_legal"}
            The function that was called.
        state, action : int or None
            The state key and action index of the call. None for "reset".
        result : int
            The returned value. For "is_legal", 0 means that no action is legal in `state`.
        reward, duration : float
            The values that "step" wrote.
        label : hashable, optional
            The state, by default `observations[state]`.

        Raises
        ------
        RuntimeError
            If the function reported a failure or raised an exception.
        ValueError
            If the state, reward or duration is out of range, or no action is legal.
        """
        if label is None and state is not None:
            label = self.observations[state]
        if function == "is_legal" and result == 0:
            raise ValueError(
                f"the simulator has no legal action in state {label!r}: "
                "is_legal must allow at least one action in every state that is not terminal"
            )
        arguments = "" if action is None else f"state={label!r}, action={self.actions[action]!r}"
        call = f"the simulator's {function}({arguments})"
        if result == FAILED or function == "is_legal":
            cause = self.get_exception((function, state, action)) if self.get_exception else None
            if isinstance(cause, InvalidStateError):
                raise ValueError(f"{call} returned {cause}")
            if cause is None:
                raise RuntimeError(f"{call} reported a failure by returning {result}")
            raise RuntimeError(f"{call} raised {type(cause).__name__}: {cause}") from cause
        if function == "step" and not abs(reward) <= MAX_REWARD:
            raise ValueError(
                f"{call} returned reward={reward}, "
                f"which must be finite and at most {MAX_REWARD:g} in magnitude"
            )
        if function == "step" and not 0 <= duration <= MAX_REWARD:
            raise ValueError(
                f"{call} returned duration={duration}, "
                f"which must be finite, not negative and at most {MAX_REWARD:g}"
            )
        raise ValueError(
            f"{call} returned state {result}, outside 0 to {len(self.observations) - 1}"
        )

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if self.rebuild is None:
            raise TypeError(
                "a simulator made from C function pointers cannot be pickled, because an address "
                "is valid in one process only: pass a function that creates the simulator instead"
            )
        return self.rebuild, ()


class InvalidStateError(Exception):
    """Raised in compiled code, with the arguments (state, the reason why it is invalid)."""

    def __str__(self) -> str:
        return "state {}, {}".format(*self.args)
