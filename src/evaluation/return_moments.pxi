"""The second moment of a fixed strategy's return in a table, by forward propagation."""

cdef double TOLERANCE = 1e-3  # the share of the result that unfinished episodes may contribute

cdef double NEGLIGIBLE_PROBABILITY = 1e-100

cdef struct Moments:  # of the partial return less the centre, over the episodes at one node
    double probability
    double first
    double second
    bint is_listed

cdef struct Frontier:  # the nodes that episodes have reached after some number of steps
    Moments* moments  # by node
    int32_t* nodes
    Py_ssize_t size


def compute_mean_square(
    ActionSampler sampler not None,
    double gamma,
    Py_ssize_t max_steps,
    double centre,
    double max_deviation,
    Py_ssize_t max_outcomes,
):
    """Return E[(G - centre)^2], or infinity if that takes more than `max_outcomes` updates.

    `max_deviation` bounds |G - centre|.
    """
    cdef CompiledMDP mdp = <CompiledMDP?>sampler.source
    cdef Buffer current_buffer = Buffer(), following_buffer = Buffer()
    cdef Frontier current = make_frontier(current_buffer, mdp.state_count + 1)
    cdef Frontier following = make_frontier(following_buffer, mdp.state_count + 1)
    cdef Moments initial = Moments(1, -centre, centre * centre, False)
    cdef double probability, total = 0, discount = 1, bound = max_deviation * max_deviation
    cdef Py_ssize_t k, _
    for k in range(mdp.state_count):
        if mdp.starts[0].probabilities[k] > 0:
            add_moments(&current, k + 1, initial, mdp.starts[0].probabilities[k], 0)
    for _ in range(max_steps):
        probability = 0
        for k in range(current.size):
            probability += current.moments[current.nodes[k]].probability
        if probability < NEGLIGIBLE_PROBABILITY or probability * bound <= TOLERANCE * total:
            return total * (1 + TOLERANCE)
        with nogil:
            max_outcomes -= propagate(
                &mdp.table, sampler.greedy.values, discount, &current, &following
            )
        if max_outcomes < 0:
            return INFINITY
        total += following.moments[START].second
        following.moments[START] = Moments(0, 0, 0, True)
        current, following, discount = following, current, discount * gamma
    for k in range(current.size):  # the truncated episodes
        total += current.moments[current.nodes[k]].second
    return total


cdef Frontier make_frontier(Buffer buffer, Py_ssize_t node_count) except *:
    cdef Moments* moments = <Moments*>buffer.reserve(
        node_count * (sizeof(Moments) + sizeof(int32_t))
    )
    moments[START].is_listed = True  # it collects the episodes that terminate, and is never listed
    return Frontier(moments, <int32_t*>(moments + node_count), 0)


cdef Py_ssize_t propagate(
    const SamplingTable* table,
    const double* strategy,
    double discount,
    Frontier* current,
    Frontier* following,
) noexcept nogil:
    """Move the episodes of `current` one step on, and return the number of updates."""
    cdef Py_ssize_t index, state, action, k, pair, update_count = 1, width = table.action_count
    cdef double weight
    for index in range(current.size):
        state = current.nodes[index] - 1
        for action in range(width):
            weight = strategy[map_index(table.observation_of, state) * width + action]
            pair = state * width + action
            for k in range(table.offsets[pair], table.offsets[pair + (weight > 0)]):
                add_moments(
                    following,
                    table.outcomes[k].flags >> FLAG_BITS,
                    current.moments[state + 1],
                    weight * table.probabilities[k],
                    discount * table.outcomes[k].reward,
                )
                update_count += 1
        current.moments[state + 1] = Moments(0, 0, 0, False)
    current.size = 0
    return update_count


cdef inline void add_moments(
    Frontier* frontier, Py_ssize_t node, Moments source, double weight, double reward
) noexcept nogil:
    cdef Moments* target = &frontier.moments[node]
    cdef double first = source.first + reward * source.probability
    if not target.is_listed:
        target.is_listed, frontier.nodes[frontier.size] = True, node
        frontier.size += 1
    target.probability += weight * source.probability
    target.first += weight * first
    target.second += weight * (source.second + reward * (source.first + first))
