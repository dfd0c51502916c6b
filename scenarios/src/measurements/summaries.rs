//! The tables in which benchmark suites and their users sum up many runs.

use collsim_models::{Buffers, Bytes, Diagnostic, MapBy, Result};
use collsim_sim::Operation;

use super::rows::Dialect;
use super::{Test, block, one};
use crate::Benchmark;
use crate::fields::{Datatype, Named};
use crate::spreadsheet::Row;

/// PICO times each call between barriers, by its slowest rank. A size is the whole buffer.
pub(super) const PICO: Dialect = Dialect {
    required: &["collective", "nodes", "ppn", "upstream_algorithm", "bytes", "median_ns"],
    key: &["collective", "nodes", "ppn", "upstream_algorithm", "in_points"],
    describe: describe_pico,
    add: add_pico,
};

/// AIConfigurator's `nccl_perf`: nccl-tests' times in milliseconds, by the number of elements.
pub(super) const AI_CONFIGURATOR: Dialect = Dialect {
    required: &["op_name", "nccl_dtype", "num_gpus", "message_size", "latency"],
    key: &["version", "device", "op_name", "nccl_dtype", "num_gpus"],
    describe: describe_nccl_perf,
    add: add_nccl_perf,
};

/// OSU's mean latencies, by coll/tuned's algorithm and the mapping.
pub(super) const OSU_SWEEP: Dialect = Dialect {
    required: &["algorithm", "allocation", "processes", "message_size", "latency"],
    key: &["algorithm", "allocation", "processes"],
    describe: describe_sweep,
    add: |row, test| test.add_row(row.required::<Bytes>("message_size")?.0, row.required("latency")?),
};

fn describe_pico(row: &Row, test: &mut Test) -> Result<()> {
    let (stated, name) = (&mut test.stated, row.required::<String>("upstream_algorithm")?.to_lowercase());
    stated.benchmark = Some(Named(Benchmark::Completion));
    stated.collective = one(row.required("collective")?);
    (stated.nodes, stated.ppn) = (one(row.required("nodes")?), one(row.required("ppn")?));
    if let Some((_, algorithm)) = name.split_once("_nccl_") {
        (stated.library, stated.buffers) = (Some("nccl".into()), Some(Named(Buffers::Gpu)));
        stated.env.push(("NCCL_ALGO".into(), algorithm.into()));
    } else {
        stated.datatype = Some(Named(Datatype::Int32));
        match name.rsplit_once('_') {
            Some(("default", "ompi")) => {}
            // The second kind is PICO's own, on send and receive. That of coll/tuned stands in for it.
            Some((algorithm, "ompi" | "over")) => test.algorithm = Some(algorithm.into()),
            _ => test.fault = Some(format!("collsim does not model {name}")),
        }
    }
    if row.text("in_points") == "0" {
        test.fault = Some("its column `in_points` is 0".into());
    }
    Ok(())
}

fn add_pico(row: &Row, test: &mut Test) -> Result<()> {
    let (Bytes(mut size), operation): (_, Operation) = (row.required("bytes")?, row.required("collective")?);
    if operation.collective.is_blockwise() {
        let ranks = u64::from(row.required::<u32>("nodes")?) * u64::from(row.required::<u32>("ppn")?);
        size = block(size, ranks);
    }
    let nanoseconds: f64 = row.required("median_ns")?;
    // With less than an element for each rank nothing moves.
    if size == 0 { Ok(()) } else { test.add_row(size, nanoseconds / 1e3) }
}

fn nccl_datatype(row: &Row) -> Result<Datatype> {
    if row.text("nccl_dtype").eq_ignore_ascii_case("half") {
        return Ok(Datatype::Float16);
    }
    row.required("nccl_dtype").map(|Named(datatype)| datatype)
}

fn describe_nccl_perf(row: &Row, test: &mut Test) -> Result<()> {
    let stated = &mut test.stated;
    stated.library = Some(format!("nccl-{}", row.text("version")).trim_end_matches('-').into());
    (stated.benchmark, stated.buffers) = (Some(Named(Benchmark::NcclTests)), Some(Named(Buffers::Gpu)));
    stated.collective = one(row.text("op_name").to_lowercase().replace("all_", "all").parse()?);
    stated.datatype = Some(Named(nccl_datatype(row)?));
    test.ranks = Some(row.required("num_gpus")?);
    Ok(())
}

fn add_nccl_perf(row: &Row, test: &mut Test) -> Result<()> {
    let (count, milliseconds): (u64, f64) = (row.required("message_size")?, row.required("latency")?);
    let size = count.checked_mul(nccl_datatype(row)?.bytes().into());
    test.add_row(size.ok_or_else(|| Diagnostic::error("the message is too large"))?, milliseconds * 1e3)
}

fn describe_sweep(row: &Row, test: &mut Test) -> Result<()> {
    test.stated.benchmark = Some(Named(Benchmark::Osu));
    test.stated.map_by = Some(row.required::<Named<MapBy>>("allocation")?);
    test.ranks = Some(row.required("processes")?);
    test.algorithm =
        Some(row.required::<String>("algorithm")?).filter(|name| !name.eq_ignore_ascii_case("default"));
    Ok(())
}
