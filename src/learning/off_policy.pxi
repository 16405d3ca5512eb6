"""Off-policy updates by importance sampling (Sutton and Barto, Sections 5.5 to 5.9)."""

cdef struct StepCursor:
    Py_ssize_t t
    Py_ssize_t episode  # see skip_to_end
    Py_ssize_t usable_steps  # those with a nonzero weight


cdef class ImportanceSamplingRule(UpdateRule):
    """Prediction for a fixed target. `target_table` may hold its probabilities, [state, action]."""

    def __cinit__(self, *_, const double[:, ::1] target_table=None, **_parameters):
        self.target_table = target_table
        self.config.state_values = True
        self.config.is_mergeable = True
        self.config.needs_behaviour = True
        self.config.needs_target = True
        if not self.config.sampling.weighted:
            self.config.reads_repeats = True  # a repeat invalidates the standard error
            self.config.may_raise = True

    cdef Py_ssize_t apply(self, const UpdateContext* context) except -1 nogil:
        return predict_off_policy(context)


cdef class OffPolicyControlRule(UpdateRule):
    """Section 5.7: weighted importance sampling toward the greedy policy."""

    def __cinit__(self):
        self.config.sampling.weighted = True
        self.config.is_mergeable = True
        self.config.needs_behaviour = True
        self.config.has_greedy_target = True
        self.config.maximizes = True

    cdef Py_ssize_t apply(self, const UpdateContext* context) except -1 nogil:
        if context.batch.target.values:  # with the greedy target frozen, control is prediction
            return predict_off_policy(context)
        if context.batch.masks.table:
            return control_batch(context, MASKED)
        return control_batch(context, 0)


cdef inline Py_ssize_t control_batch(const UpdateContext* context, int kernel_flags) noexcept nogil:
    cdef StepBatch batch = context.batch
    cdef Py_ssize_t t, cell, stop, end = 0, episode = 0, usable_steps = 0
    cdef bint frozen_target = context.config.frozen_target
    cdef ArgmaxCache* argmax
    cdef ScaledFloat weight
    cdef double g = 0
    while end < batch.size:
        t, weight = end, ScaledFloat(1, 0)
        stop = end = skip_to_end(&batch, &episode, t)
        episode += 1
        if frozen_target:
            stop = find_greedy_tail_end(context, t, end, kernel_flags)
        while True:
            cell = map_index(batch.cell_of, batch.steps[t].pair)
            argmax = get_argmax_cache(&context.view, cell)
            g = compute_return(context, t, batch.steps[t], g, True)
            add_weighted(
                &context.cells[cell], multiply_scaled(weight, g), weight, get_first_visit_weight()
            )
            refresh_argmax(&context.view, argmax, cell, get_mean(&context.cells[cell]))
            usable_steps += 1
            if (t + 1 == stop) | (
                (cell != find_greedy_choice(context, t, argmax, kernel_flags).cell)
                & (not frozen_target)
            ):
                break
            weight = divide_scaled(weight, get_probability(batch.behaviour, t, batch.steps[t].pair))
            t += 1
    return usable_steps


cdef inline Py_ssize_t find_greedy_tail_end(
    const UpdateContext* context, Py_ssize_t t, Py_ssize_t end, int kernel_flags
) noexcept nogil:
    """Return the offset after the first non-greedy step in [t, end), or `end` if there is none."""
    cdef Py_ssize_t cell
    cdef const ArgmaxCache* argmax
    for t in range(t, end - 1):
        cell = map_index(context.batch.cell_of, context.batch.steps[t].pair)
        argmax = get_argmax_cache(&context.view, cell)
        if cell != find_greedy_choice(context, t, argmax, kernel_flags).cell:
            return t + 1
    return end


cdef Py_ssize_t predict_off_policy(const UpdateContext* context) except -1 nogil:
    """Sections 5.5, 5.8 and 5.9: importance sampling toward a fixed target."""
    cdef int kernel_flags = select_kernel_flags(context)
    if kernel_flags == GENERAL_PATH or has_bootstrapped_returns(context) or may_skip(context):
        return dispatch_prediction(context, GENERAL_PATH | BOOTSTRAPPED)
    if kernel_flags == SKIPPED_REPEATS:
        return dispatch_prediction(context, SKIPPED_REPEATS)
    if kernel_flags == COUNTED_REPEATS:
        return dispatch_prediction(context, COUNTED_REPEATS)
    return dispatch_prediction(context, 0)


