"""Held-out deviance on real tables, over that of an ordinary mgcv GAM. Below 1 favours shapegam."""

import sys
import warnings

import numpy as np
from harness import print_table, run_peer
from tables import TABLES, folds_of

import shapegam as sg

warnings.simplefilter("ignore", sg.ShapeGAMWarning)


def held_out(jobs, links):
    family = sg.losses.resolve_loss(jobs[0].family)
    y, link = np.concatenate([job.test["y"] for job in jobs]), np.concatenate(links)
    return family.deviance(y[None], link[None], np.ones(len(y)))


def compare(which):
    rows, formulas = [], ("auto(.)", "s(.)")
    for source, family, *columns in TABLES[which]:
        jobs = folds_of(source, family, *columns)
        theirs = held_out(jobs, [result["link"] for result in run_peer("mgcv", jobs, reuse=True)])
        row = {"table": source, "family": family, "rows": len(jobs[0].train) + len(jobs[0].test)}
        for right in formulas:
            links = [
                sg.fit(f"y ~ {right}", job.train, family=family).predict(job.test, "link")
                for job in jobs
            ]
            row[f"`{right}`"] = held_out(jobs, links) / theirs
        rows.append(row)
    ratios = {f"`{right}`": [row[f"`{right}`"] for row in rows] for right in formulas}
    mean = {name: float(np.exp(np.log(each).mean())) for name, each in ratios.items()}
    worst = {name: max(each) for name, each in ratios.items()}
    median = {name: float(np.median(each)) for name, each in ratios.items()}
    totals = {"geometric mean": mean, "median": median, "worst": worst}
    print_table([*rows, *({"table": name} | row for name, row in totals.items())], digits=4)


if __name__ == "__main__":
    for part in sys.argv[1:] or TABLES:
        compare(part)
