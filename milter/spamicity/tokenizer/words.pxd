# These declarations let header_tokens.py call words.py without Python calls.

from spamicity.tokenizer.tokenset cimport TokenSet

cdef void offer(TokenSet tokens, unsigned long long state, unsigned long long position, bint is_wanted) noexcept
cdef bint cut(
    TokenSet tokens, int source, unsigned long long seed, unsigned char* latin1, str text,
    Py_ssize_t at, Py_ssize_t size, int limit, int detail,
) except? -1
