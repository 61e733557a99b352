# The kernel's source. baseline.pyx, avx2.pyx and avx512.pyx compile it with their own flags.

from cpython.pycapsule cimport PyCapsule_New
from libc.string cimport memcpy, memset

from estimix._core.kernel.interface cimport (
    BLOCK, EM_CURVATURE, GATE, GRADIENT, HESSIAN, LOCATION, MOST_EFFECTS, PARTS, RANDOM, ROW_MULTIPLE, RUN,
    SCALE, SCORES, SKEW, STRIDE, TAIL, VALUE, ZERO, Argument, Band, Kernel, Order, Predictor, Problem, Sums,
    is_gated, is_tabulated, output_place,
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
include "bands.pxi"
include "predictors.pxi"
include "row_pass.pxi"
include "group_pass.pxi"
include "effects.pxi"
include "effect_derivatives.pxi"


cdef Py_ssize_t scratch_size(const Problem* problem) noexcept nogil:
    """In doubles, for a 64-byte aligned buffer of zeros."""
    cdef Py_ssize_t size = round_up(block_size(problem))
    size += (problem.bounds != NULL) * intervals_size(problem.k)
    return size if problem.groups == NULL else size + round_up(group_scratch_size(problem))


cdef Kernel table
table.find_family = find_family
table.log_densities = log_densities
table.density = density
table.scratch_size = scratch_size
table.add_rows = add_rows
table.add_groups = add_groups
table.combine = combine
table.cross_products = cross_products
table.weighted_sum = weighted_sum
table.cholesky = cholesky
capsule = PyCapsule_New(&table, b"estimix kernel", NULL)
