@cython.final
cdef class ScheduleTable:
    cdef object find_state
    cdef Py_ssize_t horizon, column_count, item_size, max_steps
    cdef const uint8_t[::1] entries  # the bytes of the schedule's action indices, [time, column]
    cdef const int32_t[::1] action_map  # by entry: an action of the environment, or -1
    cdef int32_t* columns  # by state of the sampler; -1 if the schedule lacks the state
    cdef Py_ssize_t state_count
    cdef Buffer column_buffer

    cdef Py_ssize_t find_column(self, state) except -2
    cdef int extend_states(self, StateActionSpace space) except -1
    cdef int raise_horizon_error(self) except -1 with gil

    cdef inline Py_ssize_t find_action(
        self, Py_ssize_t column, Py_ssize_t age, const uint8_t* legal
    ) except -2 nogil:
        """Return the action at step `age`, or -1 if there is none or it is not `legal`."""
        if unlikely(age >= self.horizon):
            self.raise_horizon_error()
        if unlikely(column < 0):
            return -1
        cdef Py_ssize_t entry, index = age * self.column_count + column
        if self.item_size == 1:
            entry = (<const int8_t*>&self.entries[0])[index]
        elif self.item_size == 2:
            entry = (<const int16_t*>&self.entries[0])[index]
        else:
            entry = (<const int32_t*>&self.entries[0])[index]
        if unlikely(<size_t>entry >= <size_t>self.action_map.shape[0]):
            return -1
        cdef Py_ssize_t action = self.action_map[entry]
        if unlikely(action < 0 or not legal[action]):
            return -1
        return action
