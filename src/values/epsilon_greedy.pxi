"""The Python entry points of the epsilon-greedy kernel."""


def apply_epsilon_greedy(
    double[:, ::1] values not None, const uint8_t[:, ::1] legal, double epsilon
):
    """Replace action values [state, action] by probabilities. `legal` may be None."""
    cdef Py_ssize_t row, action_count = values.shape[1]
    cdef bytes all_legal = b"\1" * action_count
    cdef const uint8_t* flags = all_legal
    if legal is not None and (len(legal) != len(values) or legal.shape[1] != action_count):
        raise ValueError(
            f"mask must have shape {len(values), action_count}, got {len(legal), legal.shape[1]}"
        )
    for row in range(len(values) if action_count else 0):
        if legal is not None:
            flags = &legal[row, 0]
        compute_epsilon_greedy(&values[row, 0], flags, action_count, epsilon)


def compute_epsilon_greedy_row(
    ValueTable table not None, state, tuple actions not None, bytes mask, double epsilon
):
    """Return a list of the probabilities of `actions` in one state. `mask` may be None."""
    cdef Py_ssize_t k, action_count = len(actions)
    cdef bytes legal = b"\1" * action_count if mask is None else mask
    if len(legal) != action_count:
        raise ValueError(f"mask must have {action_count} entries, got {len(legal)}")
    cdef bytearray memory = bytearray(action_count * sizeof(double))
    cdef double* values = <double*><char*>memory
    table.read_row(state, actions, values)
    compute_epsilon_greedy(values, legal, action_count, epsilon)
    return [values[k] for k in range(action_count)]
