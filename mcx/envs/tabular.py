"""An environment built from the user's transition table."""

from typing import Any, Self

from mcx.envs.base import TableEnv
from mcx.mdp.array_tables import read_arrays
from mcx.mdp.nested_tables import read_table


class TabularEnv(TableEnv):
    """An environment defined by a transition table in Gymnasium's form, which is copied.

    Parameters
    ----------
    P : dict or list
        `P[state][action]` lists (probability, next state, reward, terminated). Each level is a
        list, or a dict with any hashable keys. States may differ in their actions. A state is
        terminal if it has no actions, or if it is absorbing with reward 0.
    start : state, mapping or array_like
        A state, a mapping of states to probabilities, or a probability for each state.

    Raises
    ------
    TypeError
        If a level of `P` is neither a dict nor a list.
    ValueError
        If `start` or an outcome is invalid: probabilities that are negative or do not sum to 1
        within 1e-6, a reward outside ±1e200, or a next state with no entry in `P`.
    """

    def __init__(self, P: Any, start: Any) -> None:
        super().__init__(read_table(P, start).terminate_absorbing_states())

    @classmethod
    def from_arrays(cls, transitions: Any, rewards: Any, start: Any, terminal: Any = ()) -> Self:
        """Build the environment from arrays, with S states and A actions numbered from 0.

        Parameters
        ----------
        transitions : array_like, sparse matrix or list of sparse matrices
            Dense [S, A, S], also when S equals A; sparse [S * A, S], with row s * A + a for state
            s and action a; or a list of one sparse [S, S] matrix for each action. An all-zero row
            is an illegal action, and a state with only such rows is terminal.
        rewards : array_like, sparse matrix or list of sparse matrices
            [S, A], or any form of `transitions`. A reward of -inf makes the action illegal.
        start : state, mapping or array_like
            As for `TabularEnv`.
        terminal : collection of int, or array_like of bool, optional
            States whose entry ends the episode, and whose rows are ignored. Absorbing states with
            reward 0 need not be listed.

        Returns
        -------
        TabularEnv

        Raises
        ------
        TypeError
            If an argument has the wrong element type.
        ValueError
            If a shape, probability or reward is invalid, or rewards of -inf leave a state that is
            not in `terminal` with no action.
        """
        env = cls.__new__(cls)
        table = read_arrays(transitions, rewards, start, terminal)
        TableEnv.__init__(env, table.terminate_absorbing_states())
        return env
