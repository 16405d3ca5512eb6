"""The rows and cells in which a value table stores the states and pairs of a state space."""


@cython.final
@cython.internal
cdef class SpaceMapping:
    cdef StateActionSpace space
    cdef ValueTable table
    cdef Py_ssize_t state_count
    cdef int32_t* cell_of  # by pair of the space; NULL for the identity
    cdef int32_t* row_of  # by state of the space; NULL for the identity
    cdef int32_t* row_of_pair  # NULL unless the space repeats labels
    cdef IndexMapping frozen
    cdef int32_t[::1] action_codes
    cdef Buffer cell_buffer, row_buffer, pair_row_buffer

    def __cinit__(self, StateActionSpace space not None, ValueTable table not None):
        self.space, self.table = space, table

    cdef int extend_states(self) except -1:
        """Add the states that the space has gained. The caller holds the table's lock."""
        if self.space.vocabulary is None:
            map_new_states(self)
        elif self.frozen is None:
            self.frozen = self.table.bind(self.space.vocabulary)
            self.cell_of, self.row_of = self.frozen.cell_of, self.frozen.row_of
        self.state_count = self.space.state_count
        return 0

    cdef inline ActionRow get_action_row(self, Py_ssize_t state) noexcept nogil:
        cdef Py_ssize_t row = map_index(self.row_of, state), width = self.space.action_count
        return ActionRow(row, self.cell_of, state * width, &self.space.legal[state * width], width)


def count_unvisited_pairs(CompiledMDP mdp not None, ValueTable table not None):
    """Count the legal pairs of the reachable states of `mdp` that `table` has not learnt."""
    cdef StateActionSpace space = mdp.space
    cdef IndexMapping mapping
    cdef Py_ssize_t pair, count = 0
    table.lock.enter(True)
    try:
        mapping = table.bind(space.vocabulary)
        for pair in range(space.state_count * space.action_count):
            count += (mdp.reachable[space.state_of[pair]] & space.legal[pair]) and (
                table.view.cells[map_index(mapping.cell_of, pair)].status == UNVISITED
            )
    finally:
        table.lock.leave()
    return count


cdef int map_new_states(SpaceMapping self) except -1:
    cdef ValueTable table = self.table
    cdef Py_ssize_t state, action, row, cell, width = self.space.action_count
    cdef Py_ssize_t count = self.space.state_count
    if self.cell_buffer is None:
        for label in self.space.actions:
            table.check_action(label)
        self.action_codes = np.int32(
            [table.action_labels.add(label) for label in self.space.actions]
        )
        self.cell_buffer, self.row_buffer, self.pair_row_buffer = Buffer(), Buffer(), Buffer()
    cdef int32_t* cell_of = <int32_t*>self.cell_buffer.reserve(count * width * sizeof(int32_t))
    cdef int32_t* row_of = <int32_t*>self.row_buffer.reserve(count * sizeof(int32_t))
    cdef bint is_new, is_identity = self.cell_of == NULL
    if self.space.repeats_labels:
        self.row_of_pair = <int32_t*>self.pair_row_buffer.reserve(count * width * sizeof(int32_t))
    for state in range(self.state_count, count):
        row = table.rows
        row_of[state] = table.add_state(self.space.states[state])
        row, is_new = row_of[state], row_of[state] == row
        table.reserve_pairs(table.pairs.count + width)
        for action in range(width):
            if is_new:  # this avoids building the table's hash index
                cell = table.append_pair(row, self.action_codes[action])
            else:
                cell = table.add_pair(row, self.action_codes[action])
            cell_of[state * width + action] = cell
            is_identity &= row == state and cell == state * width + action
            if self.row_of_pair:
                self.row_of_pair[state * width + action] = row
    if not is_identity:
        self.cell_of, self.row_of = cell_of, row_of
    return 0
