# Compiled code uses these definitions in place of pointers.py.

from libc.string cimport memchr

cdef extern from *:
    void __builtin_prefetch(const void* address)


cdef inline unsigned int* as_uints(memory) except NULL:
    return <unsigned int*> <char*> memory

cdef inline unsigned long long* as_hashes(memory) except NULL:
    return <unsigned long long*> <char*> memory

cdef inline long long* as_bits(memory) except NULL:
    return <long long*> <char*> memory

cdef inline double* as_doubles(memory) except NULL:
    return <double*> <char*> memory

cdef inline Py_ssize_t index_of(unsigned char* raw, int byte, Py_ssize_t start, Py_ssize_t end) noexcept:
    cdef unsigned char* found = <unsigned char*> memchr(raw + start, byte, end - start)
    return found - raw if found else end

cdef inline void prefetch(unsigned long long* memory, size_t at) noexcept:
    __builtin_prefetch(memory + at)
