cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.time cimport monotonic
from libc.math cimport fabs
from libc.stdint cimport uint64_t

include "buffer.pxd"
include "compiler_hints.pxd"
include "cpu_dispatch.pxd"
include "interrupt_poller.pxd"
include "limits.pxd"
include "reentrant_lock.pxd"
include "scaled_float.pxd"
include "thread_pool.pxd"
