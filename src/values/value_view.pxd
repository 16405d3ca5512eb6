"""The arrays of a value table, for code that runs without the GIL."""

cdef enum:
    NO_CELL = -1

cdef struct ArgmaxCache:  # over the visited actions of one state
    Py_ssize_t best  # the cell; ties go to the first action; NO_CELL if none is visited
    double values[2]  # the maximum, and an upper bound on the other values; -inf if absent
    int64_t epoch

cdef struct GreedyChoice:
    Py_ssize_t cell  # NO_CELL if no legal action has been learnt
    double value
    Py_ssize_t learnt_count  # of the legal actions

cdef struct ValueView:
    ReturnStats* cells  # Q, by pair
    ReturnStats* state_cells  # V, by state; NULL until a prediction learner needs them
    int32_t* state_of
    int32_t* action_of  # by cell: the action code
    int32_t* head  # by state: a linked list of its cells, by decreasing action code
    int32_t* sibling  # by cell: the next cell in that list, or NO_CELL
    ArgmaxCache* argmax_cache  # by state; NULL until a learner with a greedy target needs them
    int64_t epoch  # an ArgmaxCache with another epoch is stale


cdef inline ArgmaxCache compute_argmax(const ValueView* view, Py_ssize_t state) noexcept nogil:
    cdef Py_ssize_t cell = view.head[state], best = NO_CELL
    cdef double top = -INFINITY, second = -INFINITY, q
    cdef ArgmaxCache argmax
    while cell != NO_CELL:
        if view.cells[cell].status != UNVISITED:
            q = get_mean(&view.cells[cell])
            best += (cell - best) * (q >= top)
            top, second = max(top, q), max(second, min(top, q))
        cell = view.sibling[cell]
    argmax.best, argmax.epoch = best, view.epoch
    argmax.values[0], argmax.values[1] = top, second
    return argmax


cdef inline GreedyChoice find_best_legal_action(
    const ValueView* view, Py_ssize_t state, ActionMask mask
) noexcept nogil:
    """Return the best learnt action of `state` that `mask` allows; the first one in a tie."""
    cdef GreedyChoice best = GreedyChoice(NO_CELL, -INFINITY, 0)
    cdef Py_ssize_t cell = view.head[state]
    cdef double q
    while cell != NO_CELL:
        if view.cells[cell].status != UNVISITED and is_legal_action(mask, view.action_of[cell]):
            q = get_mean(&view.cells[cell])
            best.cell += (cell - best.cell) * (q >= best.value)
            best.value = max(best.value, q)
            best.learnt_count += 1
        cell = view.sibling[cell]
    return best


cdef inline double get_best_value(const ValueView* view, Py_ssize_t state) noexcept nogil:
    """Return the maximum over the visited actions of `state`, or 0 if there are none."""
    cdef ArgmaxCache argmax = compute_argmax(view, state)
    return 0 if argmax.best == NO_CELL else argmax.values[0]


cdef inline bint update_argmax_cache(ArgmaxCache* argmax, Py_ssize_t cell, double q) noexcept nogil:
    """Record that `cell` now has value `q`. Return False if `argmax.best` may be stale."""
    cdef double threshold = argmax.values[cell == argmax.best]
    cdef double[2] margins = [threshold - q, q - threshold]  # indexed to avoid a branch
    argmax.values[1] = max(argmax.values[1], min(q, threshold))
    argmax.values[0] = max(q, threshold)
    return margins[cell == argmax.best] > 0


cdef inline ArgmaxCache* get_argmax_cache(const ValueView* view, Py_ssize_t cell) noexcept nogil:
    """Return the current cache of the state of `cell`. Call this before changing the cell."""
    cdef ArgmaxCache* argmax = &view.argmax_cache[view.state_of[cell]]
    if unlikely(argmax.epoch != view.epoch):
        argmax[0] = compute_argmax(view, view.state_of[cell])
    return argmax


cdef inline double refresh_argmax(
    const ValueView* view, ArgmaxCache* argmax, Py_ssize_t cell, double q
) noexcept nogil:
    """Update `argmax` after `cell` has changed to `q`, and return the state's maximum."""
    if not likely(update_argmax_cache(argmax, cell, q)):
        argmax[0] = compute_argmax(view, view.state_of[cell])
    return argmax.values[0]
