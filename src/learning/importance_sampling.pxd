"""Importance sampling (Sutton and Barto 5.5, 5.8 and 5.9): five estimators, one recurrence.

In the backward pass, each step has a weighted return N and a weight mass M:

    M = stop_weight + continue_weight * M'
    N = reward * M + gamma * N'

M' and N' are those of the next step times its importance ratio, or 1 and 0 after the last step.

    stop_weight, continue_weight = 0, 1                ordinary and weighted
                                   1 - gamma, gamma    discounting-aware
                                   1, 0                per-decision

An ordinary estimate is the mean of N. A weighted estimate is the sum of N over the sum of M.
Q uses N and M, and V uses both times the step's own ratio.
"""

cdef struct WeightedReturn:
    ScaledFloat weighted_return
    ScaledFloat weight_mass

cdef struct ImportanceState:  # at the current step of the backward pass
    WeightedReturn action  # for Q
    WeightedReturn state  # for V, and for the preceding step
    bint scaled  # whether `state` has a nonzero scale
    double reward_unit  # converts from the scale of weight_mass to that of weighted_return
    double stop_weight_unit  # 1, in the scale of weight_mass


cdef inline void apply_recurrence(
    Number* weighted_return,
    Number* weight_mass,
    double reward,
    Number stop_weight,
    double continue_weight,
    double gamma,
) noexcept nogil:
    weight_mass[0] = add_scaled(stop_weight, multiply_scaled(weight_mass[0], continue_weight))
    weighted_return[0] = add_scaled(
        multiply_scaled(weight_mass[0], reward), multiply_scaled(weighted_return[0], gamma)
    )


cdef inline ImportanceState make_importance_state(
    WeightedReturn action, WeightedReturn state
) noexcept nogil:
    cdef ImportanceState importance
    if state.weighted_return.mantissa == 0:
        state.weighted_return.scale = state.weight_mass.scale
    importance.action, importance.state = action, state
    importance.scaled = (state.weighted_return.scale | state.weight_mass.scale) != 0
    importance.reward_unit = get_scale_factor(state.weight_mass.scale - state.weighted_return.scale)
    importance.stop_weight_unit = get_scale_factor(-state.weight_mass.scale)
    return importance


cdef inline ImportanceState init_importance_state(double tail_return) noexcept nogil:
    """Return the state after the last step, from which the return is `tail_return`."""
    cdef WeightedReturn sample
    sample.weighted_return, sample.weight_mass = normalize_scaled(tail_return, 0), ScaledFloat(1, 0)
    return make_importance_state(sample, sample)


cdef inline bint step_back_in_scale(
    ImportanceState* importance,
    const StepCoefficients* coefficients,
    Step step,
    double ratio,
    bint scaled,
) noexcept nogil:
    """Apply one step in doubles. If a mantissa would leave its range, return False instead."""
    cdef double stop_weight = coefficients.stop_weight
    cdef double weighted_return = importance.state.weighted_return.mantissa
    cdef double weight_mass = importance.state.weight_mass.mantissa
    if scaled:
        if not likely(is_in_mantissa_range(step.reward) and not step.flags & EPISODE_END):
            return False
        step.reward *= importance.reward_unit
        stop_weight *= importance.stop_weight_unit
    apply_recurrence(
        &weighted_return,
        &weight_mass,
        step.reward,
        stop_weight,
        coefficients.continue_weight,
        coefficients.gamma,
    )
    if not (
        is_in_mantissa_range(ratio)
        and is_in_mantissa_range(weighted_return)
        and is_in_mantissa_range(weight_mass)
    ):
        return False
    importance.action.weighted_return = ScaledFloat(
        weighted_return, importance.state.weighted_return.scale if scaled else 0
    )
    importance.action.weight_mass = ScaledFloat(
        weight_mass, importance.state.weight_mass.scale if scaled else 0
    )
    importance.state.weighted_return = ScaledFloat(
        weighted_return * ratio, importance.action.weighted_return.scale
    )
    importance.state.weight_mass = ScaledFloat(
        weight_mass * ratio, importance.action.weight_mass.scale
    )
    return True


cdef inline void step_back(
    ImportanceState* importance,
    const StepCoefficients* coefficients,
    Step step,
    double target,
    double behaviour,
) noexcept nogil:
    """Apply one step, and rescale if necessary."""
    if likely(
        step_back_in_scale(importance, coefficients, step, target / behaviour, importance.scaled)
    ):
        return
    cdef WeightedReturn action = importance.state, state
    apply_recurrence(
        &action.weighted_return,
        &action.weight_mass,
        step.reward,
        normalize_scaled(coefficients.stop_weight, 0),
        coefficients.continue_weight,
        coefficients.gamma,
    )
    state.weighted_return = divide_scaled(
        multiply_scaled(action.weighted_return, target), behaviour
    )
    state.weight_mass = divide_scaled(multiply_scaled(action.weight_mass, target), behaviour)
    importance[0] = make_importance_state(action, state)
