@cython.final
cdef class StateActionSpace:
    cdef readonly object states  # labels, by state index
    cdef readonly tuple actions
    cdef readonly PairVocabulary vocabulary  # None if the space can grow
    cdef Py_ssize_t state_count, action_count
    cdef uint8_t* legal  # by pair, which is state * action_count + action
    cdef int32_t* state_of  # by pair
    cdef bint has_illegal_actions
    cdef bint revisits  # whether an episode can visit a state twice
    cdef bint repeats_labels  # whether a label may have several indices, one for each mask
    cdef Buffer legal_buffer, state_buffer

    cdef int freeze(self, states, legal) except -1
    cdef Py_ssize_t append_state(self, label, const uint8_t* legal) except -1
    cdef object copy_masks(self, Py_ssize_t first_state)
