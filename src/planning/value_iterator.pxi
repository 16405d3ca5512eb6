"""Synchronous Bellman backups: backward induction, and relative value iteration."""

cdef enum:
    STEPS_PER_ROUND = 16  # of relative value iteration
    SWEEPS_PER_ROUND = 5  # of Gauss-Seidel evaluation

cdef double MAX_ROUND_CONTRACTION = 0.75  # iteration that converges more slowly is abandoned
cdef double ROUNDING_SPAN = 2.0 ** -48  # relative to the values


cdef int validate_steps(str name, array, Py_ssize_t step_count, Py_ssize_t state_count) except -1:
    """Check that `array[time, state]` has at least `step_count` rows."""
    validate_length(name, min(len(array), step_count), step_count)
    return validate_length(f"each row of {name}", array.shape[1], state_count)


cdef inline double compute_continuation(
    const OutcomeRows* rows, Py_ssize_t row, const double* values, double gamma,
    const double* rewards,
) noexcept nogil:
    """Return the mean over the outcomes, or the best of them if they have `rewards`."""
    if rewards == NULL:
        return gamma * compute_expectation(rows, row, values)
    cdef double best = -INFINITY
    cdef Py_ssize_t outcome
    for outcome in range(rows.begins[row], rows.ends[row]):
        best = max(best, rewards[outcome] + gamma * values[rows.next_states[outcome]])
    return best


