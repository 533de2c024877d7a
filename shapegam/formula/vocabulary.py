"""The names that a formula may use without the caller defining them."""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from shapegam.errors import listing
from shapegam.formula import bases
from shapegam.formula.column import plain


class Contrasted(NamedTuple):
    """What `C()` and `factor()` return."""

    data: Any
    contrast: Any = None
    levels: Any = None


def _factor(x: Any, levels: Any = None, *, ordered: bool = False) -> Contrasted:
    return Contrasted(x, patsy.Poly if ordered else None, levels)


def _relevel(x: Any, ref: Any) -> Contrasted:
    inner = x if isinstance(x, Contrasted) else Contrasted(x)
    found = pd.Series(inner.data).astype("category").cat.remove_unused_categories()
    levels = inner.levels or found.cat.categories
    names = [str(plain(level)) for level in levels]
    if not isinstance(ref, str):  # R counts; a reader of Python would take it for the level itself
        if names[int(ref) - 1 : int(ref)] != [str(ref)] and str(ref) in names:
            raise ValueError(f"write ref='{ref}' for that level; in R a number is a position")
        ref = names[int(ref) - 1]
    if ref not in names:
        raise ValueError(f"{ref!r} is not one of the levels {listing(names)}")
    return inner._replace(levels=[ref, *(name for name in names if name != ref)])


def _numeric(x: Any) -> Any:
    """As in R, a categorical counts its levels from 1."""
    categorical = isinstance(getattr(x, "dtype", None), pd.CategoricalDtype)
    return x.cat.codes + 1.0 if categorical else 1.0 * x


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    """Text stays text and NA stays missing, which `np.where` would mix into strings."""
    texts = any(np.asarray(each).dtype.kind in "OU" for each in (yes, no))
    yes, no = (np.asarray(each, object if texts else None) for each in (yes, no))
    return pd.Series(np.where(test, yes, no))


def _count(x: Any) -> Any:
    return 1.0 * x if np.asarray(x).dtype == bool else x


def _combine(*items: Any) -> list[Any]:
    return [each for item in items for each in (item if isinstance(item, list) else [item])]


def _range(first: float, last: float) -> list[float]:
    step = 1 if last >= first else -1
    return [first + step * k for k in range(min(int(abs(last - first)), 1_000_000) + 1)]


def _among(x: Any, values: Any) -> Any:
    return pd.Series(x).isin(values if np.ndim(values) else [values])


# The fixed list: all that a saved formula may call. Each works on one row at a time.
NUMPY_FUNCTIONS = frozenset(
    """abs absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh cbrt ceil clip cos
    cosh divide e exp exp2 expm1 fabs floor fmax fmin heaviside hypot inf isfinite isin isnan log
    log10 log1p log2 logaddexp logical_and logical_not logical_or maximum minimum mod multiply nan
    nan_to_num negative pi power reciprocal rint round sign sin sinh sqrt square subtract tan tanh
    trunc where""".split()  # noqa: SIM905
)
METHODS = frozenset(
    """abs astype between clip day dayofweek dayofyear days dt fillna hour isin isna mask month
    notna quarter round total_seconds weekday where year""".split()  # noqa: SIM905
)
_BARE = "abs cos exp expm1 floor log10 log1p log2 round sign sin sqrt tan tanh trunc".split()  # noqa: SIM905
FUNCTIONS: dict[str, Any] = {name: getattr(np, name) for name in _BARE} | {
    "np": np,
    "I": patsy.builtins.I,
    "float": float,
    "int": int,
    "inf": math.inf,
    "nan": math.nan,
    "pi": math.pi,
    "c": _combine,
    "ceiling": np.ceil,
    "ifelse": _ifelse,
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "pmax": lambda *items: reduce(np.maximum, items),
    "pmin": lambda *items: reduce(np.minimum, items),
    # What R's operators and dotted names, and summaries of dates, are written as.
    "_among": _among,
    "_count": _count,
    "_range": _range,
    "_is_na": lambda x: pd.isna(x),
    "_numeric": _numeric,
    "_date": lambda text: pd.Timestamp(text),
    "_duration": lambda text: pd.Timedelta(text),
}
# Each applies unless the table or the caller has something of that name.
R_SPELLINGS = {"TRUE": "True", "FALSE": "False", "T": "True", "F": "False"}
R_SPELLINGS |= {"NULL": "None", "NA": "nan", "Inf": "inf", "is.na": "_is_na"}
R_SPELLINGS |= {"as.factor": "factor", "as.ordered": "ordered", "as.numeric": "_numeric"}
_PATSYS = "center", "standardize", "scale", "bs", "cr", "cc"
TRANSFORMS = {name: getattr(patsy.builtins, name) for name in _PATSYS}
TRANSFORMS |= {"poly": bases.poly, "ns": bases.ns}
FACTOR_MAKERS = {
    "C": Contrasted,
    "factor": _factor,
    "ordered": lambda x, levels=None: _factor(x, levels, ordered=True),
    "relevel": _relevel,
}
TRAINING_ONLY = TRANSFORMS | FACTOR_MAKERS
_CONTRASTS = "Treatment", "Poly", "Sum", "Helmert", "Diff", "ContrastMatrix"
TRAINING_ONLY |= {name: getattr(patsy, name) for name in _CONTRASTS}
TRAINING_ONLY |= {
    "mean": lambda x, na_rm=True: x.mean(),
    "median": lambda x, na_rm=True: x.median(),
    "sd": lambda x, na_rm=True: np.std(x, ddof=1),
}
# An expression with one of the first is shown missing values; with either, it may give them.
SEES_MISSING = {"fillna", "isna", "notna", "isnull", "notnull", "_is_na"}
SEES_MISSING |= {"isnan", "isfinite", "nan_to_num"}
SETS_MISSING = {"where", "mask", "replace", "nan", "map"}
# R's words that have another spelling here.
ADVICE = {
    "cbind": "It makes a binomial response, as in 'cbind(successes, failures) ~ x'.",
    "cluster": "Pass cov_type='cluster', groups='id' to fit().",
    "frailty": "Write (1 | id).",
    "tt": "Split each row into start-stop rows, and add the covariate's value in each.",
    "Surv": "It makes a response for family='cox', as in 'Surv(time, died) ~ x'.",
    "cut": "Write pd.cut(x, [0, 10, 20]), with pandas imported as pd.",
    "interaction": "Write a:b.",
    "ti": "Write te(x, z) beside s(x) and s(z); it is then the pure interaction.",
    "t2": "Write te(x, z).",
    "lo": "Write s(x).",
    "pspline": "Write s(x).",
    "rcs": "Write ns(x, df=4).",
    "quantile": "Write x.quantile(0.9).",
    "as.integer": "Write trunc(x).",
    "as.character": "Write factor(x).",
}
