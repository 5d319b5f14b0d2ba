"""Files past memory, a Dask cluster of two workers, and two training processes."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

import ptheta
from benchmarks.harness import Row, shown
from ptheta.fitting.spread import Spread

BLOCK = 500_000
_PEAK = (
    "import re, sys; from ptheta.cli.main import run; status = run(sys.argv[1:]); "
    "print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]); sys.exit(status)"
)


def _block(number: int, n_rows: int = BLOCK) -> pd.DataFrame:
    """Six real columns, a count and a level, from five clusters."""
    centres, rng = np.random.default_rng(0).normal(0, 3, (5, 6)), np.random.default_rng(number + 1)
    cluster = rng.integers(5, size=n_rows)
    frame = pd.DataFrame(centres[cluster] + rng.normal(size=(n_rows, 6)), columns=list("abcdef"))
    levels = np.array(["red", "green", "blue"])[(cluster + (rng.random(n_rows) < 0.2)) % 3]
    return frame.assign(visits=rng.poisson(1 + cluster), colour=levels)


def _write(path: Path, n_rows: int) -> None:
    tables = (pa.Table.from_pandas(_block(number)) for number in range(n_rows // BLOCK))
    with pyarrow.parquet.ParquetWriter(path, pa.Table.from_pandas(_block(0, 9)).schema) as writer:
        for table in tables:
            writer.write_table(table)


def _shell(*line: object) -> tuple[float, float]:
    """Seconds and peak megabytes of the whole process."""
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _PEAK, *map(str, line)], capture_output=True, check=True
    )
    return time.perf_counter() - started, int(done.stdout) / 1024


def from_disk(data: Path | None) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        rows, model, out = (Path(name, own) for own in ("rows.parquet", "model", "out.parquet"))
        times = []
        for n_rows in 2_000_000, 20_000_000:
            _write(rows, n_rows)
            seconds, peak = _shell("fit", rows, "--model", "mixture", "--seed", 0, "-o", model)
            times.append(seconds)
            figure = f"{shown(seconds)} ({seconds / times[0]:.1f} times), {peak:.0f} MB"
            met = peak < 1000 and seconds < 12 * times[0]
            yield Row(
                f"ptheta fit --model mixture, {n_rows:,} x 8",
                figure,
                target="12 times, 1 GB",
                met=met,
            )
        for job, line in [
            ("score, 20,000,000 rows", ["score", model, rows]),
            ("sample -n 50000000", ["sample", model, "-n", 50_000_000]),
        ]:
            seconds, peak = _shell(*line, "-o", out)
            yield Row(
                f"ptheta {job}", f"{shown(seconds)}, {peak:.0f} MB", target="1 GB", met=peak < 1000
            )


def _passes(n_workers: int, n_rows: int) -> tuple[float, float]:
    """The median seconds of a pass, and the bytes that all processes send in one."""
    import dask.dataframe
    import psutil
    from distributed import Client, LocalCluster

    marks, expect = [], Spread.expect

    def watched(spread, parameters):
        marks.append((time.perf_counter(), psutil.net_io_counters(pernic=True)["lo"].bytes_sent))
        return expect(spread, parameters)

    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=n_workers, threads_per_worker=1, **options) as cluster,
        Client(cluster),
    ):
        frame = dask.dataframe.from_map(_block, range(16), n_rows=n_rows // 16)
        Spread.expect = watched
        try:
            ptheta.Mixture(32, shape="linear", tol=0, max_iter=8, random_state=0).fit(frame)
        finally:
            Spread.expect = expect
    return tuple(np.median(np.diff(marks[2:], axis=0), axis=0))


def cluster(data: Path | None) -> Iterator[Row]:
    (one, _), (two, sent), (_, less) = (
        _passes(1, 8_000_000),
        _passes(2, 8_000_000),
        _passes(2, 800_000),
    )
    job = "a pass of Mixture(32) over 8,000,000 x 8 in 16 partitions, two workers"
    yield Row(job, shown(two), f"one worker {shown(one)}", one / two, "1.7x", one >= 1.7 * two)
    job = "bytes sent in that pass; in one over a tenth of the rows"
    yield Row(
        job, f"{sent / 1e3:.0f} kB; {less / 1e3:.0f} kB", target="no growth", met=sent < 1.5 * less
    )


def team(data: Path | None) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        rows, model, found = Path(name, "rows.parquet"), Path(name, "model"), []
        _block(0, 50_000).to_parquet(rows)
        for n in 1, 2:
            launch = [
                "-m",
                "torch.distributed.run",
                "--standalone",
                "--local-addr=127.0.0.1",
                f"--nproc-per-node={n}",
            ]
            line = [
                "-m",
                "ptheta",
                "fit",
                rows,
                "--model",
                "normalizing-flow",
                "--seed",
                "0",
                "-o",
                model,
            ]
            started = time.perf_counter()
            environment = os.environ | {"OMP_NUM_THREADS": "1"}
            subprocess.run(
                [sys.executable, *launch, *line], capture_output=True, check=True, env=environment
            )
            found.append(
                (time.perf_counter() - started, ptheta.load(model).score(_block(1, 20_000)))
            )
        (alone, goal), (together, score) = found
        yield Row(
            "NormalizingFlow, 50,000 x 8, two processes: held-out log p",
            f"{score:.3f} in {shown(together)}",
            f"one process {goal:.3f} in {shown(alone)}",
            target="the same",
            met=score > goal - 0.02,
        )


SUITES = {"from-disk": from_disk, "cluster": cluster, "team": team}
