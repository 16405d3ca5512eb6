"""Dense indices for the (state, action) pairs that occur."""


@cython.final
cdef class PairIndex:
    """Pairs in order of insertion, with a hash table that is updated lazily."""

    def __cinit__(self):
        self.state_buffer, self.action_buffer = Buffer(), Buffer()

    cdef Py_ssize_t append(self, Py_ssize_t state, Py_ssize_t action) except -1:
        self.reserve(self.count + 1)
        self.state_of[self.count], self.action_of[self.count] = state, action
        self.count += 1
        return self.count - 1

    cdef int reserve(self, Py_ssize_t count) except -1:
        if count > MAX_PAIRS:
            raise ValueError(f"mcx holds at most {MAX_PAIRS:,} pairs of state and action")
        self.state_of = <int32_t*>self.state_buffer.reserve(count * sizeof(int32_t))
        self.action_of = <int32_t*>self.action_buffer.reserve(count * sizeof(int32_t))
        return 0

    cdef int update_hash_index(self) except -1:
        cdef int bits = max(self.slot_bits, 6), action_bits = self.action_bits
        cdef Py_ssize_t pair
        cdef Buffer buffer
        while 3 * self.count > <Py_ssize_t>1 << bits:
            bits += 1
        for pair in range(self.indexed_count, self.count):
            while self.action_of[pair] >> action_bits:
                action_bits += 1
        if bits > self.slot_bits or action_bits > self.action_bits:
            buffer = Buffer()
            buffer.reserve(sizeof(int32_t) << bits)
            self.slot_buffer, self.slot_bits, self.indexed_count = buffer, bits, 0
            self.action_bits = action_bits
        for pair in range(self.indexed_count, self.count):
            self.find_slot(self.state_of[pair], self.action_of[pair])[0] = pair + 1
        self.indexed_count = self.count
        return 0


def copy_indices(name, values, Py_ssize_t low, Py_ssize_t high):
    """Return an immutable int32 copy of `values`, which must be integers in [low, high)."""
    values = np.asarray(values)
    if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
        raise TypeError(
            f"{name} must be a flat array of whole numbers, got {values.dtype}{list(values.shape)}"
        )
    copy = np.frombuffer(values.astype(np.int32, copy=False).tobytes(), np.int32)
    if values.size and not low <= values.min() <= values.max() < min(high, 2**31):
        raise ValueError(
            f"{name} must lie between {low} and {high - 1}, got {values.min()} to {values.max()}"
        )
    return copy


@cython.final
cdef class PairVocabulary:
    """The distinct states and actions of a batch or an environment, and the pairs of them."""

    def __cinit__(self, states, actions, pair_state, pair_action):
        if max(len(states), len(actions)) > MAX_STATES:
            raise ValueError(f"mcx holds at most {MAX_STATES:,} states or actions")
        self.states, self.actions = tuple(states), tuple(actions)
        self.state_of = copy_indices("pair_state", pair_state, 0, len(self.states))
        self.action_of = copy_indices("pair_action", pair_action, 0, len(self.actions))
        if len(self.state_of) != len(self.action_of):
            raise ValueError(
                "pair_state and pair_action must have the same length, "
                f"got {len(self.state_of)} and {len(self.action_of)}"
            )

    @staticmethod
    def grid(states, actions):
        """Return the vocabulary of all pairs, indexed by state * len(actions) + action."""
        if len(states) * len(actions) > MAX_PAIRS:
            raise ValueError(f"mcx holds at most {MAX_PAIRS:,} pairs of state and action")
        pairs = np.indices((len(states), len(actions)), np.int32).reshape(2, -1)
        return PairVocabulary(states, actions, *pairs)

    @property
    def pair_state(self):
        return self.state_of.base

    @property
    def pair_action(self):
        return self.action_of.base

    def __len__(self):
        return len(self.state_of)

    def __reduce__(self):
        return PairVocabulary, (self.states, self.actions, self.pair_state, self.pair_action)
