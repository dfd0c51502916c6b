#!/usr/bin/env python3
"""Fits every preset that has measurements: from specs/NAME.ron to NAME.ron.

DATA is a folder with points.csv and series.csv, as docs/accuracy.md describes. Build collsim again
afterwards, since it embeds the presets.
"""
import argparse
import csv
import re
import shutil
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

HERE = Path(__file__).resolve().parent

# Rows of the measurements CSV, by system.
Systems = dict[str, list[dict[str, object]]]

# Systems that are not named after their preset.
PRESETS = {"node-a100": "hgx-a100", "node-h100": "hgx-h100", "node-h100-forced": "hgx-h100", "h100-cluster": "hgx-h100",
           "node-b200": "hgx-b200", "node-gb200": "gb200-nvl72", "node-l40s": "pcie-l40s"}
# Settings that the sites have moved away from, and Leonardo's jobs with unexplained latency.
LEFT_OUT = re.compile(r"xnic0|rails4|\ds4$|^leonardo/.*/(128|200|254)x1")
SITE_SETTINGS = {"alps": ["NCCL_CROSS_NIC=1"], "polaris": ["NCCL_CROSS_NIC=1"]}
# Simulated messages for a point. The smaller ones keep the whole run to a few minutes.
BUDGET = 25_000
BUDGETS = {"abci-a": 12_000, "alps": 4_000, "aws-p5": 12_000, "hgx-h100": 3_000, "gb300-nvl72": 100_000, "leonardo": 6_000, "mn5": 10_000,
           "polaris": 3_000, "snellius": 12_000}
BLOCKWISE = {"allgather", "reduce_scatter", "alltoall", "gather", "scatter"}
# The algorithms of coll/tuned, from number 1 on.
TUNED = {
    "allreduce": "- - recursive_doubling ring ring_segmented rabenseifner",
    "allgather": "- - recursive_doubling ring neighbor",
    "alltoall": "linear pairwise modified_bruck linear_sync",
    "bcast": "linear chain - split_binary binary binomial knomial scatter_allgather scatter_allgather_ring",
    "reduce": "linear - - binary binomial in_order rabenseifner",
    "reduce_scatter": "- recursive_halving ring",
    "gather": "linear binomial linear_sync",
    "scatter": "linear binomial linear_nb",
}


def library_and_settings(row: dict[str, str]) -> tuple[str, list[str]] | None:
    """None if collsim does not model what ran."""
    collective, algorithm = row["collective"], row["algorithm"]
    if row["library"] == "nccl":
        forced = [f"NCCL_{name}={value}" for name, value in [("ALGO", algorithm), ("PROTO", row["protocol"])]
                  if value not in ("auto", "")]
        version = "" if row["version"] == "unstated" else f"-{row['version']}"
        return f"nccl{version}", forced + SITE_SETTINGS.get(row["system"], [])
    if collective == "pingpong":
        # It is the same two messages in every library.
        return ("generic", []) if (row["nodes"], row["ranks_per_node"]) == ("2", "1") else None
    numbers = TUNED.get(collective, "").split()
    forced = algorithm in numbers and ["OMPI_MCA_coll_tuned_use_dynamic_rules=1",
                                       f"OMPI_MCA_coll_tuned_{collective}_algorithm={numbers.index(algorithm) + 1}"]
    if row["library"].startswith("openmpi") and row["version"] >= "4.1":
        return f"ompi-{row['version']}", forced or []
    # LUMI has only textbook algorithms on send and receive, which coll/tuned has too.
    return ("ompi-4.1", forced) if forced and (row["system"], row["library"]) == ("lumi", "pico-p2p") else None


def measurements(data: Path) -> dict[str, Systems]:
    """Rows of collsim's measurements CSV, by preset and system."""
    series = {row["series"]: row for row in csv.DictReader(open(data / "series.csv"))}
    presets = defaultdict(lambda: defaultdict(list))
    for point in csv.DictReader(open(data / "points.csv")):
        row = point | series[point["series"]]
        ran = library_and_settings(row)
        if not ran or LEFT_OUT.search(row["group"]):
            continue
        size, pico = int(row["bytes"]), row["benchmark"] == "pico"
        if pico and row["collective"] in BLOCKWISE:
            size = size // 4 // (int(row["nodes"]) * int(row["ranks_per_node"])) * 4
        presets[PRESETS.get(row["system"], row["system"])][row["system"]].append({
            "format": 1, "run": row["series"],
            "benchmark": "completion" if row["benchmark"] in ("pico", "gpu-loop") else row["benchmark"],
            "library": ran[0], "collective": row["collective"], "nodes": row["nodes"], "ppn": row["ranks_per_node"],
            "map_by": "node" if "cyclic" in row["placement"] else "core", "buffers": row["buffers"],
            "datatype": "int32" if pico else "", "settings": " ".join(ran[1]), "bytes": size, "time_us": row["time_us"],
        })
    return presets


def calibrate(preset: str, systems: Systems, options: argparse.Namespace, folder: Path) -> None:
    logs = [f"{system}.csv" for system in systems]
    for log, rows in zip(logs, systems.values()):
        with open(folder / log, "w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)

    def collsim(command: str, machine: str | Path, out: str | Path, budget: int) -> None:
        threads = ["--threads", options.threads] if options.threads else []
        words = [command, *logs, "--machine", machine, "--out", out, "--budget", budget, *threads]
        subprocess.run([options.collsim.resolve(), *map(str, words)], cwd=folder, check=True)

    fitted, budget = folder / f"{preset}.ron", BUDGETS.get(preset, BUDGET)
    collsim("calibrate", HERE / "specs" / fitted.name, fitted, budget)
    (HERE / fitted.name).write_text(re.sub(r'base: ".*"', f'base: "specs/{preset}"', fitted.read_text(), count=1))
    if options.plots:
        collsim("compare", fitted, preset, 4 * budget)
        shutil.copy(folder / preset / "residuals.svg", options.plots / f"{preset}.svg")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--collsim", type=Path, default=HERE.parent.parent / "target/release/collsim")
    parser.add_argument("--only", default="", metavar="REGEX", help="of the presets to fit")
    parser.add_argument("--plots", type=Path, metavar="DIR", help="write each preset's residuals there")
    parser.add_argument("--threads")
    options = parser.parse_args()
    for preset, systems in sorted(measurements(options.data).items()):
        if re.search(options.only, preset):
            print(f"== {preset}", flush=True)
            with tempfile.TemporaryDirectory() as folder:
                calibrate(preset, systems, options, Path(folder).resolve())


main()
