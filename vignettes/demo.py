"""`make demo`: one model fitted, summarised and plotted."""

import shapegam as sg

pima = sg.datasets.load("pima")
formula = "test ~ inc(glucose) + ccv(bmi) + auto(age) + auto(diastolic) + pregnant"
model = sg.fit(formula, pima, family="binomial")
print(model.summary())
model.plot().savefig("demo.png", dpi=110)
print("\nThe plot is in demo.png.")
