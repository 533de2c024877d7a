"""Steps that bring a file's JSON from each version to the next. They stay for good."""

from typing import Any

import numpy as np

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


# The first takes version 1 to 2.
MIGRATIONS = (_add_noise, _add_kinds)
