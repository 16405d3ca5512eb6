from libc.stdint cimport uint32_t, uint64_t

include "alias_table.pxd"
include "sfc64.pxd"
