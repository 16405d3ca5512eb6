"""Sarsa and Q-learning (Sutton and Barto, Sections 6.4 and 6.5), which update in step order."""


cdef class TemporalDifferenceRule(UpdateRule):
    """Q-learning if `maximizes`, and otherwise Sarsa."""

    def __cinit__(self, *_, bint maximizes, **_parameters):
        self.config.maximizes = maximizes

    cdef Py_ssize_t apply(self, const UpdateContext* context) except -1 nogil:
        if self.config.maximizes:
            return update_in_step_order(context[0], True)
        return update_in_step_order(context[0], False)


cdef inline Py_ssize_t update_in_step_order(UpdateContext context, bint maximizes) except -1 nogil:
    cdef const Step* steps = context.batch.steps
    cdef Py_ssize_t t, cell, next_cell, last_step, episode = 0, end = 0
    cdef double next_value
    while end < context.batch.size:
        last_step = end
        end = skip_to_end(&context.batch, &episode, last_step)
        cell = map_index(context.batch.cell_of, steps[end - 1].pair)
        for t in reversed(range(last_step + 1, end)):
            # The hardware does not predict the jump to the next episode.
            prefetch(&steps[min(t + end - last_step, context.batch.size - 1)])
            next_cell = map_index(context.batch.cell_of, steps[t - 1].pair)
            if maximizes:
                next_value = compute_max_value(&context, t - 1, next_cell)
            else:
                next_value = get_mean(&context.cells[next_cell])
            move_value(&context, cell, steps[t].reward + context.config.gamma * next_value)
            cell = next_cell
        move_value(&context, cell, compute_return(&context, last_step, steps[last_step], 0, True))
    return context.batch.size


cdef inline double compute_max_value(
    const UpdateContext* context, Py_ssize_t t, Py_ssize_t cell
) noexcept nogil:
    """Return the maximum of Q over the legal actions of step `t`, whose pair is `cell`.

    An action that was never tried has the value 0, if a mask or the table declares it.
    """
    cdef ActionMask mask = get_step_mask(&context.batch, t)
    cdef GreedyChoice best = find_best_legal_action(
        &context.view, context.view.state_of[cell], mask
    )
    cdef Py_ssize_t column, legal_count = 0 if mask.flags else context.declared_action_count
    for column in range(context.batch.masks.column_count):
        legal_count += mask.flags[column]
    if best.learnt_count < max(legal_count, 1):
        return max(best.value, 0.0)
    return best.value


@cython.final
cdef class TemporalDifferenceAgent(Agent):
    """Selects epsilon-greedy actions, and applies the rule of `learner` after every step."""

    cdef Learner learner
    cdef UpdateRule rule
    cdef UpdateContext context
    cdef Buffer step_size_cache, value_buffer
    cdef Step pending  # the latest step, until the next state's value is known
    cdef bint has_pending_step

    def __cinit__(self, table, Learner learner not None):
        self.learner = learner
        self.value_buffer = Buffer()
        self.context.batch = make_step_batch(NULL, 0)

    cdef int bind_table(self) except -1:
        if self.rule is not self.learner.rule:
            self.rule = self.learner.rule
            self.step_size_cache = Buffer()
        return self.rule.init_context(&self.context, self.table, self.step_size_cache)

    cdef void begin_episode(self) noexcept nogil:
        self.has_pending_step = False

    cdef Py_ssize_t select_action(
        self, ActionRow actions, double epsilon, GeneratorState* stream
    ) except -1 nogil:
        """Q-learning updates the previous step before it selects an action, and Sarsa after."""
        cdef double* values = <double*>self.value_buffer.reserve(
            actions.action_count * sizeof(double)
        )
        cdef double best_value = self.read_values(actions, values)
        if self.context.config.maximizes and self.has_pending_step:
            self.update_pending_step(best_value)
            if self.context.view.state_of[self.pending.pair] == actions.row:
                self.read_values(actions, values)
        cdef bint explores = draw_uniform(stream) < epsilon
        actions.cell_of, actions.first_pair = NULL, 0  # `values` is by action
        cdef Py_ssize_t action = select_best_action(
            actions, NULL if explores else values, -1, stream
        )
        if self.has_pending_step:
            self.update_pending_step(values[action])
        return action

    cdef int observe_step(self, Py_ssize_t cell, double reward, int32_t next_row) except -1 nogil:
        self.pending = Step(reward, cell, <uint32_t>max(next_row, 0) << FLAG_BITS)
        self.has_pending_step = True
        return 0

    cdef int end_episode(self, bint truncated, ActionMask final_mask) except -1 nogil:
        # With a column count of 0, every final state has this mask.
        self.context.final_masks = MaskView(final_mask.flags, 0, NULL, False, final_mask.column_of)
        self.pending.flags |= EPISODE_END | TRUNCATED * truncated
        return self.update_pending_step(0)

    cdef inline double read_values(self, ActionRow actions, double* values) noexcept nogil:
        """Write the value of each legal action, and return the highest."""
        cdef Py_ssize_t action, cell
        cdef double best_value = -INFINITY
        for action in range(actions.action_count):
            if actions.legal[action]:
                cell = map_index(actions.cell_of, actions.first_pair + action)
                values[action] = get_mean(&self.context.cells[cell])
                best_value = max(best_value, values[action])
        return best_value

    cdef inline int update_pending_step(self, double next_value) except -1 nogil:
        cdef double target = compute_return(&self.context, 0, self.pending, next_value, True)
        self.has_pending_step = False
        move_value(&self.context, self.pending.pair, target)
        return 0
