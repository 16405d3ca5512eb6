"""Whole shoes dealt in lockstep through a card automaton, with no data-dependent branch.

Each row deals one card in every lane. A shoe is the cumulative counts of its undealt card values,
so a row is drawn with vector instructions, and only the table look-ups are scalar. A lane is idle
from the first end of a round at or after the cut.
"""

cdef enum:
    SHOE_LANES = 32
    # A record is a transition that has an outcome. With BINARY decisions, the bits from this one up
    # are the node of the last action. With SAMPLED ones, pair << OUTCOME_SHIFT is a record too.
    ACTION_NODE_SHIFT = 22

cdef struct DealRequest:
    GeneratorState* stream
    const uint32_t* transitions
    DecisionKind decision_kind
    const uint32_t* thresholds  # for BINARY decisions, by node: P(action 1) * 2^31, or 0
    const ActionTable* action_table  # for SAMPLED decisions
    uint8_t* dealt_cards  # card value - 1, by row and lane
    uint32_t* records  # by lane, and then in order
    uint32_t record_stride
    uint32_t record_ends[SHOE_LANES]
    int16_t cumulative_counts[CARD_VALUES]  # of a full shoe: the cards of each value or lower
    uint32_t size
    uint32_t cut
    bint infinite

cdef extern from *:
    """MCX_VARIANTS(mcx_deal_shoes)"""
    const Variant deal_variants "mcx_deal_shoes_variants"[3]

cdef enum:
    RANDOM_ROWS = 16  # rows for each call of the generator
    RANDOM_WORDS = RANDOM_ROWS * SHOE_LANES // 2
    UNROLL = 8  # the compiler unrolls an inner loop of this length

cdef union ShoeWords:
    uint64_t whole[RANDOM_WORDS]
    uint16_t quarters[4 * RANDOM_WORDS]

cdef struct ShoeLaneState:  # each array is by lane
    int16_t cumulative_counts[CARD_VALUES][SHOE_LANES]
    uint16_t cards[SHOE_LANES]  # this row's card value - 1
    uint32_t fractions[SHOE_LANES]  # uniform below 2^31, and independent of the cards
    uint32_t indices[SHOE_LANES]  # into the transition table
    uint32_t transitions[SHOE_LANES]  # the previous row's
    uint32_t thresholds[SHOE_LANES]  # of the nodes that those lead to
    uint32_t action_nodes[SHOE_LANES]  # the last action's node << ACTION_NODE_SHIFT
    uint32_t record_ends[SHOE_LANES]
    uint32_t round_starts[SHOE_LANES]  # the row of the current round's first card


@cython.final
@cython.internal
cdef class ShoeLanes:
    """The outcomes of the rounds of SHOE_LANES shoes."""

    cdef DealRequest request
    cdef Buffer card_buffer, record_buffer

    cdef int allocate(self, Shoe* shoe, GeneratorState* stream) except -1:
        """Prepare to deal shoes like `shoe`, which has fewer than 2^15 cards."""
        cdef DealRequest* request = &self.request
        cdef Py_ssize_t index, k
        request.infinite, request.size, request.cut = shoe.infinite, shoe.size, shoe.cut
        cdef Py_ssize_t max_rows = shoe.cut + shoe.size  # no round uses a whole shoe
        # A row adds at most two records. An odd number of cache lines avoids set conflicts.
        request.record_stride = (2 * max_rows + 31) // 32 * 32 + 16
        self.card_buffer, self.record_buffer, request.stream = Buffer(), Buffer(), stream
        request.dealt_cards = <uint8_t*>self.card_buffer.reserve((max_rows + 1) * SHOE_LANES)
        request.records = <uint32_t*>self.record_buffer.reserve(
            request.record_stride * SHOE_LANES * sizeof(uint32_t)
        )
        for index in range(shoe.size):
            for k in range(get_hard_total(get_cards(shoe)[index]) - 1, CARD_VALUES):
                request.cumulative_counts[k] += 1
        return 0

    cdef void deal(self) noexcept nogil:
        """Play a new shoe in every lane, and write the records of `request`."""
        deal_variants[chosen_variant](&self.request)


