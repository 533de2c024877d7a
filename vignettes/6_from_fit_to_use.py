# %% [markdown]
# # From fit to use
#
# An insurer wants claim rates that rise with a car's power and are convex in the driver's age.
# The table is simulated, so we know that the safest age is 52.
#
# ## Exposure
#
# Policies ran for different times. An offset makes the model one of claims per year.

# %%
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV

import shapegam as sg
from shapegam.sklearn import ShapeGAMRegressor

rng, n = np.random.default_rng(0), 20_000
policies = pd.DataFrame({"age": rng.integers(18, 86, n), "power": rng.gamma(6, 15, n)})
policies["years"], policies["area"] = rng.uniform(0.2, 3, n), rng.choice(["rural", "urban"], n)
risk = policies.eval("((age - 52) / 34)**2 + 0.6 * tanh((power - 100) / 30) - 1.8")
risk += 0.3 * (policies["area"] == "urban")
policies["claims"] = rng.poisson(policies["years"] * np.exp(risk))

rest = " + inc(power) + area + offset(log(years))"
model = sg.fit("claims ~ cvx(age)" + rest, policies, family="poisson")
model

# %% [markdown]
# ## Intervals
#
# A simultaneous band holds for the whole curve at once. `peak` finds a convex curve's low point.

# %%
figure = model.plot(scale="response", band="simultaneous")

# %%
model.peak("age")

# %% [markdown]
# ## Does the shape hold?
#
# Suppose that we had assumed that risk only falls with age. `p_shape` objects, and says where.

# %%
sg.fit("claims ~ dec(age)" + rest, policies, family="poisson").term_tests().round(3)

# %% [markdown]
# Quantile residuals are standard normal under a right model, even for counts.

# %%
figure = model.plot_diagnostics()

# %% [markdown]
# ## Saving
#
# The file is JSON, with no training rows and no code. `model.curves()` is the same model as a
# table for a spreadsheet.

# %%
new = pd.DataFrame({"age": [20, 50], "power": 90, "area": "urban", "years": 1})
with tempfile.TemporaryDirectory() as folder:
    model.save(Path(folder) / "claims.json")
    loaded = sg.load(Path(folder) / "claims.json")
loaded.predict_interval(new).round(3)

# %% [markdown]
# ## scikit-learn
#
# The estimators take a formula, or shapes for the columns of an array.

# %%
formulas = {"formula": ["age + power + area", "cvx(age) + inc(power) + area"]}
estimator = ShapeGAMRegressor(family="poisson")
search = GridSearchCV(estimator, formulas, scoring="neg_mean_poisson_deviance")
rates = policies["claims"] / policies["years"]
search.fit(policies[["age", "power", "area"]], rates, sample_weight=policies["years"]).best_params_
