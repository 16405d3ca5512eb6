"""A snapshot of the transition counts as an MDP in compressed sparse rows, and sweeps over it.

Only tried pairs are listed. A state without one keeps the best value that the table had for it.
If it had none it is unknown, and is worth the lowest value of any listed state.
"""

cdef enum:
    NO_PAIR = -1
    EVALUATION_SWEEPS = 16  # between two improvement sweeps, at most


@cython.final
cdef class EmpiricalModel:
    """The maximum-likelihood MDP of the counts in `table`.

    A state is a row of the table. A policy, `choices`, has a pair index for each state, or -1.
    The public arrays hold no indices, and a caller may change them to perturb the model.
    """

    cdef ValueTable table
    cdef int32_t[::1] cells, next_states  # by pair; by outcome
    cdef int64_t[::1] state_offsets, pair_offsets
    cdef double[::1] prior_values  # by state; NaN if the state is listed or unknown
    cdef readonly Py_ssize_t state_count, pair_count, outcome_count
    cdef readonly Py_ssize_t horizon  # the longest episode's length if it was truncated, else 0
    cdef readonly double work  # the pairs and outcomes that all sweeps so far have read
    cdef readonly bint has_termination, has_unknown_state
    cdef readonly double[::1] starts, untried_counts  # by state
    cdef readonly double[::1] counts, rewards, reward_variances  # by pair; given the next state
    cdef readonly double[::1] probabilities, outcome_rewards  # by outcome
    cdef readonly uint8_t[::1] is_allowed  # by pair: whether a policy may choose it
    cdef readonly uint8_t[::1] has_incumbent  # by state: whether only its incumbent is allowed

    def __cinit__(self, ValueTable table not None):
        self.table = table
        table.lock.enter(False)
        try:
            copy_counts(self, bind_counts(table))
        finally:
            table.lock.leave()

    def get_offsets(self):
        """Return the index of each state's first pair, and of each pair's first outcome."""
        return np.array(self.state_offsets), np.array(self.pair_offsets)

    def get_next_states(self):
        return np.array(self.next_states)

    def solve(
        self,
        double gamma,
        double[::1] values not None,
        choices,
        bint improves,
        double tolerance,
        double max_work,
    ):
        """Run modified policy iteration on `values` in place, and return `(choices, converged)`.

        Without `improves`, it evaluates `choices`. It has converged when no value changes by more
        than `tolerance` times the largest magnitude. At gamma 1 unknown states keep their values.
        """
        cdef int32_t[::1] policy = copy_choices(self, choices)
        cdef Py_ssize_t sweep_count = 0, period = 1
        cdef bint converged = False, is_improving = improves
        cdef double work_limit = self.work + max_work
        check_length(self, len(values))
        while self.state_count and not converged and (self.work < work_limit or sweep_count < 2):
            with nogil:
                converged = sweep_model(
                    self, gamma, &values[0], &values[0], &policy[0], is_improving,
                    sweep_count % 2 == 0, tolerance,
                )
            sweep_count += 1
            if improves and not is_improving:
                period -= 1
                is_improving, converged = converged or period == 0, False
            elif improves:
                is_improving, period = False, min(sweep_count, <Py_ssize_t>EVALUATION_SWEEPS)
                period += period % 2  # so that the improvement sweeps alternate in direction
            PyErr_CheckSignals()
        return policy.base, converged or self.state_count == 0

    def run_backward_induction(self, choices, Py_ssize_t step_count, double[:, ::1] history):
        """Return the undiscounted value of the start distribution for 0, 1, 2... steps to go.

        It follows `choices`, or acts optimally if that is None. The result is shorter than
        `step_count + 1` if the values have converged. `history[k]` receives the state values for
        k steps to go; its last row receives those of all later k in turn.
        """
        cdef int32_t[::1] policy = copy_choices(self, choices)
        cdef double[::1] values = np.zeros(self.state_count), updated = np.zeros(self.state_count)
        cdef bint improves = choices is None, converged = self.state_count == 0
        cdef Py_ssize_t state, step = 0
        cdef double score
        cdef list scores = []
        if history is not None:
            check_length(self, history.shape[1])
        while True:
            score = 0
            for state in range(self.state_count):
                score += self.starts[state] * values[state]
            scores.append(score)
            if history is not None and history.shape[0]:
                history[min(step, history.shape[0] - 1), :] = values
            if converged or step >= step_count:
                return np.array(scores)
            with nogil:
                converged = sweep_model(
                    self, 1, &values[0], &updated[0], &policy[0], improves, 0, 1e-11
                )
            values, updated, step = updated, values, step + 1
            PyErr_CheckSignals()

    def average_action_values(self, const double[:, ::1] history not None, Py_ssize_t step_count):
        """Return each pair's optimal finite-horizon value, averaged over the time steps at which
        the optimal policy is in its state. `history` is that of `run_backward_induction`."""
        check_length(self, history.shape[1])
        if history.shape[0] == 0 or not 1 <= step_count <= MAX_EPISODE_STEPS:
            raise ValueError(f"history is empty, or {step_count=} is out of range")
        cdef double[::1] totals = np.zeros(self.pair_count), weights = np.zeros(self.state_count)
        # The small constant gives a state that is never reached its values at the first step.
        cdef double[::1] occupancy = np.add(self.starts, 1e-30), following
        cdef Py_ssize_t step, state, pair, best, index
        cdef const double* values
        cdef double value, highest
        for step in range(step_count):
            following = np.zeros(self.state_count)
            values = &history[min(step_count - 1 - step, history.shape[0] - 1), 0]
            for state in range(self.state_count):
                if occupancy[state] == 0:
                    continue
                best, highest = NO_PAIR, -INFINITY
                weights[state] += occupancy[state]
                for pair in range(self.state_offsets[state], self.state_offsets[state + 1]):
                    value = back_up_pair(self, pair, values, 1, NO_STATE).mean
                    totals[pair] += occupancy[state] * value
                    if value > highest and self.is_allowed[pair]:
                        best, highest = pair, value
                if best != NO_PAIR and occupancy[state] > 1e-20:
                    for index in range(self.pair_offsets[best], self.pair_offsets[best + 1]):
                        if self.next_states[index] != TERMINATED:
                            value = occupancy[state] * self.probabilities[index]
                            following[self.next_states[index]] += value
            occupancy = following
            self.work += self.pair_count + self.outcome_count
            PyErr_CheckSignals()
        return totals.base / np.repeat(weights, np.diff(self.state_offsets))

    def compute_action_values(self, double gamma, const double[::1] values not None):
        """Return the mean and the variance of `reward + gamma * values[next_state]`, by pair."""
        check_length(self, len(values))
        cdef double[::1] means = np.empty(self.pair_count), variances = np.empty(self.pair_count)
        cdef OutcomeList outcomes
        cdef Py_ssize_t pair
        for pair in range(self.pair_count):
            means[pair] = back_up_pair(self, pair, &values[0], gamma, NO_STATE).mean
            outcomes = get_pair_outcomes(self, pair)
            outcomes.rewards = &self.outcome_rewards[self.pair_offsets[pair]]
            variances[pair] = self.reward_variances[pair] + compute_backup_variance(
                &outcomes, &values[0], gamma, means[pair]
            )
        return means.base, variances.base

    def find_choices(self, const double[::1] action_values):
        """Return the greedy policy of `action_values`, or of the table if that is None."""
        if action_values is not None and len(action_values) != self.pair_count:
            raise ValueError(f"expected {self.pair_count} values, got {len(action_values)}")
        cdef int32_t[::1] policy = np.full(self.state_count, NO_PAIR, np.int32)
        cdef Py_ssize_t state, pair, best
        self.table.lock.enter(False)
        for state in range(self.state_count):
            if action_values is None:
                best = compute_argmax(&self.table.view, state).best
            for pair in range(self.state_offsets[state], self.state_offsets[state + 1]):
                if action_values is None:
                    policy[state] = pair if self.cells[pair] == best else policy[state]
                elif self.is_allowed[pair] and (
                    policy[state] == NO_PAIR or action_values[pair] >= action_values[policy[state]]
                ):
                    policy[state] = pair
        self.table.lock.leave()
        return policy.base

    def write_values(self, const double[::1] action_values not None, choices, bint keeps_ties):
        """Store values and visit counts in the table, lowering any that would outrank `choices`.

        Incumbents are released in the states where `has_incumbent` has been cleared.
        """
        if len(action_values) != self.pair_count:
            raise ValueError(f"expected {self.pair_count} values, got {len(action_values)}")
        cdef int32_t[::1] policy = copy_choices(self, choices)
        cdef Py_ssize_t state, pair, cell
        cdef ReturnStats* stats
        cdef double best_value, value
        self.table.lock.enter(True)
        try:
            counts = bind_counts(self.table)
            for state in range(self.state_count):
                for pair in range(self.state_offsets[state], self.state_offsets[state + 1]):
                    stats = &self.table.view.cells[self.cells[pair]]
                    stats.visits = max(stats.visits, self.counts[pair])
                    stats.weight, stats.scale = stats.visits, 0
                    assign_value(stats, action_values[pair])
                if policy[state] != NO_PAIR:
                    best_cell = self.cells[policy[state]]
                else:
                    best_cell = find_incumbent(self.table, counts, state)
                cell = NO_CELL if best_cell == NO_CELL else self.table.view.head[state]
                while cell != NO_CELL:
                    stats = &self.table.view.cells[cell]
                    value, best_value = get_mean(stats), get_mean(&self.table.view.cells[best_cell])
                    if cell != best_cell and stats.status != UNVISITED and value >= best_value:
                        if value > best_value or self.has_incumbent[state] or not keeps_ties:
                            assign_value(stats, nextafter(best_value, -INFINITY))
                    if not self.has_incumbent[state]:
                        counts.pairs[cell].flags &= ~INCUMBENT
                    cell = self.table.view.sibling[cell]
        finally:
            self.table.lock.leave()


