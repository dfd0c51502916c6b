//! The scenario format. Every key has a flag of the same meaning.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use collsim_models::binding::{GpuBind, Mask};
use collsim_models::conditions::{Late, Part, Slow};
use collsim_models::diagnostic::read_lines;
use collsim_models::machine::Detours;
use collsim_models::random::{Distribution, Share};
use collsim_models::{Buffers, Diagnostic, MapBy, Result, document};
use collsim_sim::Operation;
use serde::Deserialize;

use crate::fields::{Counts, Datatype, List, Named, SizeRange, Skew, from_text, pairs};
use crate::{Benchmark, workload};

/// A sweep: every variant on every node count, collective and size. What is left out has a default.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    /// Format version of the file.
    pub version: Option<u32>,
    /// The title of the scenario, or the label of a variant.
    pub name: Option<String>,

    pub machine: Option<String>,
    #[serde(deserialize_with = "from_text")]
    pub nodes: Option<List<u32>>,
    /// One number, or one for each node.
    #[serde(deserialize_with = "from_text")]
    pub ppn: Option<List<u32>>,
    #[serde(deserialize_with = "from_text")]
    pub map_by: Option<Named<MapBy>>,
    #[serde(deserialize_with = "from_text")]
    pub rank_nodes: Option<List<u32>>,
    pub cores_per_rank: Option<u32>,
    #[serde(deserialize_with = "from_text")]
    pub buffers: Option<Named<Buffers>>,
    /// A Slurm host list.
    #[serde(deserialize_with = "from_text")]
    pub hosts: Option<String>,
    #[serde(deserialize_with = "from_text")]
    pub gpu_bind: Option<GpuBind>,
    #[serde(deserialize_with = "from_text")]
    pub device_mask: Option<List<Mask>>,
    pub device_count: Option<u32>,

    #[serde(deserialize_with = "from_text", alias = "collectives")]
    pub collective: Option<List<Operation>>,
    #[serde(deserialize_with = "from_text")]
    pub sizes: Option<List<SizeRange>>,
    #[serde(deserialize_with = "from_text")]
    pub counts: Option<Counts>,
    pub root: Option<u32>,
    #[serde(deserialize_with = "from_text")]
    pub datatype: Option<Named<Datatype>>,
    pub non_commutative: Option<bool>,
    pub in_place: Option<bool>,
    #[serde(deserialize_with = "from_text")]
    pub benchmark: Option<Named<Benchmark>>,
    /// That nccl-tests makes back to back.
    pub calls: Option<NonZeroU32>,
    pub skew: Option<Skew>,
    pub seed: Option<u64>,

    /// A program to time, instead of single calls.
    pub workload: Option<Vec<workload::Step>>,
    pub grid: Option<workload::Grid>,
    #[serde(deserialize_with = "from_text")]
    pub progress: Option<workload::Progress>,

    /// Values of the machine by their dotted keys. Several for one key are an axis of the sweep.
    #[serde(deserialize_with = "pairs")]
    pub set: Vec<(String, String)>,
    #[serde(deserialize_with = "from_text")]
    pub noise: Option<List<Detours>>,
    #[serde(deserialize_with = "from_text")]
    pub late: Option<List<Late>>,
    #[serde(deserialize_with = "from_text")]
    pub slow: Option<List<Slow>>,
    #[serde(deserialize_with = "from_text")]
    pub failed: Option<List<Part>>,
    #[serde(deserialize_with = "from_text")]
    pub background: Option<Distribution<Share>>,
    pub scattered_over: Option<u32>,
    pub repeats: Option<NonZeroU32>,
    /// Also run without the keys from `set` to `repeats`.
    pub baseline: Option<bool>,

    pub library: Option<String>,
    #[serde(deserialize_with = "pairs")]
    pub mca: Vec<(String, String)>,
    pub mca_files: Vec<PathBuf>,
    #[serde(deserialize_with = "pairs")]
    pub env: Vec<(String, String)>,
    pub env_files: Vec<PathBuf>,
    #[serde(deserialize_with = "pairs")]
    pub info: Vec<(String, String)>,
    pub han_rules: Option<PathBuf>,
    pub tuned_rules: Option<PathBuf>,
    pub ml_config: Option<PathBuf>,
    pub plan: Option<String>,

    /// Each changes some of the values above.
    pub variants: Vec<Scenario>,

    #[serde(skip)]
    pub source: Option<Arc<Source>>,
}

