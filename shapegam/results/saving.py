"""Models as versioned JSON.

A record is written as its fields under a tag. Renaming a field of any class in `_RECORDS`, or
changing its meaning, is a new format version and needs a migration.
"""

import dataclasses
import hashlib
import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from shapegam import families
from shapegam.curve import Curve, Planes
from shapegam.errors import InputError, ShapeGAMError, ShapeGAMWarning, listing, warn
from shapegam.estimation.significance import TermTest
from shapegam.estimation.verdict import Verdict
from shapegam.formula.expressions import Expression, not_on_the_list, restored
from shapegam.formula.features import Feature
from shapegam.formula.spec import Block, ShapeTerm, Spec
from shapegam.formula.vocabulary import TRANSFORMS
from shapegam.pipeline import Options
from shapegam.results.model import Model
from shapegam.selection.choose import Choice, Margin
from shapegam.uncertainty import Posterior, Statistics

FORMAT_VERSION = 2


@dataclasses.dataclass(frozen=True, eq=False)
class Stored:
    """The inference of a model, computed while it still had its rows."""

    statistics: Statistics
    posterior: Posterior | None
    tests: tuple[TermTest, ...]


_RECORDS = {
    record.__name__: record
    for record in (
        Model,
        Spec,
        Feature,
        Block,
        ShapeTerm,
        Options,
        Curve,
        Planes,
        Choice,
        Margin,
        Stored,
        Statistics,
        Posterior,
        TermTest,
        Verdict,
    )
}
_TRANSFORMS = {name: function.__patsy_stateful_transform__ for name, function in TRANSFORMS.items()}
_LINKS = (
    "CLogLog",
    "Cauchy",
    "Identity",
    "InversePower",
    "InverseSquared",
    "Log",
    "LogC",
    "LogLog",
    "Logit",
    "NegativeBinomial",
    "Power",
    "Probit",
    "Sqrt",
)
_LINK_PARAMETERS = {"Power": "power", "NegativeBinomial": "alpha"}


def _encode(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        dtype = "bool" if value.dtype == bool else "float"
        flat = value.astype(dtype).ravel().tolist()
        if not np.isfinite(value).all():
            flat = [item if np.isfinite(item) else repr(item) for item in flat]
        return {"type": "array", "dtype": dtype, "shape": value.shape, "values": flat}
    if isinstance(value, np.generic):
        return _encode(float(value) if isinstance(value, np.floating) else value.item())
    if isinstance(value, float) and not np.isfinite(value):
        return {"type": "float", "value": repr(value)}
    if isinstance(value, int | float | str | None):
        return value
    if isinstance(value, tuple | list):
        return [_encode(item) for item in value]
    if isinstance(value, dict):
        return {"type": "map", "items": _encode(list(value.items()))}
    if isinstance(value, families.Family):
        return _encode_family(value)
    if isinstance(value, Expression):
        return _encode_expression(value)
    if isinstance(value, Planes):
        value = value.without_points()
    fields = {
        field.name: _encode(getattr(value, field.name)) for field in dataclasses.fields(value)
    }
    return {"type": type(value).__name__, **fields}


def _encode_family(family: families.Family) -> dict[str, Any]:
    record: dict[str, Any] = {"type": "Family", "name": family.name}
    if family.canonical:
        return record
    link = family.glm.link
    name = families.link_class(link).__name__
    if name not in _LINKS or not type(link).__module__.startswith("statsmodels"):
        raise InputError(
            f"The link {name} cannot be saved as JSON; {listing(_LINKS, 13)} can. Use pickle."
        )
    arguments = [getattr(link, _LINK_PARAMETERS[name])] if name in _LINK_PARAMETERS else []
    return record | {
        "link": name,
        "link_arguments": _encode(arguments),
        "parameter": family.parameter,
        "estimated": family.estimated,
    }


def _encode_expression(expression: Expression) -> dict[str, Any]:
    names = {kind: name for name, kind in _TRANSFORMS.items()}
    unlisted = not_on_the_list(expression) or next(
        (type(t).__name__ for t in expression.learnt if type(t) not in names), ""
    )
    if unlisted:
        raise InputError(
            f"{expression.label} uses {unlisted}, which a saved model may not run. Compute it as a "
            "column, or wrap it in a function of your own and pass that to load(); or use pickle."
        )
    if expression.outside:
        example = ", ".join(f"{name!r}: {name}" for name in expression.outside)
        warn(
            f"{expression.label} needs your own code, which is not saved. Open the "
            f"model with load(file, functions={{{example}}}).",
            ShapeGAMWarning,
        )
    return {
        "type": "Expression",
        "label": expression.label,
        "source": expression.source,
        "columns": expression.columns,
        "learnt": [
            [names[type(transform)], _encode(vars(transform))] for transform in expression.learnt
        ],
        "forms": _encode(dict(expression.forms)),
        "needs": list(expression.outside),
        "whole_column": not expression.rowwise,
    }


def _decode(value: Any, functions: Mapping[str, Any]) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, functions) for item in value)
    if not isinstance(value, dict):
        return value
    kind = value["type"]
    if kind == "array":
        return np.array(value["values"], {"bool": bool, "float": float}[value["dtype"]]).reshape(
            value["shape"]
        )
    fields = {name: _decode(item, functions) for name, item in value.items() if name != "type"}
    if kind == "float":
        return float(fields["value"])
    if kind == "map":
        return dict(fields["items"])
    if kind == "Family":
        return _decode_family(**fields)
    if kind == "Expression":
        return _decode_expression(functions, **fields)
    return _RECORDS[kind](**fields)


