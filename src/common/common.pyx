"""Buffers, threads, input limits and the C glue."""

cimport cython
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.time cimport monotonic
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

import mmap
import os
from contextlib import suppress
from threading import Lock
from time import sleep

import numpy as np
from numpy import uint8, zeros

include "buffer.pxi"
include "cpu_dispatch.pxi"
include "graph.pxi"
include "limits.pxi"
include "reentrant_lock.pxi"
include "thread_pool.pxi"
