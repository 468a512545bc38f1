# The part of Cython's pure-Python mode that we use. Its `cython` module ships no types.
import builtins
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

_T = TypeVar("_T")

bint: TypeAlias = bool
double: TypeAlias = float
int: TypeAlias = builtins.int
longlong: TypeAlias = builtins.int
Py_ssize_t: TypeAlias = builtins.int
p_uchar: TypeAlias = bytes  # A pointer into bytes, which compiled code indexes and slices faster.
p_char: TypeAlias = bytearray  # The same, to write through.
p_uint: TypeAlias = memoryview[builtins.int]
p_ulonglong: TypeAlias = memoryview[builtins.int]
p_longlong: TypeAlias = memoryview[builtins.int]
p_double: TypeAlias = memoryview[float]
Py_UCS4: TypeAlias = str
uchar: TypeAlias = builtins.int
uint: TypeAlias = builtins.int
ulonglong: TypeAlias = builtins.int
ushort: TypeAlias = builtins.int
void: TypeAlias = None

compiled: bool

def address(value: object) -> object: ...
def cast(kind: type[_T], value: Any) -> _T: ...
def declare(kind: type[_T], value: Any = ..., visibility: str = ...) -> _T: ...
def exceptval(value: Any = ..., *, check: bool = ...) -> Callable[[_T], _T]: ...
def boundscheck(enabled: bool) -> Callable[[_T], _T]: ...
def ccall(function: _T) -> _T: ...
def cclass(kind: _T) -> _T: ...
def cfunc(function: _T) -> _T: ...
def final(kind: _T) -> _T: ...
def inline(function: _T) -> _T: ...
