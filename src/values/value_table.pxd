@cython.final
cdef class IndexMapping:
    cdef PairVocabulary vocabulary
    cdef Buffer cell_buffer, row_buffer
    cdef int32_t* cell_of  # NULL if the vocabulary and the table have the same pair indices
    cdef int32_t* row_of


cdef class ValueTable:
    cdef ReentrantLock lock
    cdef LabelEncoder state_labels, action_labels
    cdef readonly tuple declared_actions
    cdef PairIndex pairs
    cdef ValueView view
    cdef Py_ssize_t rows
    cdef Buffer cell_buffer, state_cell_buffer, head_buffer, sibling_buffer
    cdef Buffer epoch_buffer, argmax_buffer
    cdef VisitEpochs visit_epochs
    cdef IndexMapping last_mapping
    cdef object transitions  # the TransitionCounts of a planning learner, or None
    cdef public object _schedule  # the ActionSchedule of a time-dependent policy, or None

    # All of these need the lock.
    cdef Py_ssize_t add_state(self, object state) except -1
    cdef Py_ssize_t add_pair(self, Py_ssize_t row, Py_ssize_t action) except -1
    cdef Py_ssize_t append_pair(self, Py_ssize_t row, Py_ssize_t action) except -1
    cdef void prefetch_row(self, Py_ssize_t row, bint includes_first_cell) noexcept
    cdef int reserve_pairs(self, Py_ssize_t count) except -1
    cdef int initialise_rows(self) except -1
    cdef int keep_state_values(self) except -1
    cdef int reset_argmax_cache(self) except -1
    cdef VisitEpochs* reserve_visit_epochs(self) except NULL
    cdef int check_action(self, object action) except -1
    cdef IndexMapping bind(self, PairVocabulary vocabulary)
    cdef int32_t[::1] map_mask_columns(self, tuple actions)
    cdef Py_ssize_t find_row(self, object state) except -2
    cdef Py_ssize_t find_observed(self, object observation) except -2
    cdef Py_ssize_t find_cell(self, Py_ssize_t row, object action) except -2

    # These acquire it.
    cdef ReturnStats read(self, object state, object action) except *
    cdef int read_row(self, object state, tuple actions, double* values) except -1
