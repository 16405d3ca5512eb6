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
    """Call the StepFunction at `address` and return (next_state, reward, terminated)."""
    cdef double reward = 0
    cdef int32_t terminated = 0
    state = (<StepFunction>address)(
        state, action, <char*>memory, &random.bit_generator, &reward, &terminated
    )
    return state, reward, terminated != 0


def call_is_legal(uintptr_t address, int64_t state, int64_t action, bytearray memory not None):
    """Call the IsLegalFunction at `address` and return its result."""
    return (<IsLegalFunction>address)(state, action, <char*>memory)
