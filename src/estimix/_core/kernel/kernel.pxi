# The kernel's source. baseline.pyx, avx2.pyx and avx512.pyx compile it with their own flags.

from cpython.pycapsule cimport PyCapsule_New
from libc.string cimport memcpy

from estimix._core.kernel.interface cimport (
    BLOCK, EM_CURVATURE, GATE, GRADIENT, HESSIAN, LOCATION, PARTS, ROW_MULTIPLE, SCALE, SCORES, SKEW, STRIDE,
    TAIL, VALUE, ZERO, Argument, Kernel, Order, Predictor, Problem, Sums, is_tabulated,
)

include "lanes.pxi"
include "row_algebra.pxi"
include "component.pxi"
include "../families/registry.pxi"
include "../families/row_distribution.pxi"
include "quadrature.pxi"
include "tail_table.pxi"
include "row_intervals.pxi"
include "row_links.pxi"
include "block.pxi"
include "predictors.pxi"
include "row_pass.pxi"

cdef Kernel table
table.find_family = find_family
table.log_densities = log_densities
table.density = density
table.scratch_size = scratch_size
table.add_rows = add_rows
table.combine = combine
table.cross_products = cross_products
table.weighted_sum = weighted_sum
table.cholesky = cholesky
capsule = PyCapsule_New(&table, b"estimix kernel", NULL)
