"""The SFC64 generator and alias tables."""

from libc.string cimport memcpy

from mcx._core.common cimport *

import numpy as np

include "sfc64.pxi"
