"""The interface of a behaviour that learns from each step before it selects the next action."""


cdef class Agent:
    """It learns into `table`. The constructor of a subclass takes its own arguments after that."""

    def __cinit__(self, ValueTable table not None, *_, **_options):
        self.table = table

    cdef int bind_table(self) except -1:
        """Called after the table may have grown or changed."""
        raise NotImplementedError

    cdef int add_cells(self, ActionRow actions, tuple labels) except -1:
        """Replace NO_CELL in `actions.cell_of` where the action is legal."""
        cdef int32_t* cells = <int32_t*>actions.cell_of
        cdef Py_ssize_t action
        for action in range(actions.action_count):
            if cells[action] == NO_CELL and actions.legal[action]:
                self.table.check_action(labels[action])
                cells[action] = self.table.add_pair(
                    actions.row, self.table.action_labels.add(labels[action])
                )
        return self.bind_table()

    cdef void begin_episode(self) noexcept nogil:
        """Forget any episode that an error has left unfinished."""

    cdef Py_ssize_t select_action(
        self, ActionRow actions, double epsilon, GeneratorState* stream
    ) except -1 nogil:
        raise NotImplementedError

    cdef int observe_step(self, Py_ssize_t cell, double reward, int32_t next_row) except -1 nogil:
        """`next_row` is TERMINATED if the episode has terminated."""
        raise NotImplementedError

    cdef void observe_duration(self, Py_ssize_t cell, double duration) noexcept nogil:
        """Called before `observe_step`, if `reads_durations`."""

    cdef int end_episode(self, bint truncated, ActionMask final_mask) except -1 nogil:
        raise NotImplementedError
