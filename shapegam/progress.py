"""Progress bars that stay quiet on short work, and independent jobs through joblib."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")

QUIET_SECONDS = 3.0


def progress(
    description: str, items: Iterable[Any] | None = None, total: float | None = None
) -> Any:
    """A tqdm bar that appears after a few seconds and leaves no trace."""
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}"
    return tqdm(items, description, total, leave=False, delay=QUIET_SECONDS, bar_format=layout)


def run_jobs(
    description: str, work: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None
) -> list[Result]:
    """Map `work` over the items on the active joblib backend, keeping their order."""
    import joblib  # slow to import, and most sessions never need it

    streams = joblib.parallel.get_active_backend()[0].supports_return_generator
    jobs = joblib.Parallel(n_jobs=n_jobs, return_as="generator" if streams else "list")(
        joblib.delayed(work)(item) for item in items
    )
    return list(progress(description, jobs, len(items)))
