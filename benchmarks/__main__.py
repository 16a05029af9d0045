"""Runs corpuspipes beside its peers on made-up data, checks that all give the same records, and prints a table."""

import argparse
import os
import tempfile
import warnings
from pathlib import Path

from benchmarks import corpora, report, saving, scale, tokens, vectors
from benchmarks.cases import CASES, Cases

# Cases with a file of their own: rows(folder, fraction).
MODULES = {
    "tokenising": saving.tokenising,
    "saved": saving.in_order,
    **tokens.CASES,
    "corpora": corpora.rows,
    "shards": corpora.many_shards,
    "vectors": vectors.rows,
}
NAMES = (*CASES, *MODULES)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES, metavar="CASE", help=", ".join(NAMES))
    parser.add_argument("--fraction", type=float, default=1, help="of the usual amount of data, for a quick look")
    parser.add_argument("--chart", type=Path, help="draw the ratios into this image")
    parser.add_argument("--scale", action="store_true", help="run on 1.4 billion lines instead (16 GB of disk)")
    parser.add_argument("--folder", help="where the data goes until the end (default: the temporary folder)")
    arguments = parser.parse_args()

    warnings.simplefilter("ignore")
    for variable in ("CORPUSPIPES_MIRROR", "CORPUSPIPES_OFFLINE"):  # The one download is from loopback.
        os.environ.pop(variable, None)
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        if arguments.scale:
            print(scale.table(Path(folder), arguments.fraction))
        else:
            cases = Cases(Path(folder), arguments.fraction)
            rows = []
            for name in arguments.only:
                rows += MODULES[name](Path(folder), arguments.fraction) if name in MODULES else getattr(cases, name)()
            print(report.table(rows))
            if arguments.chart:
                report.chart(rows, arguments.chart)
