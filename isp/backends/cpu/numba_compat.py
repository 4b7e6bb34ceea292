"""Compiling and caching kernels.

This is the only module that uses Numba's internals, and the reason for its upper version bound.
If they move, importing it fails, and the dispatcher uses the torch backend.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from types import CodeType
from typing import Any, cast

import numba
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys
from numba.extending import intrinsic, is_jitted


def compile_kernel[F: Callable[..., Any]](
    function: F, fuses: bool = False, allocates: bool = False
) -> F:
    """Compile on first use, without the GIL, and cache on disk if any directory can be written.

    Args:
        fuses: Allows fused multiply-adds, which are faster but round unlike torch.
        allocates: Allows creating arrays. That turns on reference counting, which costs as much
            for each row as 140 pixels do.
    """
    fastmath = {"contract"} if fuses else False
    options: dict[str, Any] = {"error_model": "numpy", "fastmath": fastmath, "_nrt": allocates}
    kernel: Any = numba.njit(nogil=True, **options)(function)
    with suppress(RuntimeError):  # No cache directory is writable.
        kernel._cache = _KernelCache(kernel)
    return cast("F", kernel)


def compile_fused[F: Callable[..., Any]](function: F) -> F:
    """`compile_kernel` with fused multiply-adds."""
    return compile_kernel(function, fuses=True)


def compile_allocating[F: Callable[..., Any]](function: F) -> F:
    """`compile_kernel` for a function that creates arrays."""
    return compile_kernel(function, allocates=True)


def hash_kernel(kernel: Any) -> str:
    """Return a digest of everything that is compiled into a kernel, in whichever module it is.

    That is its code and options, the global constants that it reads, and the same for the kernels
    that it calls.
    """
    return sha256(repr(list(_iterate_kernel_inputs(kernel, set()))).encode()).hexdigest()


def _iterate_kernel_inputs(kernel: Any, visited: set[Any]) -> Iterator[object]:
    visited.add(kernel)
    function = kernel.py_func
    yield function.__defaults__, sorted(kernel.targetoptions.items())
    for code in _iterate_code(function.__code__):
        yield code.co_code, code.co_names
        yield [constant for constant in code.co_consts if not isinstance(constant, CodeType)]
        for name in code.co_names:
            value = function.__globals__.get(name)
            if is_jitted(value) and value not in visited:
                yield from _iterate_kernel_inputs(value, visited)
            elif hasattr(value, "tobytes") and not isinstance(value, type):
                yield value.tobytes()
            elif isinstance(value, int | float | tuple):
                yield value


def _iterate_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code(constant)


class _KernelCache(FunctionCache):
    """Loads a kernel without starting the compiler, and notices changes in what it calls."""

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel.py_func)  # type: ignore[no-untyped-call]
        self._kernel = kernel

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first import its whole compiler, and SciPy, which takes most of a second.
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        # Numba watches only the file that defines a kernel.
        key = super()._index_key(sig, codegen)  # type: ignore[no-untyped-call]
        return *key, hash_kernel(self._kernel)


@intrinsic
def get_pointer(_context: Any, array: Any, offset: Any) -> Any:
    """`get_pointer(array, offset)` points `offset` bytes after the first element of `array`.

    A loop over a strided array is not vectorised, even if the stride is one value. The caller must
    stay within the memory that `array` spans.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return cgutils.pointer_add(builder, data, arguments[1])

    return numba.types.CPointer(array.dtype)(array, offset), generate
