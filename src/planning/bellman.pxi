"""The Bellman backup of one pair of the transition counts."""

cdef enum:
    NO_STATE = -2  # as `state` in compute_backup: no outcome is treated as a self-loop

cdef struct Backup:
    double mean  # of reward + gamma * values[next_state], without the value of a self-loop
    double self_discount  # gamma times the probability of a self-loop


cdef inline Backup compute_backup(
    TransitionCounts counts, Py_ssize_t cell, const double* values, double gamma, int32_t state,
    const double* replaced_reward_sum,
) noexcept nogil:
    """Compute E[reward + gamma * values[next_state]], keeping the outcomes into `state` apart.

    Unless it is NULL, `replaced_reward_sum` takes the place of the sum of the counted rewards.
    """
    cdef const PairRecord* pair = &counts.pairs[cell]
    cdef const Outcome* outcomes = &counts.outcomes[pair.first]
    cdef double reward_sum = 0, value_sum = 0, self_count = 0
    cdef Py_ssize_t index
    for index in range(pair.length):
        reward_sum += outcomes[index].count * outcomes[index].reward
        if outcomes[index].next_state == state:
            self_count += outcomes[index].count
        elif outcomes[index].next_state != TERMINATED:
            value_sum += outcomes[index].count * values[outcomes[index].next_state]
    reward_sum = replaced_reward_sum[0] if replaced_reward_sum else reward_sum
    return Backup((reward_sum + gamma * value_sum) / pair.count, gamma * self_count / pair.count)


cdef inline double solve_self_loop(Backup backup) noexcept nogil:
    """Return the value of repeating the action until the state changes. Needs self_discount < 1."""
    return backup.mean / (1 - backup.self_discount) if backup.self_discount else backup.mean


cdef inline double compute_variance(
    TransitionCounts counts, Py_ssize_t cell, const double* values, double gamma, double mean
) noexcept nogil:
    """Compute the variance of reward + gamma * values[next_state], whose mean is `mean`."""
    cdef const PairRecord* pair = &counts.pairs[cell]
    cdef const Outcome* outcomes = &counts.outcomes[pair.first]
    cdef double reward_error = 0, outcome_error = 0, deviation
    cdef Py_ssize_t index
    if pair.length == 1:
        return outcomes.squared_error / pair.count
    for index in range(pair.length):
        deviation = outcomes[index].reward - mean
        if outcomes[index].next_state != TERMINATED:
            deviation += gamma * values[outcomes[index].next_state]
        reward_error += outcomes[index].squared_error
        outcome_error += outcomes[index].count * deviation * deviation
    return reward_error / pair.count + outcome_error / pair.count
