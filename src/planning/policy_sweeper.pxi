"""The Gauss-Seidel sweeps of modified policy iteration (Puterman, Sections 6.3.3 and 6.5)."""

cdef enum:
    SWEEPS_PER_EVALUATION = 8

EVALUATION_SWEEPS = SWEEPS_PER_EVALUATION

# Above this, an unknown state keeps its value. Following the lowest state could close a loop.
cdef double MAX_UNKNOWN_STATE_GAMMA = 1 - 1e-5


@cython.final
cdef class PolicySweeper:
    """A copy of an MDP in sweep order, and a second copy of the rows of the current policy.

    The copied weights include gamma, and each self-loop is solved for. NO_PAIR in a state that has
    available pairs stands for stopping with value 0. With `is_symmetric`, successive sweeps
    alternate in direction.
    """

    cdef OutcomeRows pairs  # the rows of a position in `order` start at first_rows[position]
    cdef OutcomeRows policy  # by position, each with the capacity for any pair of its state
    cdef double* pair_rewards
    cdef double* policy_rewards
    cdef int64_t* first_rows
    cdef int32_t* order
    cdef double[:, ::1] earlier_values  # two copies, for extrapolation
    cdef const int64_t[::1] state_offsets
    cdef Py_ssize_t state_count, improvement_count
    cdef Py_ssize_t first_active  # earlier positions had converged in the last improvement sweep
    cdef bint is_symmetric, tracks_lowest_state
    cdef list buffers

    def __cinit__(
        self,
        SparseRows mdp not None,
        const double[::1] rewards not None,
        const double[::1] termination not None,
        double gamma,
        const int64_t[::1] order not None,
        bint is_symmetric,
    ):
        validate_length("rewards", len(rewards), mdp.pair_count)
        validate_length("termination", len(termination), mdp.pair_count)
        if not (mdp.state_count and np.array_equal(np.sort(order), np.arange(mdp.state_count))):
            raise ValueError(f"order must be a permutation of the {mdp.state_count} states")
        self.state_offsets = mdp.state_offsets
        self.state_count = mdp.state_count
        self.is_symmetric = is_symmetric
        self.earlier_values = np.empty((2, self.state_count))
        self.buffers = buffers = []
        self.order = <int32_t*>allocate_array(buffers, self.state_count, sizeof(int32_t))
        self.first_rows = <int64_t*>allocate_array(buffers, self.state_count + 1, sizeof(int64_t))
        self.pair_rewards = <double*>allocate_array(buffers, mdp.pair_count, sizeof(double))
        self.policy_rewards = <double*>allocate_array(buffers, self.state_count, sizeof(double))
        self.pairs = allocate_rows(buffers, mdp.pair_count, mdp.outcome_count)
        self.pairs.ends = self.pairs.begins + 1
        self.policy = allocate_rows(buffers, self.state_count, mdp.outcome_count + self.state_count)

        cdef Py_ssize_t position, state, pair, capacity, row = 0
        cdef bint is_unknown
        self.first_rows[0] = 0
        for position in range(self.state_count):
            self.order[position] = state = order[position]
            capacity, is_unknown = 1, True
            for pair in range(self.state_offsets[state], self.state_offsets[state + 1]):
                self.copy_pair(row, &mdp.rows, pair, state, rewards[pair], termination[pair], gamma)
                capacity = max(capacity, self.pairs.ends[row] - self.pairs.begins[row])
                is_unknown &= rewards[pair] == -INFINITY
                row += 1
            self.tracks_lowest_state |= is_unknown and gamma <= MAX_UNKNOWN_STATE_GAMMA
            self.first_rows[position + 1] = row
            self.policy.begins[position + 1] = self.policy.begins[position] + capacity
            self.select_row(position, NO_PAIR)

    cdef inline void copy_pair(
        self, Py_ssize_t row, const OutcomeRows* source, Py_ssize_t pair, Py_ssize_t state,
        double reward, double termination, double gamma,
    ) noexcept nogil:
        """Copy the outcomes of an available pair, except those that terminate or are solved for."""
        cdef Py_ssize_t outcome, begin = source.begins[pair], length = self.pairs.begins[row]
        cdef Py_ssize_t end = begin if reward == -INFINITY else source.ends[pair]
        # The exit probability is a sum, because 1 - P(self-loop) would lose a small one.
        cdef double exit_probability = termination, scale = 1
        cdef Py_ssize_t skipped_state = TERMINATED
        for outcome in range(begin, end):
            if source.next_states[outcome] == state:
                skipped_state = state
            elif source.next_states[outcome] != TERMINATED:
                exit_probability += source.weights[outcome]
        exit_probability = (1 - gamma) + gamma * exit_probability
        if exit_probability < DBL_MIN:
            skipped_state = TERMINATED
        elif skipped_state == state:
            scale = 1 / exit_probability
        for outcome in range(begin, end):
            if source.next_states[outcome] not in (TERMINATED, skipped_state):
                self.pairs.next_states[length] = source.next_states[outcome]
                self.pairs.weights[length] = gamma * scale * source.weights[outcome]
                length += 1
        self.pairs.ends[row] = length
        self.pair_rewards[row] = scale * reward

    cdef inline void select_row(self, Py_ssize_t position, Py_ssize_t row) noexcept nogil:
        self.policy_rewards[position] = 0 if row == NO_PAIR else self.pair_rewards[row]
        copy_row(&self.policy, position, &self.pairs, row)

    cdef inline void follow_state(self, Py_ssize_t position, Py_ssize_t state) noexcept nogil:
        """Give the state at `position` the value of `state`."""
        self.select_row(position, NO_PAIR)
        self.policy.next_states[self.policy.ends[position]] = state
        self.policy.weights[self.policy.ends[position]] = 1
        self.policy.ends[position] += 1

    def improve_policy(
        self,
        int64_t[::1] pairs not None,
        double[::1] values not None,
        const double[::1] margins not None,
        double tolerance,
        double max_change=DBL_MIN,
    ):
        """Back up every state once, in place, and return whether `values` had converged.

        A pair is replaced only by one that is better by more than margins[state]. Converged means
        that no value changed by more than `max_change` plus `tolerance` times its terms' size.
        """
        validate_length("pairs", len(pairs), self.state_count)
        validate_length("values", len(values), self.state_count)
        validate_length("margins", len(margins), self.state_count)
        cdef OutcomeRows rows = self.pairs
        cdef Py_ssize_t index, position, state, row, shift, current_row, best_row, lowest_state = -1
        cdef double value, current_value, best_value, limit, lowest_value = INFINITY
        cdef bint is_reversed = self.is_symmetric and self.improvement_count % 2 == 0
        for state in range(self.state_count if self.tracks_lowest_state else 0):
            if pairs[state] != NO_PAIR and values[state] < lowest_value:
                lowest_state, lowest_value = state, values[state]
        self.improvement_count += 1
        self.first_active = self.state_count
        for index in range(self.state_count):
            position = self.state_count - 1 - index if is_reversed else index
            state = self.order[position]
            shift = self.first_rows[position] - self.state_offsets[state]  # from a pair to its row
            current_row = NO_PAIR
            if self.state_offsets[state] <= pairs[state] < self.state_offsets[state + 1]:
                current_row = pairs[state] + shift
            current_value, best_value, best_row = 0, -INFINITY, NO_PAIR
            for row in range(self.first_rows[position], self.first_rows[position + 1]):
                value = self.pair_rewards[row] + compute_expectation(&rows, row, &values[0])
                current_value = value if row == current_row else current_value
                best_row = row if value > best_value else best_row
                best_value = max(best_value, value)
            if best_value - current_value > margins[state] + tolerance * fabs(best_value):
                pairs[state], current_row, current_value = best_row - shift, best_row, best_value
            if best_row == NO_PAIR:
                self.follow_state(position, state if lowest_state < 0 else lowest_state)
                current_value = compute_expectation(&self.policy, position, &values[0])
            else:
                self.select_row(position, current_row)
            if position < self.first_active:
                limit = tolerance * self.compute_magnitude(position, &values[0]) + max_change
                if not fabs(current_value - values[state]) <= limit:
                    self.first_active = position
            values[state] = current_value
        return self.first_active == self.state_count

    cdef inline double compute_magnitude(
        self, Py_ssize_t position, const double* values
    ) noexcept nogil:
        """Return |reward| + E[|values[next_state]|], the scale of a backup's rounding error."""
        cdef double magnitude = fabs(self.policy_rewards[position]), next_value
        cdef Py_ssize_t outcome
        for outcome in range(self.policy.begins[position], self.policy.ends[position]):
            next_value = values[self.policy.next_states[outcome]]
            magnitude += self.policy.weights[outcome] * fabs(next_value)
        return magnitude

    def evaluate_policy(self, double[::1] values not None, bint extrapolates):
        """Sweep under the policy of the last `improve_policy`. Return the last change per sweep.

        On a well-connected graph one eigenvector soon dominates the error, and successive changes
        form a geometric series. With `extrapolates`, its remainder is added (Aitken's method).
        """
        validate_length("values", len(values), self.state_count)
        cdef double[::1] first = self.earlier_values[0], second = self.earlier_values[1]
        cdef double first_sum = 0, second_sum = 0, size = 0, deviation = 0, largest = 0, ratio
        cdef Py_ssize_t state
        self.sweep_policy(&values[0], SWEEPS_PER_EVALUATION - 4)
        first[:] = values
        self.sweep_policy(&values[0], 2)
        second[:] = values
        self.sweep_policy(&values[0], 2)
        for state in range(self.state_count):
            first[state] = second[state] - first[state]
            second[state] = values[state] - second[state]
            first_sum += first[state]
            second_sum += second[state]
            size += fabs(second[state])
            largest = max(largest, fabs(second[state]))
        ratio = second_sum / first_sum
        if extrapolates and 0 < ratio < 1:
            for state in range(self.state_count):
                deviation += fabs(second[state] - ratio * first[state])
            if deviation < 2 * (1 - ratio) * size:
                for state in range(self.state_count):
                    values[state] += ratio / (1 - ratio) * second[state]
                self.sweep_policy(&values[0], 2)  # damps the other eigenvectors, which grew
        return largest / 2

    def precondition(self, const double[::1] rewards not None):
        """Sweep twice from 0 under each state's first pair, its reward scaled by `rewards`."""
        validate_length("rewards", len(rewards), self.state_count)
        cdef double[::1] values = np.zeros(self.state_count)
        cdef Py_ssize_t position
        for position in range(self.state_count):
            if self.first_rows[position] < self.first_rows[position + 1]:
                self.select_row(position, self.first_rows[position])
                self.policy_rewards[position] *= rewards[self.order[position]]
        self.sweep_policy(&values[0], 2)
        return values.base

    cdef void sweep_policy(self, double* values, int sweep_count) noexcept nogil:
        cdef OutcomeRows rows = self.policy
        cdef Py_ssize_t sweep, position
        for sweep in range(sweep_count):
            if self.is_symmetric and sweep % 2:
                for position in reversed(range(self.first_active, self.state_count)):
                    self.back_up_policy(&rows, position, values)
            else:
                for position in range(self.first_active, self.state_count):
                    self.back_up_policy(&rows, position, values)

    cdef inline void back_up_policy(
        self, const OutcomeRows* rows, Py_ssize_t position, double* values
    ) noexcept nogil:
        cdef double expectation = compute_expectation(rows, position, values)
        values[self.order[position]] = self.policy_rewards[position] + expectation
