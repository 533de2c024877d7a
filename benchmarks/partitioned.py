"""Dask: worker processes on Parquet files that are several times their memory.

python benchmarks/partitioned.py [large] [agreement]

`large` writes about 6 GB to a temporary folder.
"""

import os
import re
import sys
import tempfile
import threading
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster
from harness import print_table

import shapegam as sg

PART, PARTS, WORKER_MEMORY = 200_000, 500, 768 * 2**20
SCORES = "bonus", "income", "mileage", "tenure"
FORMULA = "claims ~ auto(age) + inc(power) + s(density) + region + offset(log(exposure)) + "
FORMULA += " + ".join(SCORES)


def partition(number):
    rng = np.random.default_rng(number)
    age, power = rng.uniform(18, 90, PART), rng.gamma(9, 10, PART)
    density, exposure, region = (
        rng.lognormal(5, 1, PART),
        rng.uniform(0.1, 1, PART),
        rng.integers(12, size=PART),
    )
    link = (
        ((age - 55) / 40) ** 2 + 0.4 * np.tanh(power / 40 - 2) + 0.1 * np.log(density) + region / 30
    )
    columns = {"age": age, "power": power, "density": density, "exposure": exposure}
    columns |= dict(zip(SCORES, rng.normal(size=(4, PART)), strict=True))
    link += 0.1 * columns["bonus"] - 0.05 * columns["income"]
    names = pd.Categorical.from_codes(region, list("ABCDEFGHIJKL"))
    return pd.DataFrame(
        columns | {"region": names, "claims": rng.poisson(exposure * np.exp(link - 2.5))}
    )


def run(files, workers, kill_after=None):
    """The fit, and a row of figures."""
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with (
        LocalCluster(workers, memory_limit=WORKER_MEMORY, **options) as cluster,
        Client(cluster) as client,
    ):
        sg.fit(FORMULA, dd.read_parquet(files[:workers]), family="poisson")  # loads the kernels
        pids, peaks, done = list(client.run(os.getpid).values()), [0, 0], threading.Event()

        def watch():
            while not done.wait(0.2):
                children = psutil.Process().children(recursive=True)
                peaks[0] = max(peaks[0], *(p.memory_info().rss for p in children if p.is_running()))
                peaks[1] = max(peaks[1], psutil.Process().memory_info().rss)

        threading.Thread(target=watch, daemon=True).start()
        if kill_after:
            threading.Timer(kill_after, psutil.Process(pids[0]).kill).start()
        start = time.perf_counter()
        model = sg.fit(FORMULA, dd.read_parquet(files), family="poisson")
        passes, seconds = re.search(r"in (\d+) passes", str(model))[1], time.perf_counter() - start
        done.set()
    row = {
        "rows": f"{model.nobs:,}",
        "workers": workers,
        "killed": bool(kill_after),
        "passes": passes,
    }
    return model, row | {
        "seconds": seconds,
        "worker MB": peaks[0] / 2**20,
        "client MB": peaks[1] / 2**20,
    }


def large():
    """A twentieth of the files on one worker, on two, and with one killed; then all on two."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder) / f"{number:04}.parquet" for number in range(PARTS)]
        for number, file in enumerate(files):
            partition(number).to_parquet(
                file, use_dictionary=["region", "claims"], compression=None
            )
        size = sum(file.stat().st_size for file in files)
        print(f"{size / 2**20:,.0f} MB: {size / 2 / WORKER_MEMORY:.1f} times two workers' memory\n")
        some = files[: PARTS // 20]
        (_, alone), (model, row) = run(some, 1), run(some, 2)
        again, killed = run(some, 2, row["seconds"] / 2)
        change = (again.coef() - model.coef()).abs().max()
        print(f"Largest change after the kill: {change:.2g}\n")
        print_table([alone, row, killed, run(files, 2)[1]])


def agreement():
    """Against the fit in memory, in its standard errors."""
    rows = []
    for count in 5, 50, 100:
        table = dd.from_map(partition, range(count))
        found, whole = (
            sg.fit(FORMULA, each, family="poisson") for each in (table, table.compute())
        )
        new, theirs = partition(10**6)[:2000], whole.coef_table()
        gaps = (found.predict(new, "link") - whole.predict(new, "link")) / whole.draws(
            new, 400, "link"
        ).std(axis=0)
        ours = found.coef_table()
        row = {"rows": f"{whole.nobs:,}", "same shapes": found.pattern.equals(whole.pattern)}
        row |= {
            "predictions, rms": np.sqrt(np.mean(gaps**2)),
            "99th percentile": gaps.abs().quantile(0.99),
        }
        row["coefficients, largest"] = (
            ((ours - theirs)["estimate"] / theirs["std_error"]).abs().max()
        )
        rows.append(row | {"errors, largest change": (ours / theirs - 1)["std_error"].abs().max()})
    print_table(rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (large, agreement)}
    for name in sys.argv[1:] or parts:
        print(f"## {name}\n")
        parts[name]()
