"""Telling a table that counts each outcome from a weighted sample of individuals."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from shapegam.design.problem import Problem
from shapegam.errors import InputError
from shapegam.formula.table import Table
from shapegam.support.arrays import Array


def mark_tally(problem: Problem, table: Table, response: Iterable[str]) -> Problem:
    """The problem, marked if its weights count classes: settings recur, but a class in none.

    A weighted sample either repeats no setting, or repeats a class within one. A setting is that
    of the predictors, or else of all the table's columns, since a formula need not use them all.
    """
    weights = problem.weights
    single = problem.has_classes and problem.nobs == problem.n
    if not single or (weights % 1).any() or (weights == 1).all():
        return problem
    axes = dict.fromkeys(term.axis for term in problem.terms)
    arguments = [row for axis in axes for row in np.atleast_2d(axis.times(axis.x.T))]
    others = _other_columns(table, set(response), weights)
    classes = np.arange(1, problem.outputs + 1) @ problem.y
    factors = [each for factor in problem.factors for each in (factor.codes, factor.sizes)]
    predictors = (*arguments, *problem.columns, *factors, problem.offset[0])
    tally = _once_each(predictors, classes) or _once_each(others, classes)
    return replace(problem, cov_type="tally") if tally else problem


def _other_columns(table: Table, response: set[str], weights: Array) -> Iterator[Array]:
    """The readable columns, bar the response, the weights and the rows' own numbers."""
    for name in set(table.names) - response:
        try:
            values = table[name].values
        except InputError:
            continue
        if len(np.unique(values)) < table.n and not np.array_equal(values, weights):
            yield values


def _once_each(columns: Iterable[Array], classes: Array) -> bool:
    setting = np.zeros(len(classes), np.intp)
    for column in columns:
        keys = setting * len(classes) + np.unique(column, return_inverse=True)[1]
        _, setting, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        if np.mean(sizes[setting] > 1) < 0.5:
            return False
    return len(np.unique(setting * (classes.max() + 1) + classes)) == len(classes)
