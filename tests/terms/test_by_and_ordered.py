"""Curves by a factor or a number, and curves of ordered levels."""

import numpy as np
import pandas as pd
import pytest

import shapegam as sg


def test_a_curve_per_level_equals_separate_fits(table):
    model = sg.fit("y ~ cvx(a, by=g)", table, smooth=False)
    assert list(model.pattern.index) == ["a:g[p]", "a:g[q]", "a:g[r]"]
    apart = sum(sg.fit("y ~ cvx(a)", part, smooth=False).deviance for _, part in table.groupby("g"))
    assert model.deviance == pytest.approx(apart, rel=1e-8)


@pytest.mark.parametrize("smooth", [True, False])
def test_a_numeric_multiplier_gives_an_uncentred_curve(table, smooth):
    data = table.assign(y=table["z"] * (2 + table["a"] ** 2))
    model = sg.fit("y ~ cvx(a, by=z)", data, smooth=smooth)
    np.testing.assert_allclose(
        model.predict({"a": [0.0, 0.5], "z": [1.0, -2.0]}), [2, -4.5], atol=0.02
    )


def test_ordered_levels_count_by_their_order(table):
    order = ["p", "r", "q"]
    coded = sg.fit("y ~ inc(g)", table.assign(g=table["g"].map(order.index)))
    ordered = sg.fit("y ~ inc(g)", table.assign(g=pd.Categorical(table["g"], order, ordered=True)))
    named = sg.fit("y ~ inc(g, levels=order)", table)
    np.testing.assert_allclose(ordered.fitted, coded.fitted)
    np.testing.assert_allclose(named.predict(table), coded.fitted)
    assert "p < r < q" in str(named)
    assert [tick.get_text() for tick in named.plot().axes[0].get_xticklabels()] == order
