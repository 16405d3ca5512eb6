@cython.final
cdef class PairIndex:
    cdef Py_ssize_t count
    cdef int32_t* state_of
    cdef int32_t* action_of
    cdef Buffer state_buffer, action_buffer, slot_buffer
    cdef Py_ssize_t indexed_count  # the hash table holds this many of the pairs
    cdef int slot_bits, action_bits

    cdef Py_ssize_t append(self, Py_ssize_t state, Py_ssize_t action) except -1
    cdef int reserve(self, Py_ssize_t count) except -1
    cdef int update_hash_index(self) except -1

    cdef inline Py_ssize_t find(self, Py_ssize_t state, Py_ssize_t action) except -2:
        if self.indexed_count < self.count:
            self.update_hash_index()
        return self.find_slot(state, action)[0] - 1 if self.count else UNKNOWN

    cdef inline int32_t* find_slot(self, Py_ssize_t state, Py_ssize_t action) noexcept:
        """Return the slot that holds the pair's index plus 1, or the empty slot for it."""
        cdef int32_t* slots = <int32_t*>self.slot_buffer.data
        cdef uint64_t k = hash_key((<uint64_t>state << self.action_bits) + action, self.slot_bits)
        while slots[k] and (
            self.state_of[slots[k] - 1] != state or self.action_of[slots[k] - 1] != action
        ):
            k = (k + 1) & ((<uint64_t>1 << self.slot_bits) - 1)
        return &slots[k]


@cython.final
cdef class PairVocabulary:
    cdef readonly tuple states, actions
    cdef const int32_t[::1] state_of, action_of
