from estimix._core.kernel.interface cimport Kernel


cdef const Kernel* current() noexcept nogil
cdef int family_number(str name) except -1
