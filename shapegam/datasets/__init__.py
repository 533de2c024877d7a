"""Five small tables. `describe` gives each one's columns, quirks, credit and terms of use."""

from importlib import resources

import pandas as pd

from shapegam.errors import check_choice

NAMES = ("abalone", "bodyfat", "heart", "pima", "wine")

# The reference level comes first; penalised fits depend on it.
_LEVELS = {
    "abalone": {"sex": ["male", "female", "infant"]},
    "heart": {
        "sex": ["female", "male"],
        "angina": ["no", "yes"],
        "glucose": ["low", "high"],
        "chest_pain": ["asymptomatic", "typical", "atypical", "nonanginal"],
        "ecg": ["normal", "abnormal", "estes"],
        "slope": ["upsloping", "flat", "downsloping"],
        "thal": ["normal", "fixed", "reversible"],
        "disease": ["absence", "presence"],
    },
    "wine": {"cultivar": ["A", "B", "C"]},
}
_ZERO_MEANS_MISSING = ["glucose", "diastolic", "triceps", "insulin", "bmi"]


def load(name: str, *, raw: bool = False) -> pd.DataFrame:
    """A fresh copy of a table, with the response last and text columns as categoricals.

    Parameters
    ----------
    name
        "abalone", "bodyfat", "heart", "pima" or "wine". bodyfat is for non-commercial use only,
        and the right to redistribute pima is in doubt: see `describe`.
    raw
        Keep pima's impossible zeros, which otherwise load as missing.
    """
    check_choice("name", name, NAMES)
    dtypes = {key: pd.CategoricalDtype(levels) for key, levels in _LEVELS.get(name, {}).items()}
    with (resources.files(__name__) / "tables" / f"{name}.csv").open("rb") as file:
        table = pd.read_csv(file, dtype=dtypes)
    if name == "pima" and not raw:
        table[_ZERO_MEANS_MISSING] = table[_ZERO_MEANS_MISSING].mask(table == 0)
    return table


def describe(name: str) -> str:
    """A table's description, credit and terms of use, in Markdown."""
    check_choice("name", name, NAMES)
    return (resources.files(__name__) / "tables" / f"{name}.md").read_text(encoding="utf-8")
