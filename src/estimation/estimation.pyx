"""Importance weights and transition counts of a log."""

from libc.math cimport INFINITY, exp, isnan
from libc.stdint cimport int32_t, int64_t

from mcx._core.common cimport *
from mcx._core.episodes cimport *
from mcx._core.learning cimport *

import numpy as np

from mcx._core.episodes import copy_indices

include "logger_probabilities.pxi"
include "per_decision_weights.pxi"
include "start_samples.pxi"
include "logged_steps.pxi"
