"""The Bellman backup of one state-action pair, shared by the exact solver and the planners.

Every function is inlined, so the fields of `Backup` that a caller does not read cost nothing.
"""

cdef enum:
    NO_STATE = -2  # as `state` in compute_backup: no outcome is treated as a self-loop

# The outcomes of one pair. Weights are probabilities or counts. An outcome that terminates has
# next state -1, or is left out and accounted for in reward_sum and total_weight alone.
cdef struct OutcomeList:
    const int32_t* next_states
    const double* weights
    const double* rewards  # of each outcome; NULL if reward_sum holds them all
    Py_ssize_t length
    Py_ssize_t stride  # bytes between outcomes in an array of structs; 0 for parallel arrays
    double reward_sum  # the sum of weight * reward that `rewards` does not list
    double total_weight  # the normaliser: 1 for probabilities, the visit count for counts

cdef struct Backup:
    double mean  # of reward + gamma * values[next_state], without the value of a self-loop
    double self_discount  # gamma times the probability of a self-loop


cdef inline const void* get_element(
    const void* array, Py_ssize_t index, Py_ssize_t stride, Py_ssize_t item_size
) noexcept nogil:
    return <const char*>array + index * (stride if stride else item_size)


cdef inline int32_t get_next_state(const OutcomeList* outcomes, Py_ssize_t index) noexcept nogil:
    return (<const int32_t*>get_element(outcomes.next_states, index, outcomes.stride, 4))[0]


cdef inline double get_weight(const OutcomeList* outcomes, Py_ssize_t index) noexcept nogil:
    return (<const double*>get_element(outcomes.weights, index, outcomes.stride, 8))[0]


cdef inline double get_reward(const OutcomeList* outcomes, Py_ssize_t index) noexcept nogil:
    if outcomes.rewards == NULL:
        return 0
    return (<const double*>get_element(outcomes.rewards, index, outcomes.stride, 8))[0]


cdef inline Backup compute_backup(
    const OutcomeList* outcomes, const double* values, double gamma, int32_t state
) noexcept nogil:
    """Compute E[reward + gamma * values[next_state]], keeping the outcomes into `state` apart.

    With `state` NO_STATE, `mean` is the action value. Otherwise see `solve_self_loop`.
    """
    cdef double reward_sum = outcomes.reward_sum, value_sum = 0, self_weight = 0, weight
    cdef Py_ssize_t index
    cdef int32_t next_state
    for index in range(outcomes.length):
        next_state, weight = get_next_state(outcomes, index), get_weight(outcomes, index)
        if outcomes.rewards != NULL:
            reward_sum += weight * get_reward(outcomes, index)
        if state != NO_STATE and next_state == state:
            self_weight += weight
        elif next_state >= 0:
            value_sum += weight * values[next_state]
    return Backup(
        (reward_sum + gamma * value_sum) / outcomes.total_weight,
        gamma * self_weight / outcomes.total_weight,
    )


cdef inline double solve_self_loop(Backup backup) noexcept nogil:
    """Return the value of repeating the action until the state changes. Needs self_discount < 1."""
    return backup.mean / (1 - backup.self_discount) if backup.self_discount else backup.mean


cdef inline double compute_backup_variance(
    const OutcomeList* outcomes, const double* values, double gamma, double mean
) noexcept nogil:
    """Compute the variance of reward + gamma * values[next_state] over the listed outcomes.

    `mean` is the action value. Deviations are taken from it, so an offset causes no cancellation.
    """
    cdef double squared_sum = 0, deviation
    cdef Py_ssize_t index
    cdef int32_t next_state
    for index in range(outcomes.length):
        next_state, deviation = get_next_state(outcomes, index), get_reward(outcomes, index) - mean
        if next_state >= 0:
            deviation += gamma * values[next_state]
        squared_sum += get_weight(outcomes, index) * deviation * deviation
    return squared_sum / outcomes.total_weight
