"""Run benchmarks by name, and print their tables as Markdown."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import (
    accuracy,
    fashion,
    interfaces,
    limits,
    meshes,
    papers,
    peers,
    readers,
    robustness,
    scale,
    shapes,
    trusted,
    updates,
    writers,
)

BENCHMARKS = {
    "fashion": fashion.main,
    "accuracy": accuracy.main,
    "new-queries": accuracy.new_queries,
    "fusion": accuracy.fusion,
    "k-reciprocal": accuracy.k_reciprocal,
    "constants": accuracy.constants,
    "trusted": trusted.main,
    "robustness": robustness.main,
    "mixture": scale.mixture,
    "gaussian": scale.gaussian,
    "sheet": scale.sheet,
    "s3": scale.from_s3,
    "split-solver": scale.split_solver,
    "bullseye": papers.bullseye,
    "k-by-c": papers.k_by_c,
    "estimates": papers.estimates,
    "graphs": papers.time_and_memory,
    "updates": updates.main,
    "exact": peers.exact,
    "approximate": peers.approximate,
    "solvers": peers.solvers,
    "queries": peers.new_queries,
    "kernels": limits.kernels,
    "shares": limits.shares,
    "interfaces": interfaces.main,
    "workers": shapes.workers,
    "shapes": shapes.main,
    "meshes": meshes.main,
    "mesh-copies": meshes.copies,
    "mesh-speed": meshes.speed,
    "readers": readers.main,
    "writers": writers.main,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", default=["fashion"], help=", ".join(BENCHMARKS))
    parser.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--data", type=Path, help="holds suite/*.npz, papers/*.npz and peers.csv")
    parser.add_argument("--meshes", type=Path, help="holds shrec11/ and psb_test/")
    parser.add_argument("--features", type=Path, help="keeps the meshes' features between runs")
    parser.add_argument("--models", type=int, default=200, help="of a set, for copies and speed")
    parser.add_argument("--items", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--method", default="auto", help="for the updates benchmark")
    parser.add_argument("--s3", help="an s3:// prefix to write features to")
    options = parser.parse_args()
    for unknown in set(options.names) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {unknown}")
    for name in options.names:
        with tempfile.TemporaryDirectory() as scratch:
            options.scratch = Path(scratch)
            BENCHMARKS[name](options)


if __name__ == "__main__":
    main()
