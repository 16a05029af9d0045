"""Runs corpuspipes beside its peers on made-up data, checks that all give the same records, and prints a table."""

import argparse
import os
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

from benchmarks import (
    blocks,
    cases,
    changing,
    cleaning,
    corpora,
    growth,
    hub,
    loaders,
    report,
    saving,
    scale,
    tokenising,
    tokens,
    trillion,
    vectors,
)

# A case takes an empty folder and the fraction of its usual data, and gives rows.
CASES = {
    name: case
    for module in (
        cases,
        loaders,
        corpora,
        blocks,
        tokenising,
        saving,
        tokens,
        changing,
        cleaning,
        growth,
        hub,
        vectors,
    )
    for name, case in module.CASES.items()
}


def _arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--fraction", type=float, default=1, help="of the usual amount of data, for a quick look")
    parser.add_argument("--targets", action="store_true", help="print the table once more, with each row's target")
    parser.add_argument("--chart", type=Path, help="draw the ratios into this image")
    parser.add_argument("--scale", action="store_true", help="run on 1.4 billion lines instead (16 GB of disk)")
    parser.add_argument(
        "--trillion", action="store_true", help="time first batches of up to 1e12 tokens (40 GB of disk)"
    )
    parser.add_argument("--folder", help="where a case keeps its data (default: the temporary folder)")
    return parser.parse_args()


def _run(name, arguments):
    """The rows that a case gave, and whether it came to its end. They are shown at once, on the error stream."""
    rows, ended, start = [], True, time.perf_counter()
    try:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            for row in CASES[name](Path(folder), arguments.fraction):
                rows.append(row)
    except Exception:
        traceback.print_exc()
        ended = False
    print(f"{name} {'took' if ended else 'failed after'} {time.perf_counter() - start:.0f} s", file=sys.stderr)
    print(report.table(rows, arguments.targets), end="\n\n", file=sys.stderr, flush=True)
    return rows, ended


def main():
    arguments = _arguments()
    warnings.simplefilter("ignore")
    for variable in ("CORPUSPIPES_MIRROR", "CORPUSPIPES_OFFLINE"):  # Datasets are downloaded from loopback.
        os.environ.pop(variable, None)
    if arguments.scale or arguments.trillion:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            print((scale if arguments.scale else trillion).table(Path(folder), arguments.fraction))
        return
    results = {name: _run(name, arguments) for name in arguments.only}
    rows = [row for found, _ in results.values() for row in found]
    print(report.table(rows))
    if arguments.targets:
        print(f"\n{report.table(rows, targets=True)}")
    if arguments.chart:
        report.chart(rows, arguments.chart)
    if failed := [name for name, (_, ended) in results.items() if not ended]:
        sys.exit(f"These cases failed, so rows are missing: {', '.join(failed)}")


if __name__ == "__main__":
    main()