cdef int copy_counts(EmpiricalModel model, TransitionCounts counts) except -1:
    cdef ValueTable table = model.table
    cdef Py_ssize_t states = table.rows, pairs = counts.tried_count
    cdef Py_ssize_t outcomes = counts.outcome_count - counts.pairs[START_PAIR].length
    model.state_count, model.pair_count, model.outcome_count = states, pairs, outcomes
    model.horizon = counts.max_lengths[1] * (counts.max_lengths[1] >= counts.max_lengths[0])
    model.state_offsets = np.zeros(states + 1, np.int64)
    model.pair_offsets = np.zeros(pairs + 1, np.int64)
    model.cells, model.next_states = np.empty(pairs, np.int32), np.empty(outcomes, np.int32)
    model.starts, model.untried_counts, model.prior_values = np.zeros((3, states))
    model.counts, model.rewards, model.reward_variances = np.zeros((3, pairs))
    model.probabilities, model.outcome_rewards = np.empty((2, outcomes))
    model.is_allowed, model.has_incumbent = np.empty(pairs, np.uint8), np.zeros(states, np.uint8)

    cdef const PairRecord* record = &counts.pairs[START_PAIR]
    cdef const Outcome* outcome
    cdef Py_ssize_t state, cell, incumbent, offset, pair = 0, index = 0
    for offset in range(record.length):
        outcome = &counts.outcomes[record.first + offset]
        model.starts[outcome.next_state] = outcome.count / record.count
    for state in range(states):
        cell, incumbent = table.view.head[state], find_incumbent(table, counts, state)
        model.has_incumbent[state] = incumbent != NO_CELL
        while cell != NO_CELL:
            record = &counts.pairs[cell]
            if record.length:
                model.cells[pair], model.counts[pair] = cell, record.count
                model.is_allowed[pair] = incumbent == NO_CELL or incumbent == cell
                model.reward_variances[pair] = counts.compute_reward_variance(cell)
                for offset in range(record.length):
                    outcome = &counts.outcomes[record.first + offset]
                    model.next_states[index] = outcome.next_state
                    model.probabilities[index] = outcome.count / record.count
                    model.outcome_rewards[index] = outcome.reward
                    model.rewards[pair] += model.probabilities[index] * outcome.reward
                    model.has_termination |= outcome.next_state == TERMINATED
                    index += 1
                pair += 1
                model.pair_offsets[pair] = index
            else:
                model.untried_counts[state] += record.flags & LEGAL
            cell = table.view.sibling[cell]
        model.state_offsets[state + 1] = pair
        model.prior_values[state] = get_prior_value(model, counts, state, incumbent)
    for index in range(outcomes):
        state = model.next_states[index]
        if state != TERMINATED and model.state_offsets[state] == model.state_offsets[state + 1]:
            model.has_unknown_state |= isnan(model.prior_values[state])
    return 0