def _decode_family(
    name: str, link: str | None = None, link_arguments: tuple[float, ...] = (), **options: Any
) -> families.Family:
    if link is None:
        return families.resolve_family(name)
    from statsmodels.genmod.families import links

    return families.statsmodels_family(
        name, getattr(links, _LINKS[_LINKS.index(link)])(*link_arguments), **options
    )


def _decode_expression(
    functions: Mapping[str, Any], learnt: Any, needs: tuple[str, ...], **fields: Any
) -> Expression:
    absent = [name for name in needs if name not in functions]
    if absent:
        raise InputError(
            f"{fields['label']} needs your own {listing(absent)}. Use load(file, "
            f"functions={{{absent[0]!r}: ...}})."
        )
    transforms = [restored(_TRANSFORMS[name], state) for name, state in learnt]
    expression = Expression(
        **fields, learnt=tuple(transforms), outside={name: functions[name] for name in needs}
    )
    if unlisted := not_on_the_list(expression):
        raise InputError(f"The file's formula uses {unlisted}, which a saved model may not run.")
    return expression


def _from_version_1(model: dict[str, Any], inference: dict[str, Any]) -> None:
    """Add what version 2 records about noise. Version 1 took `cov_type` at its word."""
    clustered = model["options"]["cov_type"] == "cluster" and not model["spec"]["groups"]
    model["spec"] |= {"freq_weights": None, "trials": None, "lacking": []}
    model["spec"]["unnamed"] = ["groups"] if clustered else []
    if choice := model["choice"]:
        del choice["unsupported"]  # the notes hold the same in words
        for _, margin in choice["margins"]["items"]:
            margin["dispersion"] = choice["dispersion"]
    if posterior := inference["posterior"]:
        size, df = len(posterior["beta_variance"]["values"]), _decode(posterior["df"], {})
        posterior["beta_df"] = _encode(np.full(size, df))
        posterior["verdict"] = _encode(Verdict(model["options"]["cov_type"] or "nonrobust"))
        posterior["dispersion"] = inference["statistics"]["dispersion"]


def _checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def save(model: Model, stored: Stored, file: str | os.PathLike[str]) -> None:
    """Write beside the target and rename, so that a failure leaves any old file whole."""
    content = {"model": _encode(model), "inference": _encode(stored)}
    header = {"format": "shapegam", "version": FORMAT_VERSION, "sha256": _checksum(content)}
    target = Path(file).resolve()
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("w", encoding="utf-8") as stream:
            stream.write(json.dumps(header | content, allow_nan=False))
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(file: str | os.PathLike[str], functions: Mapping[str, Any]) -> tuple[Model, Stored]:
    """Read a file, refusing one that is damaged, newer, or asks for code off the fixed list."""
    text = Path(file).read_bytes()
    try:
        document = json.loads(text)
        if document["format"] != "shapegam":
            raise ValueError("it is another format")
        if document["version"] > FORMAT_VERSION:
            raise InputError(
                f"{file} has format version {document['version']}, newer than the version "
                f"{FORMAT_VERSION} that this release reads. Upgrade shapegam."
            )
        content = {name: document[name] for name in ("model", "inference")}
        if document["sha256"] != _checksum(content):
            raise ValueError("its checksum does not match")
        if document["version"] == 1:
            _from_version_1(**content)
        model, stored = _decode(list(content.values()), functions)
        if not (isinstance(model, Model) and isinstance(stored, Stored)):
            raise ValueError("it holds no model")
    except ShapeGAMError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, SyntaxError, RecursionError) as error:
        raise InputError(
            f"{file} is damaged or is not a shapegam model ({error}). Save the model again."
        ) from error
    return model, stored