cdef inline bint may_skip(const UpdateContext* context) noexcept nogil:
    """Return whether to skip the rest of an episode once its weight is 0."""
    return (
        context.batch.has_zero_target_probability
        and context.config.sampling.weighted
        and context.config.sampling.stop_weight == 0
    )


cdef inline Py_ssize_t dispatch_prediction(
    const UpdateContext* context, int kernel_flags
) except -1 nogil:
    if not context.config.sampling.weighted:
        return predict_batch(context, kernel_flags | STATE_VALUES)
    if context.config.state_values:
        return predict_batch(context, kernel_flags | WEIGHTED | STATE_VALUES)
    return predict_batch(context, kernel_flags & (INDIRECT | BOOTSTRAPPED) | WEIGHTED)


cdef inline Py_ssize_t predict_batch(
    const UpdateContext* context, int kernel_flags
) except -1 nogil:
    cdef ImportanceState importance = init_importance_state(0)
    cdef StepCursor cursor = StepCursor(0, 0, 0)
    cdef Step step
    while cursor.t < context.batch.size:
        step = context.batch.steps[cursor.t]
        if step.flags & TRUNCATED and has_bootstrapped_returns(context):
            predict_bootstrapped_episode(context, &cursor)
            continue
        advance_importance(context, &importance, cursor.t, step)
        if (
            importance.scaled
            or importance.action.weighted_return.scale
            or importance.action.weight_mass.scale
        ):
            predict_segment(context, &importance, &cursor, kernel_flags | HAS_SCALE)
        else:
            predict_segment(context, &importance, &cursor, kernel_flags)
    return cursor.usable_steps


cdef void advance_importance(
    const UpdateContext* context, ImportanceState* importance, Py_ssize_t t, Step step
) noexcept nogil:
    cdef double target = get_probability(context.batch.target, t, step.pair)
    cdef double behaviour = get_probability(context.batch.behaviour, t, step.pair)
    step_back(
        importance, get_coefficients(context.config.coefficients, step), step, target, behaviour
    )


cdef inline int predict_segment(
    const UpdateContext* shared, ImportanceState* start, StepCursor* cursor, int kernel_flags
) except -1 nogil:
    """Learn from `cursor.t` up to the next truncated episode or change of scale."""
    cdef UpdateContext context = shared[0]  # a local copy cannot alias the cells
    cdef const StepBatch* batch = &context.batch
    cdef ImportanceState importance = start[0]
    cdef Py_ssize_t cell, t = cursor.t
    cdef Step step = batch.steps[t]
    cdef const StepCoefficients* coefficients = get_coefficients(context.config.coefficients, step)
    cdef double ratio, usable_steps = 0
    cdef bint skips = kernel_flags & INDIRECT and kernel_flags & WEIGHTED and may_skip(&context)
    if not kernel_flags & HAS_SCALE:  # already true, but the compiler needs constant scales
        importance.action.weighted_return.scale = importance.action.weight_mass.scale = 0
        importance.state.weighted_return.scale = importance.state.weight_mass.scale = 0
    while True:
        cell = get_step_cell(&context, t, kernel_flags)
        usable_steps += one_if_positive(importance.action.weight_mass.mantissa)
        add_sample(&context.cells[cell], importance.action, coefficients.pair_visit, kernel_flags)
        if kernel_flags & STATE_VALUES:
            add_sample(
                get_state_stats(&context, cell),
                importance.state,
                coefficients.state_visit,
                kernel_flags,
            )
        if skips and importance.state.weight_mass.mantissa == 0:
            t = skip_to_end(batch, &cursor.episode, t)
        else:
            t += 1
        if not likely(t < batch.size):
            break
        step = batch.steps[t]
        if kernel_flags & BOOTSTRAPPED and step.flags & TRUNCATED:
            break
        coefficients = get_coefficients(context.config.coefficients, step)
        ratio = get_probability(batch.target, t, step.pair) / get_probability(
            batch.behaviour, t, step.pair
        )
        if not step_back_in_scale(&importance, coefficients, step, ratio, kernel_flags & HAS_SCALE):
            break
    start.state = importance.state
    cursor.t, cursor.usable_steps = t, cursor.usable_steps + <Py_ssize_t>usable_steps
    return 0


