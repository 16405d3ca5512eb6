"""The storage of a Policy: a cell of return statistics for each pair, indexed by its labels."""

cdef ReturnStats EMPTY_STATS = ReturnStats(0, 0, 0, 0, 0, 0, UNVISITED)


@cython.final
cdef class IndexMapping:
    """The cells and rows of a vocabulary's pairs and states. It stays valid as the table grows."""


cdef object copy_to_array(const void* data, Py_ssize_t count, object dtype):
    if data == NULL:
        return np.zeros(0, dtype)
    return np.frombuffer((<const char*>data)[:count * np.dtype(dtype).itemsize], dtype)


cdef bint has_mapping(object observation) except -1:
    """A frozendict is hashable, but differs from its label."""
    if type(observation) is tuple:
        return any(map(has_mapping, observation))
    return type(observation) is not int and isinstance(observation, Mapping)


cdef class ValueTable:
    def __cinit__(self):
        self.lock, self.pairs = ReentrantLock(), PairIndex()
        self.state_labels, self.action_labels = LabelEncoder(), LabelEncoder()
        self.cell_buffer, self.state_cell_buffer = Buffer(), Buffer()
        self.head_buffer, self.sibling_buffer = Buffer(), Buffer()
        self.epoch_buffer, self.argmax_buffer = Buffer(), Buffer()

    cdef Py_ssize_t add_state(self, object state) except -1:
        cdef Py_ssize_t row = self.state_labels.add(state)
        if row >= self.rows:
            self.initialise_rows()
        return row

    cdef int initialise_rows(self) except -1:
        cdef Py_ssize_t row, rows = len(self.state_labels.items)
        self.view.head = <int32_t*>self.head_buffer.reserve(rows * sizeof(int32_t))
        if self.view.state_cells:
            self.keep_state_values()
        for row in range(self.rows, rows):
            self.view.head[row] = NO_CELL
        self.rows = rows
        return 0

    cdef int keep_state_values(self) except -1:
        cdef Py_ssize_t size = len(self.state_labels.items) * sizeof(ReturnStats)
        self.view.state_cells = <ReturnStats*>self.state_cell_buffer.reserve(size)
        return 0

    cdef int reset_argmax_cache(self) except -1:
        """Invalidate the cache, which stays valid only during an update that maintains it."""
        self.view.argmax_cache = <ArgmaxCache*>self.argmax_buffer.reserve(
            self.rows * sizeof(ArgmaxCache)
        )
        self.view.epoch += 1
        return 0

    cdef Py_ssize_t add_pair(self, Py_ssize_t row, Py_ssize_t action) except -1:
        cdef Py_ssize_t cell = self.pairs.find(row, action)
        if cell != UNKNOWN:
            return cell
        self.reserve_pairs(self.pairs.count + 1)
        return self.append_pair(row, action)

    cdef int reserve_pairs(self, Py_ssize_t count) except -1:
        try:
            self.pairs.reserve(count)
        finally:
            self.view.state_of = self.pairs.state_of
            self.view.action_of = self.pairs.action_of
        self.view.cells = <ReturnStats*>self.cell_buffer.reserve(count * sizeof(ReturnStats))
        self.view.sibling = <int32_t*>self.sibling_buffer.reserve(count * sizeof(int32_t))
        return 0

    cdef Py_ssize_t append_pair(self, Py_ssize_t row, Py_ssize_t action) except -1:
        cdef Py_ssize_t cell = self.pairs.append(row, action)
        cdef int32_t* link = &self.view.head[row]
        while link[0] != NO_CELL and self.pairs.action_of[link[0]] > action:
            link = &self.view.sibling[link[0]]
        self.view.sibling[cell] = link[0]
        link[0] = cell
        return cell

    cdef void prefetch_row(self, Py_ssize_t row, bint includes_first_cell) noexcept:
        prefetch(&self.view.head[row])
        if includes_first_cell:
            prefetch(&self.pairs.action_of[max(self.view.head[row], 0)])
            prefetch(&self.view.sibling[max(self.view.head[row], 0)])

    cdef VisitEpochs* reserve_visit_epochs(self) except NULL:
        cdef Py_ssize_t keys = max(self.pairs.count, self.rows)
        self.visit_epochs.seen = <int64_t*>self.epoch_buffer.reserve(keys * sizeof(int64_t))
        return &self.visit_epochs

    cdef int check_action(self, object action) except -1:
        check_label(action)
        if self.declared_actions is not None and self.action_labels.find(action) == UNKNOWN:
            raise ValueError(
                f"{action!r} is not one of the policy's {list(self.declared_actions)}"
            )
        return 0

    cdef IndexMapping bind(self, PairVocabulary vocabulary):
        if self.last_mapping is not None and self.last_mapping.vocabulary is vocabulary:
            return self.last_mapping
        for action in vocabulary.actions:
            self.check_action(action)
        cdef int32_t[::1] actions = np.array(
            [self.action_labels.add(action) for action in vocabulary.actions], np.int32
        )
        cdef Py_ssize_t k, states = len(vocabulary.states), pairs = len(vocabulary)
        cdef IndexMapping mapping = IndexMapping()
        mapping.vocabulary = vocabulary
        if not self.state_labels.items:  # an empty table adopts the vocabulary's indices
            self.reserve_pairs(pairs)
            self.state_labels.items.extend(vocabulary.states)
            self.initialise_rows()
            for k in range(pairs):
                self.prefetch_row(vocabulary.state_of[min(k + 32, pairs - 1)], False)
                self.prefetch_row(vocabulary.state_of[min(k + 16, pairs - 1)], True)
                self.append_pair(vocabulary.state_of[k], actions[vocabulary.action_of[k]])
        else:
            mapping.row_buffer, mapping.cell_buffer = Buffer(), Buffer()
            mapping.row_of = <int32_t*>mapping.row_buffer.reserve(states * sizeof(int32_t))
            mapping.cell_of = <int32_t*>mapping.cell_buffer.reserve(pairs * sizeof(int32_t))
            for k in range(states):
                mapping.row_of[k] = self.add_state(vocabulary.states[k])
            for k in range(pairs):
                mapping.cell_of[k] = self.add_pair(
                    mapping.row_of[vocabulary.state_of[k]], actions[vocabulary.action_of[k]]
                )
        self.last_mapping = mapping
        return mapping

    cdef int32_t[::1] map_mask_columns(self, tuple actions):
        """Return `MaskView.column_of` for masks whose columns are `actions`."""
        cdef int32_t[::1] column_of = np.full(len(self.action_labels.items) + 1, -1, np.int32)
        cdef Py_ssize_t column, code
        for column in range(len(actions)):
            code = self.action_labels.find(actions[column])
            if code != UNKNOWN:
                column_of[code] = column
        return column_of

    cdef Py_ssize_t find_row(self, object state) except -2:
        cdef Py_ssize_t row = self.state_labels.find(state)
        return row if row < self.rows else UNKNOWN

    cdef Py_ssize_t find_observed(self, object observation) except -2:
        """Find a state by its label, or by the raw observation that the label was made from."""
        cdef Py_ssize_t row
        try:
            row = self.find_row(observation)
        except TypeError:
            return self.find_row(self._normalize_label(observation))
        if row == UNKNOWN and has_mapping(observation):
            return self.find_row(self._normalize_label(observation))
        return row

    cdef Py_ssize_t find_cell(self, Py_ssize_t row, object action) except -2:
        cdef Py_ssize_t code = self.action_labels.find(action)
        return UNKNOWN if row == UNKNOWN or code == UNKNOWN else self.pairs.find(row, code)

    cdef ReturnStats read(self, object state, object action) except *:
        cdef Py_ssize_t cell
        self.lock.enter(False)
        try:
            cell = self.find_cell(self.find_observed(state), action)
            return EMPTY_STATS if cell == UNKNOWN else self.view.cells[cell]
        finally:
            self.lock.leave()

    cdef int read_row(self, object state, tuple actions, double* values) except -1:
        cdef Py_ssize_t k, row, cell
        self.lock.enter(False)
        try:
            row = self.find_observed(state)
            for k in range(len(actions)):
                cell = self.find_cell(row, actions[k])
                values[k] = 0 if cell == UNKNOWN else get_mean(&self.view.cells[cell])
        finally:
            self.lock.leave()
        return 0

    def value(self, state, action):
        """Return Q(state, action), or 0.0 if it was never learnt."""
        cdef ReturnStats cell = self.read(state, action)
        return get_mean(&cell)

    def visits(self, state, action):
        """Return the number of returns, or transitions, that the value was learnt from."""
        return int(self.read(state, action).visits)

    def standard_error(self, state, action):
        """Return the standard error of an average of 2 or more independent returns, else NaN."""
        cdef ReturnStats cell = self.read(state, action)
        return compute_standard_error(&cell)

    def values(self, states, actions):
        """Return Q as an array [state, action], with 0.0 where it was never learnt."""
        cdef tuple rows = tuple(states), columns = tuple(actions)
        result = np.zeros((len(rows), len(columns)))
        cdef double[:, ::1] values = result
        cdef Py_ssize_t k
        for k in range(len(rows) if columns else 0):
            self.read_row(rows[k], columns, &values[k, 0])
        return result

    def state_value(self, state):
        """Return V(state) after a prediction learner, else `best_value`; 0.0 if unknown."""
        cdef Py_ssize_t row
        self.lock.enter(False)
        try:
            row = self.find_observed(state)
            if row == UNKNOWN:
                return 0.0
            if self.view.state_cells == NULL:
                return get_best_value(&self.view, row)
            return get_mean(&self.view.state_cells[row])
        finally:
            self.lock.leave()

    def actions(self, state):
        """Return {action: value} for the actions learnt in a state."""
        cdef Py_ssize_t row, cell
        cdef list found = []
        self.lock.enter(False)
        try:
            row = self.find_observed(state)
            cell = NO_CELL if row == UNKNOWN else self.view.head[row]
            while cell != NO_CELL:
                if self.view.cells[cell].status != UNVISITED:
                    action = self.action_labels.items[self.pairs.action_of[cell]]
                    found.append((action, get_mean(&self.view.cells[cell])))
                cell = self.view.sibling[cell]
        finally:
            self.lock.leave()
        return dict(reversed(found))

    def best_action(self, state, t=None):
        """Return the learnt action with the highest value (the first, in a tie), or None.

        `t` is the step, counted from 0. A time-dependent policy raises ValueError unless it is
        below `horizon`, and a stationary policy ignores it.
        """
        return find_best_action(self, state, t)[0]

    def best_value(self, state, t=None):
        """Return the value of `best_action(state, t)`, or None if no action is learnt."""
        return find_best_action(self, state, t)[1]

    def _require_stationary(self, operation):
        """Raise ValueError if `operation` would leave a schedule out of step with the values."""
        if self._schedule is not None:
            raise ValueError(
                f"{operation} needs a stationary policy, but policy.horizon is "
                f"{self._schedule.horizon:,}: only train(time_dependent=True) updates a "
                "time-dependent policy"
            )

    def _find_best_columns(self, states, tuple actions not None, mask):
        """Return, for each state, the index in `actions` of its best learnt legal action, or -1."""
        cdef tuple labels = tuple(states)
        cdef const uint8_t[:, ::1] flags = np.ascontiguousarray(mask, np.uint8)
        if flags.shape[0] != len(labels) or flags.shape[1] != len(actions):
            raise ValueError(f"mask must have shape {len(labels), len(actions)}")
        cdef Py_ssize_t[::1] result = np.full(len(labels), -1, np.intp)
        cdef int32_t[::1] column_of
        cdef Py_ssize_t k, row
        cdef GreedyChoice best
        self.lock.enter(False)
        try:
            column_of = self.map_mask_columns(actions)
            for k in range(len(labels) if actions else 0):
                row = self.find_observed(labels[k])
                if row == UNKNOWN:
                    continue
                best = find_best_legal_action(
                    &self.view, row, ActionMask(&flags[k, 0], &column_of[0])
                )
                if best.cell != NO_CELL:
                    result[k] = column_of[self.view.action_of[best.cell]]
        finally:
            self.lock.leave()
        return result.base

    def _declare(self, actions):
        self.lock.enter(True)
        try:
            for action in actions:
                self.action_labels.add(action)
            self.declared_actions = tuple(self.action_labels.items)
        finally:
            self.lock.leave()

    def _assign(self, state, action, double new_value):
        cdef Py_ssize_t cell
        self.lock.enter(True)
        try:
            check_label(state)
            self.check_action(action)
            cell = self.add_pair(self.add_state(state), self.action_labels.add(action))
            assign_value(&self.view.cells[cell], new_value)
        finally:
            self.lock.leave()

    def _export(self):
        """Return copies of the vocabulary, the cells of Q, and the cells of V if there are any."""
        cdef Py_ssize_t count
        self.lock.enter(False)
        try:
            count = self.pairs.count
            vocabulary = PairVocabulary(
                self.state_labels.items[:self.rows],
                self.action_labels.items,
                copy_to_array(self.pairs.state_of, count, np.int32),
                copy_to_array(self.pairs.action_of, count, np.int32),
            )
            cells = copy_to_array(self.view.cells, count, RETURN_STATS_DTYPE)
            return vocabulary, cells, copy_to_array(
                self.view.state_cells, self.rows, RETURN_STATS_DTYPE
            )
        finally:
            self.lock.leave()

    def _merge_stats(
        self,
        PairVocabulary vocabulary not None,
        const ReturnStats[::1] cells not None,
        const ReturnStats[::1] state_cells not None,
    ):
        """Merge the result of `_export` into this table."""
        if len(cells) != len(vocabulary) or len(state_cells) not in (0, len(vocabulary.states)):
            raise ValueError(
                f"expected {len(vocabulary)} cells and 0 or {len(vocabulary.states)} state_cells, "
                f"got {len(cells)} and {len(state_cells)}"
            )
        check_cells(cells)
        check_cells(state_cells)
        cdef IndexMapping mapping
        cdef Py_ssize_t k
        self.lock.enter(True)
        try:
            mapping = self.bind(vocabulary)
            if len(state_cells):
                self.keep_state_values()
            for k in range(len(cells)):
                merge_stats(&self.view.cells[map_index(mapping.cell_of, k)], &cells[k])
            for k in range(len(state_cells)):
                merge_stats(&self.view.state_cells[map_index(mapping.row_of, k)], &state_cells[k])
        finally:
            self.lock.leave()

    def _assign_pairs(
        self,
        PairVocabulary vocabulary not None,
        const double[::1] values not None,
        const uint8_t[::1] known not None,
    ):
        """Merge `values`, with no visits, into the `known` pairs."""
        if not len(values) == len(known) == len(vocabulary):
            raise ValueError(f"values and known must have length {len(vocabulary)}")
        if not np.isfinite(values).all(where=np.asarray(known, bool)):
            raise ValueError("values must be finite where known is true")
        cdef ReturnStats cell = EMPTY_STATS
        cdef Py_ssize_t k
        self.lock.enter(True)
        try:
            mapping = self.bind(vocabulary)
            for k in range(len(values)):
                if known[k]:
                    cell.shift, cell.status = values[k], NEEDS_MERGE
                    merge_stats(&self.view.cells[map_index(mapping.cell_of, k)], &cell)
        finally:
            self.lock.leave()

    def _clear_values(self):
        """Mark every pair as not learnt."""
        cdef Py_ssize_t cell
        self.lock.enter(True)
        for cell in range(self.pairs.count):
            self.view.cells[cell] = EMPTY_STATS
        self.lock.leave()

    def _labels(self):
        """Return iterators over the states and the actions, learnt or not."""
        return iter(self.state_labels.items), iter(self.action_labels.items)

    def _count_learnt(self):
        cdef Py_ssize_t k, count = 0
        self.lock.enter(False)
        for k in range(self.pairs.count):
            count += self.view.cells[k].status != UNVISITED
        self.lock.leave()
        return count


cdef tuple find_best_action(ValueTable table, object state, object t):
    cdef Py_ssize_t row
    cdef ArgmaxCache argmax
    if table._schedule is not None:
        return table._schedule.get_entry(state, t)
    if t is not None:
        table._check_step(t)
    table.lock.enter(False)
    try:
        row = table.find_observed(state)
        if row == UNKNOWN:
            return None, None
        argmax = compute_argmax(&table.view, row)
        if argmax.best == NO_CELL:
            return None, None
        return table.action_labels.items[table.pairs.action_of[argmax.best]], argmax.values[0]
    finally:
        table.lock.leave()


cdef int check_cells(const ReturnStats[::1] cells) except -1:
    cdef Py_ssize_t k
    cdef const ReturnStats* cell
    for k in range(len(cells)):
        cell = &cells[k]
        if not (
            0 <= cell.weight < 1e200 and 0 <= cell.visits < 1e18 and -1e9 < cell.scale < 1e9
            and fabs(get_mean(cell)) <= 1.7976931348623157e308
        ):
            raise ValueError(f"cell {k} has a value, weight or count out of range: {cell[0]}")
    return 0
