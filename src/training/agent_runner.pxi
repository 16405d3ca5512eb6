"""An agent's episodes, through an environment's own reset() and step()."""


@cython.final
cdef class AgentRunner(EnvRunner):
    """Selects each action with `agent`, which learns from each step.

    The recorded probability of each action is 1, so the episodes do not suit importance sampling.
    """

    cdef Agent agent
    cdef ValueTable table
    cdef Buffer cell_buffer  # by row * action_count + action; NO_CELL until the action is legal
    cdef Py_ssize_t indexed_rows, row, cell

    def __cinit__(self, adapter, max_steps, seed, Agent agent not None):
        self.agent = agent
        self.table = agent.table
        self.reads_durations = agent.reads_durations
        self.cell_buffer = Buffer()

    def sample_episode(self):
        """Sample one episode without recording it."""
        self.run_episode(None, None)

    cdef int begin_episode(self) except -1:
        self.row = UNKNOWN
        self.agent.begin_episode()
        return 0

    cdef int compute_probabilities(self, state, bytes mask) except -1:
        cdef ActionRow actions
        cdef Py_ssize_t action
        cdef int32_t* cells
        self.table.lock.enter(True)
        try:
            if self.row == UNKNOWN:
                self.row = self.find_or_add_row(state)
            cells = <int32_t*>self.cell_buffer.data + self.row * self.action_count
            actions = ActionRow(self.row, cells, 0, mask, self.action_count)
            self.agent.add_cells(actions, self.actions)
            action = self.agent.select_action(actions, self.epsilon, &self.random.stream)
            memset(&self.probabilities[0], 0, self.action_count * sizeof(double))
            self.probabilities[action], self.cell = 1, cells[action]
        finally:
            self.table.lock.leave()
        return 0

    cdef int observe_step(self, state, Py_ssize_t action, double reward, next_state) except -1:
        self.table.lock.enter(True)
        try:
            self.row = TERMINATED if next_state is None else self.find_or_add_row(next_state)
            self.agent.bind_table()
            if self.reads_durations:
                self.agent.observe_duration(self.cell, self.duration)
            self.agent.observe_step(self.cell, reward, self.row)
        finally:
            self.table.lock.leave()
        return self.agent.requests_restart

    cdef int end_episode(self, final_state) except -1:
        cdef ActionMask mask = ActionMask(NULL, NULL)
        cdef int32_t[::1] column_of
        self.table.lock.enter(True)
        try:
            self.agent.bind_table()
            if self.final_mask is not None and self.final_mask is not self.all_legal:
                column_of = self.table.map_mask_columns(self.actions)
                mask = ActionMask(self.final_mask, &column_of[0])
            return self.agent.end_episode(final_state is not None, mask)
        finally:
            self.table.lock.leave()

    cdef Py_ssize_t find_or_add_row(self, state) except -1:
        cdef Py_ssize_t index, row = self.table.find_row(state)
        if row == UNKNOWN:
            check_label(state)
            row = self.table.add_state(state)
        cdef Py_ssize_t end = (row + 1) * self.action_count
        cdef int32_t* cells = <int32_t*>self.cell_buffer.reserve(end * sizeof(int32_t))
        for index in range(self.indexed_rows * self.action_count, end):
            cells[index] = NO_CELL
        self.indexed_rows = max(self.indexed_rows, row + 1)
        return row
