"""Copy a table's counts in the order of a `SparseMDP`, and store the values planned from them."""


def export_model(ValueTable table not None):
    """Return `(state_offsets, cells, values, counts)`, with pairs sorted by state and action.

    `values` is -inf where nothing was learnt. `counts` is as in `export_table`, by those pairs.
    """
    cdef int64_t[::1] state_offsets
    cdef int32_t[::1] cells
    cdef double[::1] values
    cdef Py_ssize_t row, cell, pair
    table.lock.enter(False)
    try:
        pair = table.pairs.count
        state_offsets = np.zeros(table.rows + 1, np.int64)
        cells, values = np.zeros(pair, np.int32), np.full(pair, -INFINITY)
        for row in reversed(range(table.rows)):
            state_offsets[row + 1], cell = pair, table.view.head[row]
            while cell != NO_CELL:
                pair -= 1
                cells[pair] = cell
                if table.view.cells[cell].status != UNVISITED:
                    values[pair] = get_mean(&table.view.cells[cell])
                cell = table.view.sibling[cell]
        return state_offsets.base, cells.base, values.base, copy_counts(bind_counts(table), cells)
    finally:
        table.lock.leave()


def write_values(ValueTable table not None, cell_indices, const double[::1] values not None):
    """Store the finite `values`. The visits of a counted pair become its count."""
    cdef const int32_t[::1] cells = copy_indices("cells", cell_indices, 0, table.pairs.count)
    validate_length("values", len(values), len(cells))
    cdef PairRecord* record
    cdef ReturnStats* stats
    cdef Py_ssize_t pair
    table.lock.enter(True)
    try:
        counts = bind_counts(table)
        for pair in range(len(cells)):
            record, stats = &counts.pairs[cells[pair]], &table.view.cells[cells[pair]]
            if isfinite(values[pair]) and (record.count or values[pair] != get_mean(stats)):
                if record.count:
                    stats.visits = stats.weight = record.count
                    stats.scale = 0
                assign_value(stats, values[pair])
    finally:
        table.lock.leave()


def get_count_totals(ValueTable table not None):
    """Return the number of counted episodes, and that of the pairs and outcomes of their model."""
    table.lock.enter(False)
    try:
        counts = bind_counts(table)
        return int(counts.pairs[START_PAIR].count), table.pairs.count + counts.outcome_count
    finally:
        table.lock.leave()
