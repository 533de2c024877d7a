"""What surrounds the kernels: BLAS threads, interrupts and the cache."""

import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import threadpoolctl

import shapegam as sg
from shapegam.support.runtime import computing


def test_overlapping_fits_restore_blas():
    def threads():
        return [each["num_threads"] for each in threadpoolctl.threadpool_info()]

    before, entered, released = threads(), threading.Event(), threading.Event()

    def second_fit():
        with computing:
            entered.set()
            released.wait()

    with computing:
        other = threading.Thread(target=second_fit)
        other.start()
        entered.wait()
    released.set()
    other.join()
    assert threads() == before


def test_a_swallowed_ctrl_c_is_raised_again():
    script = (
        "import contextlib, signal\n"
        "from shapegam.support.runtime import computing\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "with computing:\n"
        "    with contextlib.suppress(KeyboardInterrupt):\n"
        "        signal.raise_signal(signal.SIGINT)\n"
        "    computing.check_interrupt()\n"
        "    print('went on')\n"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == -signal.SIGINT and not result.stdout


def test_the_cache_of_kernels_follows_the_files_that_they_read(tmp_path):
    shutil.copytree(
        Path(sg.__file__).parent,
        tmp_path / "shapegam",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    script = (
        "import numpy as np; from shapegam.kernels.active_set import largest_violation as f\n"
        "print(f(np.eye(1), np.ones(1), np.array([[0.0, 0, 2, 0, 0]])))"
    )

    def run():
        return float(subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path))

    assert run() == 0  # 2 means that the generator is off
    shapes = tmp_path / "shapegam" / "kernels" / "generators.py"
    shapes.write_text(shapes.read_text().replace("EITHER, OFF = 0, 2", "EITHER, OFF = 0, 3"))
    assert run() == 2