cdef inline double get_prior_value(
    EmpiricalModel model, TransitionCounts counts, Py_ssize_t state, Py_ssize_t incumbent
) noexcept:
    if incumbent != NO_CELL and counts.pairs[incumbent].length == 0:
        return get_mean(&model.table.view.cells[incumbent])
    if model.state_offsets[state] < model.state_offsets[state + 1]:
        return NAN
    cdef ArgmaxCache argmax = compute_argmax(&model.table.view, state)
    return NAN if argmax.best == NO_CELL else argmax.values[0]


cdef Py_ssize_t find_incumbent(ValueTable table, TransitionCounts counts, Py_ssize_t row) noexcept:
    cdef Py_ssize_t cell = table.view.head[row]
    while cell != NO_CELL and not counts.pairs[cell].flags & INCUMBENT:
        cell = table.view.sibling[cell]
    return cell


cdef int check_length(EmpiricalModel model, Py_ssize_t length) except -1:
    if length != model.state_count:
        raise ValueError(f"expected an entry for each of {model.state_count} states, got {length}")
    return 0


cdef int32_t[::1] copy_choices(EmpiricalModel model, choices):
    if choices is None:
        return np.full(model.state_count, NO_PAIR, np.int32)
    cdef int32_t[::1] policy = np.array(choices, np.int32)
    cdef Py_ssize_t state
    check_length(model, len(policy))
    for state in range(model.state_count):
        if policy[state] != NO_PAIR and not (
            model.state_offsets[state] <= policy[state] < model.state_offsets[state + 1]
        ):
            raise ValueError(f"choices[{state}]={policy[state]} is not a pair of that state")
    return policy


