"""Directed exploration by planning on the transition counts.

Most steps are greedy on optimistic values. The rest, the coverage steps, are greedy on the same
model with reward 1 / visits, which leads to the least sampled pairs however far away they are.
Every term has the units of the values, so the scale and offset of the returns have no effect.
Planning is budgeted in backups, never in time, so that the seed determines the result.
"""

cdef double MAX_GAMMA = 0.999
cdef double COVERAGE_SHARE = 0.25  # of the steps
cdef double BONUS_GROWTH = 0.4  # of the squared bonus with log(visits), so near-ties stay sampled
cdef double COVERAGE_GAMMA = 0.99
cdef double PSEUDO_COUNT = 0.5  # of an outcome worth upper_value, in each optimistic backup
cdef double UPPER_MARGIN = 0.3  # upper_value exceeds the highest value by this share of the spread
cdef double PLANNING_GROWTH = 0.05  # of the step count, between two plans
cdef double SWEEP_TOLERANCE = 1e-4  # relative to the spread
cdef double COVERAGE_TOLERANCE = 1e-3  # relative to the value
cdef double ROUNDING_TOLERANCE = 1e-9  # relative to the value, in sweeps while there is no spread
cdef double MIN_SPREAD = 1e-11  # relative to the highest value; a smaller one is rounding error
cdef double CAP_RANGE = 0.01  # of the spread, over which the cap on optimism falls with the count
cdef double SEGMENT_SHARE = 1.0 / 16  # of the run's steps, before the criterion may change

cdef enum:
    EARLY_STEPS = 1 << 17  # the steps of a run that earn EARLY_BACKUPS_PER_STEP
    EARLY_BACKUPS_PER_STEP = 128  # a backup reads one pair or outcome in a sweep
    LATE_STEPS = 1 << 24
    LATE_STEP_RATIO = 8  # beyond LATE_STEPS, this many steps pay as much as one
    EMPIRICAL_BUDGET_RATIO = 4  # the remaining backups, to those that these sweeps may use
    COVERAGE_BUDGET_RATIO = 3
    MAX_STARTS_PER_STEP = 4  # of an episode that pays for a backup of the start distribution
    MAX_PREFETCHED_ACTIONS = 16
    MAX_IDLE_COUNT = 4  # coverage episodes without a new pair, after which discovery has ended
    MIN_SEGMENT_STEPS = 64  # before the criterion may change within an episode