@cython.final
cdef class ValueIterator:
    """One run of backups of `mdp`, from `initial_values`.

    A state's other pairs are skipped until the values have changed enough for one to overtake its
    best pair (Hastings, 1976). That pair is read from a compact copy, which may fit in the cache.
    """

    cdef SparseRows mdp
    cdef OutcomeRows copied_rows  # by state, each with the capacity for any pair of its state
    cdef const double[::1] rewards
    cdef double[::1] values, updated  # each after a 0, which is the value of termination
    cdef int64_t[::1] best_pairs, copied_pairs
    cdef double[::1] copied_rewards
    cdef list buffers
    cdef double total_span  # the sum, over the steps so far, of the range of the changes in value
    cdef double[::1] expiries  # the total_span up to which each state's best pair stays the best
    cdef double least_change, greatest_change, least_size  # of the values in the last step

    def __cinit__(
        self,
        SparseRows mdp not None,
        const double[::1] rewards not None,
        const double[::1] initial_values not None,
    ):
        validate_length("rewards", len(rewards), mdp.pair_count)
        self.mdp = mdp
        self.rewards = rewards
        self.values = mdp.pad_values(initial_values)
        self.updated = self.values.copy()
        self.best_pairs = np.full(mdp.state_count, NO_PAIR, np.int64)
        self.copied_pairs = self.best_pairs.copy()
        self.expiries = np.full(mdp.state_count, -INFINITY)
        self.copied_rewards = self.expiries.copy()
        self.buffers = []
        self.copied_rows = allocate_rows(self.buffers, mdp.state_count, mdp.outcome_count)
        cdef Py_ssize_t state, pair, capacity
        for state in range(mdp.state_count):
            capacity = 0
            for pair in range(mdp.state_offsets[state], mdp.state_offsets[state + 1]):
                capacity = max(capacity, mdp.rows.ends[pair] - mdp.rows.begins[pair])
            self.copied_rows.ends[state] = self.copied_rows.begins[state]
            self.copied_rows.begins[state + 1] = self.copied_rows.begins[state] + capacity

    def run_backward_induction(
        self,
        bint terminates,
        double gamma,
        Py_ssize_t step_count,
        double tolerance,
        const int64_t[:, ::1] pairs,
        const double[::1] outcome_rewards,
        double[:, ::1] history,
        int64_t[:, ::1] pair_history,
    ):
        """See `mcx.mdp.backward_induction.run_backward_induction`."""
        cdef Py_ssize_t state, time = step_count, state_count = self.mdp.state_count
        cdef bint is_scheduled = pairs is not None and len(pairs) != 1
        if pairs is not None:
            validate_steps("pairs", pairs, step_count if is_scheduled else 1, state_count)
            self.expiries[:] = INFINITY
        if outcome_rewards is not None:
            validate_length("outcome_rewards", len(outcome_rewards), self.mdp.outcome_count)
        if history is not None:
            validate_steps("history", history, step_count, state_count)
        if pair_history is not None:
            validate_steps("pair_history", pair_history, step_count, state_count)
        cdef bint records_steps = history is not None or pair_history is not None
        cdef bint has_converged = self.mdp.pair_count == 0
        cdef double common_change = NAN  # once all values change equally, they always will
        cdef double span
        while time > 0 and (records_steps or not has_converged):
            time -= 1
            if isfinite(common_change):
                common_change *= gamma
                for state in range(state_count):
                    self.values[state + 1] += common_change
                has_converged = fabs(common_change) <= tolerance * self.least_size
            elif not has_converged:
                if is_scheduled or (pairs is not None and time == step_count - 1):
                    self.best_pairs[:] = pairs[time if is_scheduled else 0]
                if outcome_rewards is None:
                    self.back_up_states(gamma, NULL)
                else:
                    self.back_up_states(gamma, &outcome_rewards[0])
                has_converged = self.finish_step(tolerance, terminates) and not is_scheduled
                span = self.greatest_change - self.least_change
                if not (terminates or is_scheduled) and span <= ROUNDING_SPAN * self.least_size:
                    common_change = self.least_change + span / 2
                if pairs is not None:
                    self.total_span = 0  # a given pair never expires
            if history is not None:
                history[time, :] = self.values[1:]
            if pair_history is not None:
                pair_history[time, :] = self.best_pairs
            PyErr_CheckSignals()
        return np.asarray(self.values)[1:], has_converged

    def iterate_relative_values(
        self, const double[::1] start not None, double tolerance, bint evaluates
    ):
        """Return the pairs, the values, the reward per step, and whether they have converged.

        Termination restarts the chain from `start`, over which the values have mean 0. The least
        and the greatest change bound every optimal gain, and must agree to `tolerance`.
        With `evaluates`, a round is one step and then Gauss-Seidel sweeps under its best pairs.
        """
        validate_length("start", len(start), self.mdp.state_count)
        cdef Py_ssize_t state, step = 0
        cdef double span, mean_change, gain = 0, previous_span = INFINITY
        while self.mdp.pair_count:
            self.back_up_states(1, NULL)
            self.finish_step(0, False)
            span = self.greatest_change - self.least_change
            gain = self.least_change + span / 2
            step += 1
            if span <= tolerance * fabs(gain):
                self.center_values(start)
                return self.best_pairs.base, np.asarray(self.values)[1:], gain, True
            if evaluates or step % STEPS_PER_ROUND == 0:
                if not span < MAX_ROUND_CONTRACTION * previous_span:
                    break
                previous_span = span
            if evaluates:
                mean_change = np.subtract(self.values, self.updated).sum() / len(start)
                self.center_values(start)
                self.sweep_best_pairs(mean_change)
            elif step % STEPS_PER_ROUND == 0:
                # One damped step in each round makes a periodic chain converge.
                for state in range(len(self.values)):
                    self.values[state] = (self.values[state] + self.updated[state]) / 2
            self.center_values(start)
            PyErr_CheckSignals()
        return self.best_pairs.base, np.asarray(self.values)[1:], gain, False

    cdef void center_values(self, const double[::1] start) noexcept:
        cdef double offset = 0
        cdef Py_ssize_t state
        for state in range(len(start)):
            offset += start[state] * self.values[state + 1]
        for state in range(len(start)):
            self.values[state + 1] -= offset

    cdef void sweep_best_pairs(self, double gain) noexcept:
        """Evaluate the best pairs in place, with `gain` subtracted from their rewards."""
        cdef OutcomeRows rows = self.copied_rows
        cdef const double* rewards = &self.copied_rewards[0]
        cdef double* updated = &self.updated[0] + 1
        cdef Py_ssize_t _sweep, state, state_count = self.mdp.state_count
        for state in range(state_count):
            updated[state] = self.values[state + 1]
            if self.best_pairs[state] != self.copied_pairs[state]:
                self.copy_pair(state, self.best_pairs[state])
        for _sweep in range(SWEEPS_PER_ROUND):
            for state in range(state_count):
                if rewards[state] > -INFINITY:
                    updated[state] = rewards[state] - gain + compute_expectation(
                        &rows, state, updated
                    )
        self.finish_step(0, False)

    cdef inline void copy_pair(self, Py_ssize_t state, Py_ssize_t pair) noexcept:
        if self.mdp.state_offsets[state] <= pair < self.mdp.state_offsets[state + 1]:
            copy_row(&self.copied_rows, state, &self.mdp.rows, pair)
            self.copied_pairs[state] = pair
            self.copied_rewards[state] = self.rewards[pair]

    cdef inline void back_up_states(self, double gamma, const double* outcome_rewards) noexcept:
        cdef OutcomeRows rows = self.mdp.rows, copied_rows = self.copied_rows
        cdef const int64_t* state_offsets = &self.mdp.state_offsets[0]
        cdef const double* rewards = &self.rewards[0]
        cdef const double* values = &self.values[0] + 1
        cdef double* updated = &self.updated[0] + 1
        cdef Py_ssize_t state, pair, best_pair, previous_pair
        cdef double value, best, second, total_span = self.total_span
        cdef bint is_best  # a tie goes to the pair that was best with fewer steps remaining
        for state in range(self.mdp.state_count):
            best_pair = previous_pair = self.best_pairs[state]
            best = second = -INFINITY
            if not total_span < self.expiries[state]:
                for pair in range(state_offsets[state], state_offsets[state + 1]):
                    value = compute_continuation(&rows, pair, values, gamma, outcome_rewards)
                    value += rewards[pair]
                    is_best = (value > best) | ((value >= best) & (pair == previous_pair))
                    best_pair += is_best * (pair - best_pair)  # a branch would be mispredicted
                    second = min(best, max(second, value))
                    best = max(best, value)
                self.best_pairs[state] = best_pair
                self.expiries[state] = total_span + (best - second)
            elif best_pair == self.copied_pairs[state]:
                best = gamma * compute_expectation(&copied_rows, state, values)
                best += self.copied_rewards[state]
            elif state_offsets[state] <= best_pair < state_offsets[state + 1]:
                best = compute_continuation(&rows, best_pair, values, gamma, outcome_rewards)
                best += rewards[best_pair]
                if outcome_rewards == NULL:
                    self.copy_pair(state, best_pair)
            updated[state] = best

    cdef bint finish_step(self, double tolerance, bint terminates) noexcept:
        """Give the unknown states a value, and return whether the values have converged."""
        cdef const double* values = &self.values[0] + 1
        cdef double* updated = &self.updated[0] + 1
        cdef double change, lowest = INFINITY, least_size = INFINITY, excess = 0
        cdef double least_change = 0 if terminates else INFINITY
        cdef double greatest_change = -least_change
        cdef Py_ssize_t state, other, state_count = self.mdp.state_count
        for state in range(state_count):
            if updated[state] == -INFINITY:
                for other in range(state_count if lowest == INFINITY else 0):
                    lowest = min(lowest, updated[other]) if updated[other] > -INFINITY else lowest
                updated[state] = lowest = lowest if lowest < INFINITY else 0
            change = updated[state] - values[state]
            least_change = min(least_change, change)
            greatest_change = max(greatest_change, change)
            least_size = min(least_size, fabs(updated[state]))
            excess = max(excess, fabs(change) - tolerance * fabs(values[state]))
        self.least_change = least_change
        self.greatest_change = greatest_change
        self.least_size = least_size
        self.total_span += greatest_change - least_change
        self.values, self.updated = self.updated, self.values
        return excess == 0