cdef int predict_bootstrapped_episode(
    const UpdateContext* context, StepCursor* cursor
) except -1 nogil:
    """Learn from the truncated episode at `cursor.t`, and move the cursor past it."""
    cdef const StepBatch* batch = &context.batch
    cdef Py_ssize_t cell, t = cursor.t, end = skip_to_end(batch, &cursor.episode, t)
    cdef ImportanceState importance = init_importance_state(
        get_bootstrap_value(context, t, batch.steps[t].flags)
    )
    cdef ScaledFloat bootstrap_weight = ScaledFloat(1, 0)  # of the estimate, in weighted_return
    cdef const StepCoefficients* coefficients
    cdef Step step
    for t in range(t, end):
        step = batch.steps[t]
        step.flags &= ~EPISODE_END
        advance_importance(context, &importance, t, step)
        cell = get_step_cell(context, t, GENERAL_PATH)
        coefficients = get_coefficients(context.config.coefficients, step)
        cursor.usable_steps += importance.action.weight_mass.mantissa > 0
        bootstrap_weight = multiply_scaled(bootstrap_weight, context.config.gamma)
        add_bootstrapped_sample(
            context,
            &context.cells[cell],
            importance.action,
            bootstrap_weight,
            coefficients.pair_visit,
        )
        bootstrap_weight = divide_scaled(
            multiply_scaled(bootstrap_weight, get_probability(batch.target, t, step.pair)),
            get_probability(batch.behaviour, t, step.pair),
        )
        if context.config.state_values:
            add_bootstrapped_sample(
                context,
                get_state_stats(context, cell),
                importance.state,
                bootstrap_weight,
                coefficients.state_visit,
            )
        if importance.state.weight_mass.mantissa == 0 and may_skip(context):
            break
    cursor.t = end
    return 0


cdef inline int add_bootstrapped_sample(
    const UpdateContext* context,
    ReturnStats* stats,
    WeightedReturn sample,
    ScaledFloat bootstrap_weight,
    VisitWeight visit,
) except -1 nogil:
    cdef ScaledFloat weight = ScaledFloat(1, 0)
    if context.config.sampling.weighted:
        weight = sample.weight_mass
        add_sample(stats, sample, visit, GENERAL_PATH | WEIGHTED)
    else:
        add_sample(stats, sample, visit, GENERAL_PATH)
    if visit.count and weight.mantissa and bootstrap_weight.mantissa:
        discount_bootstrapped_weight(
            context,
            stats,
            compute_ratio(weight, ScaledFloat(stats.weight, stats.scale)),
            min(compute_ratio(bootstrap_weight, weight), 1.0),
        )
    return 0


cdef inline double compute_ratio(ScaledFloat x, ScaledFloat y) noexcept nogil:
    if likely(x.scale == y.scale):
        return x.mantissa / y.mantissa
    return convert_to_double(x.mantissa / y.mantissa, x.scale - y.scale)


cdef inline int add_sample(
    ReturnStats* stats, WeightedReturn sample, VisitWeight visit, int kernel_flags
) except -1 nogil:
    visit = specialize_visit(visit, kernel_flags)
    if kernel_flags & WEIGHTED:
        add_weighted(stats, sample.weighted_return, sample.weight_mass, visit)
    elif not add_scaled_return(stats, sample.weighted_return, visit):
        return raise_overflow_error()
    return 0


cdef int raise_overflow_error() except -1 with gil:
    raise OverflowError(
        "the importance ratios make an ordinary estimate too large for a double; "
        "sampling='weighted' is safe at any length"
    )
