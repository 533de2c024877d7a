"""Writes expected.json. Run it only when a result is meant to change, and read the diff.

With names of cases as arguments, it rewrites those alone.
"""

import json
import sys

from cases import CASES, EXPECTED, run

if __name__ == "__main__":
    names = sys.argv[1:]
    records = json.loads(EXPECTED.read_text()) if names else {}
    records |= {name: run(name) for name in names or CASES}
    lines = (f'"{name}":{json.dumps(records[name], separators=(",", ":"))}' for name in CASES)
    EXPECTED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
