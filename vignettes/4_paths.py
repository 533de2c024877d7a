# %% [markdown]
# # Models and paths
#
# Which predictors enter first as a penalty is relaxed? These are the four models of Johan
# Larsson's vignette for the R package SLOPE. The default penalty is SLOPE's sorted l1 norm.
#
# ## Gaussian

# %%
import pandas as pd

import shapegam as sg

bodyfat = sg.datasets.load("bodyfat")
path = sg.path("bodyfat ~ .", bodyfat)
path

# %%
figure = path.plot()

# %% [markdown]
# The waist comes first and stays largest. `coef`, `predict` and `at` take any alpha; one that is
# not on the grid is solved, not interpolated.

# %%
path.coef(alpha=0.3).round(3)

# %% [markdown]
# ## Logistic, with cross-validation
#
# Folds are shuffled and stratified. `alpha_1se` gives the sparsest model whose held-out deviance
# is within a standard error of the best.

# %%
heart = sg.cross_validate("disease ~ .", sg.datasets.load("heart"), family="binomial")
heart

# %%
figure = heart.plot()

# %% [markdown]
# ## Poisson, with shapes
#
# At large alphas the correlated measurements enter together, as one of SLOPE's clusters.

# %%
abalone = sg.datasets.load("abalone")
figure = sg.path("rings ~ .", abalone, family="poisson").plot()

# %% [markdown]
# Shape terms are penalised alongside plain columns. Would concave growth predict better?

# %%
formulas = ["rings ~ .", "rings ~ ccv(weight_shell) + ccv(diameter) + ."]
results = {f: sg.cross_validate(f, abalone, family="poisson", penalty="lasso") for f in formulas}
pd.Series({f: result.scores["deviance"].min() for f, result in results.items()}).round(3)

# %% [markdown]
# No: with 211 animals and these columns, straight lines do as well.
#
# ## Multinomial
#
# The last class is the baseline, and each other class has a panel.

# %%
wine = sg.datasets.load("wine")
cultivars = sg.cross_validate("cultivar ~ .", wine, family="multinomial")
figure = cultivars.path.plot()

# %%
cultivars.best.predict(wine.iloc[[0, 70, 170]]).round(3)
