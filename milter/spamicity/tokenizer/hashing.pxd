# These declarations let other compiled modules call hashing.py without Python calls.

cdef unsigned int* latin1_table() noexcept
cdef unsigned int character_entry(unsigned int code) except 0
cdef unsigned long long hash_text(unsigned long long state, str text) except? 0
cdef unsigned long long hash_latin1(unsigned long long state, unsigned char* raw, int start, int end) except? 0
cdef unsigned long long hash_shape(
    unsigned long long state, unsigned char* latin1, str text, int start, int end
) except? 0
