"""On-policy updates (Sutton and Barto, Sections 5.1 to 5.4, and equation 6.1)."""

cdef struct Return:
    double value
    double bootstrap_share  # the discount on the bootstrap estimate in `value`; 0 if it has none


cdef Py_ssize_t update_sample_averages(const UpdateContext* context) noexcept nogil:
    """Add each return to the sample mean of its pair, and of its state if V is learnt."""
    cdef int kernel_flags = select_kernel_flags(context)
    if has_bootstrapped_returns(context):
        dispatch_average(context, GENERAL_PATH | BOOTSTRAPPED)
    elif kernel_flags == 0:
        dispatch_average(context, 0)
    elif kernel_flags == SKIPPED_REPEATS:
        dispatch_average(context, SKIPPED_REPEATS)
    elif kernel_flags == COUNTED_REPEATS:
        dispatch_average(context, COUNTED_REPEATS)
    else:
        dispatch_average(context, GENERAL_PATH)
    return context.batch.size


cdef inline void dispatch_average(const UpdateContext* context, int kernel_flags) noexcept nogil:
    if context.config.state_values:
        average_batch(context[0], kernel_flags | STATE_VALUES)
    else:
        average_batch(context[0], kernel_flags)


cdef inline void average_batch(UpdateContext context, int kernel_flags) noexcept nogil:
    cdef Py_ssize_t t, size = context.batch.size, half = size
    cdef Return first = Return(0, 0), second = Return(0, 0)
    # Each return depends on the previous one. The order of additions to local statistics is free,
    # so two halves of the batch are interleaved to hide that latency.
    if context.cells != context.view.cells and size:
        half = find_episode_end(context.batch.steps, size, size // 2)
    for t in range(size - half):
        first = average_step(&context, t, first, kernel_flags)
        second = average_step(&context, half + t, second, kernel_flags)
    for t in range(size - half, half):
        first = average_step(&context, t, first, kernel_flags)


cdef inline Return average_step(
    const UpdateContext* context, Py_ssize_t t, Return g, int kernel_flags
) noexcept nogil:
    """Learn from step `t`, given G_{t+1}, and return G_t."""
    cdef Step step = context.batch.steps[t]
    cdef const StepCoefficients* coefficients = get_coefficients(context.config.coefficients, step)
    cdef Py_ssize_t cell = get_step_cell(context, t, kernel_flags)
    g.value = compute_return(context, step, g.value, kernel_flags & BOOTSTRAPPED)
    if kernel_flags & BOOTSTRAPPED:
        g.bootstrap_share *= coefficients.gamma
        if unlikely(step.flags & TRUNCATED):
            g.bootstrap_share = context.config.gamma
    add_visit(context, &context.cells[cell], g, coefficients.pair_visit, kernel_flags)
    if kernel_flags & STATE_VALUES:
        add_visit(
            context, get_state_stats(context, cell), g, coefficients.state_visit, kernel_flags
        )
    return g


cdef inline void add_visit(
    const UpdateContext* context, ReturnStats* stats, Return g, VisitWeight visit, int kernel_flags
) noexcept nogil:
    add_return(stats, g.value, specialize_visit(visit, kernel_flags))
    if kernel_flags & BOOTSTRAPPED and g.bootstrap_share and visit.count:
        discount_bootstrapped_weight(context, stats, 1 / stats.weight, g.bootstrap_share)


cdef Py_ssize_t update_with_step_size(const UpdateContext* context) except -1 nogil:
    """Move each value toward its return by the step size."""
    cdef StepBatch batch = context.batch
    cdef unsigned int skipped_flags = PAIR_REPEAT if context.config.first_visit else 0
    cdef ReturnStats* stats
    cdef Py_ssize_t t
    cdef double g = 0
    for t in range(batch.size):
        g = compute_return(context, batch.steps[t], g, True)
        if not batch.steps[t].flags & skipped_flags:
            stats = &context.cells[get_step_cell(context, t, GENERAL_PATH)]
            apply_step_size(stats, g, get_step_size(&context.config.step_size, stats.visits + 1))
    return batch.size
