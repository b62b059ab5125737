"""python -m benchmarks: one table. The exit status is 1 if any row failed."""

import argparse
import importlib
import json
import signal
import sys
from dataclasses import asdict
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.table import Row, format_table, geometric_means


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Check and time kernels.")
    parser.add_argument("--device", choices=("gpu", "cpu"), default="gpu")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="workloads; * matches anything")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows here")
    parser.add_argument("--quick", action="store_true", help="fewer rounds, and no Triton")
    parser.add_argument("--list", action="store_true", help="print the workloads' names")
    return parser


def _matches(name: str, pattern: str) -> bool:
    """A workload such as serving/sort answers to its last part too."""
    return fnmatch(name, pattern) or fnmatch(name.rpartition("/")[2], pattern)


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    try:
        half = importlib.import_module(f"benchmarks.{options.device}")
        names = half.names()
    except ModuleNotFoundError as missing:
        parser.error(f"the {options.device} benchmarks need {missing.name}; see also --device")
    for pattern in options.only or ():
        if not any(_matches(name, pattern) for name in names):
            parser.error(f"no workload is called {pattern}; there are {', '.join(names)}")
    names = [name for name in names if any(_matches(name, p) for p in options.only or "*")]
    if options.list:
        print("\n".join(names))
        return 0

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # `timeout` still gets a table
    rows: list[Row] = []
    try:
        for row in half.run(names, options.quick):
            rows.append(row)
            if options.json:  # rewritten as it grows, so that an interrupted run keeps its results
                options.json.write_text(json.dumps([*map(asdict, rows)], indent=1) + "\n")
    except KeyboardInterrupt:
        rows.append(Row("the rest", "all", failure="interrupted"))
    finally:
        if rows:
            print(format_table(rows), flush=True)
    print(geometric_means(rows) + half.describe())
    return int(any(row.failure for row in rows))


if __name__ == "__main__":
    sys.exit(main())
