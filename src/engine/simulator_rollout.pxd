cdef enum:
    SIMULATOR_LANES = 8

cdef struct SimulatorLane:
    int64_t key
    Py_ssize_t state  # an index, TERMINATED, NEW_STATE or UNRESOLVED
    Step* steps  # in time order
    Py_ssize_t size, capacity, episode_begin


cdef class SimulatorRollout(Rollout):
    cdef SimulatorStream stream
    cdef SimulatorLane lane_states[SIMULATOR_LANES]
    cdef Py_ssize_t lane_count  # in the slice under way, or 0 between slices
    cdef Py_ssize_t episodes_left  # that the slice may still begin
    cdef list lane_buffers
    cdef Buffer slice_buffer
