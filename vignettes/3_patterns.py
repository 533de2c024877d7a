# %% [markdown]
# # Convexity and isotonic patterns
#
# When the truth is known, do the methods find it? In the standard problem five of eight
# components are convex or concave, and here neighbouring columns are correlated.

# %%
import numpy as np
import pandas as pd

import shapegam as sg

data, truth, _ = sg.simulate.standard_problem(n=300, p=8, active=5, correlation=0.5, seed=1)
methods = ["search", "misocp", "backfit", "lasso"]
found = {name: sg.fit("y ~ auto(.)", data, method=name).pattern for name in methods}
pd.DataFrame({"truth": truth} | found)

# %% [markdown]
# ## The lasso at several alphas
#
# The lasso gives each variable a convex and a concave part, and charges for their changes of
# slope. Too large an alpha misses terms and too small a one lets noise in, so by default
# `method="lasso"` scores the patterns along the way and keeps the best.

# %%
path = sg.path("y ~ auto(.)", data, penalty="lasso", alphas=[0.3, 0.1, 0.03, 0.01, 0.002])
path.patterns

# %%
figure = path.at(0.01).plot()

# %% [markdown]
# ## The isotonic pattern
#
# `mono` chooses among absent, rising and falling. With `smooth=False` the curves are staircases.

# %%
rng = np.random.default_rng(0)
steps = pd.DataFrame(rng.uniform(-1, 1, (300, 3)), columns=["a", "b", "c"])
steps["y"] = np.tanh(4 * steps["a"]) - (steps["b"] > 0.3) + rng.normal(0, 0.4, 300)
figure = sg.fit("y ~ mono(.)", steps, method="misocp", smooth=False).plot()

# %% [markdown]
# ## How many rows does it take?
#
# A run counts only if every label is right. Quadrupling p costs few extra rows, and
# the two methods nearly always agree.

# %%
curves = sg.simulate.recovery([50, 100, 150, 200, 300], [8, 32], ["search", "lasso"], runs=20)
figure = sg.simulate.plot_recovery(curves)
