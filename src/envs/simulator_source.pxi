"""A compiled simulator as a transition source. States get an index when they are first visited.

If `is_legal` reads the simulator's memory, each (state, mask) that occurs gets an index.
"""

cdef enum:
    INITIAL_SLOT_BITS = 8
    MIN_SLOTS_PER_STATE = 3  # a collision costs a mispredicted branch


@cython.final
cdef class SimulatorSource(TransitionSource):
    def __cinit__(self, simulator):
        if not (simulator.reset and simulator.step):
            raise ValueError(f"reset={simulator.reset} and step={simulator.step} must not be null")
        self.simulator, self.key_count = simulator, len(simulator.observations)
        self.reset = <ResetFunction><uintptr_t>simulator.reset
        self.step = <StepFunction><uintptr_t>simulator.step
        self.is_legal = <IsLegalFunction><uintptr_t>simulator.is_legal
        self.initial_memory = bytes(simulator.initial_memory).ljust(simulator.memory_bytes, b"\0")
        self.has_memory = len(self.initial_memory) > 0
        self.has_durations = simulator.has_durations
        self.space = StateActionSpace(simulator.actions)
        self.space.revisits = simulator.revisits
        if simulator.enumerate_states:
            enumerate_states(self)
        else:
            self.space.repeats_labels = self.is_legal != NULL and simulator.legality_uses_memory
            resize_slots(self, INITIAL_SLOT_BITS)

    cdef EnvStream open_stream(self, const uint64_t* seed):
        cdef SimulatorStream stream = SimulatorStream()
        cdef Py_ssize_t size = len(self.initial_memory)
        stream.source, stream.memory_buffer, stream.legal_buffer = self, Buffer(), Buffer()
        stream.memory = memcpy(stream.memory_buffer.reserve(size), <char*>self.initial_memory, size)
        stream.legal = <uint8_t*>stream.legal_buffer.reserve(self.space.action_count)
        seed_stream(&stream.generator, seed)
        stream.bit_generator = as_bit_generator(&stream.generator)
        return stream


@cython.final
cdef class SimulatorStream(EnvStream):
    cdef Py_ssize_t reset(self, bint exploring_start) except -3 nogil:
        return reset_simulator(self)

    cdef Py_ssize_t step(self, Py_ssize_t action, double* reward) except -3 nogil:
        return step_simulator(self, action, reward)

    cdef Py_ssize_t add_state(self) except -1 with gil:
        cdef SimulatorSource source = self.source
        if MIN_SLOTS_PER_STATE * source.space.state_count >= <Py_ssize_t>1 << source.slot_bits:
            resize_slots(source, source.slot_bits + 1)
        cdef KeySlot* slot = self.find_masked_slot()
        cdef int32_t mask_hash
        if slot.node == 0:  # another stream may have added the state
            mask_hash = self.read_mask() * source.space.repeats_labels
            source.space.append_state(source.simulator.observations[self.key], self.legal)
            slot[0] = KeySlot(self.key, source.space.state_count, mask_hash)
        return slot.node - 1

    cdef int64_t invoke_timed_step(
        self, Py_ssize_t action, double* reward, int32_t* terminated
    ) except? -1 nogil:
        """Call a StepFunction that may write a duration, and return its result."""
        cdef double[2] results = [0, 1]
        cdef int64_t key = self.source.step(
            self.key, action, self.memory, &self.bit_generator, results, terminated
        )
        reward[0] = results[0]
        self.duration = results[1]
        if not 0 <= self.duration <= get_max_reward():
            self.raise_error("step", action, key, reward[0])
        return key

    cdef int32_t read_mask(self) except -1 nogil:
        """Write the current state's mask to `legal`, and return a non-negative hash of it."""
        cdef Py_ssize_t action
        cdef uint32_t mask_hash = 0
        cdef int32_t result = 1
        cdef bint any_legal = False
        for action in range(self.source.space.action_count):
            if self.source.is_legal:
                result = self.source.is_legal(self.key, action, self.memory)
            if result < 0:
                self.raise_error("is_legal", action, result, 0)
            self.legal[action] = result > 0
            any_legal |= result > 0
            mask_hash = 1000003 * mask_hash + (result > 0)
        if not any_legal:
            self.raise_error("is_legal", -1, 0, 0)
        return mask_hash & 0x7FFFFFFF

    cdef KeySlot* find_masked_slot(self) except NULL nogil:
        """Return the slot of the current state and mask, or the empty slot where it belongs."""
        cdef bint compares_masks = self.source.space.repeats_labels
        cdef Py_ssize_t width = self.source.space.action_count
        cdef KeySlot* slot = get_home_slot(
            self.source, self.key, self.read_mask() if compares_masks else 0
        )
        while slot.node and (
            slot.key != self.key
            or compares_masks
            and memcmp(&self.source.space.legal[(slot.node - 1) * width], self.legal, width)
        ):
            slot = get_next_slot(self.source, slot)
        return slot

    cdef int raise_error(
        self, const char* function, Py_ssize_t action, int64_t result, double reward
    ) except -1 with gil:
        name = function.decode()
        state = None if name == "reset" else self.key
        self.source.simulator.raise_error(
            name, state, None if action < 0 else action, result, reward, self.duration
        )
        raise RuntimeError(f"the simulator's {name} returned {result}")


cdef inline KeySlot* get_home_slot(
    SimulatorSource source, int64_t key, int32_t mask_hash
) noexcept nogil:
    return &source.slots[hash_key(key + (<uint64_t>mask_hash << 32), source.slot_bits)]


cdef inline KeySlot* get_next_slot(SimulatorSource source, KeySlot* slot) noexcept nogil:
    return &source.slots[(slot - source.slots + 1) & ((<Py_ssize_t>1 << source.slot_bits) - 1)]


cdef int resize_slots(SimulatorSource source, int slot_bits) except -1:
    cdef Py_ssize_t k, old_count = <Py_ssize_t>1 << source.slot_bits if source.slots else 0
    cdef const KeySlot* old_slots = source.slots
    cdef Buffer buffer = Buffer()
    cdef KeySlot* slot
    source.slots = <KeySlot*>buffer.reserve(sizeof(KeySlot) << slot_bits)
    source.slot_bits = slot_bits
    for k in range(old_count):
        if old_slots[k].node:
            slot = get_home_slot(source, old_slots[k].key, old_slots[k].mask_hash)
            while slot.node:
                slot = get_next_slot(source, slot)
            slot[0] = old_slots[k]
    source.slot_buffer = buffer
    return 0


cdef int enumerate_states(SimulatorSource source) except -1:
    cdef uint64_t[::1] unused_seed = np.zeros(SEED_WORDS, np.uint64)
    cdef SimulatorStream stream = source.open_stream(&unused_seed[0])
    cdef Py_ssize_t key, width = source.space.action_count
    if source.key_count > <uint64_t>(MAX_PAIRS // width):
        raise ValueError(f"{source.key_count:,} states of {width} actions cannot be enumerated")
    cdef uint8_t[:, ::1] masks = np.empty((source.key_count, width), np.uint8)
    for key in range(<Py_ssize_t>source.key_count):
        stream.key = key
        stream.read_mask()
        memcpy(&masks[key, 0], stream.legal, width)
    return source.space.freeze(source.simulator.observations, masks.base)
