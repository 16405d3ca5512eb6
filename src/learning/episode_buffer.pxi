"""Conversion of one episode, given as Python steps, to a StepBatch.

Every step is validated before the value table changes.
"""

cdef extern from "Python.h":  # declared on borrowed pointers, which Cython does not reference-count
    PyObject* get_tuple_item "PyTuple_GET_ITEM"(PyObject* fields, Py_ssize_t index)
    Py_ssize_t get_tuple_size "PyTuple_GET_SIZE"(PyObject* fields)

cdef enum:
    MAX_STACK_STEPS = 128
    WORDS_PER_STEP = 5  # 8-byte words, over the four arrays of an EpisodeBuffer

cdef enum StepField:
    STATE
    ACTION
    REWARD
    PROBABILITY

cdef struct EpisodeBuffer:
    Py_ssize_t size
    PyObject** tuples  # owned references in time order, which no callback or thread can replace
    Step* steps  # this and the probabilities are in batch order
    double* behaviour  # NaN where no probability was logged
    double* target


cdef inline int init_episode_buffer(EpisodeBuffer* buffer, episode, double* stack) except -1:
    """`episode` is a list or a tuple. `stack` has room for MAX_STACK_STEPS steps."""
    cdef Py_ssize_t t, size
    cdef double* memory = stack
    cdef PyObject** items
    cdef PyObject* item
    with cython.critical_section(episode):
        size = buffer.size = PySequence_Fast_GET_SIZE(episode)
        if size > MAX_EPISODE_STEPS:
            raise ValueError(f"an episode has at most {MAX_EPISODE_STEPS:,} steps, not {size:,}")
        if size > MAX_STACK_STEPS:
            memory = <double*>PyMem_Malloc(WORDS_PER_STEP * size * sizeof(double))
            if memory == NULL:
                raise MemoryError
        buffer.steps, buffer.tuples = <Step*>memory, <PyObject**>(memory + 2 * size)
        buffer.behaviour, buffer.target = memory + 3 * size, memory + 4 * size
        items = PySequence_Fast_ITEMS(episode)
        for t in range(size):
            buffer.tuples[t] = item = items[t]
            Py_INCREF(<object>item)
    return 0


cdef inline void release_episode_buffer(EpisodeBuffer* buffer) noexcept:
    cdef Py_ssize_t t
    cdef PyObject* item
    for t in range(buffer.size):
        item = buffer.tuples[t]
        Py_DECREF(<object>item)
    if buffer.size > MAX_STACK_STEPS:
        PyMem_Free(buffer.steps)


cdef inline PyObject* get_field(const EpisodeBuffer* buffer, Py_ssize_t t, int field) noexcept:
    return get_tuple_item(buffer.tuples[t], field)


cdef inline int parse_numbers(EpisodeBuffer* buffer) except -1:
    """Convert each step to a tuple, and store the rewards and the logged probabilities."""
    cdef Py_ssize_t t = 0, index
    cdef PyObject* fields
    cdef PyObject* number
    try:
        for t in range(buffer.size):
            fields, index = buffer.tuples[t], buffer.size - 1 - t
            if not is_plain_step(<object>fields):
                converted = parse_step_fields(<object>fields)
                Py_INCREF(converted)
                buffer.tuples[t] = <PyObject*>converted
                Py_DECREF(<object>fields)
                fields = buffer.tuples[t]
            prefetch(get_tuple_item(fields, STATE))
            number = get_tuple_item(fields, REWARD)
            buffer.steps[index] = Step(parse_finite_float(<object>number, "reward"), UNKNOWN, 0)
            buffer.behaviour[index] = NAN
            if get_tuple_size(fields) > PROBABILITY:
                number = get_tuple_item(fields, PROBABILITY)
                if number != <PyObject*>None:
                    buffer.behaviour[index] = parse_probability(
                        <object>number, "probability", False
                    )
    except Exception as error:
        step = <object>buffer.tuples[t]
        if type(step) in (list, tuple) and step and all([is_plain_step(x) for x in step]):
            raise TypeError(f"step {t} is itself an episode: wrap it in mcx.Episodes") from None
        raise add_error_location(error, f"step {t}")
    return 0


cdef inline StepBatch build_batch(
    EpisodeBuffer* buffer, const UpdateConfig* config, ValueTable table, final_state
) except *:
    """Add the episode's new pairs to `table`, whose lock is held, and return the batch."""
    if not find_cells(buffer, table) or final_state is not None:
        add_cells(buffer, table, final_state)
    buffer.steps[0].flags |= EPISODE_END
    cdef StepBatch batch = make_step_batch(buffer.steps, buffer.size)
    batch.has_truncation = final_state is not None
    batch.behaviour = ProbabilityView(buffer.behaviour, True)
    if config.needs_target:
        batch.target = ProbabilityView(buffer.target, True)
    batch.repeats = buffer.size > 1 and config.reads_repeats
    if batch.repeats:
        mark_repeats(buffer.steps, buffer.size, NULL, PAIR_REPEAT, table.reserve_visit_epochs())
        if config.state_values:
            mark_repeats(
                buffer.steps, buffer.size, table.view.state_of, STATE_REPEAT, &table.visit_epochs
            )
    return batch


cdef inline bint find_cells(EpisodeBuffer* buffer, ValueTable table) except -1:
    """Look up each pair, and validate the new ones. Return whether all of them were found."""
    cdef Py_ssize_t t = 0, row, code, cell
    cdef bint is_complete = True
    cdef LabelEncoder states = table.state_labels, actions = table.action_labels
    cdef PairIndex pairs = table.pairs
    cdef PyObject* state = NULL
    cdef PyObject* action = NULL
    try:
        for t in range(buffer.size):
            state, action = get_field(buffer, t, STATE), get_field(buffer, t, ACTION)
            row, code = states.find(<object>state), actions.find(<object>action)
            cell = UNKNOWN if row == UNKNOWN or code == UNKNOWN else pairs.find(row, code)
            buffer.steps[buffer.size - 1 - t].pair = cell
            if cell == UNKNOWN:
                is_complete = False
                if row == UNKNOWN:
                    check_label(<object>state)
                if code == UNKNOWN:
                    table.check_action(<object>action)
    except (TypeError, ValueError):
        name = "state"
        try:  # repeat the checks to find which label is invalid
            check_label(<object>state)
            name = "action"
            table.check_action(<object>action)
        except (TypeError, ValueError) as error:
            raise type(error)(f"step {t}: the {name} {error}") from None
        raise
    return is_complete


cdef inline int add_cells(EpisodeBuffer* buffer, ValueTable table, final_state) except -1:
    cdef Py_ssize_t t, row
    cdef Step* step
    if final_state is not None:
        try:
            check_label(final_state)
        except (TypeError, ValueError) as error:
            raise type(error)(f"step {buffer.size - 1}: the final_state {error}") from None
    for t in range(buffer.size):
        step = &buffer.steps[buffer.size - 1 - t]
        if step.pair == UNKNOWN:
            row = table.add_state(<object>get_field(buffer, t, STATE))
            step.pair = table.add_pair(
                row, table.action_labels.add(<object>get_field(buffer, t, ACTION))
            )
    if final_state is not None:
        buffer.steps[0].flags = TRUNCATED | table.add_state(final_state) << FLAG_BITS
    return 0
