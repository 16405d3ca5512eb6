"""Directed exploration by planning on the transition counts.

Optimistic steps are greedy on optimistic values. Coverage steps are greedy on the same model with
reward 1 / visits, which leads to the least sampled pairs however far away they are. In a large and
noisy model both lead away from the states that a good policy visits. So contender steps take turns
among the actions that may be the best by the empirical values.

Every term has the units of the values, so the scale and offset of the returns have no effect.
Planning is budgeted in backups, never in time, so that the seed determines the result.
"""

cdef double MAX_GAMMA = 0.999
cdef double COVERAGE_SHARE = 0.25  # of the steps
cdef double BONUS_GROWTH = 0.4  # of the squared bonus with log(visits), so near-ties stay sampled
cdef double MAX_COVERAGE_GAMMA = 0.99
cdef double CONTENDER_ERRORS = 1.5  # the standard errors by which a contender may trail the best
cdef double MIN_COUNT_RATIO = 0.125  # of any action's count, to the root of a contender's
cdef double MAX_CONTENDER_SHARE = 0.5
cdef double MIN_OPTIMISM = 0.05  # of the start, relative to the spread, that calls for contenders
cdef double CONTENDER_SHARE_PER_OPTIMISM = 3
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
    MAX_SHORT_LIMIT = 8
    MIN_SLOW_STEP_BACKUPS = 16  # a step that pays for this many also pays for a thorough test
    MIN_CONTENDER_STEPS_PER_PAIR = 8
    # A model with more pairs than these allow cannot be sampled well everywhere.
    MIN_FOCUS_PAIRS = 1024
    FOCUS_STEPS_PER_PAIR = 4096
    MAX_FOCUSED_NEW_PAIRS = 8  # in one episode, which would otherwise drift among new states


