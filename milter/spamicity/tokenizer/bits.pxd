# Compiled code uses these definitions in place of bits.py.

ctypedef unsigned long long uint64

cdef enum:
    MAX_SOURCES = 0xFFF0
    MAX_TEXT_LENGTH = 0x3FFFFF
    STEM_LENGTH = 5

cdef enum:
    WORD_FORM, WHOLE_FORM, SHAPE_FORM, STEM_FORM, ORDER_FORM

cdef inline uint64 mix(uint64 state, uint64 value) noexcept:
    return (state ^ value) * 0x9E3779B97F4A7C15ULL

cdef inline uint64 stir(uint64 state, uint64 value) noexcept:
    return mix(state ^ state >> 32, value)

cdef inline uint64 pack(uint64 source, uint64 form, uint64 start, uint64 end) noexcept:
    return source << 48 | form << 44 | start << 22 | end

cdef inline (int, int, int, int) unpack(uint64 position) noexcept:
    return position >> 48, position >> 44 & 15, position >> 22 & MAX_TEXT_LENGTH, position & MAX_TEXT_LENGTH
