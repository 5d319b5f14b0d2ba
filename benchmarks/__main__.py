"""python -m benchmarks [--data FOLDER] [SUITE ...]"""

import argparse
import logging
import sys
import warnings
from pathlib import Path

from threadpoolctl import threadpool_info

from benchmarks import (
    classifiers,
    deep,
    digits,
    everywhere,
    gaussian,
    images,
    scale,
    sequences,
    shell,
    synthetic,
    tables,
    text,
    words,
)
from benchmarks.harness import HEADER
from ptheta.core.threads import thread_count

SUITES = gaussian.SUITES | tables.SUITES | synthetic.SUITES | deep.SUITES | digits.SUITES
SUITES |= classifiers.SUITES | sequences.SUITES | text.SUITES | images.SUITES | scale.SUITES
SUITES |= words.SUITES | everywhere.SUITES
SUITES |= shell.SUITES


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument(
        "--data", type=Path, help="the real data; without it those rows are skipped"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite named {unknown.pop()}")
    warnings.simplefilter("ignore")
    logging.disable()
    kernels = {pool["architecture"] for pool in threadpool_info() if "architecture" in pool}
    print(f"{thread_count()} cores; BLAS kernels: {', '.join(sorted(kernels))}\n\n{HEADER}")
    all_agree = True
    for name in arguments.suites or SUITES:
        for row in SUITES[name](arguments.data):
            print(row, flush=True)
            all_agree &= row.agrees
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
