from estimix._core.kernel.interface cimport Kernel


cdef const Kernel* current() noexcept nogil
