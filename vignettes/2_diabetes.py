# %% [markdown]
# # Diabetes in the pima table
#
# An ordinary GAM gives every predictor a free curve. Can a model with only convex, concave and
# straight curves predict as well? (`sg.datasets.describe("pima")` has this table's terms of use.)

# %%
import numpy as np
import pandas as pd

import shapegam as sg

pima = sg.datasets.load("pima").drop(columns=["triceps", "insulin"]).dropna()
gam = sg.fit("test ~ s(.)", pima, family="binomial")
figure = gam.plot(residuals=False)

# %% [markdown]
# ## Three ways to decode the pattern
#
# The mixed-integer program proves its pattern optimal. Backfitting and the lasso are heuristics.

# %%
methods = ["misocp", "backfit", "lasso"]
fits = {name: sg.fit("test ~ auto(.)", pima, family="binomial", method=name) for name in methods}
pd.DataFrame({name: fit.pattern for name, fit in fits.items()})

# %%
fits["misocp"]

# %%
figure = fits["misocp"].plot(residuals=False)

# %% [markdown]
# ## Held-out loss
#
# Each model, its search included, is refitted on nine tenths of the rows and scored on the rest.

# %%
fold = np.random.default_rng(0).permutation(len(pima)) % 10


def log_loss(formula, **options):
    losses = []
    for k in range(10):
        held = pima[fold == k]
        chance = sg.fit(formula, pima[fold != k], family="binomial", **options).predict(held)
        losses.append(-np.log(chance.where(held["test"] == 1, 1 - chance)))
    return round(pd.concat(losses).mean(), 3)


losses = {"no predictors": log_loss("test ~ 1"), "GAM": log_loss("test ~ s(.)")}
pd.Series(losses | {name: log_loss("test ~ auto(.)", method=name) for name in methods})

# %% [markdown]
# The decoded models keep most of the GAM's gain with fewer terms, each of which can be stated in
# a word. They do not beat it: the search asks for firm evidence, and so leaves out weak effects
# that would help a little. If prediction is all that matters, give the shapes that you know and
# use `s` for the rest.