cdef void dispatch_deal "mcx_deal_shoes"(void* request) noexcept nogil:
    """Specialise `deal_shoes` by inlining it with a constant argument."""
    if (<DealRequest*>request).decision_kind == BUILT_IN:
        deal_shoes(<DealRequest*>request, BUILT_IN)
    elif (<DealRequest*>request).decision_kind == BINARY:
        deal_shoes(<DealRequest*>request, BINARY)
    else:
        deal_shoes(<DealRequest*>request, SAMPLED)


cdef inline void deal_shoes(DealRequest* shared_request, DecisionKind kind) noexcept nogil:
    # Local copies cannot alias the records, so the compiler need not reload them after a store.
    cdef DealRequest request = shared_request[0]
    cdef ShoeLaneState lanes
    cdef ShoeWords words
    cdef size_t row = 0
    cdef Py_ssize_t lane
    for lane in range(SHOE_LANES):
        lanes.transitions[lane], lanes.thresholds[lane] = START_NODE << NODE_SHIFT, 0
        lanes.action_nodes[lane] = lanes.round_starts[lane] = 0
        lanes.record_ends[lane] = lane * request.record_stride
    while True:
        if row % RANDOM_ROWS == 0:
            fill_words(request.stream, words.whole, RANDOM_WORDS)
        if row == 0 or request.infinite:
            fill_shoes(&lanes, &request)
        elif row == request.size:
            recycle_lane_discards(&lanes, &request)
        # Drawing comes first because it does not wait for the previous row's look-ups.
        draw_cards(&lanes, words.quarters + row % RANDOM_ROWS * 2 * SHOE_LANES, kind)
        for lane in range(SHOE_LANES):
            request.dealt_cards[row * SHOE_LANES + lane] = <uint8_t>lanes.cards[lane]
        if not compute_indices(&lanes, row, request.cut, kind):
            break
        look_up_transitions(&lanes, &request, kind)
        if kind == SAMPLED:
            sample_decisions(&lanes, &request)
        row += 1
    shared_request.record_ends = lanes.record_ends


cdef inline void draw_cards(
    ShoeLaneState* lanes, const uint16_t* words, DecisionKind kind
) noexcept nogil:
    """Draw a card in each lane by inverting its cumulative counts, from 32 random bits."""
    cdef uint16_t high, low, bound, carry, fraction
    cdef int16_t index, card, decrement
    cdef Py_ssize_t lane, k
    for lane in range(SHOE_LANES):
        # index = scale_random(high << 16 | low, bound), in 16-bit operations for wider vectors.
        high, low = words[lane], words[SHOE_LANES + lane]
        bound = lanes.cumulative_counts[CARD_VALUES - 1][lane]
        carry = <uint32_t>low * bound >> 16
        fraction = <uint32_t>high * bound + carry
        index = <uint16_t>(<uint32_t>high * bound >> 16) + (fraction < carry)
        if kind == BINARY:
            lanes.fractions[lane] = <uint32_t>fraction << 15 | <uint16_t>(
                <uint32_t>low * bound
            ) >> 1
        card = CARD_VALUES - 1
        for k in range(CARD_VALUES - 1):
            decrement = -1 if index < lanes.cumulative_counts[k][lane] else 0
            lanes.cumulative_counts[k][lane] += decrement
            card += decrement
        lanes.cumulative_counts[CARD_VALUES - 1][lane] -= 1
        lanes.cards[lane] = card


