"""On-policy updates (Sutton and Barto, Sections 5.1 to 5.4, and equation 6.1)."""

cdef struct Return:
    double value
    double bootstrap_share  # the discount on the bootstrap estimate in `value`; 0 if it has none


cdef class SampleAverageRule(UpdateRule):
    """Adds each return to the sample mean of its pair, and of its state if V is learnt."""

    def __cinit__(self):
        self.config.is_mergeable = True
        self.config.reads_repeats = True  # a counted repeat invalidates the standard error

    cdef Py_ssize_t apply(self, const UpdateContext* context) except -1 nogil:
        if context.batch.target.values:
            # After an exploring start, V needs the first step's importance ratio. All other ratios
            # are 1, so Q remains a plain average.
            return predict_off_policy(context)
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
    g.value = compute_return(context, t, step, g.value, kernel_flags & BOOTSTRAPPED)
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


cdef class StepSizeRule(UpdateRule):
    """Moves each value toward its return by the step size."""

    cdef Py_ssize_t apply(self, const UpdateContext* context) except -1 nogil:
        cdef StepBatch batch = context.batch
        cdef unsigned int skipped_flags = PAIR_REPEAT if context.config.first_visit else 0
        cdef Py_ssize_t t
        cdef double g = 0
        for t in range(batch.size):
            g = compute_return(context, t, batch.steps[t], g, True)
            if not batch.steps[t].flags & skipped_flags:
                move_value(context, get_step_cell(context, t, GENERAL_PATH), g)
        return batch.size
