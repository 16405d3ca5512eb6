"""The C interface of a compiled simulator.

`state` is a key into `CompiledSimulator.observations` and `action` an index into
`CompiledSimulator.actions`. `memory` belongs to one stream of episodes and persists between them.

`reset` and `step` return the next state, or INT64_MIN on failure. Any other result of `step` is
ignored once it sets `terminated`. `is_legal` returns a positive value if `action` is legal, 0 if
it is not, and a negative value on failure.

If the simulator `has_durations`, `reward[1]` is the duration of the step: 1 unless `step` sets it.
"""

ctypedef int64_t (*ResetFunction)(void* memory, BitGenerator* random) noexcept nogil

ctypedef int64_t (*StepFunction)(
    int64_t state,
    int64_t action,
    void* memory,
    BitGenerator* random,
    double* reward,
    int32_t* terminated,
) noexcept nogil

ctypedef int32_t (*IsLegalFunction)(int64_t state, int64_t action, void* memory) noexcept nogil
