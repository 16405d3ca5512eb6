cdef struct KeySlot:  # of the open-addressing hash table from state keys to state indices
    int64_t key
    int32_t node  # the state index plus 1, or 0 in an empty slot
    int32_t mask_hash


@cython.final
cdef class SimulatorSource(TransitionSource):
    cdef readonly object simulator
    cdef ResetFunction reset
    cdef StepFunction step
    cdef IsLegalFunction is_legal  # may be NULL
    cdef uint64_t key_count
    cdef bytes initial_memory
    cdef KeySlot* slots  # NULL if every key is its own index
    cdef int slot_bits
    cdef Buffer slot_buffer


@cython.final
cdef class SimulatorStream(EnvStream):
    cdef SimulatorSource source
    cdef BitGenerator bit_generator
    cdef void* memory
    cdef int64_t key  # of the current state
    cdef uint8_t* legal  # the mask that read_mask last read
    cdef Buffer memory_buffer, legal_buffer

    cdef int64_t invoke_timed_step(
        self, Py_ssize_t action, double* reward, int32_t* terminated
    ) except? -1 nogil
    cdef int32_t read_mask(self) except -1 nogil
    cdef KeySlot* find_masked_slot(self) except NULL nogil
    cdef int raise_error(
        self, const char* function, Py_ssize_t action, int64_t result, double reward
    ) except -1 with gil


cdef inline Py_ssize_t find_state(SimulatorStream stream) except -3 nogil:
    """Return the index of the stream's current state, or NEW_STATE."""
    cdef const KeySlot* slots = stream.source.slots
    if slots == NULL:
        return stream.key
    cdef const KeySlot* slot = &slots[hash_key(stream.key, stream.source.slot_bits)]
    if unlikely(slot.key != stream.key or stream.source.space.repeats_labels):
        slot = stream.find_masked_slot()
    return slot.node - 1 if likely(slot.node) else NEW_STATE


cdef inline int invoke_reset(SimulatorStream stream) except -1 nogil:
    stream.key = stream.source.reset(stream.memory, &stream.bit_generator)
    if unlikely(<uint64_t>stream.key >= stream.source.key_count):
        stream.raise_error("reset", -1, stream.key, 0)
    return 0


cdef inline bint invoke_step(
    SimulatorStream stream, Py_ssize_t action, double* reward
) except -1 nogil:
    """Advance `stream.key`, and return whether the episode terminated."""
    cdef int32_t terminated = False
    cdef int64_t key
    reward[0] = 0
    if unlikely(stream.source.has_durations):
        key = stream.invoke_timed_step(action, reward, &terminated)
    else:
        key = stream.source.step(
            stream.key, action, stream.memory, &stream.bit_generator, reward, &terminated
        )
    if unlikely(not is_valid_reward(reward[0])) or (
        unlikely(<uint64_t>key >= stream.source.key_count) and (not terminated or key == INT64_MIN)
    ):
        stream.raise_error("step", action, key, reward[0])
    stream.key = key
    return terminated != 0


cdef inline Py_ssize_t reset_simulator(SimulatorStream stream) except -3 nogil:
    invoke_reset(stream)
    return find_state(stream)


cdef inline Py_ssize_t step_simulator(
    SimulatorStream stream, Py_ssize_t action, double* reward
) except -3 nogil:
    return TERMINATED if invoke_step(stream, action, reward) else find_state(stream)
