# %% [markdown]
# # Getting started
#
# How does a man's body fat depend on his measurements? It should rise with his waist. For the
# rest we have no firm view, so `auto` will choose among absent, straight, convex and concave.

# %%
import shapegam as sg

bodyfat = sg.datasets.load("bodyfat")
model = sg.fit("bodyfat ~ inc(abdomen) + auto(weight) + auto(wrist) + auto(knee) + age", bodyfat)
model

# %% [markdown]
# Each shape term has a line. `edf` is how many parameters its curve is worth. For a shape that we
# gave, `p effect` tests whether the term matters and `p shape` whether the data contradict the
# shape. For a shape that was discovered, `margin` says how far behind the runner-up came.

# %%
figure = model.plot()

# %% [markdown]
# The curves are centred, so each shows a difference from the average man. The dots are partial
# residuals and the ticks are the data. The bands widen where one very heavy man is all there is.
#
# Predictions keep the index of the table that they are for.

# %%
model.predict_interval(bodyfat.head(3), kind="prediction")

# %% [markdown]
# ## Smooth or exact?
#
# By default each curve also has a roughness penalty, chosen from the data. `smooth=False` drops
# it and gives plain least squares over all rising functions, which is a staircase. It needs no
# tuning at all, but it chases the points at the ends of the range.

# %%
figure = sg.fit("bodyfat ~ inc(abdomen)", bodyfat, smooth=False).plot()
