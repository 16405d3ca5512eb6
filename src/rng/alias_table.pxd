"""Walker's alias method: a sample from any finite distribution, with no search and no branch."""

cdef struct AliasEntry:
    uint32_t threshold
    uint32_t choice[2]  # the entry's own outcome below the threshold, and its alias from there up

cdef struct WeightedOutcome:
    double weight
    uint32_t outcome


cdef inline uint32_t sample_alias(
    const AliasEntry* entries, uint32_t first, uint32_t width, uint32_t word
) noexcept nogil:
    cdef uint64_t product = <uint64_t>word * width
    cdef const AliasEntry* entry = &entries[first + (product >> 32)]
    return entry.choice[<uint32_t>product >= entry.threshold]


cdef inline void build_alias_entries(
    AliasEntry* entries, WeightedOutcome* row, Py_ssize_t width
) noexcept nogil:
    """Vose's construction. It overwrites the weights in `row`, whose sum must be positive."""
    cdef Py_ssize_t k, small, large = 0, scan = 0
    cdef double total = 0
    for k in range(width):
        total += row[k].weight
    for k in range(width):
        row[k].weight *= width / total
        entries[k].threshold = 0
        entries[k].choice[0] = entries[k].choice[1] = row[k].outcome
    for scan in range(width):
        small = scan
        while row[small].weight < 1:
            while large < width and not row[large].weight >= 1:
                large += 1
            if large == width:
                return  # the remaining weights are below 1 only by rounding
            entries[small].threshold = <uint32_t>(max(row[small].weight, 0.0) * 4294967296.0)
            entries[small].choice[1] = row[large].outcome
            row[large].weight -= 1 - row[small].weight
            if large > scan:
                break  # if its weight is now below 1, the scan will reach it
            small = large