@cython.final
cdef class Explorer(Agent):
    """Counts steps into `table` and selects actions for the discount `gamma`.

    Each step pays for `backups_per_step` backups. Without `uses_coverage`, every step is
    optimistic.
    """

    def __cinit__(self, table, double gamma, bint uses_coverage, double backups_per_step):
        if not (0 <= gamma <= 1 and 0 <= backups_per_step <= 1e6):
            raise ValueError(f"{gamma=} or {backups_per_step=} is out of range")
        self.gamma = min(gamma, MAX_GAMMA)
        self.backups_per_step = backups_per_step
        self.coverage_share, self.criterion = COVERAGE_SHARE * uses_coverage, OPTIMISTIC
        self.buffers = [Buffer() for _ in range(2 * CRITERION_COUNT + 1)]
        self.min_reward, self.max_reward = INFINITY, -INFINITY
        self.markov_test = MarkovTest()

    @property
    def has_hidden_state(self):
        """Whether the steps so far reject the Markov property, for the masks or the outcomes."""
        return self.rejects_markov()

    def add_legal_actions(self, state, tuple actions not None, bytes mask not None):
        """Record a visit to `state` with the given mask, whose steps are counted separately."""
        if len(mask) != len(actions):
            raise ValueError(f"mask must have {len(actions)} flags, got {len(mask)}")
        cdef int32_t[::1] cells = np.empty(len(actions) + 1, np.int32)
        self.table.lock.enter(True)
        try:
            check_label(state)
            row = self.table.add_state(state)
            for action in range(len(actions)):
                cells[action] = self.table.find_cell(row, actions[action])
            self.add_cells(ActionRow(row, &cells[0], 0, mask, len(actions)), actions)
        finally:
            self.table.lock.leave()

    def plan_round(self):
        """Plan, and return the table's vocabulary and its pairs' values for a frozen round."""
        self.table.lock.enter(True)
        try:
            self.bind_table()
            self.plan()
            self.choose_criterion()
            values = <char*>self.action_values[<int>self.criterion]
            return self.table._export()[0], np.frombuffer(values[:self.cell_count * sizeof(double)])
        finally:
            self.table.lock.leave()

    cdef int add_cells(self, ActionRow actions, tuple labels) except -1:
        Agent.add_cells(self, actions, labels)
        self.record_mask(actions)
        return 0

    cdef int bind_table(self) except -1:
        """Extend the arrays to the size of the table."""
        cdef bint is_new = self.counts is None
        cdef Py_ssize_t index, rows = self.table.rows, cells = self.table.pairs.count
        cdef int criterion
        if not is_new and rows == self.row_count and cells == self.cell_count:
            return 0
        self.counts = bind_counts(self.table)
        for criterion in range(<int>CRITERION_COUNT):
            self.state_values[criterion] = <double*>reserve(self, criterion, rows * sizeof(double))
            self.action_values[criterion] = <double*>reserve(
                self, CRITERION_COUNT + criterion, cells * sizeof(double)
            )
            for index in range(self.row_count, rows):
                self.state_values[criterion][index] = get_default_value(self, <Criterion>criterion)
            for index in range(self.cell_count, cells):
                self.action_values[criterion][index] = get_default_value(self, <Criterion>criterion)
        self.has_mask = <uint8_t*>reserve(self, 2 * CRITERION_COUNT, rows)
        self.row_count, self.cell_count = rows, cells
        if is_new and self.counts.tried_count:  # the table has the counts of an earlier run
            for index in range(cells):
                self.step_count += self.counts.pairs[index].count
            self.remaining_backup_count = compute_backup_budget(self, self.step_count)
            self.plan()
        return 0

    cdef void choose_criterion(self) noexcept nogil:
        """Give coverage its share of the steps, and more in two cases.

        While all values are equal optimism has no direction, so coverage has every step. While it
        keeps finding untried pairs it has every other episode, however short the others are.
        """
        if self.criterion == COVERAGE:
            self.idle_count = (self.idle_count + 1) * (self.counts.tried_count == self.tried_before)
        cdef double share = self.coverage_share * self.run_steps
        cdef bint is_discovering = self.criterion != COVERAGE and self.idle_count < MAX_IDLE_COUNT
        self.criterion, self.tried_before = OPTIMISTIC, self.counts.tried_count
        if self.coverage_share and self.coverage_steps < share:
            self.criterion = COVERAGE
        elif self.coverage_share and (self.spread == 0 or is_discovering):
            self.criterion, self.coverage_steps = COVERAGE, share  # the excess is not repaid
        cdef double segment_steps = max(<double>MIN_SEGMENT_STEPS, SEGMENT_SHARE * self.run_steps)
        self.next_switch_at = self.run_steps + segment_steps

    cdef void record_mask(self, ActionRow actions) noexcept nogil:
        """Flag the legal actions, and note whether they differ from those of an earlier visit."""
        cdef Py_ssize_t action, cell
        cdef bint is_legal
        cdef PairRecord* pairs = self.counts.pairs
        for action in range(actions.action_count):
            cell = map_index(actions.cell_of, actions.first_pair + action)
            is_legal = actions.legal[action] != 0
            if cell != NO_CELL and is_legal != (pairs[cell].flags & LEGAL != 0):
                self.masks_vary |= self.has_mask[actions.row]
                pairs[cell].flags |= LEGAL * is_legal
        self.has_mask[actions.row] = True

    cdef void begin_episode(self) noexcept nogil:
        self.episode_length = 0

    cdef Py_ssize_t select_action(
        self, ActionRow actions, double epsilon, GeneratorState* stream
    ) except -1 nogil:
        """Back up the best-looking pairs and choose one. Coverage ignores an epsilon below 1."""
        cdef Py_ssize_t _attempt, offset, cell, best = 0, refreshed = -1
        if self.run_steps >= self.next_switch_at or self.episode_length == 0:
            self.choose_criterion()
        cdef double* values = self.action_values[<int>self.criterion]
        cell = map_index(actions.cell_of, actions.first_pair)
        for offset in range(0, min(actions.action_count, <Py_ssize_t>MAX_PREFETCHED_ACTIONS), 2):
            prefetch(&self.counts.pairs[cell + offset])
        for _attempt in range(actions.action_count + 1):
            best = select_best_action(actions, values, refreshed, stream)
            if best == refreshed:
                break
            cell, refreshed = map_index(actions.cell_of, actions.first_pair + best), best
            values[cell] = back_up(self, self.criterion, cell, actions.row)
        cell = map_index(actions.cell_of, actions.first_pair + best)
        self.state_values[<int>self.criterion][actions.row] = values[cell]
        epsilon *= epsilon == 1 or self.criterion == OPTIMISTIC
        if epsilon and draw_uniform(stream) < epsilon:
            return select_best_action(actions, NULL, -1, stream)
        return best

    cdef int observe_step(self, Py_ssize_t cell, double reward, int32_t next_row) except -1 nogil:
        """Count one step, and plan if a plan is due."""
        cdef Py_ssize_t row = self.table.view.state_of[cell]
        if self.episode_length == 0:
            self.counts.add(START_PAIR, row, 1, 0, 0)
        self.counts.add(cell, next_row, 1, reward, 0)
        self.markov_test.record_step(cell, reward, next_row, False)
        self.episode_length += 1
        self.add_steps(1)
        if not self.min_reward <= reward <= self.max_reward:  # it may change upper_value
            self.min_reward = min(self.min_reward, reward)
            self.max_reward = max(self.max_reward, reward)
            self.next_plan_at = 0
        if self.step_count >= self.next_plan_at:
            self.plan()
        elif self.counts.pairs[cell].count == 1:  # neither criterion may treat it as untried
            self.action_values[<int>OPTIMISTIC][cell] = back_up(self, OPTIMISTIC, cell, row)
            self.action_values[<int>COVERAGE][cell] = back_up(self, COVERAGE, cell, row)
        return 0

    cdef int end_episode(self, bint truncated, ActionMask final_mask) except -1 nogil:
        self.counts.end_episode(self.episode_length, truncated)
        self.markov_test.end_episode()
        if self.counts.pairs[START_PAIR].length <= MAX_STARTS_PER_STEP * self.episode_length:
            update_restart_value(self)
        return 0

    cdef int observe_batch(self, const StepBatch* batch) except -1 nogil:
        """Count whole episodes, without planning."""
        self.counts.add_batch(batch, self.table.view.state_of)
        self.markov_test.record_batch(batch, self.table.view.state_of)
        self.add_steps(batch.size)
        return 0

    cdef void add_steps(self, double step_count) noexcept nogil:
        self.step_count += step_count
        self.run_steps += step_count
        self.coverage_steps += step_count * (self.criterion == COVERAGE)

    cdef int plan(self) except -1 nogil:
        """Sweep each criterion from its previous values, as far as the backup budget allows."""
        cdef double previous_budget = compute_backup_budget(self, self.planned_at)
        self.remaining_backup_count += compute_backup_budget(self, self.run_steps) - previous_budget
        self.planned_at = self.run_steps
        self.next_plan_at = self.step_count * (1 + PLANNING_GROWTH)
        if self.remaining_backup_count <= 0 or self.counts.tried_count == 0:
            return 0
        self.bonus_scale = 1 + BONUS_GROWTH * log(self.step_count / self.counts.tried_count)
        cdef bint had_spread = self.spread > 0
        if not had_spread:
            reset_empirical_values(self)
        run_sweeps(self, EMPIRICAL, self.remaining_backup_count / EMPIRICAL_BUDGET_RATIO)
        update_value_range(self)
        self.remaining_backup_count -= self.cell_count + self.counts.outcome_count
        cdef Py_ssize_t row
        for row in range(0 if had_spread else self.row_count):
            self.state_values[<int>OPTIMISTIC][row] = self.upper_value
        run_sweeps(self, COVERAGE, self.remaining_backup_count / COVERAGE_BUDGET_RATIO)
        run_sweeps(self, OPTIMISTIC, self.remaining_backup_count)
        self.markov_test.run_if_due(
            self.cell_count, self.state_values[<int>EMPIRICAL], self.gamma, self.spread
        )
        return 0


