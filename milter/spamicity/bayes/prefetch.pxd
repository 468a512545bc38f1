# The processor's instruction that starts to fetch memory and does not wait. Python has no word for it.
cdef extern from *:
    void prefetch "__builtin_prefetch"(const void* address)
