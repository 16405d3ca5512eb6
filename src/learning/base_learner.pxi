"""`learner(episode, policy)`: validate the input, then apply the update atomically."""

NO_FINAL_STATE = (
    "the episode is truncated but has no final_state to bootstrap from; "
    "give one, or choose truncation='terminal' or 'skip'"
)

cdef struct UndoEntry:
    Py_ssize_t cell
    ReturnStats action_value
    ReturnStats state_value


cdef class Learner:
    def __cinit__(self):
        self.rule = UpdateRule()

    @property
    def _rule(self):
        return self.rule

    @_rule.setter
    def _rule(self, UpdateRule rule not None):
        self.rule = rule

    def __call__(self, episode, policy):
        """Update `policy` from one episode or from an `Episodes`.

        Parameters
        ----------
        episode : sequence of steps, Episode or Episodes
            A step is (state, action, reward) or (state, action, reward, probability).
        policy : Policy
            Updated in place. It is unchanged if the call raises.

        Raises
        ------
        TypeError, ValueError
            If a step is invalid. The message gives its index.
        """
        if not isinstance(policy, ValueTable):
            raise TypeError(f"policy must be an mcx.Policy, got {type(policy).__name__}")
        if (<ValueTable>policy)._schedule is not None:
            policy._require_stationary(type(self).__name__)
        if type(episode) is list or type(episode) is tuple:
            learn_episode(self, episode, <ValueTable>policy, True, None, None, None, None)
        else:
            self._learn_any(episode, policy, None)

    def _learn_any(self, episode, policy, training):
        """Convert `episode`, and call `_learn_steps` or `_learn_store`."""
        raise NotImplementedError

    def _make_target_lookup(self, policy, masks, steps, training):
        """Return the function (state, action[, mask]) -> target probability."""
        raise NotImplementedError

    def _make_behaviour_lookup(self, policy, masks):
        """Return the function (state, action[, mask]) -> behaviour probability."""
        raise NotImplementedError

    def _learn_steps(
        self,
        steps,
        ValueTable policy not None,
        bint terminated,
        final_state,
        masks,
        training,
        final_actions=None,
    ):
        steps = steps if type(steps) is list else tuple(steps)
        learn_episode(self, steps, policy, terminated, final_state, masks, training, final_actions)

    def _learn_store(
        self,
        EpisodeStore store not None,
        ValueTable policy not None,
        const double[::1] target,
        const double[::1] behaviour,
        masks,
        training,
        final_actions=None,
    ):
        """`target` and `behaviour` are by pair, or by step in batch order if `masks` is set.

        `final_actions` has the set of legal actions, or None, for each episode's final state.
        """
        cdef UpdateRule rule = self.rule
        cdef UpdateContext context
        if masks is None:
            context.batch = store.batch(target, behaviour)
        else:
            context.batch = store.batch_by_step(target, behaviour)
        if store.size == 0:
            return
        if rule.config.needs_behaviour and context.batch.behaviour.values == NULL:
            raise ValueError("behaviour is None, and store has no probabilities")
        if rule.config.needs_target != (target is not None):
            raise ValueError("target must be given if and only if the rule needs it")
        if rule.config.truncation == BOOTSTRAP and store.lacks_final_state:
            raise ValueError(NO_FINAL_STATE)
        cdef Buffer step_size_cache = Buffer()
        cdef IndexMapping mapping
        policy.lock.enter(True)
        try:
            mapping = policy.bind(store.vocabulary)
            context.batch.cell_of, context.batch.row_of = mapping.cell_of, mapping.row_of
            rule.init_context(&context, policy, step_size_cache)
            if masks is not None and rule.config.maximizes:
                _mask_arrays = bind_masks(&context, policy, masks, store.compute_batch_order())
            if final_actions is not None:
                _final_arrays = bind_final_masks(&context, policy, final_actions, store.lengths)
            apply_atomically(self, rule, &context, len(store.vocabulary), training)
        finally:
            policy.lock.leave()


