"""Compiling kernels, and spreading them over the cores."""

import functools
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ContextDecorator
from typing import Any, TypeVar

import numba
from numba.core import event
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

THREADED_ROWS = 40_000


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use and cache on disk. Sums may be reordered, which lets them vectorise."""
    options: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    try:
        return numba.njit(cache=True, nogil=True, **options)(function)
    except RuntimeError:  # neither the install folder nor the user's cache folder is writable
        return numba.njit(nogil=True, **options)(function)


class _CompileNotice(event.Listener):
    """Says once why the first fit after installing is slow."""

    said = False

    def on_start(self, happening: Any) -> None:
        if not self.said and happening.data["dispatcher"].__module__.startswith("shapegam"):
            self.said = True
            print("shapegam: compiling solvers; later sessions reuse them.", file=sys.stderr)

    def on_end(self, happening: Any) -> None:
        """Nothing to add."""


event.register("numba:compile", _CompileNotice())


@functools.cache
def _threads() -> int:
    # joblib sets NUMBA_NUM_THREADS in its workers, so they share the cores.
    return int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def across_cores(work: Callable[[Item], Result], items: Iterable[Item], rows: int) -> list[Result]:
    """Map `work` over the items, on threads when each passes over many rows."""
    if rows < THREADED_ROWS or _threads() == 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(_threads()) as pool:
        return list(pool.map(work, items))


def row_ranges(rows: int) -> list[tuple[int, int]]:
    """Pieces of work. They do not depend on the number of cores, so neither does rounding."""
    pieces = 1 if rows < THREADED_ROWS else 2 if rows < 10 * THREADED_ROWS else 8
    return [(rows * k // pieces, rows * (k + 1) // pieces) for k in range(pieces)]


class _Computing(ContextDecorator):
    """Surrounds numerical work: BLAS stays on one thread, and Ctrl-C stays a KeyboardInterrupt.

    NumPy and SciPy each bring a pool of spinning threads, and on matrices this small the two
    slow a fit up to tenfold. It also makes rounding the same in every worker.
    numba wraps an interrupt in a SystemError if it arrives while a kernel returns.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    @functools.cached_property
    def _controller(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limits = self._controller.limit(limits=1)
            self._users += 1

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limits.restore_original_limits()
        while isinstance(error, SystemError):
            error = error.__cause__
            if isinstance(error, KeyboardInterrupt):
                raise error from None


computing = _Computing()
