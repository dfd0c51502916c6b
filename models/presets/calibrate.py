#!/usr/bin/env python3
"""Fits every preset that has measurements: from specs/NAME.ron to NAME.ron.

DATA is a folder of measurements, as docs/accuracy.md describes. The script also writes that page's tables and
plots. Build collsim again afterwards, since it embeds the presets.
"""
import argparse
import csv
import functools
import re
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
PAGE = ROOT / "docs/accuracy.md"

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
BUDGETS = {"alps": 50_000, "gb300-nvl72": 100_000, "hgx-h100": 12_000, "leonardo": 12_000, "polaris": 15_000}
# Leonardo's largest jobs were congested, which the fit would blame on the NICs.
FIXED = {"leonardo": "node.nic.rate"}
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
TRAFFIC = {"Mpi": "MPI", "MpiOnGpus": "MPI on GPUs", "Nccl": "NCCL"}


def read(path: Path) -> list[dict[str, str]]:
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def library_and_settings(row: dict[str, str]) -> tuple[str, list[str]] | None:
    """None if collsim does not model what ran."""
    collective, algorithm = row["collective"], row["algorithm"]
    if row["library"] == "nccl":
        forced = [f"NCCL_{name}={value}" for name, value in [("ALGO", algorithm), ("PROTO", row["protocol"])]
                  if value not in ("auto", "")]
        version = "" if row["version"] == "unstated" else f"-{row['version']}"
        return f"nccl{version}", forced + SITE_SETTINGS.get(row["system"], [])
    if collective == "pingpong":
        # It is the same messages in every library. ARCHER2's runs within a node do not say on which cores.
        return ("generic", []) if row["nodes"] == "2" or row["benchmark"] == "osu-bw" else None
    numbers = TUNED.get(collective, "").split()
    forced = algorithm in numbers and ["OMPI_MCA_coll_tuned_use_dynamic_rules=1",
                                       f"OMPI_MCA_coll_tuned_{collective}_algorithm={numbers.index(algorithm) + 1}"]
    if row["library"].startswith("openmpi") and row["version"] >= "4.1":
        return f"ompi-{row['version']}", forced or []
    # LUMI has only textbook algorithms on send and receive, which coll/tuned has too.
    return ("ompi-4.1", forced) if forced and (row["system"], row["library"]) == ("lumi", "pico-p2p") else None


def points(data: Path) -> Iterator[dict[str, str]]:
    """Each timing with all that is known of its run, and with collsim's name for its benchmark."""
    series = {row["series"]: row for row in read(data / "series.csv")}
    for point in read(data / "points.csv"):
        row = point | series[point["series"]]
        in_pairs = row["collective"] == "pingpong" and row["ranks_per_node"] != "1"
        yield row | {"benchmark": "osu-multi-lat"} if in_pairs else row
    for row in read(data / "p2p_bandwidth.csv"):
        if row["library"].startswith("openmpi"):
            pairs, size = int(row["pairs"]), int(row["bytes"])
            yield row | {
                "series": row["file"], "group": row["file"], "benchmark": "osu-bw", "collective": "pingpong",
                "algorithm": "auto", "placement": "block", "ranks_per_node": str(2 * pairs // int(row["nodes"])),
                "time_us": f"{pairs * size / float(row['mb_per_s']):.6g}",
            }


@functools.cache
def calls(log: Path) -> str:
    """The scenario key for the calls that a log of nccl-tests timed at once, if it states them."""
    stated = log.is_file() and re.search(r"warmup iters: *\d+ iters: *(\d+)", log.read_text(errors="replace"))
    return f"calls: {stated[1]}" if stated and stated[1] != "20" else ""


def measurements(data: Path) -> dict[str, Systems]:
    """Rows of collsim's measurements CSV, by preset and system."""
    presets = defaultdict(lambda: defaultdict(list))
    for row in points(data):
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
            "datatype": "int32" if pico else "", "settings": " ".join(ran[1]),
            "scenario_keys": calls(data / row["file"]), "bytes": size, "time_us": row["time_us"],
        })
    return presets