cdef inline OutcomeList get_pair_outcomes(EmpiricalModel model, Py_ssize_t pair) noexcept nogil:
    cdef Py_ssize_t first = model.pair_offsets[pair], length = model.pair_offsets[pair + 1] - first
    return OutcomeList(
        &model.next_states[first], &model.probabilities[first], NULL, length, 0,
        model.rewards[pair], 1,
    )


cdef inline Backup back_up_pair(
    EmpiricalModel model, Py_ssize_t pair, const double* values, double gamma, int32_t state
) noexcept nogil:
    cdef OutcomeList outcomes = get_pair_outcomes(model, pair)
    return compute_backup(&outcomes, values, gamma, state)


cdef inline double evaluate_pair(
    EmpiricalModel model, Py_ssize_t pair, const double* values, double gamma, int32_t state
) noexcept nogil:
    """Solve a self-loop in place, unless `state` is NO_STATE or the loop never ends."""
    cdef Backup backup = back_up_pair(model, pair, values, gamma, state)
    if backup.self_discount < 1 - 1e-5:
        return solve_self_loop(backup)
    return backup.mean + backup.self_discount * values[state]


cdef bint sweep_model(
    EmpiricalModel model,
    double gamma,
    const double* values,
    double* updated,
    int32_t* policy,
    bint improves,
    bint reverse,
    double tolerance,
) noexcept nogil:
    """Back up each state: Gauss-Seidel if `updated` is `values`. Return True if converged.

    A choice changes only for a strictly better pair, so a tie at gamma 1 cannot close a loop.
    """
    cdef bint in_place = updated == values, has_gap = False
    cdef double value, rival, change = 0, magnitude = 0, lowest = INFINITY
    cdef Py_ssize_t index, state, pair, work = model.state_count
    cdef int32_t loop_state
    for index in range(model.state_count):
        state = model.state_count - 1 - index if reverse else index
        value, pair, loop_state = -INFINITY, policy[state], state if in_place else NO_STATE
        if pair != NO_PAIR:
            value = evaluate_pair(model, pair, values, gamma, loop_state)
            work += model.pair_offsets[pair + 1] - model.pair_offsets[pair]
        if improves:
            for pair in reversed(range(model.state_offsets[state], model.state_offsets[state + 1])):
                if pair != policy[state] and model.is_allowed[pair]:
                    rival = evaluate_pair(model, pair, values, gamma, loop_state)
                    if rival - 1e-13 * fabs(rival) > value:
                        value, policy[state] = rival, pair
        if policy[state] == NO_PAIR:
            has_gap = True
            continue
        change, magnitude = max(change, fabs(value - values[state])), max(magnitude, fabs(value))
        updated[state], lowest = value, min(lowest, value)
    for state in range(model.state_count if has_gap else 0):
        if policy[state] != NO_PAIR:
            continue
        value = model.prior_values[state]
        if isnan(value):
            value = values[state] if lowest == INFINITY or (
                in_place and gamma > 1 - 1e-5
            ) else lowest
        change, updated[state] = max(change, fabs(value - values[state])), value
    model.work += work + improves * (model.pair_count + model.outcome_count)
    return change <= tolerance * magnitude