@cython.final
cdef class Explorer(Agent):
    """Counts steps into `table` and selects actions for the discount `gamma`.

    Each step pays for `backups_per_step` backups. Without `uses_coverage`, every step is
    optimistic. With `adapts_gamma`, the discount falls to suit the truncated episodes' length.
    With `may_focus`, every step is a contender's while the model is too large for its steps.
    """

    def __cinit__(
        self, table, double gamma, bint uses_coverage, double backups_per_step,
        bint adapts_gamma=False, bint tests_markov=True,
    ):
        if not (0 <= gamma <= 1 and 0 <= backups_per_step <= 1e6):
            raise ValueError(f"{gamma=} or {backups_per_step=} is out of range")
        self.gamma = min(gamma, MAX_GAMMA)
        self.coverage_gamma = MAX_COVERAGE_GAMMA
        self.backups_per_step = backups_per_step
        self.adapts_gamma = adapts_gamma
        self.coverage_share, self.criterion = COVERAGE_SHARE * uses_coverage, OPTIMISTIC
        self.buffers = [Buffer() for _ in range(2 * CRITERION_COUNT + 1)]
        self.min_reward, self.max_reward = INFINITY, -INFINITY
        self.markov_test = MarkovTest(backups_per_step >= MIN_SLOW_STEP_BACKUPS)
        self.markov_test.resume_at = 0 if tests_markov else INFINITY
        self.ignored_counts = np.zeros(0)

    @property
    def has_hidden_state(self):
        """Whether the steps so far reject the Markov property, for the masks or the outcomes."""
        return self.rejects_markov()

    @property
    def truncation_range(self):
        """The least and the greatest length of the episodes that were truncated, or (0, 0)."""
        return (0, 0) if self.counts is None else tuple(self.counts.truncation_range)

    def test_markov_property(self):
        """Test the steps that have been recorded, and return a bound on the p-value."""
        self.table.lock.enter(True)
        try:
            self.bind_table()
            previous = self.markov_test.p_value
            run_markov_test(self)
            omits_steps = self.markov_test.size < self.markov_test.step_count
            p_value = min(self.markov_test.p_value, previous if omits_steps else 1)
            return 0 if self.masks_vary else p_value
        finally:
            self.table.lock.leave()

    def copy_state_values(self):
        """Return the empirical value of each row of the table."""
        self.table.lock.enter(True)
        try:
            self.bind_table()
            values = <char*>self.state_values[<int>EMPIRICAL]
            return np.frombuffer(values[:self.row_count * sizeof(double)])
        finally:
            self.table.lock.leave()

    def drop_counts(self):
        """Delete the table's counts, and the values that were planned from them."""
        self.table.lock.enter(True)
        try:
            self.table.transitions = self.counts = None
            bind_counts(self.table)
            self.row_count = self.cell_count = 0
            self.step_count = self.next_plan_at = self.spread = 0
            self.ignored_counts = np.zeros(0)
        finally:
            self.table.lock.leave()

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
        if is_new:
            self.counts.truncation_range = [0, 0]
        if is_new and self.counts.tried_count:  # the table has the counts of an earlier run
            self.ignored_counts = np.empty(cells)
            for index in range(cells):
                count = self.counts.pairs[index].count
                self.step_count += count
                self.ignored_counts[index] = count - sqrt(count)  # the environment may differ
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
        if self.is_focused:
            self.criterion, self.coverage_steps = EMPIRICAL, share
        elif self.coverage_share and self.coverage_steps < share:
            self.criterion = COVERAGE
        elif self.coverage_share and (self.spread == 0 or is_discovering):
            self.criterion, self.coverage_steps = COVERAGE, share  # the excess is not repaid
        elif self.coverage_share and self.contender_deficit > 0:
            self.criterion = EMPIRICAL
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
                if is_legal or not self.has_mask[actions.row]:
                    pairs[cell].flags ^= LEGAL
        self.has_mask[actions.row] = True

    cdef void begin_episode(self) noexcept nogil:
        self.episode_length = self.new_pair_count = self.requests_restart = 0

    cdef Py_ssize_t select_action(
        self, ActionRow actions, double epsilon, GeneratorState* stream
    ) except -1 nogil:
        """Back up the best-looking pairs and choose one. Coverage replaces an epsilon below 1."""
        cdef Py_ssize_t _attempt, offset, cell, best = 0, refreshed = -1
        if self.run_steps >= self.next_switch_at or self.episode_length == 0:
            self.choose_criterion()
        if self.criterion == COVERAGE and epsilon < 1:
            # Under a short time limit, the planned route to a pair may be too long to finish.
            epsilon = 0 < self.counts.truncation_range[1] <= MAX_SHORT_LIMIT
            epsilon *= not self.seeks_final_states
        if epsilon and draw_uniform(stream) < epsilon:
            return select_best_action(actions, NULL, -1, stream)
        if self.criterion == EMPIRICAL:
            return select_contender(self, actions, stream)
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
        return best

    cdef int observe_step(self, Py_ssize_t cell, double reward, int32_t next_row) except -1 nogil:
        """Count one step, and plan if a plan is due."""
        cdef Py_ssize_t row = self.table.view.state_of[cell]
        if self.episode_length == 0:
            self.counts.add(START_PAIR, row, 1, 0, 0)
        self.counts.add(cell, next_row, 1, reward, 0)
        self.markov_test.record_step(cell, reward, next_row, False)
        self.episode_length += 1
        self.last_cell = cell
        self.new_pair_count += self.counts.pairs[cell].count == 1
        self.requests_restart = self.is_focused and self.new_pair_count >= MAX_FOCUSED_NEW_PAIRS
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

    cdef void observe_duration(self, Py_ssize_t cell, double duration) noexcept nogil:
        cdef PairTiming* timing = &self.counts.timings[cell]
        timing.extra_duration += duration - 1
        timing.duration_squares += (duration - 1) ** 2

    cdef int end_episode(self, bint truncated, ActionMask final_mask) except -1 nogil:
        if not (truncated and self.requests_restart):
            self.counts.end_episode(self.last_cell, self.episode_length, truncated)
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
        self.contender_deficit += step_count * self.contender_share
        self.contender_deficit -= step_count * (self.criterion == EMPIRICAL)

    cdef int plan(self) except -1 nogil:
        """Sweep each criterion from its previous values, as far as the backup budget allows."""
        cdef double previous_budget = compute_backup_budget(self, self.planned_at)
        self.remaining_backup_count += compute_backup_budget(self, self.run_steps) - previous_budget
        self.planned_at = self.run_steps
        self.next_plan_at = self.step_count * (1 + PLANNING_GROWTH)
        if self.remaining_backup_count <= 0 or self.counts.tried_count == 0:
            return 0
        self.bonus_scale = 1 + BONUS_GROWTH * log(self.step_count / self.counts.tried_count)
        cdef double horizon_gamma = 1 - 0.5 / (self.counts.truncation_range[1] + 1)
        if self.counts.truncation_range[1]:
            self.coverage_gamma = min(horizon_gamma, MAX_COVERAGE_GAMMA)
            self.gamma = min(horizon_gamma, MAX_GAMMA) if self.adapts_gamma else self.gamma
        # A state in which episodes have only been truncated may be beyond the time limit, and
        # would then attract every episode for ever. So only every other plan or so seeks it.
        self.seeks_final_states = hash_key(<uint64_t>self.step_count, 1)
        # If steps have costs, optimism avoids long episodes. They may show that step() has a limit.
        self.seeks_limit = (
            self.adapts_gamma
            and self.markov_test.is_thorough
            and self.seeks_final_states
            and self.min_reward < 0
            and not self.counts.truncation_range[1]
        )
        cdef bint had_spread = self.spread > 0
        if not had_spread:
            reset_empirical_values(self)
        cdef double max_pairs = MIN_FOCUS_PAIRS + self.step_count / FOCUS_STEPS_PER_PAIR
        self.is_focused = self.may_focus and had_spread and self.counts.tried_count > max_pairs
        cdef double budget_ratio = 1 if self.is_focused else EMPIRICAL_BUDGET_RATIO
        run_sweeps(self, EMPIRICAL, self.remaining_backup_count / budget_ratio)
        update_value_range(self)
        self.remaining_backup_count -= self.cell_count + self.counts.outcome_count
        cdef Py_ssize_t row
        for row in range(0 if had_spread else self.row_count):
            self.state_values[<int>OPTIMISTIC][row] = self.upper_value
        if not self.is_focused:
            run_sweeps(self, COVERAGE, self.remaining_backup_count / COVERAGE_BUDGET_RATIO)
            run_sweeps(self, OPTIMISTIC, self.remaining_backup_count)
        update_contender_share(self)
        return run_markov_test(self) if self.markov_test.is_full() else 0


