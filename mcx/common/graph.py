"""Searches of a directed graph that is given as arrays of edge sources and targets.

An edge with a negative endpoint is ignored. Only `find_recurrent_classes` imports SciPy, which
takes longer than a whole run on a small environment.
"""

import numpy as np
from numpy.typing import NDArray
lazy from scipy import sparse
lazy from scipy.sparse import csgraph

from mcx._core.common import compute_levels
from mcx.common.types import BoolArray, IndexArray


def compute_offsets(rows: IndexArray, row_count: int) -> NDArray[np.int64]:
    """Return the compressed-row offsets of entries whose row indices are `rows`."""
    return np.concatenate([[0], np.bincount(rows, minlength=row_count).cumsum()], dtype=np.int64)


def expand_offsets(offsets: IndexArray) -> NDArray[np.int64]:
    """Return the row index of each entry: the inverse of `compute_offsets`."""
    return np.arange(len(offsets) - 1, dtype=np.int64).repeat(np.diff(offsets))


def propagate_levels(
    sources: IndexArray, targets: IndexArray, thresholds: IndexArray | BoolArray
) -> NDArray[np.int32]:
    """Call `compute_levels` on arrays of any integer type."""
    return compute_levels(
        np.ascontiguousarray(sources, np.int32),
        np.ascontiguousarray(targets, np.int32),
        np.ascontiguousarray(thresholds, np.int64),
    )


def find_reachable(sources: IndexArray, targets: IndexArray, roots: BoolArray) -> BoolArray:
    """Return the mask of the `roots` and of every node that they lead to."""
    return roots if roots.all() else propagate_levels(sources, targets, ~roots) >= 0


def has_cycle(sources: IndexArray, targets: IndexArray, node_count: int) -> bool:
    """Return whether the graph has a cycle, by Kahn's topological sort."""
    in_degrees = np.bincount(targets[(sources >= 0) & (targets >= 0)], minlength=node_count)
    return bool((propagate_levels(sources, targets, in_degrees) < 0).any())


def find_recurrent_classes(
    sources: IndexArray, targets: IndexArray, is_exit: BoolArray
) -> NDArray[np.int32]:
    """Return each node's strong component, or -1 if an edge leaves that or it has an exit node."""
    kept = (sources >= 0) & (targets >= 0)
    sources, targets = sources[kept], targets[kept]
    graph = sparse.csr_array((np.ones(len(sources)), (sources, targets)), shape=2 * is_exit.shape)
    class_count, classes = csgraph.connected_components(graph, connection="strong")
    is_transient = np.zeros(class_count, np.bool_)
    is_transient[classes[sources[classes[sources] != classes[targets]]]] = True
    is_transient[classes[is_exit]] = True
    return np.where(is_transient[classes], np.int32(-1), classes)
