//! One line of the measurements CSV that a real run writes.

use collsim_models::{Diagnostic, Result};
use collsim_sim::comm::Detail;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{Algorithms, Job, Timing};
use crate::binding::rank_nodes;
use crate::fields::List;
use crate::measurements::{FORMAT_VERSION, STAGED};
use crate::{Case, Effort};

/// The columns up to `time_us` are those that `compare` and `calibrate` read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Row {
    format: u32,
    pub run: String,
    benchmark: String,
    library: String,
    pub collective: String,
    nodes: String,
    ppn: String,
    map_by: String,
    rank_nodes: String,
    buffers: String,
    datatype: String,
    pub root: Option<u32>,
    settings: String,
    scenario_keys: String,
    pub valid: bool,
    pub bytes: u64,
    /// The median.
    pub time_us: f64,
    pub min_us: f64,
    pub spread: f64,
    pub interval: f64,
    pub repeats: usize,
    pub predicted_us: Option<f64>,
    /// As the model of the library chooses it.
    pub algorithm: String,
    pub node_count: u32,
    pub ranks: u32,
    pub mpi: String,
    /// Seconds since 1970.
    pub launched: f64,
}

/// The keys that bear on a time and have no column.
const OTHER_KEYS: &str = "plan in_place non_commutative counts info calls skew hosts cores_per_rank gpu_bind device_mask device_count";

fn cell(value: &Option<impl ToString>) -> String {
    value.as_ref().map_or(String::new(), ToString::to_string)
}

fn rounded(value: f64) -> f64 {
    (value * 1e4).round() / 1e4
}

fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// A spreadsheet must not take a label for a formula.
fn plain(label: &str) -> String {
    format!("{}{}", if label.starts_with(['=', '+', '-', '@']) { "'" } else { "" }, one_line(label))
}

impl Row {
    /// `staged` says that GPU buffers went through host memory on their way to MPI.
    pub fn new(job: &Job, case: &Case, timing: Timing, staged: bool) -> Row {
        let (variant, scenario, spec) = (job.variant, &case.setup.scenario, case.call.spec());
        let is_imitated = variant.algorithms == Algorithms::Collsim && !scenario.has_own_library();
        let remarks = [(is_imitated, " (point-to-point)"), (staged, STAGED)];
        let remarks: String =
            remarks.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect();
        let word = |(name, value): (&String, &String)| {
            format!("{name}={}", shlex::try_quote(&one_line(value)).unwrap_or_default())
        };
        Row {
            format: FORMAT_VERSION,
            run: plain(&format!("{}{remarks}", job.label)),
            benchmark: case.setup.benchmark().to_string(),
            library: if has_model(job, case) { scenario.library_name() } else { String::new() },
            collective: spec.operation.to_string(),
            nodes: cell(&scenario.nodes),
            ppn: cell(&scenario.ppn),
            map_by: cell(&scenario.map_by),
            rank_nodes: cell(&scenario.rank_nodes),
            buffers: case.cluster.buffers().to_string(),
            datatype: cell(&scenario.datatype),
            root: scenario.root.filter(|_| spec.operation.collective.is_rooted()),
            settings: variant.settings.iter().map(word).collect::<Vec<_>>().join(" "),
            scenario_keys: scenario.written(OTHER_KEYS),
            valid: true,
            bytes: case.size.0,
            time_us: rounded(timing.median_us),
            min_us: rounded(timing.minimum_us),
            spread: rounded(timing.spread),
            interval: rounded(timing.interval),
            repeats: timing.repeats,
            node_count: case.cluster.placement().nodes(),
            ranks: case.cluster.ranks(),
            ..Row::default()
        }
        .with_uneven_nodes_listed(case)
    }

    /// The reader takes one number for `ppn`.
    fn with_uneven_nodes_listed(self, case: &Case) -> Row {
        if !self.ppn.contains(',') {
            return self;
        }
        let rank_nodes = List(rank_nodes(case.cluster.placement())).to_string();
        let (nodes, ppn, map_by) = Default::default();
        Row { rank_nodes, nodes, ppn, map_by, ..self }
    }

    /// Equal for the rows of one sweep over sizes.
    pub fn series(&self) -> [&str; 12] {
        [
            &self.run,
            &self.benchmark,
            &self.library,
            &self.collective,
            &self.nodes,
            &self.ppn,
            &self.map_by,
            &self.rank_nodes,
            &self.buffers,
            &self.datatype,
            &self.settings,
            &self.scenario_keys,
        ]
        .map(String::as_str)
    }

    /// Predicted over measured, less one.
    pub fn error(&self) -> Option<f64> {
        Some(self.predicted_us? / self.time_us - 1.0)
    }

    /// The lines of `rows`, and with `header` that of the columns' names above the first.
    pub fn write(rows: &[Row], header: bool) -> Vec<u8> {
        let mut writer = csv::WriterBuilder::new().has_headers(header).from_writer(Vec::new());
        rows.iter().for_each(|row| writer.serialize(row).expect("a row has only plain values"));
        writer.into_inner().expect("memory takes any write")
    }

    /// Reads what [`Row::write`] wrote.
    pub fn read(text: &str) -> Result<Vec<Row>> {
        let rows =
            csv::Reader::from_reader(text.as_bytes()).into_deserialize().collect::<Result<Vec<Row>, _>>();
        rows.ok().filter(|rows| !rows.is_empty() || text.is_empty()).ok_or_else(|| {
            Diagnostic::error(
                "this file is not as `collsim validate` writes it, so nothing can be added to it",
            )
            .help("choose another --out")
        })
    }
}

/// Every MPI sends a ping-pong alike.
fn has_model(job: &Job, case: &Case) -> bool {
    use collsim_sim::Collective::{Pingpong, Sendrecv};
    job.variant.is_modelled || matches!(case.call.spec().operation.collective, Pingpong | Sendrecv)
}

/// Fills in the predictions of those rows whose case has a machine. Returns why others have none.
pub fn predict(measured: &mut [(&Job, Case, Row)], effort: &Effort) -> Vec<Diagnostic> {
    let predict = |(job, case, row): &mut (&Job, Case, Row)| {
        if case.setup.machine.is_some() && has_model(job, case) {
            case.check_size(effort)?;
            let point = case.predict(effort, Detail::Summary)?;
            (row.predicted_us, row.algorithm) =
                (point.time.map(|time| rounded(time.as_us())), point.record.algorithm());
        }
        Ok(())
    };
    let warning = |cause: Diagnostic| Diagnostic::warning(format!("no prediction: {}", cause.message));
    measured.par_iter_mut().map(predict).filter_map(Result::err).map(warning).collect()
}
