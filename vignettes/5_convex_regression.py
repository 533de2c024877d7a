# %% [markdown]
# # Variable selection in convex regression
#
# A response depends on 5 of 128 columns through a convex function that is not additive. Which
# five? AC/DC fits an additive convex model anyway, then a concave one for each variable left out.
# For a convex truth, the two stages together miss nothing once there are enough rows.

# %%
import numpy as np
import pandas as pd

import shapegam as sg

data, truth, _ = sg.simulate.quadratic_problem(n=500, p=128, seed=0)
screening = sg.acdc("y ~ .", data)
print("selected:", screening.selected)
print("truth:   ", list(truth.index[truth != "zero"]))

# %%
figure = screening.plot()

# %% [markdown]
# The penalty shrinks these curves. `screening.refit()` fits the selected variables without it.
#
# ## Without convexity there is no such promise
#
# An egg carton averages to zero along each axis, so both its variables are missed. A tilting
# slope hides its second variable.

# %%
rng = np.random.default_rng(0)
u, v, noise = rng.random(1000), rng.random(1000), rng.normal(0, 0.1, 1000)
egg_carton = {"x1": u, "x2": v, "y": np.sin(2 * np.pi * u) * np.sin(2 * np.pi * v) + noise}
tilting_slope = {"x1": 2 * u - 1, "x2": v, "y": (2 * u - 1) * v + noise}
sg.acdc("y ~ .", egg_carton).selected, sg.acdc("y ~ .", tilting_slope).selected

# %% [markdown]
# ## Joint convex regression
#
# With the few variables that matter in hand, `cvx(a, b)` fits one convex function of both. It
# can follow a slanted valley, which a sum of two curves cannot.

# %%
valley = pd.DataFrame(rng.uniform(-1, 1, (1000, 2)), columns=["a", "b"])
valley["y"] = valley.eval("2 * (a - b)**2 + 0.5 * (a + b)**2") + rng.normal(0, 0.3, 1000)
train, test = valley[:400], valley[400:]
fits = {formula: sg.fit(formula, train) for formula in ("y ~ cvx(a, b)", "y ~ cvx(a) + cvx(b)")}
pd.Series({f: (test["y"] - fit.predict(test)).std() for f, fit in fits.items()}).round(2)

# %% [markdown]
# Those are held-out errors; the noise alone gives 0.3.

# %%
figure = fits["y ~ cvx(a, b)"].plot()
