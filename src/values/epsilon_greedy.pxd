"""Epsilon-greedy probabilities. Tied actions share the greedy probability equally."""


cdef inline void compute_epsilon_greedy(
    double* values, const uint8_t* legal, Py_ssize_t action_count, double epsilon
) noexcept nogil:
    """Replace one state's action values by probabilities."""
    cdef Py_ssize_t action, legal_count = 0, best_count = 0
    cdef double max_value = -INFINITY
    for action in range(action_count):
        values[action] = max(values[action], -DBL_MAX) if legal[action] else -INFINITY
        max_value = max(max_value, values[action])
        legal_count += legal[action] != 0
    for action in range(action_count):
        best_count += values[action] == max_value
    for action in range(action_count):
        values[action] = (
            epsilon / legal_count * (legal[action] != 0)
            + (1 - epsilon) / best_count * (values[action] == max_value)
        )
