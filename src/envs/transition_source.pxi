"""The interface that tables and simulators share."""


cdef class EnvStream:
    """A sequence of episodes, one step at a time, with its own random numbers and hidden state."""

    def __cinit__(self):
        self.duration = 1

    cdef Py_ssize_t reset(self, bint exploring_start) except -3 nogil:
        """Start an episode, and return its state's index or NEW_STATE."""
        raise NotImplementedError

    cdef Py_ssize_t step(self, Py_ssize_t action, double* reward) except -3 nogil:
        """Take a legal action, and return the next state's index, TERMINATED or NEW_STATE."""
        raise NotImplementedError

    cdef Py_ssize_t add_state(self) except -1 with gil:
        """Index the current state. No other thread may be using the source meanwhile."""
        raise NotImplementedError


cdef class TransitionSource:
    """An environment that runs without Python."""

    cdef EnvStream open_stream(self, const uint64_t* seed):
        """Create a stream from SEED_WORDS random words."""
        raise NotImplementedError