cdef int run_markov_test(Explorer explorer) except -1 nogil:
    return explorer.markov_test.run(
        explorer.cell_count,
        explorer.state_values[<int>EMPIRICAL],
        explorer.gamma,
        explorer.spread,
        explorer.counts.max_lengths[0],
    )


cdef inline Py_ssize_t select_contender(
    Explorer explorer, ActionRow actions, GeneratorState* stream
) noexcept nogil:
    """Return the least sampled of the legal actions that tie for the highest empirical value.

    Nothing else explores in a focused run, so every action gets a slowly growing count.
    """
    cdef const double* values = explorer.action_values[<int>EMPIRICAL]
    cdef const PairRecord* pairs = explorer.counts.pairs
    cdef Py_ssize_t action, cell, best = select_best_action(actions, values, -1, stream)
    cdef Py_ssize_t best_cell = map_index(actions.cell_of, actions.first_pair + best)
    cdef double best_value = values[best_cell]
    cdef double min_count = explorer.is_focused * MIN_COUNT_RATIO * sqrt(pairs[best_cell].count)
    for action in range(actions.action_count):
        cell = map_index(actions.cell_of, actions.first_pair + action)
        if actions.legal[action] and pairs[cell].count < pairs[best_cell].count:
            if values[cell] == best_value or pairs[cell].count < min_count:
                best, best_cell = action, cell
    return best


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
        return 1 / (1 - explorer.coverage_gamma)
    return explorer.upper_value if criterion == OPTIMISTIC else explorer.lowest_value


cdef inline double back_up(
    Explorer explorer, Criterion criterion, Py_ssize_t cell, Py_ssize_t row
) noexcept nogil:
    """Return the value of taking the action until the state changes."""
    cdef const double* values = explorer.state_values[<int>criterion]
    cdef double count = explorer.counts.pairs[cell].count
    if count == 0:
        return get_default_value(explorer, criterion)
    if criterion == COVERAGE:
        return back_up_coverage(explorer, cell, row)
    cdef Backup backup = compute_backup(explorer.counts, cell, values, explorer.gamma, row, NULL)
    cdef double mean = backup.mean + backup.self_discount * values[row]
    backup.mean -= get_duration_cost(explorer, cell)
    if criterion == EMPIRICAL:
        return solve_self_loop(backup)
    cdef double variance = compute_variance(explorer.counts, cell, values, explorer.gamma, mean)
    cdef double weight = PSEUDO_COUNT / (count + PSEUDO_COUNT)
    backup.mean += weight * (explorer.upper_value - backup.mean)
    if variance > 0:
        backup.mean += sqrt(variance / count * explorer.bonus_scale)
    backup.self_discount *= 1 - weight
    # The cap decreases with the count, so the least sampled of the capped pairs is preferred.
    cdef double cap = explorer.upper_value - CAP_RANGE * explorer.spread * (1 - weight)
    return min(cap, solve_self_loop(backup))


cdef inline double get_duration_cost(Explorer explorer, Py_ssize_t cell) noexcept nogil:
    if not explorer.reward_rate:
        return 0
    cdef double extra_duration = explorer.counts.timings[cell].extra_duration
    return explorer.reward_rate * extra_duration / explorer.counts.pairs[cell].count


