"""Bellman backups, transition counts, directed exploration and the Markov test."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, NAN, fabs, isfinite, isnan, log, nextafter, pow, sqrt
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint64_t, uint8_t
from libc.string cimport memset

from mcx._core.common cimport *
from mcx._core.episodes cimport *
from mcx._core.rng cimport *
from mcx._core.values cimport *

import numpy as np

include "outcome_table.pxi"
include "transition_counts.pxi"
include "policy_sweeper.pxi"
include "empirical_model.pxi"
include "markov_test.pxi"
include "agent.pxi"
include "explorer.pxi"
