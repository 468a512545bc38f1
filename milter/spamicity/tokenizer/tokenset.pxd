# These declarations let other compiled modules use a TokenSet without Python calls.

cimport cython

@cython.final
cdef class TokenSet:
    cdef unsigned long long key
    cdef int limit, count, capacity
    cdef Py_ssize_t offered
    cdef unsigned long long* states
    cdef unsigned long long* positions
    cdef list sources
    cdef str header_text
    cdef public bint is_encrypted
    cdef readonly list field_starts
    cdef int _field
    cdef object respeller
    cdef unsigned int _section
    cdef bint _keeps_repeats
    cdef frozenset _stop_words
    cdef unsigned int* _index
    cdef tuple _memory

    cpdef void start_field(self, int field)
    cpdef str name(self, int number)
    cdef int add_source(self, object field, str text) except? -1
    cdef bint is_full(self) except? -1
    cdef Py_ssize_t make_room(self) except? -1
    cdef void commit(self) noexcept
    cdef _allocate(self, int capacity)
