"""Bellman backups, transition counts, directed exploration and the Markov test."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, NAN, exp, fabs, isfinite, log, pow, sqrt
from libc.stdint cimport int32_t, int64_t, uint64_t, uint8_t
from libc.string cimport memset

from mcx._core.common cimport *
from mcx._core.episodes cimport *
from mcx._core.rng cimport *
from mcx._core.values cimport *

import numpy as np

from mcx._core.episodes import copy_indices

include "sparse_rows.pxi"
include "value_iterator.pxi"
include "policy_sweeper.pxi"
include "transition_counts.pxi"
include "model_transfer.pxi"
include "markov_test.pxi"
include "agent.pxi"
include "bellman.pxi"
include "explorer.pxi"
