"""Strategies in the form that selects the actions of a tile of records."""

ctypedef int64_t (*RuleFunction)(const double* fields, const double* parameters) noexcept nogil


@cython.final
cdef class Tile:
    """Up to TILE records that await an action, with the working memory of one task."""

    cdef RecordSimulator simulator
    cdef Py_ssize_t count
    cdef double* records[TILE]
    cdef uint64_t[TILE] seeds  # of the next step, from which a random action is also derived
    cdef int32_t[TILE] actions
    cdef double[TILE] probabilities  # of the actions; a deterministic actor leaves them at 1
    cdef uint8_t* mask
    cdef float* workspace
    cdef const float* logits  # of a network's last selection
    cdef Buffer mask_buffer, workspace_buffer

    def __cinit__(self, RecordSimulator simulator not None, Actor actor not None):
        self.simulator = simulator
        for lane in range(TILE):
            self.probabilities[lane] = 1
        self.mask_buffer = Buffer()
        self.mask = <uint8_t*>self.mask_buffer.reserve(simulator.action_count)
        actor.prepare(self)

    cdef inline double draw_uniform(self, Py_ssize_t lane) noexcept nogil:
        cdef WordCursor cursor = WordCursor(compute_word(self.seeds[lane], 0), 0)
        return read_uniform(&cursor)


cdef class Actor:
    """Selects uniformly among the legal actions. A subclass overrides that."""

    cdef int prepare(self, Tile tile) except -1:
        return 0

    cdef int select_actions(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t lane, rank, legal_count = tile.simulator.action_count
        cdef int32_t action
        cdef bint has_masks = tile.simulator.is_legal_function != NULL
        for lane in range(tile.count):
            if has_masks:
                legal_count = tile.simulator.read_mask(tile.records[lane], tile.mask)
            rank = <Py_ssize_t>(tile.draw_uniform(lane) * legal_count)
            action = 0 if has_masks else <int32_t>rank
            while has_masks and (rank or not tile.mask[action]):
                rank -= tile.mask[action]
                action += 1
            tile.actions[lane] = action
            tile.probabilities[lane] = 1.0 / legal_count
        return 0


@cython.final
cdef class NetworkActor(Actor):
    """Selects the legal action with the largest logit."""

    cdef Network network

    def __cinit__(self, Network network not None):
        self.network = network

    cdef int prepare(self, Tile tile) except -1:
        sizes = tile.simulator.field_count, tile.simulator.action_count
        if (self.network.field_count, self.network.action_count) != sizes:
            raise ValueError(f"the network's sizes {self.network.sizes} do not match {sizes}")
        tile.workspace_buffer = Buffer()
        tile.workspace = self.network.reserve_workspace(tile.workspace_buffer)
        return 0

    cdef int select_actions(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t lane, field_start = tile.simulator.field_start
        for lane in range(tile.count):
            self.network.load_state(tile.workspace, lane, tile.records[lane] + field_start)
        tile.logits = self.network.select_greedy(tile.workspace, tile.actions)
        for lane in range(tile.count if tile.simulator.is_legal_function else 0):
            if not tile.simulator.is_legal(tile.records[lane], tile.actions[lane]):
                tile.simulator.read_mask(tile.records[lane], tile.mask)
                tile.actions[lane] = find_best_legal(
                    tile.logits + lane, tile.mask, self.network.action_count
                )
        return 0


@cython.final
cdef class StrategyActor(Actor):
    """Samples from `compute_rows(states, masks)`, which takes and returns 2-D arrays.

    `entry_point` may have the address of an equivalent RuleFunction. `compute_rows` is then called
    only if the rule fails or returns an illegal action, so that the error comes from Python.
    """

    cdef object compute_rows, entry_point
    cdef RuleFunction rule
    cdef const double[::1] parameters

    def __cinit__(self, compute_rows, entry_point=None, parameters=()):
        self.compute_rows = compute_rows
        self.entry_point = entry_point
        if entry_point is not None:
            self.rule = <RuleFunction><uintptr_t>entry_point.address
        self.parameters = np.array([*parameters, 0], np.float64)

    cdef int select_actions(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t lane
        cdef int64_t action
        if self.rule == NULL:
            return self.sample_rows(tile)
        for lane in range(tile.count):
            action = self.rule(tile.records[lane] + tile.simulator.field_start, &self.parameters[0])
            if unlikely(not (
                0 <= action < tile.simulator.action_count
                and tile.simulator.is_legal(tile.records[lane], action)
            )):
                return self.sample_rows(tile)
            tile.actions[lane] = <int32_t>action
        return 0

    cdef int sample_rows(self, Tile tile) except -1 with gil:
        cdef Py_ssize_t lane, action, action_count = tile.simulator.action_count
        cdef double[:, ::1] states = np.empty((tile.count, tile.simulator.field_count))
        cdef uint8_t[:, ::1] masks = np.empty((tile.count, action_count), np.uint8)
        cdef double remainder
        for lane in range(tile.count):
            tile.simulator.copy_fields(&states[lane, 0], tile.records[lane])
            tile.simulator.read_mask(tile.records[lane], &masks[lane, 0])
        cdef double[:, ::1] rows = np.empty((tile.count, action_count))
        rows.base[:] = self.compute_rows(states.base, masks.base.view(bool))
        for lane in range(tile.count):
            remainder = tile.draw_uniform(lane)
            for action in range(action_count):
                if rows[lane, action] > 0 and remainder >= 0:
                    tile.actions[lane] = <int32_t>action
                    tile.probabilities[lane] = rows[lane, action]
                    remainder -= rows[lane, action]
        return 0
