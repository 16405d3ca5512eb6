"""The value table and its return statistics."""

cimport cython
from libc.math cimport NAN, fabs, isfinite
from libc.stdint cimport int64_t, uint8_t

from mcx._core.common cimport *
from mcx._core.episodes cimport *

from collections.abc import Mapping

import numpy as np

include "return_stats.pxi"
include "value_table.pxi"
include "epsilon_greedy.pxi"
