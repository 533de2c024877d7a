"""The default fit against the better of scam and scasm, all with their defaults.

A ratio below 1 favours shapegam. Each peer is compared on the runs that it finished.
"""

import sys
import warnings

import numpy as np
from harness import print_table, run_peer
from problems import TRUTHS, folds, real_tables, simulated, simulations

import shapegam as sg

warnings.simplefilter("ignore", sg.ShapeGAMWarning)


def our_link(job):
    return sg.fit(job.formula, job.train, family=job.family).predict(job.test, "link").to_numpy()


def worst_ratio(jobs, loss):
    """Our total loss over each peer's; the larger of the two."""
    ours = np.array([loss(k, our_link(job)) for k, job in enumerate(jobs)])
    ratios = []
    for peer in ("scam", "scasm"):
        links = {
            k: r["link"] for k, r in enumerate(run_peer(peer, jobs, reuse=True)) if "link" in r
        }
        if len(links) >= 3:
            theirs = sum(loss(k, np.array(link, dtype=float)) for k, link in links.items())
            ratios.append(ours[list(links)].sum() / theirs)
    return max(ratios)


def summarise(name, ratios):
    print(f"{name}: geometric mean {np.exp(np.log(ratios).mean()):.3f}, worst {max(ratios):.3f}\n")


def simulation_table(which):
    rows, ratios = {}, []
    for (kind, family, n), runs in simulations(which):
        jobs, truths = zip(*runs, strict=True)
        ratio = np.sqrt(worst_ratio(jobs, lambda k, link, t=truths: np.mean((link - t[k]) ** 2)))
        rows.setdefault(kind, {"truth": kind})[f"{family[:5]} {n}"] = float(ratio)
        ratios.append(ratio)
    print_table(list(rows.values()), digits=2)
    summarise(f"Root mean square error of the link, {which} set", ratios)


def real_table():
    row = {}
    for name, table, response, family, shapes in real_tables():
        jobs, law = folds(table, response, family, shapes), sg.losses.resolve_loss(family)

        def deviance(k, link, jobs=jobs, law=law):
            return law.deviance(
                jobs[k].test["y"].to_numpy(float)[None], link[None], np.ones(len(link))
            )

        row[name] = float(worst_ratio(jobs, deviance))
    print_table([row])
    summarise("Cross-validated deviance", list(row.values()))


def large_table():
    rows = []
    for kind in ("smooth", "kinked"):
        for n in (5_000, 50_000, 500_000):
            job, truth = simulated(TRUTHS["check"][kind], "gaussian", n, seed=n)
            links = {"shapegam": our_link(job)}
            for peer in ("pygam", "scasm20"):
                links[peer] = run_peer(peer, [job], reuse=True)[0].get("link", np.nan)
            errors = {
                k: float(np.sqrt(np.mean((np.array(v) - truth) ** 2))) for k, v in links.items()
            }
            rows.append({"truth": kind, "n": f"{n:,}", **errors})
    print_table(rows, digits=2)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["tune", "check", "real", "large"]:
        simulation_table(part) if part in TRUTHS else {"real": real_table, "large": large_table}[
            part
        ]()
