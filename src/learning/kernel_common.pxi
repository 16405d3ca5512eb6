"""Inline functions that the update rules share."""

cdef enum:
    # The cases that a loop handles. They are passed as constants to inline functions, so each
    # combination compiles to a specialised loop.
    STATE_VALUES = 1
    SKIPPED_REPEATS = 2
    COUNTED_REPEATS = 4
    INDIRECT = 8  # batch.cell_of may be set, and the cells may need prefetching
    BOOTSTRAPPED = 16
    WEIGHTED = 32
    HAS_SCALE = 64
    MASKED = 128
    GENERAL_PATH = SKIPPED_REPEATS | COUNTED_REPEATS | INDIRECT


cdef inline int select_kernel_flags(const UpdateContext* context) noexcept nogil:
    """Return 0, SKIPPED_REPEATS, COUNTED_REPEATS or GENERAL_PATH."""
    if context.batch.cell_of or context.large:
        return GENERAL_PATH
    if not (context.batch.repeats and context.config.reads_repeats):
        return 0
    return SKIPPED_REPEATS if context.config.first_visit else COUNTED_REPEATS


cdef inline bint has_bootstrapped_returns(const UpdateContext* context) noexcept nogil:
    return context.batch.has_truncation and context.config.truncation == BOOTSTRAP


cdef inline VisitWeight specialize_visit(VisitWeight visit, int kernel_flags) noexcept nogil:
    """Replace the fields that `kernel_flags` rules out by constants."""
    cdef VisitWeight first = get_first_visit_weight()
    return VisitWeight(
        visit.count if kernel_flags & SKIPPED_REPEATS else first.count,
        visit.variance_nan_flag if kernel_flags & COUNTED_REPEATS else first.variance_nan_flag,
    )


cdef inline Py_ssize_t get_step_cell(
    const UpdateContext* context, Py_ssize_t t, int kernel_flags
) noexcept nogil:
    cdef const Step* steps = context.batch.steps
    if not kernel_flags & INDIRECT:
        return steps[t].pair
    if unlikely(context.large) and t + STEPS_AHEAD < context.batch.size:
        prefetch_stats(
            &context.cells[map_index(context.batch.cell_of, steps[t + STEPS_AHEAD].pair)]
        )
    return map_index(context.batch.cell_of, steps[t].pair)


cdef inline ReturnStats* get_state_stats(
    const UpdateContext* context, Py_ssize_t cell
) noexcept nogil:
    return &context.state_cells[context.view.state_of[cell]]


cdef inline int move_value(
    const UpdateContext* context, Py_ssize_t cell, double target
) except -1 nogil:
    """Move the value of `cell` toward `target` by the step size."""
    cdef ReturnStats* stats = &context.cells[cell]
    apply_step_size(stats, target, get_step_size(&context.config.step_size, stats.visits + 1))
    return 0


cdef inline void discount_bootstrapped_weight(
    const UpdateContext* context, ReturnStats* stats, double weight_fraction, double share
) noexcept nogil:
    """Call after adding a return of which the fraction `share` is a bootstrap estimate.

    `weight_fraction` is the return's weight divided by `stats.weight`. The estimate is not new
    evidence, so prediction removes its share from the total weight and keeps the mean. The bias of
    early estimates then decays as 1 / n. The term `retained` keeps the weight growing as sqrt(n)
    where every return is bootstrapped.
    """
    stats.squares = NAN
    if not context.config.state_values or context.cells != context.view.cells:
        return
    cdef double retained, factor
    if weight_fraction < 0.5:
        retained = weight_fraction / (1 - weight_fraction)
        factor = 1 - weight_fraction * share * (1 - retained)
        stats.weight *= factor
        stats.deviations *= factor


cdef inline bint is_legal_cell(
    const UpdateContext* context, Py_ssize_t t, Py_ssize_t cell
) noexcept nogil:
    return is_legal_action(get_step_mask(&context.batch, t), context.view.action_of[cell])


cdef inline GreedyChoice find_greedy_choice(
    const UpdateContext* context, Py_ssize_t t, const ArgmaxCache* argmax, int kernel_flags
) noexcept nogil:
    """Return the best action that is legal at step `t`. `argmax` is that of the step's state."""
    cdef GreedyChoice best = GreedyChoice(argmax.best, argmax.values[0], 0)
    if not kernel_flags & MASKED or best.cell == NO_CELL or is_legal_cell(context, t, best.cell):
        return best
    cdef Py_ssize_t state = context.view.state_of[best.cell]
    return find_best_legal_action(&context.view, state, get_step_mask(&context.batch, t))
