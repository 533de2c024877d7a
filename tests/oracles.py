"""The talks' programs, written for the tests alone. Nothing here imports shapegam."""

import cvxpy as cp
import numpy as np

SIGNS = {
    "inc": (1, 0),
    "dec": (-1, 0),
    "cvx": (0, 1),
    "ccv": (0, -1),
    "inc_cvx": (1, 1),
    "inc_ccv": (1, -1),
    "dec_cvx": (-1, 1),
    "dec_ccv": (-1, -1),
}


def function(x, shape, weights):
    """A centred function's value in each row, its slopes, and its constraints."""
    distinct, place = np.unique(np.round(x, 9), return_inverse=True)
    values, slopes = cp.Variable(len(distinct)), cp.Variable(len(distinct) - 1)
    slope, bend = SIGNS[shape]
    gaps = np.diff(distinct) if bend else 1.0
    constraints = [cp.diff(values) == cp.multiply(gaps, slopes), weights @ values[place] == 0]
    constraints += [slope * slopes >= 0] * bool(slope) + [bend * cp.diff(slopes) >= 0] * bool(bend)
    return values[place], slopes, constraints


def deviance(family, y, eta, weights):
    if family == "gaussian":
        return cp.sum_squares(cp.multiply(np.sqrt(weights), y - eta))
    if family == "binomial":
        return 2 * weights @ (cp.logistic(eta) - cp.multiply(y, eta))
    saturated = y * np.log(np.maximum(y, 1e-300)) - y
    return 2 * weights @ (cp.exp(eta) - cp.multiply(y, eta) + saturated)


def minimum(objective, constraints):
    return cp.Problem(cp.Minimize(objective), constraints).solve(solver="CLARABEL")


def additive_deviance(data, shapes, response="y", family="gaussian", weights=None):
    weights = np.ones(len(data)) if weights is None else np.asarray(weights)
    parts = [function(data[name].to_numpy(), shape, weights) for name, shape in shapes.items()]
    eta = sum((part[0] for part in parts), cp.Variable())
    loss = deviance(family, data[response].to_numpy(float), eta, weights)
    return minimum(loss, [constraint for part in parts for constraint in part[2]])


def joint_function(x):
    """A jointly convex function's values, and a constraint for every pair of rows."""
    values, gradients = cp.Variable(len(x)), cp.Variable(x.shape)
    return values, [values >= values[i] + (x - x[i]) @ gradients[i] for i in range(len(x))]


def holds(shape, x, values, tolerance=1e-9):
    """Whether values on an even grid have the shape, to rounding."""
    slope, bend = SIGNS[shape]
    slack = tolerance * (np.ptp(values) + 1)
    return (slope * np.diff(values) >= -slack).all() and (bend * np.diff(values, 2) >= -slack).all()