def calibrate(preset: str, systems: Systems, options: argparse.Namespace) -> None:
    folder, logs = options.work.resolve() / preset, [f"{system}.csv" for system in systems]
    folder.mkdir(parents=True, exist_ok=True)
    for log, rows in zip(logs, systems.values()):
        with open(folder / log, "w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)

    def collsim(command: str, *flags: object) -> None:
        threads = ["--threads", options.threads] if options.threads else []
        with open(folder / f"{command}.txt", "w") as output:
            words = [options.collsim.resolve(), command, *logs, *map(str, flags), *threads]
            if subprocess.run(words, cwd=folder, stdout=output, stderr=output).returncode:
                sys.exit(f"{command} failed: see {output.name}")

    fitted, budget = folder / f"{preset}.ron", BUDGETS.get(preset, BUDGET)
    fixed = ["--fix", FIXED[preset]] if preset in FIXED else []
    collsim("calibrate", "--machine", HERE / "specs" / fitted.name, "--out", fitted, "--errors", "errors.csv",
            "--budget", budget, *fixed)
    (HERE / fitted.name).write_text(re.sub(r'base: ".*"', f'base: "specs/{preset}"', fitted.read_text(), count=1))
    collsim("compare", "--machine", fitted, "--out", "plots", "--budget", 4 * budget)
    shutil.copy(folder / "plots/residuals.svg", PAGE.with_suffix("") / f"{preset}.svg")


def preset_rows(preset: str) -> Iterator[list[str]]:
    """From the record in the preset's file."""
    record = (r"traffic: (\w+), nodes: \((\d+), (\d+)\), points: (\d+), error: ([\d.]+)(?:, held_out_error: ([\d.]+))?,"
              r"\s+collectives: \[(.*?)\]")
    name = f"[`{preset}`](accuracy/{preset}.svg)"
    for traffic, fewest, most, count, error, left_out, names in re.findall(record, (HERE / f"{preset}.ron").read_text()):
        collectives = names.replace('"', "").split(", ")
        yield [name, TRAFFIC[traffic], ", ".join(collectives) if len(collectives) < 5 else f"{len(collectives)} kinds",
               most if fewest == most else f"{fewest} to {most}", count, f"{float(error):.1%}",
               f"{float(left_out):.1%}" if left_out else "-"]
        name = ""


def pooled_rows(files: list[Path]) -> Iterator[list[str]]:
    errors = [row for file in files for row in read(file)]
    for title, prefix in [("NCCL", "nccl"), ("Open MPI", "ompi")]:
        cells = [title]
        for column in ("after", "left_out"):
            values = [abs(float(row[column])) for row in errors if row["library"].startswith(prefix) and row[column]]
            cells += [str(len(values)), f"{statistics.median(values):.1%}"]
        yield cells


def replace_table(first_heading: str, rows: Iterable[list[str]]) -> None:
    body = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    table = rf"(?m)^(\| {first_heading} \|.*\n\|-.*\n)(\|.*\n)*"
    PAGE.write_text(re.sub(table, lambda found: found[1] + body, PAGE.read_text(), count=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--collsim", type=Path, default=ROOT / "target/release/collsim")
    parser.add_argument("--only", default="", metavar="REGEX", help="of the presets to fit")
    parser.add_argument("--work", type=Path, default=ROOT / "target/calibration", metavar="DIR",
                        help="where each fit's logs, output and errors stay")
    parser.add_argument("--threads")
    options = parser.parse_args()
    presets = dict(sorted(measurements(options.data).items()))
    for preset, systems in presets.items():
        if re.search(options.only, preset):
            print(preset, flush=True)
            calibrate(preset, systems, options)
    replace_table("Preset", (row for preset in presets for row in preset_rows(preset)))
    errors = [options.work / preset / "errors.csv" for preset in presets]
    if all(file.exists() for file in errors):
        replace_table("Library", pooled_rows(errors))
    else:
        print("the pooled errors stay as they were, since not all presets were fitted here")


main()
