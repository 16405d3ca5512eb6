"""The states that the engine has indexed, with their labels and legal actions."""


@cython.final
cdef class StateActionSpace:
    """Either frozen with all its states, or grown one state at a time as a simulator finds them."""

    def __cinit__(self, actions):
        self.states, self.actions, self.revisits = [], tuple(actions), True
        self.action_count = len(self.actions)
        self.legal_buffer, self.state_buffer = Buffer(), Buffer()
        if self.action_count == 0:
            raise ValueError(f"actions must not be empty, got {actions!r}")

    cdef int freeze(self, states, legal) except -1:
        """Set all the states of an empty space. `legal` is [state, action]."""
        self.vocabulary = PairVocabulary.grid(states, self.actions)
        self.states, self.state_count = self.vocabulary.states, len(self.vocabulary.states)
        masks = np.array(legal, bool, order="C").reshape(self.state_count, self.action_count)
        if not (self.state_count and masks.any(axis=1).all()):
            raise ValueError(f"legal must allow an action in each of {self.state_count} states")
        self.has_illegal_actions = not masks.all()
        cdef const uint8_t[::1] flags = masks.ravel().view(np.uint8)
        self.legal = <uint8_t*>memcpy(self.legal_buffer.reserve(len(flags)), &flags[0], len(flags))
        self.state_of = <int32_t*>&self.vocabulary.state_of[0]
        return 0

    cdef Py_ssize_t append_state(self, label, const uint8_t* legal) except -1:
        """Return the new index. This may move `legal` and `state_of`."""
        cdef Py_ssize_t pair, first = self.state_count * self.action_count
        cdef Py_ssize_t pair_count = first + self.action_count
        if self.state_count == MAX_STATES or pair_count > MAX_PAIRS:
            raise ValueError(
                f"a run may visit at most {MAX_STATES:,} states and {MAX_PAIRS:,} state-action "
                f"pairs; state {label!r} would be state number {self.state_count + 1:,}"
            )
        self.legal = <uint8_t*>self.legal_buffer.reserve(pair_count)
        self.state_of = <int32_t*>self.state_buffer.reserve(pair_count * sizeof(int32_t))
        for pair in range(first, pair_count):
            self.legal[pair], self.state_of[pair] = legal[pair - first], self.state_count
            self.has_illegal_actions |= not self.legal[pair]
        (<list>self.states).append(label)
        self.state_count += 1
        return self.state_count - 1

    cdef object copy_masks(self, Py_ssize_t first_state):
        cdef Py_ssize_t width = self.action_count
        flags = (<char*>self.legal)[first_state * width:self.state_count * width]
        return np.frombuffer(flags, bool).reshape(-1, width)

    @property
    def masks(self):
        """The legal actions, [state, action]."""
        return self.copy_masks(0)
