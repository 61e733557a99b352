from estimix._core.kernel cimport Kernel


cdef const Kernel* current() noexcept nogil
