"""The labels of a simulator whose states are tuples of integers."""


@cython.final
cdef class TupleStates:
    """The lazy sequence of the index tuples of an array of `shape`, in row-major order."""

    cdef readonly tuple shape
    cdef int64_t state_count

    def __cinit__(self, shape):
        self.shape = tuple(map(operator.index, shape))
        if min(self.shape, default=0) < 1 or math.prod(self.shape) > INT64_MAX:
            raise ValueError(
                f"shape must hold positive sizes whose product is below 2**63, got {shape!r}"
            )
        self.state_count = math.prod(self.shape)

    def __len__(self):
        return self.state_count

    def __getitem__(self, int64_t key):
        if not 0 <= key < self.state_count:
            raise IndexError(f"key must be from 0 to {self.state_count - 1}, got {key}")
        cdef tuple state = PyTuple_New(len(self.shape))
        cdef uint64_t size, remainder = key
        cdef Py_ssize_t axis
        for axis in reversed(range(len(self.shape))):
            size = self.shape[axis]
            component = <object><int64_t>(remainder % size)
            remainder //= size
            Py_INCREF(component)
            PyTuple_SET_ITEM(state, axis, component)
        return state

    def __reduce__(self):
        return TupleStates, (self.shape,)
