"""A model as one SQL expression. Only this file can be imported without sqlglot."""

from importlib.util import find_spec
from typing import Any

from shapegam.errors import InputError
from shapegam.results.model import Model


def to_sql(model: Model, dialect: str, kind: str, outcome: Any, duration_unit: str | None) -> str:
    """The text of an expression that predicts; see `Fit.to_sql`."""
    if find_spec("sqlglot") is None:
        raise InputError("to_sql() needs sqlglot. Install it with: pip install 'shapegam[sql]'")
    from shapegam.results.sql.engines import engine_for
    from shapegam.results.sql.outputs import prediction

    engine = engine_for(dialect, duration_unit)
    return prediction(model, engine, kind, outcome).sql(dialect)
