"""Single passes over the outcomes of every state-action pair of a finite MDP."""

# Compressed rows: row r has the outcomes offsets[r] up to offsets[r + 1].
cdef struct OutcomeRows:
    int64_t* offsets
    int32_t* next_states
    double* weights


cdef inline OutcomeList get_outcomes(
    const OutcomeRows* rows, Py_ssize_t row, double reward
) noexcept nogil:
    cdef int64_t first = rows.offsets[row], length = rows.offsets[row + 1] - first
    return OutcomeList(rows.next_states + first, rows.weights + first, NULL, length, 0, reward, 1)


cdef inline int validate_length(str name, Py_ssize_t length, Py_ssize_t expected) except -1:
    if length != expected:
        raise ValueError(f"{name} must have length {expected}, got {length}")
    return 0


@cython.final
cdef class OutcomeTable:
    """A validated view of compressed rows, with row state * action_count + action for each pair.

    A negative next state terminates. With one action, the table is a square sparse matrix.
    """

    cdef OutcomeRows rows
    cdef tuple buffers  # keeps the memory of `rows` alive
    cdef readonly Py_ssize_t state_count, action_count, pair_count, outcome_count

    def __cinit__(
        self,
        const int64_t[::1] offsets not None,
        const int32_t[::1] next_states not None,
        const double[::1] weights not None,
        Py_ssize_t action_count,
    ):
        self.pair_count, self.outcome_count = len(offsets) - 1, len(next_states)
        if action_count < 1 or self.pair_count < 1 or self.pair_count % action_count:
            raise ValueError(f"{len(offsets)} offsets do not fit action_count={action_count}")
        self.state_count, self.action_count = self.pair_count // action_count, action_count
        validate_length("weights", len(weights), self.outcome_count)
        descends = np.less(offsets[1:], offsets[:self.pair_count]).any()
        if descends or offsets[0] or offsets[self.pair_count] != self.outcome_count:
            raise ValueError(f"offsets must ascend from 0 to {self.outcome_count}")
        if np.max(next_states, initial=0) >= self.state_count:
            raise IndexError(f"next_states must be below {self.state_count}")
        self.buffers = offsets, next_states, weights
        self.rows.offsets = <int64_t*>&offsets[0]
        if self.outcome_count:
            self.rows.next_states = <int32_t*>&next_states[0]
            self.rows.weights = <double*>&weights[0]

    def summarize_pairs(self, const double[::1] rewards not None):
        """Return [3, pair]: E[reward], E[|reward|] and the termination probability."""
        validate_length("rewards", len(rewards), self.outcome_count)
        result = np.empty((3, self.pair_count))
        cdef double[:, ::1] sums = result
        cdef double reward, magnitude, termination, weight
        cdef Py_ssize_t pair, outcome
        for pair in range(self.pair_count):
            reward = magnitude = termination = 0
            for outcome in range(self.rows.offsets[pair], self.rows.offsets[pair + 1]):
                weight = self.rows.weights[outcome]
                reward += weight * rewards[outcome]
                magnitude += weight * fabs(rewards[outcome])
                if self.rows.next_states[outcome] < 0:
                    termination += weight
            sums[0, pair], sums[1, pair], sums[2, pair] = reward, magnitude, termination
        return result

    def compute_expectations(self, const double[::1] values not None):
        """Return E[values[next_state]] for each pair, where termination has value 0."""
        validate_length("values", len(values), self.state_count)
        result = np.empty(self.pair_count)
        cdef double[::1] expectations = result
        cdef OutcomeList outcomes
        cdef Py_ssize_t pair
        for pair in range(self.pair_count):
            outcomes = get_outcomes(&self.rows, pair, 0)
            expectations[pair] = compute_backup(&outcomes, &values[0], 1, NO_STATE).mean
        return result

    def compute_minima(self, const int32_t[::1] levels not None):
        """Return the least levels[next_state] of each pair, or INT32_MAX if it must terminate."""
        validate_length("levels", len(levels), self.state_count)
        result = np.full(self.pair_count, INT32_MAX, np.int32)
        cdef int32_t[::1] minima = result
        cdef Py_ssize_t pair, outcome
        for pair in range(self.pair_count):
            for outcome in range(self.rows.offsets[pair], self.rows.offsets[pair + 1]):
                if self.rows.next_states[outcome] >= 0:
                    minima[pair] = min(minima[pair], levels[self.rows.next_states[outcome]])
        return result

    def sweep_states(
        self,
        const int64_t[::1] order not None,
        const double[::1] rewards not None,
        double[::1] values not None,
    ):
        """Run one Gauss-Seidel sweep of values = rewards + matrix @ values, in place.

        The table must have one action, and self-loop weights below 1.
        """
        validate_length("rewards", len(rewards), self.pair_count)
        validate_length("values", len(values), self.pair_count)
        cdef OutcomeList outcomes
        cdef Py_ssize_t position, state
        for position in range(len(order)):
            state = order[position]
            if not 0 <= state < self.state_count:
                raise IndexError(f"order[{position}]={state} is not a state")
            outcomes = get_outcomes(&self.rows, state, rewards[state])
            values[state] = solve_self_loop(compute_backup(&outcomes, &values[0], 1, state))

    def compute_max_returns(
        self,
        const double[::1] rewards not None,
        const uint8_t[::1] allowed not None,
        const double[::1] next_returns not None,
        double gamma,
    ):
        """Return each state's largest reward + gamma * next_returns[next_state].

        The maximum is over the outcomes of the `allowed` pairs, and is 0 if there are none.
        """
        validate_length("rewards", len(rewards), self.outcome_count)
        validate_length("allowed", len(allowed), self.pair_count)
        validate_length("next_returns", len(next_returns), self.state_count)
        result = np.empty(self.state_count)
        cdef double[::1] returns = result
        cdef double largest, continuation
        cdef Py_ssize_t state, pair, outcome, next_state
        for state in range(self.state_count):
            largest = -INFINITY
            for pair in range(state * self.action_count, (state + 1) * self.action_count):
                if allowed[pair]:
                    for outcome in range(self.rows.offsets[pair], self.rows.offsets[pair + 1]):
                        next_state = self.rows.next_states[outcome]
                        continuation = next_returns[next_state] if next_state >= 0 else 0
                        largest = max(largest, rewards[outcome] + gamma * continuation)
            returns[state] = largest if largest > -INFINITY else 0
        return result