cdef void* reserve(Explorer explorer, Py_ssize_t buffer_index, Py_ssize_t size) except NULL:
    return (<Buffer>explorer.buffers[buffer_index]).reserve(size)


cdef inline double compute_backup_budget(Explorer explorer, double step_count) noexcept nogil:
    """Return the backups that the first `step_count` steps pay for. Later steps pay less."""
    cdef double early_backups = EARLY_BACKUPS_PER_STEP * min(step_count, <double>EARLY_STEPS)
    cdef double paying_steps = min(step_count, LATE_STEPS + step_count / LATE_STEP_RATIO)
    return early_backups + explorer.backups_per_step * paying_steps


cdef inline double get_default_value(Explorer explorer, Criterion criterion) noexcept nogil:
    """Return the value of a state or pair without counts."""
    if criterion == COVERAGE:
        return 1 / (1 - COVERAGE_GAMMA)
    return explorer.upper_value if criterion == OPTIMISTIC else explorer.lowest_value


cdef inline double back_up(
    Explorer explorer, Criterion criterion, Py_ssize_t cell, Py_ssize_t row
) noexcept nogil:
    """Return the value of taking the action until the state changes."""
    cdef const double* values = explorer.state_values[<int>criterion]
    cdef double reward_sum, count = explorer.counts.pairs[cell].count
    cdef const Outcome* ending
    cdef Backup backup
    if count == 0:
        return get_default_value(explorer, criterion)
    if criterion == COVERAGE:
        reward_sum = count / (count + 1)
        ending = find_outcome(explorer.counts.outcomes, &explorer.counts.pairs[cell], TERMINATED)
        if ending:
            reward_sum += ending.count * COVERAGE_GAMMA * explorer.restart_value
        backup = compute_backup(explorer.counts, cell, values, COVERAGE_GAMMA, row, &reward_sum)
        return solve_self_loop(backup)
    backup = compute_backup(explorer.counts, cell, values, explorer.gamma, row, NULL)
    if criterion == EMPIRICAL:
        return solve_self_loop(backup)
    cdef double mean = backup.mean + backup.self_discount * values[row]
    cdef double variance = compute_variance(explorer.counts, cell, values, explorer.gamma, mean)
    cdef double weight = PSEUDO_COUNT / (count + PSEUDO_COUNT)
    backup.mean += weight * (explorer.upper_value - backup.mean)
    if variance > 0:
        backup.mean += sqrt(variance / count * explorer.bonus_scale)
    backup.self_discount *= 1 - weight
    # The cap decreases with the count, so the least sampled of the capped pairs is preferred.
    cdef double cap = explorer.upper_value - CAP_RANGE * explorer.spread * (1 - weight)
    return min(cap, solve_self_loop(backup))


