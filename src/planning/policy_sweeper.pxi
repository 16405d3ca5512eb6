"""The Gauss-Seidel sweeps of modified policy iteration (Puterman, Sections 6.3.3 and 6.5)."""


cdef inline double compute_row_value(
    const OutcomeRows* rows, Py_ssize_t row, double reward, const double* values
) noexcept nogil:
    cdef OutcomeList outcomes = get_outcomes(rows, row, reward)
    return compute_backup(&outcomes, values, 1, NO_STATE).mean


@cython.final
cdef class PolicySweeper:
    """A copy of an MDP in sweep order, and a second copy of the rows of the current policy.

    The copied weights include gamma, and each self-loop is solved for. A pair whose reward is
    -inf is never chosen. A negative action stands for stopping with value 0.
    """

    cdef OutcomeRows pairs  # row = position in `order` * action_count + action
    cdef OutcomeRows policy  # row = position in `order`
    cdef double* pair_rewards
    cdef double* policy_rewards
    cdef int32_t* order
    cdef Py_ssize_t state_count, action_count
    cdef Py_ssize_t first_active  # earlier positions had converged in the last improvement sweep
    cdef list buffers

    def __cinit__(
        self,
        OutcomeTable table not None,
        const double[::1] rewards not None,
        const double[::1] termination not None,
        double gamma,
        const int64_t[::1] order not None,
    ):
        validate_length("rewards", len(rewards), table.pair_count)
        validate_length("termination", len(termination), table.pair_count)
        validate_length("order", len(order), table.state_count)
        self.state_count, self.action_count = table.state_count, table.action_count
        self.first_active, self.buffers = self.state_count, []
        self.order = <int32_t*>self.allocate(self.state_count, 4)
        self.pair_rewards = <double*>self.allocate(table.pair_count, 8)
        self.policy_rewards = <double*>self.allocate(self.state_count, 8)
        self.allocate_rows(&self.pairs, table.pair_count, table.outcome_count)
        self.allocate_rows(&self.policy, self.state_count, table.outcome_count)
        if not np.array_equal(np.sort(order), np.arange(self.state_count)):
            raise ValueError(f"order must be a permutation of the {self.state_count} states")

        cdef Py_ssize_t position, state, action, pair, row
        cdef OutcomeList outcomes
        for position in range(self.state_count):
            self.order[position] = state = order[position]
            for action in range(self.action_count):
                pair = state * self.action_count + action
                row = position * self.action_count + action
                outcomes = get_outcomes(&table.rows, pair, rewards[pair])
                if rewards[pair] == -INFINITY:
                    outcomes.length = 0
                self.copy_pair(row, state, &outcomes, termination[pair], gamma)

    cdef void* allocate(self, Py_ssize_t count, Py_ssize_t item_size) except NULL:
        cdef unsigned char[::1] memory = np.empty((count + 1) * item_size, np.uint8)
        self.buffers.append(memory)
        return &memory[0]

    cdef int allocate_rows(
        self, OutcomeRows* rows, Py_ssize_t row_count, Py_ssize_t outcome_count
    ) except -1:
        rows.offsets = <int64_t*>self.allocate(row_count + 1, 8)
        rows.next_states = <int32_t*>self.allocate(outcome_count, 4)
        rows.weights = <double*>self.allocate(outcome_count, 8)
        rows.offsets[0] = 0
        return 0

    cdef inline void copy_pair(
        self,
        Py_ssize_t row,
        Py_ssize_t state,
        const OutcomeList* outcomes,
        double termination,
        double gamma,
    ) noexcept nogil:
        # The exit probability is a sum, because 1 - P(self-loop) would lose a small one.
        cdef double exit_probability = termination, scale = 1
        cdef Py_ssize_t index, end = self.pairs.offsets[row], skipped_state = NO_STATE
        for index in range(outcomes.length):
            if outcomes.next_states[index] == state:
                skipped_state = state
            elif outcomes.next_states[index] >= 0:
                exit_probability += outcomes.weights[index]
        exit_probability = (1 - gamma) + gamma * exit_probability
        if exit_probability < DBL_MIN:
            skipped_state = NO_STATE
        elif skipped_state == state:
            scale = 1 / exit_probability
        for index in range(outcomes.length):
            if outcomes.next_states[index] >= 0 and outcomes.next_states[index] != skipped_state:
                self.pairs.next_states[end] = outcomes.next_states[index]
                self.pairs.weights[end] = gamma * scale * outcomes.weights[index]
                end += 1
        self.pairs.offsets[row + 1], self.pair_rewards[row] = end, scale * outcomes.reward_sum

    def improve_policy(
        self,
        int64_t[::1] actions not None,
        double[::1] values not None,
        const double[::1] margins not None,
        double tolerance,
    ):
        """Back up every state once, in place, and return whether `values` had converged.

        An action is replaced only by one that is better by more than margins[state]. Converged
        means that no value changed by more than `tolerance` times the magnitude of its terms.
        """
        validate_length("actions", len(actions), self.state_count)
        validate_length("values", len(values), self.state_count)
        validate_length("margins", len(margins), self.state_count)
        cdef OutcomeRows pairs = self.pairs
        cdef Py_ssize_t position, state, action, first_row, best_action
        cdef double value, current_value, best_value, magnitude
        self.first_active = self.state_count
        if np.max(actions) >= self.action_count:
            raise IndexError(f"actions must be below {self.action_count}, got {np.max(actions)}")
        for position in range(self.state_count):
            state, first_row = self.order[position], position * self.action_count
            current_value, best_value, best_action = 0, -INFINITY, 0
            for action in range(self.action_count):
                value = compute_row_value(
                    &pairs, first_row + action, self.pair_rewards[first_row + action], &values[0]
                )
                current_value = value if action == actions[state] else current_value
                best_action = action if value > best_value else best_action
                best_value = max(best_value, value)
            if best_value - current_value > margins[state] + tolerance * fabs(best_value):
                actions[state], current_value = best_action, best_value
            self.copy_policy_row(position, actions[state])
            if self.first_active > position:
                magnitude = self.compute_magnitude(position, &values[0])
                if not fabs(current_value - values[state]) <= tolerance * magnitude + DBL_MIN:
                    self.first_active = position
            values[state] = current_value
        return self.first_active == self.state_count

    cdef inline void copy_policy_row(self, Py_ssize_t position, Py_ssize_t action) noexcept nogil:
        cdef Py_ssize_t row = position * self.action_count + action, outcome
        cdef Py_ssize_t end = self.policy.offsets[position]
        self.policy_rewards[position] = self.pair_rewards[row] if action >= 0 else 0
        if action >= 0:
            for outcome in range(self.pairs.offsets[row], self.pairs.offsets[row + 1]):
                self.policy.next_states[end] = self.pairs.next_states[outcome]
                self.policy.weights[end] = self.pairs.weights[outcome]
                end += 1
        self.policy.offsets[position + 1] = end

    cdef inline double compute_magnitude(
        self, Py_ssize_t position, const double* values
    ) noexcept nogil:
        """Return |reward| + E[|values[next_state]|], the scale of a backup's rounding error."""
        cdef double magnitude = fabs(self.policy_rewards[position]), next_value
        cdef Py_ssize_t outcome
        for outcome in range(self.policy.offsets[position], self.policy.offsets[position + 1]):
            next_value = values[self.policy.next_states[outcome]]
            magnitude += self.policy.weights[outcome] * fabs(next_value)
        return magnitude

    def evaluate_policy(self, double[::1] values not None, int sweep_count):
        """Run `sweep_count` sweeps, in place, under the policy of the last `improve_policy`."""
        validate_length("values", len(values), self.state_count)
        cdef OutcomeRows policy = self.policy
        cdef Py_ssize_t position
        cdef int _sweep
        for _sweep in range(sweep_count):
            for position in range(self.first_active, self.state_count):
                values[self.order[position]] = compute_row_value(
                    &policy, position, self.policy_rewards[position], &values[0]
                )
