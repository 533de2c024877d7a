"""Test problems with known patterns, and how often a method recovers them."""

import itertools
import warnings
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from shapegam.api import fit
from shapegam.errors import InputError, ShapeGAMWarning, check_choice
from shapegam.losses import resolve_loss
from shapegam.support.progress import run_jobs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CONVEX = (
    lambda x, c: (x - c) ** 2,
    lambda x, c: np.abs(x - c),
    lambda x, c: np.exp(2.5 * x * np.sign(c)),
    lambda x, c: np.logaddexp(0, 8 * (x - c)),
)


class Simulated(NamedTuple):
    """A table with columns x1, x2, ... and y, the true shapes, and the true linear predictor."""

    data: pd.DataFrame
    pattern: pd.Series
    link: pd.Series


def _simulated(x: np.ndarray, y: np.ndarray, shapes: Sequence[str], link: np.ndarray) -> Simulated:
    names = [f"x{j + 1}" for j in range(len(x))]
    data = pd.DataFrame(np.vstack([x, y]).T, columns=[*names, "y"])
    pattern = pd.Series(shapes, pd.Index(names, name="term"), name="shape", dtype=object)
    return Simulated(data, pattern, pd.Series(link))


def _check_sizes(n: int, p: int, active: int) -> None:
    if not (n > 1 and 0 <= active <= p):
        raise InputError(
            f"Need n above 1 and active from 0 to p; got n={n}, p={p}, active={active}."
        )


def standard_problem(
    n: int = 500,
    p: int = 8,
    active: int = 5,
    *,
    correlation: float = 0.0,
    noise: float = 0.5,
    family: str = "gaussian",
    seed: Any = 0,
) -> Simulated:
    """An additive model in which `active` random columns are convex or concave.

    x is uniform on (-1, 1), and neighbours have the given correlation under a Gaussian AR(1)
    copula. A component is plus or minus a parabola, an absolute value, an exponential or a soft
    hinge, scaled to standard deviation 0.5. `noise` is that of a gaussian response.
    """
    _check_sizes(n, p, active)
    check_choice("family", family, ("gaussian", "binomial", "poisson"))
    if not -1 < correlation < 1:
        raise InputError(f"correlation={correlation!r} must lie between -1 and 1.")
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((p, n))
    for j in range(1, p):
        z[j] = correlation * z[j - 1] + np.sqrt(1 - correlation**2) * z[j]
    x, shapes, link = 2 * special.ndtr(z) - 1, ["zero"] * p, np.zeros(n)
    for j in rng.choice(p, active, replace=False):
        sign, values = rng.choice([-1, 1]), _CONVEX[rng.integers(4)](x[j], rng.uniform(-0.4, 0.4))
        link += sign * 0.5 * (values - values.mean()) / values.std()
        shapes[j] = "cvx" if sign > 0 else "ccv"
    y = resolve_loss(family).sample(link[None], np.ones(n), noise**2, rng)[0]
    return _simulated(x, y, shapes, link)


def quadratic_problem(
    n: int = 500, p: int = 128, active: int = 5, *, noise: float = 1.0, seed: Any = 0
) -> Simulated:
    """The AC/DC simulation: y = x'Qx + noise over `active` random standard normal columns.

    Q is positive semidefinite with a unit diagonal; each other entry is 0.5 with probability 1/2.
    """
    _check_sizes(n, p, active)
    if active > 8:
        raise InputError(
            f"active={active} is above 8, beyond which a random Q is almost never semidefinite."
        )
    rng = np.random.default_rng(seed)
    while True:
        upper = np.triu(rng.random((active, active)) < 0.5, 1) / 2
        q = np.eye(active) + upper + upper.T
        if np.linalg.eigvalsh(q).min(initial=0.0) > -1e-12:
            break
    x, chosen = rng.standard_normal((p, n)), rng.choice(p, active, replace=False)
    link = np.sum(x[chosen] * (q @ x[chosen]), axis=0)
    shapes = ["cvx" if j in chosen else "zero" for j in range(p)]
    return _simulated(x, link + noise * rng.standard_normal(n), shapes, link)


def _recovered(
    problem: dict[str, Any], options: dict[str, Any], seed: int, case: tuple[str, int, int, int]
) -> bool:
    method, p, n, run = case
    problem = problem | {"active": min(problem["active"], p)}
    data, truth, _ = standard_problem(n, p, **problem, seed=[seed, n, p, run])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ShapeGAMWarning)  # a wrong pattern is counted instead
        model = fit("y ~ auto(.)", data, family=problem["family"], method=method, **options)
        return model.pattern.equals(truth)


def recovery(
    n: int | Sequence[int] = (100, 200, 400),
    p: int | Sequence[int] = 8,
    methods: str | Sequence[str] = "search",
    *,
    runs: int = 20,
    active: int = 5,
    correlation: float = 0.0,
    noise: float = 0.5,
    family: str = "gaussian",
    seed: int = 0,
    n_jobs: int | None = None,
    **options: Any,
) -> pd.DataFrame:
    """The share of runs of the standard problem whose whole pattern is found.

    Returns a row for each method, p and n, with `success`. All methods see the same tables.
    Runs go through joblib, and further options go to `fit`.
    """
    grid = list(itertools.product(*(np.atleast_1d(each).tolist() for each in (methods, p, n))))
    problem = {"active": active, "correlation": correlation, "noise": noise, "family": family}
    cases = [(*setting, run) for setting in grid for run in range(runs)]
    found = run_jobs("recovery", partial(_recovered, problem, options, seed), cases, n_jobs)
    table = pd.DataFrame(grid, columns=["method", "p", "n"])
    return table.assign(runs=runs, success=np.reshape(found, (len(grid), runs)).mean(axis=1))


def plot_recovery(table: pd.DataFrame) -> "Figure":
    """Success against n from `recovery`, with a line for each p and method."""
    from shapegam.results.plots.figures import panels  # imports matplotlib

    figure, (axes,) = panels(1, size=(5.6, 3.4))
    methods, sizes = list(table["method"].unique()), list(table["p"].unique())
    for (method, p), rows in table.groupby(["method", "p"], sort=False):
        k, dashes = methods.index(method), ("-", "--", ":", "-.")[sizes.index(p) % 4]
        style = {"color": f"C{k}", "ls": dashes, "marker": "o+xs"[k % 4], "mfc": "none"}
        axes.plot(rows["n"], rows["success"], label=f"{method}, p = {p}", **style)
    axes.set(xlabel="n", ylabel="share of runs with the whole pattern right", ylim=(-0.03, 1.03))
    axes.legend(frameon=False, fontsize=8.5)
    return figure