cdef inline bint sweep_criterion(
    Explorer explorer, Criterion criterion, bint reverse
) noexcept nogil:
    """Back up every state once, and return whether the values have converged."""
    cdef bint converged = True
    cdef double* values = explorer.state_values[<int>criterion]
    cdef double* action_values = explorer.action_values[<int>criterion]
    cdef double value, lowest = INFINITY
    cdef double tolerance = SWEEP_TOLERANCE * explorer.spread
    cdef Py_ssize_t index, row, cell
    for index in range(explorer.row_count):
        row = explorer.row_count - 1 - index if reverse else index
        value, cell = -INFINITY, explorer.table.view.head[row]
        while cell != NO_CELL:
            if explorer.counts.pairs[cell].count or criterion != EMPIRICAL:
                action_values[cell] = back_up(explorer, criterion, cell, row)
                if explorer.counts.pairs[cell].flags & LEGAL:
                    value = max(value, action_values[cell])
            cell = explorer.table.view.sibling[cell]
        if value == -INFINITY:
            value = get_default_value(explorer, criterion)
        else:
            lowest = min(lowest, value)
        if criterion == COVERAGE:
            tolerance = COVERAGE_TOLERANCE * value
        elif explorer.spread == 0:
            tolerance = ROUNDING_TOLERANCE * fabs(value)
        converged &= fabs(value - values[row]) <= tolerance
        values[row] = value
    if criterion == EMPIRICAL:
        explorer.lowest_value = lowest
    elif criterion == COVERAGE:
        update_restart_value(explorer)
    return converged


