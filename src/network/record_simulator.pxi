"""A simulator that acts on records, which can be copied and compared.

A record is an array of doubles: the simulator's memory, and then the fields of the state. Each call
has a seed of its own, so two records that get one seed are on common random numbers.
"""

cdef struct Outcome:
    double reward
    double duration  # directly after `reward`, as StepFunction requires
    int32_t terminated

cdef struct WordCursor:
    uint64_t key
    uint64_t index


cdef inline uint64_t read_word(void* state) noexcept nogil:
    cdef WordCursor* cursor = <WordCursor*>state
    cursor.index += 1
    return compute_word(cursor.key, cursor.index)


cdef inline uint32_t read_half_word(void* state) noexcept nogil:
    return <uint32_t>(read_word(state) >> 32)


cdef inline double read_uniform(void* state) noexcept nogil:
    return <double><int64_t>(read_word(state) >> 11) / 9007199254740992.0


cdef inline BitGenerator create_generator(WordCursor* cursor) noexcept nogil:
    return BitGenerator(cursor, read_word, read_half_word, read_uniform, read_word)


@cython.final
cdef class RecordSimulator:
    """`simulator` is a CompiledSimulator with a `layout`.

    With declared states its functions take keys, which are converted here. Otherwise they read and
    write the fields themselves, and the key is the record's address.
    """

    cdef object simulator
    cdef ResetFunction reset_function
    cdef StepFunction step_function
    cdef IsLegalFunction is_legal_function  # may be NULL
    cdef Py_ssize_t field_start, field_count, record_size, action_count
    cdef uint64_t key_count
    cdef bint has_keys
    cdef const uint64_t[::1] shape

    def __cinit__(self, simulator):
        self.simulator = simulator
        self.reset_function = <ResetFunction><uintptr_t>simulator.reset
        self.step_function = <StepFunction><uintptr_t>simulator.step
        self.is_legal_function = <IsLegalFunction><uintptr_t>simulator.is_legal
        self.field_count = len(simulator.layout.field_types)
        self.record_size = simulator.record_bytes // sizeof(double)
        self.field_start = self.record_size - self.field_count
        self.action_count = len(simulator.actions)
        self.has_keys = simulator.has_declared_states
        self.shape = np.array(simulator.layout.shape or [1], np.uint64)
        self.key_count = math.prod(simulator.layout.shape or [1])

    def read_masks(self, const double[:, ::1] states not None):
        """Return the legal actions of each row of `states`, with the initial memory."""
        cdef double[::1] record = self.create_records(1)[0]
        cdef Py_ssize_t row
        result = np.empty((states.shape[0], self.action_count), bool)
        cdef uint8_t[:, ::1] masks = result.view(np.uint8)
        for row in range(states.shape[0]):
            record[self.field_start:] = states[row]
            self.read_mask(&record[0], &masks[row, 0])
        return result

    cdef object create_records(self, Py_ssize_t count):
        """Return an array of `count` records with the initial memory."""
        initial = self.simulator.initial_memory.ljust(self.simulator.record_bytes, b"\0")
        return np.tile(np.frombuffer(initial), (count, 1))

    cdef inline int reset(self, double* record, uint64_t seed) except -1 nogil:
        cdef WordCursor cursor = WordCursor(~seed, 0)  # a step may follow with the same seed
        cdef BitGenerator generator = create_generator(&cursor)
        cdef int64_t key = self.reset_function(record, &generator)
        if unlikely(<uint64_t>key >= self.key_count):
            self.raise_error("reset", record, -1, key, NULL)
        self.write_fields(record, key)
        return 0

    cdef inline int step(
        self, double* record, int32_t action, uint64_t seed, Outcome* outcome
    ) except -1 nogil:
        cdef WordCursor cursor = WordCursor(seed, 0)
        cdef BitGenerator generator = create_generator(&cursor)
        outcome[0] = Outcome(0, 1, False)
        cdef int64_t key = self.step_function(
            self.get_key(record), action, record, &generator, &outcome.reward, &outcome.terminated
        )
        if unlikely(
            not (is_valid_reward(outcome.reward) and 0 <= outcome.duration <= get_max_reward())
            or (<uint64_t>key >= self.key_count and (not outcome.terminated or key == INT64_MIN))
        ):
            self.raise_error("step", record, action, key, outcome)
        if not outcome.terminated:
            self.write_fields(record, key)
        return 0

    cdef inline bint is_legal(self, double* record, Py_ssize_t action) except -1 nogil:
        if self.is_legal_function == NULL:
            return True
        cdef int32_t result = self.is_legal_function(self.get_key(record), action, record)
        if unlikely(result < 0):
            self.raise_error("is_legal", record, action, result, NULL)
        return result > 0

    cdef Py_ssize_t read_mask(self, double* record, uint8_t* mask) except -1 nogil:
        """Return the number of legal actions, which is positive."""
        cdef Py_ssize_t action, legal_count = 0
        for action in range(self.action_count):
            mask[action] = self.is_legal(record, action)
            legal_count += mask[action]
        if legal_count == 0:
            self.raise_error("is_legal", record, -1, 0, NULL)
        return legal_count

    cdef inline bint are_equal(self, const double* record, const double* other) noexcept nogil:
        cdef Py_ssize_t index
        for index in range(self.field_start, self.record_size):
            if record[index] != other[index]:
                return False
        return memcmp(record, other, self.field_start * sizeof(double)) == 0

    cdef inline void copy_fields(self, double* target, const double* record) noexcept nogil:
        memcpy(target, record + self.field_start, self.field_count * sizeof(double))

    cdef inline int64_t get_key(self, const double* record) noexcept nogil:
        if not self.has_keys:
            return <int64_t><uintptr_t>record
        cdef int64_t key = 0
        cdef Py_ssize_t field
        for field in range(self.field_count):
            key = key * <int64_t>self.shape[field] + <int64_t>record[self.field_start + field]
        return key

    cdef inline void write_fields(self, double* record, uint64_t key) noexcept nogil:
        cdef Py_ssize_t field
        for field in reversed(range(self.field_count if self.has_keys else 0)):
            record[self.field_start + field] = <int64_t>(key % self.shape[field])
            key //= self.shape[field]

    cdef int raise_error(
        self,
        const char* function,
        const double* record,
        Py_ssize_t action,
        int64_t result,
        const Outcome* outcome,
    ) except -1 with gil:
        name = function.decode()
        fields = [record[index] for index in range(self.field_start, self.record_size)]
        self.simulator.raise_error(
            name,
            None if name == "reset" else self.get_key(record),
            None if action < 0 else action,
            result,
            *((outcome.reward, outcome.duration) if outcome else ()),
            label=self.simulator.layout.to_label(fields),
        )
        return 0
