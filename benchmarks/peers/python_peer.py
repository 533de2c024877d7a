"""Runs pyGAM, generalized-additive-models or superglm on jobs, in the peers' environment."""

import functools
import json
import operator
import sys
import timeit
from pathlib import Path

import pandas as pd

CONSTRAINTS = {
    "pygam": {"inc": "monotonic_inc", "dec": "monotonic_dec", "cvx": "convex", "ccv": "concave"},
    "gam": {"inc": "increasing", "dec": "decreasing", "cvx": "convex", "ccv": "concave"},
}
LINKS = {"gaussian": "identity", "binomial": "logit", "poisson": "log"}


def build(peer, job):
    words = [[CONSTRAINTS[peer][w] for w in shape.split("_")] for shape in job["shapes"].values()]
    family = {
        "distribution": job["family"].replace("gaussian", "normal"),
        "link": LINKS[job["family"]],
    }
    if peer == "pygam":
        from pygam import GAM, s

        terms = [s(j, constraints=each) for j, each in enumerate(words)]
    else:
        from generalized_additive_models import GAM, Spline

        terms = [Spline(j, constraint="-".join(each)) for j, each in enumerate(words)]
    return GAM(functools.reduce(operator.add, terms), **family)


def superglm(job, table, y):
    """Its fast fit, of free smooths, and its summary."""
    from superglm import Spline, SuperGLM

    features = {column: Spline(kind="cr", k=10) for column in job["shapes"]}
    model = SuperGLM(family=job["family"], selection_penalty=0.0, discrete=True, features=features)
    model.fit_reml(table, y)
    return model.summary()


def run(peer, folder):
    job = json.loads((folder / "job.json").read_text())
    train, test = (pd.read_csv(folder / name) for name in ("train.csv", "test.csv"))
    columns = list(job["shapes"])
    x, y = train[columns].to_numpy(), train["y"].to_numpy()
    if peer == "superglm":
        superglm(job, train[columns][:5_000], y[:5_000])
        times = timeit.repeat(
            lambda: superglm(job, train[columns], y), number=1, repeat=job["repeats"]
        )
        (folder / f"{peer}.json").write_text(json.dumps({"seconds": min(times)}))
        return
    build(peer, job)  # imports stay out of the timing
    models = []
    times = timeit.repeat(
        lambda: models.append(build(peer, job).fit(x, y)), number=1, repeat=job["repeats"]
    )
    result = {"seconds": min(times)}
    if job["family"] == "gaussian":
        result["link"] = models[-1].predict(test[columns].to_numpy()).tolist()
    (folder / f"{peer}.json").write_text(json.dumps(result))


for argument in sys.argv[2:]:
    run(sys.argv[1], Path(argument))