/// The file that a scenario came from, for pointing at its lines.
#[derive(Debug, PartialEq)]
pub struct Source {
    pub path: PathBuf,
    pub text: String,
}

impl Scenario {
    /// Paths in the file count from its own folder.
    pub fn load(path: &Path) -> Result<Scenario> {
        let text = read_lines(path)?;
        let mut scenario = Scenario::from_ron(&text).map_err(|error| error.in_file(path))?;
        scenario.anchor(path.parent().unwrap_or(Path::new("")));
        Ok(Scenario { source: Some(Source { path: path.into(), text }.into()), ..scenario })
    }

    pub fn from_ron(text: &str) -> Result<Scenario> {
        document::check_version(text)?;
        let scenario: Scenario = document::parse(text)?;
        for (position, variant) in scenario.variants.iter().enumerate() {
            let problem = match &variant.name {
                _ if !variant.variants.is_empty() => "has variants of its own",
                None => "has no `name`",
                name if scenario.variants[..position].iter().any(|other| other.name == *name) => {
                    "repeats a name"
                }
                _ => continue,
            };
            return Err(document::at_key(
                Diagnostic::error(format!("variant {} {problem}", position + 1)),
                text,
                "variants",
            ));
        }
        Ok(scenario)
    }

    /// This scenario with the values of `top` laid over it. Parameters and their files add up.
    pub fn under(&self, top: &Scenario) -> Scenario {
        let (mut below, top) = (self.clone(), top.clone());
        // A job's shape and a call's size can each be given in two ways, and the later way wins.
        if top.rank_nodes.is_some() {
            (below.nodes, below.ppn, below.map_by) = (None, None, None);
        } else if top.nodes.is_some() || top.ppn.is_some() {
            below.rank_nodes = None;
        }
        if top.sizes.is_some() || top.counts.is_some() {
            (below.sizes, below.counts) = (None, None);
        }
        macro_rules! layered {
            ($($replaced:ident),+; $($joined:ident),+) => {
                Scenario { $($replaced: top.$replaced.or(below.$replaced),)+ $($joined: [below.$joined, top.$joined].concat(),)+ }
            };
        }
        layered!(
            version, name, machine, nodes, ppn, map_by, rank_nodes, cores_per_rank, buffers, collective, sizes,
            counts, root, datatype, non_commutative, in_place, benchmark, calls, skew, seed, library, han_rules,
            tuned_rules, ml_config, plan, source, hosts, gpu_bind, device_mask, device_count,
            workload, grid, progress, noise, late, slow, failed, background, scattered_over, repeats, baseline;
            set, mca, mca_files, env, env_files, info, variants
        )
    }

    /// Points an error that has no file at the line where this scenario's file sets `key` to `value`.
    pub(crate) fn blame(&self, error: Diagnostic, key: &str, value: &str) -> Diagnostic {
        let Some(source) = self.source.as_ref().filter(|_| error.file.is_none()) else { return error };
        match source.text.lines().position(|line| line.contains(key) && line.contains(value)) {
            Some(line) => error.in_file(&source.path).at_line(line + 1),
            None => error,
        }
    }

    /// The same for an error that starts with the faulty value in backticks.
    pub(crate) fn blame_quoted(&self, error: Diagnostic) -> Diagnostic {
        match error.message.clone().strip_prefix('`').and_then(|rest| rest.split_once('`')) {
            Some((value, _)) => self.blame(error, value, ""),
            None => error,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_may_be_text_numbers_or_ron_lists() {
        let listed = Scenario::from_ron(
            r#"(nodes: [2, 4], ppn: 8, sizes: [8, "1K:2K"], collective: ["Bcast"], mca: {"a": 1})"#,
        );
        let as_text = Scenario::from_ron(
            r#"(nodes: "2,4", ppn: "8", sizes: "8,1K:2K", collective: "bcast", mca: {"a": "1"})"#,
        );
        assert_eq!(listed.unwrap(), as_text.unwrap());
    }

    #[test]
    fn errors_name_the_line_and_the_cause() {
        let error = |text: &str| Scenario::from_ron(text).unwrap_err().to_string();
        assert_eq!(error("(\nnode: 4)"), "line 2: unknown key `node`\n  help: did you mean `nodes`?");
        assert!(error("(\n\ncollective: \"alreduce\")").starts_with("line 3: unknown collective `alreduce`"));
        assert!(error("(\nvariants: [(ppn: 2)])").starts_with("line 2: variant 1 has no `name`"));
    }
}