cdef inline bint compute_indices(
    ShoeLaneState* lanes, uint32_t row, uint32_t cut, DecisionKind kind
) noexcept nogil:
    """Apply the previous row's transitions, and return whether any lane is still active."""
    cdef uint32_t transition, node, end_mask, active = IDLE_NODE
    cdef uint32_t cut_mask = -<uint32_t>(row >= cut)
    cdef Py_ssize_t lane
    for lane in range(SHOE_LANES):
        transition = lanes.transitions[lane]
        lanes.record_ends[lane] += transition & HAS_OUTCOME
        end_mask = -<uint32_t>(transition & ENDS_ROUND != 0)
        lanes.round_starts[lane] = max(lanes.round_starts[lane], row & end_mask)
        node = transition >> NODE_SHIFT & ~(end_mask & cut_mask)
        if kind == BINARY:
            node += (lanes.fractions[lane] - lanes.thresholds[lane]) >> 31  # 1 if it is below
            lanes.action_nodes[lane] = (
                node << ACTION_NODE_SHIFT
                if transition & IS_DECISION
                else lanes.action_nodes[lane]
            )
        lanes.indices[lane] = node * CARD_VALUES + lanes.cards[lane]
        active |= node
    return active != IDLE_NODE


cdef inline void look_up_transitions(
    ShoeLaneState* lanes, const DealRequest* request, DecisionKind kind
) noexcept nogil:
    """Record every transition. The next one overwrites it unless it has an outcome."""
    # `volatile` selects scalar loads and stores, which are faster than vector extracts and inserts.
    cdef const volatile uint32_t* indices = lanes.indices
    cdef const volatile uint32_t* action_nodes = lanes.action_nodes
    cdef const volatile uint32_t* record_ends = lanes.record_ends
    cdef volatile uint32_t* transitions = lanes.transitions
    cdef volatile uint32_t* thresholds = lanes.thresholds
    cdef uint32_t[UNROLL] group
    cdef Py_ssize_t group_index, first, k
    for group_index in range(SHOE_LANES // UNROLL):
        first = group_index * UNROLL
        for k in range(UNROLL):
            transitions[first + k] = group[k] = request.transitions[indices[first + k]]
        for k in range(UNROLL):
            request.records[record_ends[first + k]] = group[k] + (
                action_nodes[first + k] if kind == BINARY else 0
            )
        for k in range(UNROLL if kind == BINARY else 0):
            thresholds[first + k] = request.thresholds[group[k] >> NODE_SHIFT]


cdef inline void sample_decisions(ShoeLaneState* lanes, const DealRequest* request) noexcept nogil:
    """Replace each transition to a decision by that of a sampled action, and record the pair."""
    cdef uint32_t[SHOE_LANES] deciding_lanes
    cdef const uint32_t* row
    cdef uint32_t* record
    cdef Py_ssize_t k, lane, state, action, count = 0
    for k in range(SHOE_LANES // UNROLL):
        for lane in range(UNROLL):
            deciding_lanes[count] = k * UNROLL + lane
            count += lanes.transitions[k * UNROLL + lane] // IS_DECISION & 1
    for k in range(count):
        lane = deciding_lanes[k]
        row = request.transitions + (lanes.transitions[lane] >> NODE_SHIFT) * CARD_VALUES
        state = row[<int>STATE_COLUMN] >> NODE_SHIFT
        action = sample_action(request.action_table, state, draw_word(request.stream) >> 32)
        record = request.records + lanes.record_ends[lane]
        record[0] = (state * request.action_table.action_count + action) << OUTCOME_SHIFT
        record[1] = lanes.transitions[lane] = row[action]
        lanes.record_ends[lane] += 1


cdef inline void fill_shoes(ShoeLaneState* lanes, const DealRequest* request) noexcept nogil:
    cdef Py_ssize_t k, lane
    for k in range(CARD_VALUES):
        for lane in range(SHOE_LANES):
            lanes.cumulative_counts[k][lane] = request.cumulative_counts[k]


cdef inline void recycle_lane_discards(
    ShoeLaneState* lanes, const DealRequest* request
) noexcept nogil:
    """Refill the shoes, which are empty, with the cards of their finished rounds."""
    cdef uint32_t row
    cdef Py_ssize_t k, lane
    for row in range(request.size):
        for k in range(CARD_VALUES):
            for lane in range(SHOE_LANES):
                lanes.cumulative_counts[k][lane] += (row < lanes.round_starts[lane]) & (
                    request.dealt_cards[row * SHOE_LANES + lane] <= <uint8_t>k
                )
