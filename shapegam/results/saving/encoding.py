"""Values to JSON and back: records by the schema, and arrays, losses and expressions by hand."""

import base64
import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import patsy
from scipy import sparse

from shapegam.errors import InputError, ShapeGAMWarning, listing, warn
from shapegam.formula.expressions import Expression, not_on_the_list, restored
from shapegam.formula.vocabulary import TRANSFORMS
from shapegam.losses import Loss, restore_loss
from shapegam.results.saving.schema import RECORDS, attributes
from shapegam.terms.effect import Effect

_LONGEST_LIST = 2_000  # numbers; more are packed, which is far smaller and faster
_TRANSFORMS = {name: function.__patsy_stateful_transform__ for name, function in TRANSFORMS.items()}
_TRANSFORMS["te"] = patsy.te.__patsy_stateful_transform__  # the first release's formulas had it


def encode(value: Any) -> Any:
    """The value as what `json` can write."""
    if isinstance(value, np.ndarray) and value.size > _LONGEST_LIST and value.dtype == float:
        # All the first bytes, then all the second and so on, which makes long runs of zeros.
        planes = np.ascontiguousarray(value, "<f8").reshape(-1, 1).view(np.uint8).T.tobytes()
        packed = base64.b64encode(zlib.compress(planes)).decode()
        return {"type": "packed", "shape": value.shape, "base64": packed}
    if isinstance(value, np.ndarray):
        dtype = "bool" if value.dtype == bool else "float"
        flat = value.astype(dtype).ravel().tolist()
        if not np.isfinite(value).all():
            flat = [item if np.isfinite(item) else repr(item) for item in flat]
        return {"type": "array", "dtype": dtype, "shape": value.shape, "values": flat}
    if isinstance(value, np.generic):
        return encode(float(value) if isinstance(value, np.floating) else value.item())
    if isinstance(value, float) and not np.isfinite(value):
        return {"type": "float", "value": repr(value)}
    if isinstance(value, int | float | str | None):
        return value
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        return {"type": "map", "items": encode(list(value.items()))}
    if isinstance(value, Loss):
        return {"type": "Family"} | value.state()
    if isinstance(value, Expression):
        return _encode_expression(value)
    if sparse.issparse(value):
        parts = value.data, value.indices.tolist(), value.indptr.tolist()
        return {"type": "sparse", "shape": value.shape, "rows": encode(parts)}
    tag = next((tag for tag, (kind, _) in RECORDS.items() if kind is type(value)), None)
    if tag is None:
        raise InputError(f"The format has no record for a {type(value).__name__}. Use pickle.")
    value = value.private() if isinstance(value, Effect) else value
    return {"type": tag} | {name: encode(getattr(value, a)) for name, a in attributes(tag).items()}


def _encode_expression(expression: Expression) -> dict[str, Any]:
    names = {kind: name for name, kind in _TRANSFORMS.items()}
    strangers = (type(t).__name__ for t in expression.learnt if type(t) not in names)
    if unlisted := not_on_the_list(expression) or next(strangers, ""):
        raise InputError(
            f"{expression.label} uses {unlisted}, which a saved model may not run. Compute it as a "
            "column, or wrap it in a function of your own and pass that to load(); or use pickle."
        )
    if expression.outside:
        example = ", ".join(f"{name!r}: {name}" for name in expression.outside)
        advice = f"Open the model with load(file, functions={{{example}}})."
        needs = f"{expression.label} needs your own code, which is not saved."
        warn(f"{needs} {advice}", ShapeGAMWarning)
    return {
        "type": "Expression",
        "label": expression.label,
        "source": expression.source,
        "columns": expression.columns,
        "learnt": [[names[type(each)], encode(vars(each))] for each in expression.learnt],
        "forms": encode(dict(expression.forms)),
        "needs": list(expression.outside),
        "whole_column": not expression.rowwise,
    }


def decode(value: Any, functions: Mapping[str, Any]) -> Any:
    """The value again. `functions` are the caller's own, which its expressions may need."""
    if isinstance(value, list):
        return tuple(decode(item, functions) for item in value)
    if not isinstance(value, dict):
        return value
    kind = value["type"]
    if kind == "array":
        dtype = {"bool": bool, "float": float}[value["dtype"]]
        return np.array(value["values"], dtype).reshape(value["shape"])
    fields = {name: decode(item, functions) for name, item in value.items() if name != "type"}
    if kind == "packed":
        most = 8 * math.prod(fields["shape"])
        planes = zlib.decompressobj().decompress(base64.b64decode(fields["base64"]), most)
        return (
            np.frombuffer(planes, np.uint8)
            .reshape(8, -1)
            .T.copy()
            .view("<f8")
            .reshape(fields["shape"])
        )
    if kind == "doubles":
        return np.frombuffer(base64.b64decode(fields["base64"]), "<f8").reshape(fields["shape"])
    if kind == "float":
        return float(fields["value"])
    if kind == "map":
        return dict(fields["items"])
    if kind == "sparse":
        return sparse.csr_array(fields["rows"], fields["shape"])
    if kind == "Family":
        return restore_loss(**fields)
    if kind == "Expression":
        return _decode_expression(functions, **fields)
    if kind not in RECORDS:
        raise InputError(f"The file holds a {kind!r}, from code that must be imported first.")
    return RECORDS[kind][0](**{a: fields[name] for name, a in attributes(kind).items()})


def _decode_expression(
    functions: Mapping[str, Any], learnt: Any, needs: tuple[str, ...], **fields: Any
) -> Expression:
    absent = [name for name in needs if name not in functions]
    if absent:
        advice = f"Use load(file, functions={{{absent[0]!r}: ...}})."
        raise InputError(f"{fields['label']} needs your own {listing(absent)}. {advice}")
    learnt = tuple(restored(_TRANSFORMS[name], state) for name, state in learnt)
    expression = Expression(**fields, learnt=learnt, outside={n: functions[n] for n in needs})
    if unlisted := not_on_the_list(expression):
        raise InputError(f"The file's formula uses {unlisted}, which a saved model may not run.")
    return expression
