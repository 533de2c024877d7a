"""Steps that bring a file's JSON from each version to the next. They stay for good."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from shapegam.inference.posterior import differenced
from shapegam.results.saving.encoding import decode, encode
from shapegam.support.arrays import Array, spans

Record = dict[str, Any]


def _array(values: Any) -> Record:
    array = np.asarray(values, dtype=float)
    return {"type": "array", "dtype": "float", "shape": array.shape, "values": list(array.flat)}


def _add_noise(model: Record, inference: Record) -> None:
    """Version 1 recorded nothing about the noise, and took `cov_type` at its word."""
    rule = model["options"]["cov_type"]
    model["spec"] |= {"freq_weights": None, "trials": None, "lacking": []}
    unnamed = rule == "cluster" and not model["spec"]["groups"]
    model["spec"]["unnamed"] = ["groups"] if unnamed else []
    if choice := model["choice"]:
        del choice["unsupported"]  # the notes hold the same in words
        choice["undecided"] = []
        for _, margin in choice["margins"]["items"]:
            margin["dispersion"] = choice["dispersion"]
    if posterior := inference["posterior"]:
        count, df = len(posterior["beta_variance"]["values"]), posterior["df"]
        posterior["beta_df"] = _array([df["value"] if isinstance(df, dict) else df] * count)
        posterior["verdict"] = {"type": "Verdict", "rule": rule or "nonrobust", "ratio": 1.0}
        posterior["verdict"] |= {"variable": "", "column": -1, "clusters": 0}
        posterior["dispersion"] = inference["statistics"]["dispersion"]


def _add_kinds(model: Record, inference: Record) -> None:
    """Version 2 had no sparse blocks, and left kinds and outputs to be inferred."""
    spec, statistics = model["spec"], inference["statistics"]
    spec["outputs"] = spec["classes"][:-1] if model["family"]["name"] == "multinomial" else []
    statistics["ranges"] = _array(np.reshape(statistics["ranges"], (-1, 3)))
    for block in spec["blocks"]:
        block["sparse"] = False
    for j, (term, curve) in enumerate(zip(spec["terms"], model["curves"], strict=True)):
        term["kind"] = "smooth curve" if term["smooth"] else "exact curve"
        if term["columns"]:
            term["kind"], model["curves"][j] = "whole factor", {"type": "Nothing"}
        if curve["type"] == "Planes":  # in version 1, its knots are the training points
            points = np.reshape(curve["knots"]["values"], curve["knots"]["shape"])
            term["kind"] = "joint planes"
            curve["box"] = curve.get("box") or _array(np.quantile(points, [0, 0.5, 1], axis=0))
    if posterior := inference["posterior"]:
        posterior["loadings"] = posterior["own"] = None
        if posterior["verdict"]["rule"] == "labels":
            posterior["verdict"]["rule"] = "classes"


def _placed(spec: Record) -> Iterator[tuple[Record, slice]]:
    return zip(spec["blocks"], spans(len(block["names"]) for block in spec["blocks"]), strict=True)


def _add_shares(spec: Record, means: Array) -> None:
    """The means of a main effect's columns imply its levels' shares; others are equal."""
    for feature in (spec["response"], *spec["features"]):
        feature["shares"] = [1 / len(feature["levels"]) for _ in feature["levels"]]
    for block, span in _placed(spec):
        own = means[span]
        if len(block["features"]) == 1 and block["contrasts"][0] is not None:
            contrast = decode(block["contrasts"][0], {})
            if block["sparse"]:  # indicators, of which the reference has none
                shares = contrast @ own + (1 - contrast.sum(axis=1)) * (1 - own.sum())
            else:
                equations = np.c_[contrast, np.ones(len(contrast))].T
                shares = np.linalg.lstsq(equations, np.append(own, 1.0))[0]
            spec["features"][block["features"][0]]["shares"] = shares.tolist()


def _add_extents(model: Record, ranges: Array) -> None:
    """The knots of curves and the ranges of lines give those of plain columns."""
    spec, places = model["spec"], zip(model["spec"]["terms"], model["curves"], strict=True)
    seen = [(t["features"], decode(c["knots"], {})) for t, c in places if c["type"] == "Curve"]
    seen += [(b["features"], ranges[span]) for b, span in _placed(spec) if not b["indicator"]]
    extents: dict[str, Any] = {}
    for features, x in (each for each in seen if len(each[0]) == 1):
        feature = spec["features"][features[0]]
        name = next(iter(feature["expression"]["columns"]), "")
        if feature["expression"]["source"] == f"Q({name!r})" and feature["kind"] != "factor":
            x = np.append(x, extents.get(name, ()))
            extents[name] = x.min(), (x.min() + x.max()) / 2, x.max()
    model["extents"] = encode(extents)


def _add_answers(model: Record, inference: Record) -> None:
    """Version 3 held a posterior's whole covariance, and nothing for new rows or whole factors."""
    ranges = decode(inference["statistics"]["ranges"], {})
    _add_shares(model["spec"], ranges[:, 1])
    _add_extents(model, ranges)
    model["pairs"], model["options"]["most_pairs"] = [], 0
    for feature in (model["spec"]["response"], *model["spec"]["features"]):
        feature["special"] = None
    for block in model["spec"]["blocks"]:
        block["code"] = block["cells"] = None
    for term in model["spec"]["terms"]:
        term |= {"shapes": [], "hosts": [], "period": 0.0, "zero_at": None}
    inference |= {"factors": [], "scatter": None, "variance_tests": []}
    inference["statistics"] |= {"random_sd": [], "random_edf": []}
    if posterior := inference["posterior"]:
        covariance, loadings = (decode(posterior.pop(k), {}) for k in ("covariance", "loadings"))
        scale = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
        spectrum, axes = np.linalg.eigh(np.nan_to_num(covariance / scale / scale[:, None]))
        root = scale[:, None] * axes * np.sqrt(np.maximum(spectrum, 0))
        root = root if loadings is None else loadings @ root
        sizes = (curve["values"]["shape"][0] for curve in posterior["curves"] if curve)
        slots = spans(sizes, int(np.prod(posterior["beta"]["shape"])))
        posterior["root"], posterior["shift"] = encode(differenced(root, slots)), None
        posterior["likelihoods"] = posterior["knot_rows"] = [None] * len(posterior["curves"])
        posterior["doubt"] = None
        posterior["seen"] = [1.0] * len(posterior["curves"])


def _add_responses(model: Record, inference: Record) -> None:
    """Version 4 had no times to an event."""
    model["baseline"] = model["spec"]["follow_up"] = inference["hazards"] = None


# The first takes version 1 to 2.
MIGRATIONS = (_add_noise, _add_kinds, _add_answers, _add_responses)
