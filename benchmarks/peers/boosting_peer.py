"""Runs LightGBM or interpret's EBM on jobs, inside the peers' own environment.

LightGBM's default of 100 trees overfits small tables, so five folds choose their number.
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd

OBJECTIVES = {"gaussian": "regression", "binomial": "binary", "poisson": "poisson"}


def lightgbm(family, x, y, test):
    import lightgbm as lgb

    options = {"objective": OBJECTIVES[family], "verbose": -1, "num_threads": 1, "seed": 0}
    stop = [lgb.early_stopping(20, verbose=False)]
    losses = lgb.cv(options, lgb.Dataset(x, y), 1000, stratified=False, callbacks=stop)
    model = lgb.train(options, lgb.Dataset(x, y), len(next(iter(losses.values()))))
    return {"link": model.predict(test, raw_score=True).tolist()}


def ebm(family, x, y, test):
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    objective = "poisson_deviance" if family == "poisson" else "rmse"
    model = ExplainableBoostingRegressor(objective=objective, n_jobs=-1)
    model = ExplainableBoostingClassifier(n_jobs=-1) if family == "binomial" else model
    start = time.perf_counter()
    model.fit(x, y)
    return {"seconds": time.perf_counter() - start}


for folder in map(Path, sys.argv[2:]):
    job = json.loads((folder / "job.json").read_text())
    train, test = (pd.read_csv(folder / name) for name in ("train.csv", "test.csv"))
    both = pd.concat([train, test])[list(job["shapes"])]
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude="number"), "category"))
    result = globals()[sys.argv[1]](
        job["family"], both[: len(train)], train["y"], both[len(train) :]
    )
    (folder / f"{sys.argv[1]}.json").write_text(json.dumps(result))
