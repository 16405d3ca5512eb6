"""A strategy's probability of each pair of a state space that may grow."""


@cython.final
cdef class PairProbabilities:
    """`strategy` is an array by pair, a function (states, masks) -> array, or None for zeros."""

    def __cinit__(self, StateActionSpace space not None, strategy):
        self.space, self.strategy, self.buffer = space, strategy, Buffer()
        self.extend_states()

    cdef int extend_states(self) except -1:
        """Add the states that the space has gained. This may move `values`."""
        cdef Py_ssize_t k, first = self.state_count * self.space.action_count
        cdef Py_ssize_t count = self.space.state_count * self.space.action_count - first
        cdef const double[::1] added
        self.values = <double*>self.buffer.reserve((first + count) * sizeof(double))
        if self.strategy is not None and count:
            rows = self.strategy
            if callable(rows):
                rows = rows(
                    self.space.states[self.state_count:], self.space.copy_masks(self.state_count)
                )
            added = np.require(rows, np.float64, ["C", "A"]).reshape(count)
            for k in range(count):
                if not 0 <= added[k] <= 2:
                    raise ValueError(f"the probability of pair {first + k} is {added[k]}")
                self.values[first + k] = added[k]
        self.state_count = self.space.state_count
        return 0
