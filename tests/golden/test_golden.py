"""Results stay as they were recorded. These tests show a change; others show what is right."""

import json

import numpy as np
import pytest
from cases import CASES, EXPECTED, run

STORED = json.loads(EXPECTED.read_text())


def tolerance(name, key):
    """Wide enough for another BLAS, which moves most results by under 1e-8."""
    if "joint" in name:
        # An interior-point method stops near the optimum. The edf, and all that rests on it, also
        # depends on how nearly each constraint binds, and moves by 1e-5.
        fitted = key in ("deviance", "objective", "fitted", "predicted", "loglik")
        return {"rtol": 1e-5, "atol": 1e-6} if fitted else {"rtol": 2e-4, "atol": 1e-5}
    if "tweedie" in name:
        # The power is sought on a likelihood that is flat at its top; it moves by 3e-6.
        return {"rtol": 1e-4, "atol": 2e-5}
    if key.endswith(("p_value", "p_effect", "p_shape")):
        # A tail chance magnifies its statistic's error by z squared; small ones must still count.
        return {"rtol": 1e-4, "atol": 1e-14}
    if name == "rows/many":
        # Sums over 45,000 rows round more, and differently on each number of threads.
        return {"rtol": 1e-5, "atol": 1e-7}
    return {"rtol": 1e-6, "atol": 1e-8}


def agree(found, stored, rtol, atol):
    if len(found) != len(stored) or any(isinstance(each, str) for each in found + stored):
        return found == stored
    return np.allclose(np.array(found, float), np.array(stored, float), rtol, atol, equal_nan=True)


def test_every_case_is_stored():
    assert list(STORED) == list(CASES)


@pytest.mark.parametrize("name", CASES)
def test_the_result_is_unchanged(name):
    found, stored = run(name), STORED[name]
    assert found.keys() == stored.keys()
    changes = [
        f"{key}: {stored[key]} became {found[key]}"
        for key in stored
        if not agree(found[key], stored[key], **tolerance(name, key))
    ]
    assert not changes, "\n".join(changes)
