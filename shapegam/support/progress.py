"""Progress bars that stay quiet on short work, and independent jobs through joblib."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tqdm import tqdm

QUIET_SECONDS = 3.0


def progress(description: str, items: Iterable | None = None, total: float | None = None) -> Any:
    """A tqdm bar that appears after a few seconds and leaves no trace."""
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}"
    return tqdm(items, description, total, leave=False, delay=QUIET_SECONDS, bar_format=layout)


def run_jobs(description: str, work: Callable, items: Sequence, n_jobs: int | None) -> list:
    """Map `work` over the items on the active joblib backend, keeping their order."""
    import joblib  # slow to import, and most sessions never need it

    streams = joblib.parallel.get_active_backend()[0].supports_return_generator
    parallel = joblib.Parallel(n_jobs=n_jobs, return_as="generator" if streams else "list")
    jobs = parallel(map(joblib.delayed(work), items))
    return list(progress(description, jobs, len(items)))
