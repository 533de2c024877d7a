"""Hands fitting jobs to peers, which run in environments of their own (`make peers`)."""

import hashlib
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

HERE = Path(__file__).parent
PEERS = HERE.parent / ".peers"
RSCRIPT = PEERS / "r" / "bin" / "Rscript"


@dataclass
class Job:
    """One additive model: `shapes` maps each column to a shape; the response is `y`."""

    shapes: dict
    family: str
    train: pd.DataFrame
    test: pd.DataFrame
    repeats: int = 1

    @property
    def formula(self):
        terms = (c if shape == "lin" else f"{shape}({c})" for c, shape in self.shapes.items())
        return "y ~ " + " + ".join(terms)

    def folder(self):
        """The job on disk, under a name that its content decides."""
        text = json.dumps({"shapes": self.shapes, "family": self.family, "repeats": self.repeats})
        rows = pd.util.hash_pandas_object(self.train.round(9)).to_numpy().tobytes()
        folder = PEERS / "jobs" / hashlib.sha256(text.encode() + rows).hexdigest()[:16]
        if not (folder / "job.json").exists():
            folder.mkdir(parents=True, exist_ok=True)
            self.train.to_csv(folder / "train.csv", index=False)
            self.test.to_csv(folder / "test.csv", index=False)
            (folder / "job.json").write_text(text)
        return folder


def run_peer(peer, jobs, *, reuse=False, timeout=None):
    """Each job's result (`seconds`, `link` or `error`). Timings must not `reuse` earlier runs."""
    files = [job.folder() / f"{peer}.json" for job in jobs]
    pending = [str(file.parent) for file in files if not (reuse and file.exists())]
    if peer.startswith(("sca", "mgcv", "bam")):
        command = [RSCRIPT, HERE / "peers" / "r_peer.R"]
    else:
        script = "boosting_peer.py" if peer in ("lightgbm", "ebm") else "python_peer.py"
        command = [PEERS / "python" / "bin" / "python", HERE / "peers" / script]
    if pending:
        quiet = os.environ | {"PYTHONWARNINGS": "ignore"}
        quiet |= {"OPENBLAS_NUM_THREADS": "1"} if reuse else {}  # such jobs run side by side
        subprocess.run(
            [*command, peer, *pending],
            check=True,
            env=quiet,
            stdout=subprocess.DEVNULL,
            timeout=timeout,
        )
    return [json.loads(file.read_text()) for file in files]


def print_table(rows, digits=3):
    """Print a list of dicts as a Markdown table."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    print("| " + " | ".join(columns) + " |\n|" + "---|" * len(columns))
    for row in rows:
        cells = (row.get(column, "") for column in columns)
        shown = (f"{float(f'{c:.{digits}g}'):g}" if isinstance(c, float) else str(c) for c in cells)
        print("| " + " | ".join(shown) + " |", flush=True)
    print()