cdef inline void update_restart_value(Explorer explorer) noexcept nogil:
    """For coverage, termination is a transition to the start of the next episode."""
    if explorer.counts.pairs[START_PAIR].length:
        explorer.restart_value = compute_backup(
            explorer.counts, START_PAIR, explorer.state_values[<int>COVERAGE], 1, NO_STATE, NULL
        ).mean


cdef inline void run_sweeps(Explorer explorer, Criterion criterion, double budget) noexcept nogil:
    """Sweep at least once, in alternating directions."""
    cdef double cost = explorer.cell_count + explorer.counts.outcome_count
    cdef Py_ssize_t sweep_index = 0
    while True:
        sweep_index += 1
        explorer.remaining_backup_count -= cost
        is_converged = sweep_criterion(explorer, criterion, sweep_index % 2)
        if is_converged or (sweep_index + 1) * cost > budget:
            return


cdef void reset_empirical_values(Explorer explorer) noexcept nogil:
    """Start from the value of one observed outcome repeated, which shifts with the returns."""
    cdef Py_ssize_t row, cell = 0
    while explorer.counts.pairs[cell].count == 0:
        cell += 1
    cdef const Outcome* outcome = &explorer.counts.outcomes[explorer.counts.pairs[cell].first]
    explorer.lowest_value = outcome.reward
    if outcome.next_state != TERMINATED:
        explorer.lowest_value /= 1 - explorer.gamma
    for row in range(explorer.row_count):
        explorer.state_values[<int>EMPIRICAL][row] = explorer.lowest_value


cdef void update_value_range(Explorer explorer) noexcept nogil:
    """Set `spread` and `upper_value` from the action values, one standard deviation out."""
    cdef const double* values = explorer.state_values[<int>EMPIRICAL]
    cdef double mean, deviation, gamma = explorer.gamma, low = INFINITY, high = -INFINITY
    cdef Py_ssize_t cell
    for cell in range(explorer.cell_count):
        if explorer.counts.pairs[cell].length:
            mean = compute_backup(explorer.counts, cell, values, gamma, NO_STATE, NULL).mean
            deviation = sqrt(compute_variance(explorer.counts, cell, values, gamma, mean))
            low, high = min(low, mean - deviation), max(high, mean + deviation)
    explorer.spread = high - low if high - low > MIN_SPREAD * fabs(high) else 0
    explorer.upper_value = high + UPPER_MARGIN * (explorer.spread or fabs(high) or 1)