cdef object bind_masks(UpdateContext* context, ValueTable table, masks, batch_order):
    """Set `context.batch.masks`, and return the arrays that must outlive it."""
    cdef tuple actions = tuple(masks.actions)
    cdef const uint8_t[:, ::1] rows = masks.table.view(np.uint8)
    cdef const int32_t[::1] indices = np.array(masks.indices[batch_order], np.int32)
    cdef const int32_t[::1] column_of = table.map_mask_columns(actions)
    cdef Py_ssize_t t
    if len(indices) != context.batch.size or rows.shape[1] != len(actions):
        raise ValueError(
            f"action_masks must have shape {context.batch.size, len(actions)}, "
            f"got {len(indices), rows.shape[1]}"
        )
    for t in range(len(indices)):
        if not 0 <= indices[t] < len(rows):
            raise ValueError(f"action_masks.indices must be below {len(rows)}, got {indices[t]}")
    context.batch.masks = MaskView(&rows[0, 0], len(actions), &indices[0], True, &column_of[0])
    return rows, indices, column_of


cdef object bind_final_masks(UpdateContext* context, ValueTable table, final_actions, lengths):
    """Set `context.final_masks`, and return the arrays that must outlive it."""
    cdef dict row_of = {}
    cdef tuple labels = tuple(table.action_labels.items)
    episode_rows = [row_of.setdefault(legal, len(row_of)) for legal in final_actions]
    cdef const int32_t[::1] indices = np.array(episode_rows, np.int32).repeat(lengths)
    cdef const int32_t[::1] column_of = np.arange(len(labels), dtype=np.int32)
    cdef const uint8_t[:, ::1] rows = np.array(
        [[legal is None or label in legal for label in labels] for legal in row_of], np.uint8
    )
    context.final_masks = MaskView(&rows[0, 0], len(labels), &indices[0], True, &column_of[0])
    return rows, indices, column_of


cdef int learn_episode(
    Learner learner,
    episode,
    ValueTable table,
    bint terminated,
    final_state,
    masks,
    training,
    final_actions,
) except -1:
    """`episode` is a list or a tuple of steps."""
    cdef UpdateRule rule = learner.rule
    cdef double[WORDS_PER_STEP * MAX_STACK_STEPS] stack
    cdef EpisodeBuffer buffer
    cdef UpdateContext context
    init_episode_buffer(&buffer, episode, stack)
    try:
        parse_numbers(&buffer)
        if buffer.size == 0 or (not terminated and rule.config.truncation == SKIP):
            return 0
        if terminated or rule.config.truncation != BOOTSTRAP:
            final_state = None
        elif final_state is None:
            raise ValueError(f"step {buffer.size - 1}: {NO_FINAL_STATE}")
        if masks is not None and len(masks) != buffer.size:
            raise ValueError(f"action_masks must have {buffer.size} rows, got {len(masks)}")
        if rule.config.needs_behaviour:
            read_strategies(&buffer, learner, rule, episode, table, masks, training)
        table.lock.enter(True)
        try:
            context.batch = build_batch(&buffer, &rule.config, table, final_state)
            rule.init_context(&context, table, None)
            if masks is not None and rule.config.maximizes:
                _mask_arrays = bind_masks(&context, table, masks, slice(None, None, -1))
            if final_actions is not None:
                _final_arrays = bind_final_masks(&context, table, [final_actions], buffer.size)
            apply_atomically(learner, rule, &context, 0, training)
        finally:
            table.lock.leave()
    finally:
        release_episode_buffer(&buffer)
    return 0


