"""Passes over the outcomes of a `SparseMDP`."""

cdef enum:
    NO_PAIR = -1

# Row r has the outcomes begins[r] up to ends[r].
cdef struct OutcomeRows:
    int64_t* begins
    int64_t* ends
    int32_t* next_states
    double* weights


cdef inline double compute_expectation(
    const OutcomeRows* rows, Py_ssize_t row, const double* values
) noexcept nogil:
    """Return the weighted sum of values[next_state]. Termination reads values[TERMINATED]."""
    cdef double total = 0
    cdef Py_ssize_t outcome
    for outcome in range(rows.begins[row], rows.ends[row]):
        total += rows.weights[outcome] * values[rows.next_states[outcome]]
    return total


cdef inline void copy_row(
    OutcomeRows* target, Py_ssize_t target_row, const OutcomeRows* source, Py_ssize_t row
) noexcept nogil:
    """Overwrite `target_row`, which must have the capacity. NO_PAIR has no outcomes."""
    cdef Py_ssize_t outcome, end = target.begins[target_row]
    if row != NO_PAIR:
        for outcome in range(source.begins[row], source.ends[row]):
            target.next_states[end] = source.next_states[outcome]
            target.weights[end] = source.weights[outcome]
            end += 1
    target.ends[target_row] = end


cdef void* allocate_array(list buffers, Py_ssize_t count, Py_ssize_t item_size) except NULL:
    """Return uninitialised memory, which `buffers` keeps alive."""
    cdef unsigned char[::1] memory = np.empty((count + 1) * item_size, np.uint8)
    buffers.append(memory)
    return &memory[0]


cdef OutcomeRows allocate_rows(list buffers, Py_ssize_t row_count, Py_ssize_t capacity) except *:
    cdef OutcomeRows rows
    rows.begins = <int64_t*>allocate_array(buffers, row_count + 1, sizeof(int64_t))
    rows.ends = <int64_t*>allocate_array(buffers, row_count, sizeof(int64_t))
    rows.next_states = <int32_t*>allocate_array(buffers, capacity, sizeof(int32_t))
    rows.weights = <double*>allocate_array(buffers, capacity, sizeof(double))
    rows.begins[0] = 0
    return rows


cdef inline int validate_length(str name, Py_ssize_t length, Py_ssize_t expected) except -1:
    if length != expected:
        raise ValueError(f"{name} must have length {expected}, got {length}")
    return 0


cdef int validate_offsets(str name, const int64_t[::1] offsets, Py_ssize_t end) except -1:
    cdef Py_ssize_t index, last = len(offsets) - 1
    cdef bint is_valid = last >= 0 and offsets[0] == 0 and offsets[last] == end
    for index in range(last):
        is_valid &= offsets[index] <= offsets[index + 1]
    if not is_valid:
        raise ValueError(f"{name} must ascend from 0 to {end}, got {np.asarray(offsets)}")
    return 0


@cython.final
cdef class SparseRows:
    """A validated view of the arrays of a `SparseMDP`."""

    cdef OutcomeRows rows
    cdef const int64_t[::1] state_offsets
    cdef tuple buffers  # keeps the memory of `rows` alive
    cdef Py_ssize_t state_count, pair_count, outcome_count

    def __cinit__(
        self,
        const int64_t[::1] state_offsets not None,
        const int64_t[::1] offsets not None,
        const int32_t[::1] next_states not None,
        const double[::1] weights not None,
    ):
        self.state_count = len(state_offsets) - 1
        self.pair_count = len(offsets) - 1
        self.outcome_count = len(next_states)
        validate_offsets("offsets", offsets, self.outcome_count)
        validate_offsets("state_offsets", state_offsets, self.pair_count)
        validate_length("weights", len(weights), self.outcome_count)
        cdef int32_t lowest = TERMINATED, highest = TERMINATED
        cdef Py_ssize_t outcome
        for outcome in range(self.outcome_count):
            lowest, highest = min(lowest, next_states[outcome]), max(highest, next_states[outcome])
        if lowest < TERMINATED or highest >= self.state_count:
            raise IndexError(f"next_states must be from -1 to {self.state_count - 1}")
        self.state_offsets = state_offsets
        self.buffers = offsets, next_states, weights
        self.rows.begins = <int64_t*>&offsets[0]
        self.rows.ends = self.rows.begins + 1
        if self.outcome_count:
            self.rows.next_states = <int32_t*>&next_states[0]
            self.rows.weights = <double*>&weights[0]

    cdef double[::1] pad_values(self, const double[::1] values):
        """Copy `values` after a 0, which is the value of termination."""
        validate_length("values", len(values), self.state_count)
        cdef double[::1] padded = np.empty(self.state_count + 1)
        padded[0] = 0
        padded[1:] = values
        return padded

    def summarize_pairs(self, const double[::1] rewards not None):
        """Return [3, pair]: E[reward], E[|reward|] and the termination probability."""
        validate_length("rewards", len(rewards), self.outcome_count)
        cdef double[:, ::1] sums = np.empty((3, self.pair_count))
        cdef double reward, magnitude, termination, weight
        cdef Py_ssize_t pair, outcome
        for pair in range(self.pair_count):
            reward = magnitude = termination = 0
            for outcome in range(self.rows.begins[pair], self.rows.ends[pair]):
                weight = self.rows.weights[outcome]
                reward += weight * rewards[outcome]
                magnitude += weight * fabs(rewards[outcome])
                if self.rows.next_states[outcome] == TERMINATED:
                    termination += weight
            sums[0, pair], sums[1, pair], sums[2, pair] = reward, magnitude, termination
        return sums.base

    def compute_expectations(self, const double[::1] values not None):
        """Return E[values[next_state]] for each pair, where termination has value 0."""
        cdef double[::1] padded = self.pad_values(values), expectations = np.empty(self.pair_count)
        cdef Py_ssize_t pair
        for pair in range(self.pair_count):
            expectations[pair] = compute_expectation(&self.rows, pair, &padded[0] + 1)
        return expectations.base

    def find_best_pairs(self, const double[::1] pair_values not None):
        """Return each state's first pair with the highest value, or NO_PAIR if that is -inf."""
        validate_length("pair_values", len(pair_values), self.pair_count)
        cdef int64_t[::1] pairs = np.empty(self.state_count, np.int64)
        cdef Py_ssize_t state, pair, best_pair
        cdef double best_value
        for state in range(self.state_count):
            best_pair, best_value = NO_PAIR, -INFINITY
            for pair in range(self.state_offsets[state], self.state_offsets[state + 1]):
                best_pair = pair if pair_values[pair] > best_value else best_pair
                best_value = max(best_value, pair_values[pair])
            pairs[state] = best_pair
        return pairs.base

    def find_descending_pairs(self, const int32_t[::1] levels not None):
        """Return the mask of the pairs that can lead to a state with a lower level."""
        validate_length("levels", len(levels), self.state_count)
        cdef uint8_t[::1] mask = np.zeros(self.pair_count, np.bool_)
        cdef Py_ssize_t state, pair, outcome, next_state
        for state in range(self.state_count):
            for pair in range(self.state_offsets[state], self.state_offsets[state + 1]):
                for outcome in range(self.rows.begins[pair], self.rows.ends[pair]):
                    next_state = self.rows.next_states[outcome]
                    mask[pair] |= next_state != TERMINATED and levels[next_state] < levels[state]
        return mask.base
