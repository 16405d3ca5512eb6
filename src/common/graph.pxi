"""Threshold propagation on a directed graph: breadth-first search and topological sorting."""


def compute_levels(
    const int32_t[::1] sources not None,
    const int32_t[::1] targets not None,
    const int64_t[::1] thresholds not None,
):
    """Return the level at which each node is activated, or -1, in time linear in the edges.

    A node is activated once `thresholds[node]` of its incoming edges have an active source, one
    level after the last of them. Nodes with threshold 0 form level 0. An edge with a negative
    endpoint is ignored.
    """
    cdef Py_ssize_t node_count = len(thresholds), edge, node, head = 0, tail = 0
    cdef int32_t neighbour
    if len(sources) != len(targets):
        raise ValueError(f"sources has {len(sources)} edges, but targets has {len(targets)}")

    # Counting sort. Afterwards node n leads to neighbours[offsets[n] : offsets[n + 1]].
    cdef int64_t[::1] offsets = np.zeros(node_count + 2, np.int64)
    cdef int32_t[::1] neighbours = np.empty(len(sources), np.int32)
    for edge in range(len(sources)):
        if sources[edge] >= node_count or targets[edge] >= node_count:
            raise IndexError(f"edge {edge} has an endpoint outside the {node_count} nodes")
        if sources[edge] >= 0 and targets[edge] >= 0:
            offsets[sources[edge] + 2] += 1
    for node in range(node_count):
        offsets[node + 2] += offsets[node + 1]
    for edge in range(len(sources)):
        if sources[edge] >= 0 and targets[edge] >= 0:
            neighbours[offsets[sources[edge] + 1]] = targets[edge]
            offsets[sources[edge] + 1] += 1

    result = np.full(node_count, -1, np.int32)
    cdef int32_t[::1] levels = result
    cdef int64_t[::1] remaining = np.maximum(thresholds, 0), queue = np.empty(node_count, np.int64)
    for node in range(node_count):
        if remaining[node] == 0:
            levels[node], queue[tail] = 0, node
            tail += 1
    while head < tail:
        node = queue[head]
        head += 1
        for edge in range(offsets[node], offsets[node + 1]):
            neighbour = neighbours[edge]
            remaining[neighbour] -= 1
            if remaining[neighbour] == 0:
                levels[neighbour], queue[tail] = levels[node] + 1, neighbour
                tail += 1
    return result
