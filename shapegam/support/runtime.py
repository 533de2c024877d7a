"""Compiling kernels, and spreading them over the cores."""

import functools
import hashlib
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ContextDecorator, ExitStack
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from threadpoolctl import ThreadpoolController

THREADED_ROWS = 40_000
# Set in a task of a scheduler that shares out the cores itself.
on_one_core = ContextVar("on_one_core", default=False)


@functools.cache
def _sources_digest() -> str:
    """Of every file that a kernel reads. numba watches only the file that defines the kernel."""
    files = [Path(__file__), *sorted(Path(__file__).parents[1].glob("kernels/*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]


def kernel(function: Callable[..., Any], nogil: bool = True) -> Any:
    """Compile on first use and cache on disk. Sums may be reordered, which lets them vectorise."""
    function.__qualname__ += f"_{_sources_digest()}"  # which names its files in the cache
    options: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    try:
        return numba.njit(cache=True, nogil=nogil, **options)(function)
    except RuntimeError:  # neither the install folder nor the user's cache folder is writable
        return numba.njit(nogil=nogil, **options)(function)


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


def across_cores(work: Callable, items: Iterable, rows: int, gather: Callable = list) -> Any:
    """`gather` what `work` gives for the items, on threads when each passes over many rows."""
    # joblib sets NUMBA_NUM_THREADS in its workers, so they share the cores.
    threads = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    if rows < THREADED_ROWS or threads == 1 or on_one_core.get():
        return gather(map(work, items))
    with ThreadPoolExecutor(threads) as pool:
        return gather(pool.map(work, items))


def row_ranges(rows: int) -> list[tuple[int, int]]:
    """Pieces of work. They do not depend on the number of cores, so neither does rounding."""
    pieces = 1 if rows < THREADED_ROWS else 2 if rows < 10 * THREADED_ROWS else 8
    return [(rows * k // pieces, rows * (k + 1) // pieces) for k in range(pieces)]


class _Computing(ContextDecorator):
    """Surrounds numerical work: BLAS stays on one thread, and Ctrl-C stays a KeyboardInterrupt.

    NumPy and SciPy each bring a pool of spinning threads, and on matrices this small the two
    slow a fit up to tenfold. It also makes rounding the same in every worker.
    Limits are process-wide and must be lifted by the thread that set them, so where fits overlap,
    the first one owns them.

    numba wraps an interrupt in a SystemError if it arrives while a kernel returns, and Python drops
    one that arrives in a finaliser. So each is also noted, for `check_interrupt` to raise again.
    """

    def __init__(self) -> None:
        self._owner, self._local = threading.Lock(), threading.local()

    @functools.cached_property
    def _controller(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    def _note_interrupt(self, number: int, frame: Any) -> None:
        self._local.interrupted = True
        raise KeyboardInterrupt

    def check_interrupt(self) -> None:
        """Raise a Ctrl-C that has been swallowed. Long loops call this."""
        if getattr(self._local, "interrupted", False):
            raise KeyboardInterrupt

    def __enter__(self) -> None:
        depth = getattr(self._local, "depth", 0)
        if not depth:
            with ExitStack() as undo:
                if self._owner.acquire(blocking=False):
                    undo.callback(self._owner.release)
                    undo.enter_context(self._controller.limit(limits=1))
                main = threading.current_thread() is threading.main_thread()
                if main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                    undo.callback(signal.signal, signal.SIGINT, signal.default_int_handler)
                    signal.signal(signal.SIGINT, self._note_interrupt)
                self._local.undo, self._local.interrupted = undo.pop_all(), False
        self._local.depth = depth + 1

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._local.depth -= 1
        interrupted = self._local.interrupted
        if not self._local.depth:
            self._local.interrupted = False
            self._local.undo.close()
        if interrupted and not isinstance(error, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        while isinstance(error, SystemError):  # under a handler of the user's own
            error = error.__cause__
            if isinstance(error, KeyboardInterrupt):
                raise error from None


computing = _Computing()


def _check_interrupt() -> None:
    computing.check_interrupt()


@functools.partial(kernel, nogil=False)
def visit_python() -> None:
    """Let a long kernel see a Ctrl-C, which only Python code can."""
    with numba.objmode():
        _check_interrupt()
