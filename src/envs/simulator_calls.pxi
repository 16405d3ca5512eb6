"""Single calls from Python to the C functions of a compiled simulator."""


def call_reset(uintptr_t address, bytearray memory not None, RandomStream random not None):
    """Call the ResetFunction at `address` and return the initial state."""
    return (<ResetFunction>address)(<char*>memory, &random.bit_generator)


def call_step(
    uintptr_t address,
    int64_t state,
    int64_t action,
    bytearray memory not None,
    RandomStream random not None,
):
    """Call the StepFunction at `address` and return (next_state, reward, terminated, duration)."""
    cdef double[2] results = [0, 1]
    cdef int32_t terminated = 0
    state = (<StepFunction>address)(
        state, action, <char*>memory, &random.bit_generator, results, &terminated
    )
    return state, results[0], terminated != 0, results[1]


def call_is_legal(uintptr_t address, int64_t state, int64_t action, bytearray memory not None):
    """Call the IsLegalFunction at `address` and return its result."""
    return (<IsLegalFunction>address)(state, action, <char*>memory)


def get_stream_layout():
    """Return what generated code needs to read the buffer of a GeneratorState directly.

    The result is (address of its next_uint64, byte offset of `unread`, byte offset of the end of
    `buffer`).
    """
    cdef RandomStream random = RandomStream(0)
    cdef char* start = <char*>&random.stream
    return (
        <uintptr_t>random.bit_generator.next_uint64,
        <char*>&random.stream.unread - start,
        <char*>&random.stream.buffer[BUFFERED_WORDS] - start,
    )
