"""The actions of a time-dependent policy, read in place from its ActionSchedule."""


@cython.final
cdef class ScheduleTable:
    """`actions` are those of the environment. `max_steps` is for the error message."""

    def __cinit__(self, schedule, actions, Py_ssize_t max_steps):
        indices = np.require(schedule.action_indices, requirements=["C", "A"])
        if indices.dtype not in (np.int8, np.int16, np.int32):
            raise TypeError(f"action_indices must have at most 32 bits, got {indices.dtype}")
        self.horizon, self.column_count = indices.shape
        self.item_size = indices.itemsize
        self.entries = indices.ravel().view(np.uint8)
        index_of = {action: index for index, action in enumerate(actions)}
        self.action_map = np.array([index_of.get(each, -1) for each in schedule.actions], np.int32)
        self.find_state = schedule.find_state
        self.max_steps = max_steps
        self.column_buffer = Buffer()

    cdef Py_ssize_t find_column(self, state) except -2:
        column = self.find_state(state)
        return column if column is not None and 0 <= column < self.column_count else -1

    cdef int extend_states(self, StateActionSpace space) except -1:
        self.columns = <int32_t*>self.column_buffer.reserve(space.state_count * sizeof(int32_t))
        while self.state_count < space.state_count:
            self.columns[self.state_count] = self.find_column(space.states[self.state_count])
            self.state_count += 1
        return 0

    cdef int raise_horizon_error(self) except -1 with gil:
        raise ValueError(
            f"an episode has reached step {self.horizon:,} of at most {self.max_steps:,}, but the "
            f"time-dependent policy has horizon={self.horizon:,}: pass max_steps={self.horizon}"
        )