cdef inline double back_up_coverage(
    Explorer explorer, Py_ssize_t cell, Py_ssize_t row
) noexcept nogil:
    cdef const PairRecord* pair = &explorer.counts.pairs[cell]
    cdef const Outcome* ending = find_outcome(explorer.counts.outcomes, pair, TERMINATED)
    cdef const double* values = explorer.state_values[<int>COVERAGE]
    cdef double gamma = explorer.coverage_gamma, visits = pair.count
    if cell < explorer.ignored_counts.shape[0]:
        visits -= explorer.ignored_counts[cell]
    cdef double reward_sum = pair.count / (visits + 1)
    if ending and explorer.seeks_limit:
        reward_sum *= 1 - ending.count / pair.count
    elif ending:
        reward_sum += ending.count * gamma * explorer.restart_value
    return solve_self_loop(compute_backup(explorer.counts, cell, values, gamma, row, &reward_sum))


cdef inline double back_up_state(
    Explorer explorer, Criterion criterion, Py_ssize_t row
) noexcept nogil:
    """Update the action values, and return the state's value: -inf if no action was tried."""
    cdef double* action_values = explorer.action_values[<int>criterion]
    cdef const PairRecord* pairs = explorer.counts.pairs
    cdef Py_ssize_t cell = explorer.table.view.head[row]
    cdef double value = -INFINITY, count = 0
    while cell != NO_CELL:
        if pairs[cell].count or criterion != EMPIRICAL:
            action_values[cell] = back_up(explorer, criterion, cell, row)
            if pairs[cell].flags & LEGAL:
                value = max(value, action_values[cell])
                count += pairs[cell].count
        cell = explorer.table.view.sibling[cell]
    return value if count else -INFINITY


cdef inline bint sweep_criterion(
    Explorer explorer, Criterion criterion, bint reverse
) noexcept nogil:
    """Back up every state once, and return whether the values have converged."""
    cdef bint converged = True
    cdef double* values = explorer.state_values[<int>criterion]
    cdef double value, lowest = INFINITY
    cdef double tolerance = SWEEP_TOLERANCE * explorer.spread
    cdef Py_ssize_t index, row
    for index in range(explorer.row_count):
        row = explorer.row_count - 1 - index if reverse else index
        value = back_up_state(explorer, criterion, row)
        if value > -INFINITY:
            lowest = min(lowest, value)
        elif explorer.seeks_final_states:
            value = get_default_value(explorer, criterion)
        else:
            value = 0 if criterion == COVERAGE else explorer.lowest_value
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
        explorer.restart_value = compute_start_value(explorer, COVERAGE)


cdef inline double compute_start_value(Explorer explorer, Criterion criterion) noexcept nogil:
    cdef const double* values = explorer.state_values[<int>criterion]
    return compute_backup(explorer.counts, START_PAIR, values, 1, NO_STATE, NULL).mean


cdef void update_contender_share(Explorer explorer) noexcept nogil:
    """The share grows with the excess of the start's optimistic value over its empirical one."""
    cdef double optimism = compute_start_value(explorer, OPTIMISTIC)
    optimism -= compute_start_value(explorer, EMPIRICAL)
    cdef double share = CONTENDER_SHARE_PER_OPTIMISM * (optimism / explorer.spread - MIN_OPTIMISM)
    cdef double min_steps = MIN_CONTENDER_STEPS_PER_PAIR * explorer.counts.tried_count
    cdef bint is_noisy = explorer.spread and explorer.mean_variance and share > 0
    explorer.contender_share = 0
    if is_noisy and explorer.step_count > min_steps:
        explorer.contender_share = min(share, MAX_CONTENDER_SHARE)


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
    """Set `spread` and `upper_value` from the action values, one standard deviation out.

    Also give each contender the empirical value of its state, so that they tie. Its error includes
    one step of the mean variance, since its sample may have a single outcome.
    """
    cdef const double* values = explorer.state_values[<int>EMPIRICAL]
    cdef double* action_values = explorer.action_values[<int>EMPIRICAL]
    cdef double count, mean, variance, error, gamma = explorer.gamma
    cdef double low = INFINITY, high = -INFINITY, squared_error = 0
    cdef Py_ssize_t cell
    for cell in range(explorer.cell_count):
        action_values[cell] = values[explorer.table.view.state_of[cell]]
        count = explorer.counts.pairs[cell].count
        if count:
            mean = compute_backup(explorer.counts, cell, values, gamma, NO_STATE, NULL).mean
            variance = compute_variance(explorer.counts, cell, values, gamma, mean)
            mean -= get_duration_cost(explorer, cell)
            low, high = min(low, mean - sqrt(variance)), max(high, mean + sqrt(variance))
            squared_error += count * variance
            error = sqrt(variance * count + explorer.mean_variance) / count
            action_values[cell] = min(action_values[cell], mean + CONTENDER_ERRORS * error)
    explorer.mean_variance = squared_error / explorer.step_count if isfinite(squared_error) else 0
    explorer.spread = high - low if high - low > MIN_SPREAD * fabs(high) else 0
    explorer.upper_value = high + UPPER_MARGIN * (explorer.spread or fabs(high) or 1)
