cdef struct ActionRow:  # the actions of one visit to a state
    Py_ssize_t row
    const int32_t* cell_of  # action a has the cell map_index(cell_of, first_pair + a)
    Py_ssize_t first_pair
    const uint8_t* legal
    Py_ssize_t action_count


cdef inline Py_ssize_t select_best_action(
    ActionRow actions, const double* values, Py_ssize_t preferred, GeneratorState* stream
) noexcept nogil:
    """Break a tie for `preferred`, or else uniformly. With `values` NULL, all actions tie."""
    cdef Py_ssize_t action, best = 0, tie_count = 0
    cdef double value = 0, highest = -INFINITY
    for action in range(actions.action_count):
        if not actions.legal[action]:
            continue
        if values:
            value = values[map_index(actions.cell_of, actions.first_pair + action)]
        if value > highest or tie_count == 0:
            best, highest, tie_count = action, value, 1
        elif value == highest and best != preferred:
            tie_count += 1
            if action == preferred or draw_uniform(stream) * tie_count < 1:
                best = action
    return best


cdef class Agent:
    cdef readonly ValueTable table
    cdef public bint reads_durations
    cdef bint requests_restart  # the runner truncates the episode after the step that sets it

    # All of these need the table's lock.
    cdef int bind_table(self) except -1
    cdef int add_cells(self, ActionRow actions, tuple labels) except -1
    cdef void begin_episode(self) noexcept nogil
    cdef Py_ssize_t select_action(
        self, ActionRow actions, double epsilon, GeneratorState* stream
    ) except -1 nogil
    cdef int observe_step(self, Py_ssize_t cell, double reward, int32_t next_row) except -1 nogil
    cdef void observe_duration(self, Py_ssize_t cell, double duration) noexcept nogil
    cdef int end_episode(self, bint truncated, ActionMask final_mask) except -1 nogil