cdef int read_strategies(
    EpisodeBuffer* buffer,
    Learner learner,
    UpdateRule rule,
    episode,
    ValueTable table,
    masks,
    training,
) except -1:
    """Store each step's target probability, and its behaviour probability if none was logged."""
    cdef Py_ssize_t t = 0, index
    cdef bint has_target = rule.config.needs_target
    cdef list step_masks = None if masks is None else masks.to_bytes()
    behaviour = target = None
    if has_target and rule.target_table is None:
        target = learner._make_target_lookup(table, masks, episode, training)
    try:
        for t in range(buffer.size):
            index = buffer.size - 1 - t
            if isnan(buffer.behaviour[index]):
                behaviour = behaviour or learner._make_behaviour_lookup(table, masks)
                buffer.behaviour[index] = parse_probability(
                    call_lookup(behaviour, buffer, t, step_masks), "behaviour's probability", False
                )
            buffer.target[index] = read_target_table(rule, buffer, t)
            if has_target and isnan(buffer.target[index]):
                target = target or learner._make_target_lookup(table, masks, episode, training)
                buffer.target[index] = parse_probability(
                    call_lookup(target, buffer, t, step_masks), "target's probability", True
                )
        if target is not None or behaviour is not None:
            for t in range(buffer.size):
                step = <object>buffer.tuples[t]
                if len(episode) != buffer.size or (
                    episode[t] is not step and tuple(episode[t]) != step
                ):
                    raise RuntimeError("a callback changed the episode")
    except Exception as error:
        raise add_error_location(error, f"step {t}")
    return 0


cdef inline double read_target_table(
    UpdateRule rule, const EpisodeBuffer* buffer, Py_ssize_t t
) noexcept:
    """Return the target probability of step `t`, or NaN unless its labels index the table."""
    if rule.target_table is None:
        return NAN
    cdef size_t row = convert_to_index(get_field(buffer, t, STATE))
    cdef size_t column = convert_to_index(get_field(buffer, t, ACTION))
    if row < <size_t>len(rule.target_table) and column < <size_t>rule.target_table.shape[1]:
        return rule.target_table[row, column]
    return NAN


cdef inline Py_ssize_t convert_to_index(PyObject* label) noexcept:
    cdef int overflow
    if not PyLong_CheckExact(<object>label):
        return -1
    return PyLong_AsLongLongAndOverflow(<object>label, &overflow)


cdef inline object call_lookup(lookup, const EpisodeBuffer* buffer, Py_ssize_t t, list step_masks):
    state, action = <object>get_field(buffer, t, STATE), <object>get_field(buffer, t, ACTION)
    if step_masks is None:
        return lookup(state, action)
    with cython.boundscheck(True):
        return lookup(state, action, step_masks[t])


cdef inline int apply_atomically(
    Learner learner, UpdateRule rule, UpdateContext* context, Py_ssize_t pair_count, training
) except -1:
    """`pair_count` is the size of a batch's vocabulary, or 0 for one episode."""
    cdef Py_ssize_t usable_steps
    if training is not None:
        context.config.frozen_target = training.frozen_target
    if rule.config.may_raise:
        usable_steps = run_update_with_rollback(rule, context, pair_count)
    else:
        usable_steps = run_update(rule, context, pair_count > 0)
    learner._usable_steps += usable_steps
    if rule.config.state_values:
        learner._last_policy = <ValueTable>context.table
    return 0


cdef inline Py_ssize_t run_update(
    UpdateRule rule, const UpdateContext* context, bint release_gil
) except -1:
    if not release_gil:
        return rule.apply(context)
    with nogil:
        return rule.apply(context)


cdef Py_ssize_t run_update_with_rollback(
    UpdateRule rule, const UpdateContext* context, Py_ssize_t pair_count
) except -1:
    """Restore the values if a step size function raises or an ordinary estimate overflows."""
    cdef Py_ssize_t k, cell, count = pair_count or context.batch.size
    cdef const int32_t* state_of = context.view.state_of
    cdef UndoEntry* undo_log = <UndoEntry*>PyMem_Malloc(count * sizeof(UndoEntry))
    if undo_log == NULL:
        raise MemoryError
    for k in range(count):
        cell = map_index(context.batch.cell_of, k if pair_count else context.batch.steps[k].pair)
        undo_log[k].cell, undo_log[k].action_value = cell, context.cells[cell]
        if context.state_cells:
            undo_log[k].state_value = context.state_cells[state_of[cell]]
    try:
        return run_update(rule, context, pair_count > 0)
    except BaseException:
        for k in range(count):
            context.cells[undo_log[k].cell] = undo_log[k].action_value
            if context.state_cells:
                context.state_cells[state_of[undo_log[k].cell]] = undo_log[k].state_value
        raise
    finally:
        PyMem_Free(undo_log)
