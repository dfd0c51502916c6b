//! Tuning on random cases: as good as trying everything, and harmless to what was not tuned.
//!
//! `TUNE_TRIALS=0..42` runs more trials than the usual few, and `--nocapture` shows their figures. Trial after
//! trial, they go through the presets.

use collsim_models::Machine;
use collsim_models::machine::presets;
use collsim_scenarios::{Effort, Point, Scenario, Sweep};
use collsim_sim::Collective::{self, *};
use collsim_sim::comm::Detail;
use collsim_sim::rules::tuned::{Traits, algorithm_names};
use collsim_sim::rules::{CollectiveId, Release};
use rand::prelude::*;

use crate::Folder;

/// One in so many trials on a machine with GPUs tunes NCCL.
const NCCL_SHARE: usize = 4;

struct Trial {
    number: usize,
    random: SmallRng,
    name: &'static str,
    machine: Machine,
    library: &'static str,
    folder: Folder,
}

fn trials(usual: &[usize]) -> impl Iterator<Item = Trial> + use<> {
    let numbers = std::env::var("TUNE_TRIALS").map_or(usual.into(), |range| {
        let (first, end) = range.split_once("..").expect("TUNE_TRIALS is FIRST..END");
        Vec::from_iter(first.parse().unwrap()..end.parse().unwrap())
    });
    numbers.into_iter().map(|number| {
        let name = presets::names().nth((number + 1) % presets::names().count()).unwrap();
        let machine = Machine::load(name, "".as_ref()).unwrap();
        let library = match number % NCCL_SHARE {
            2 if !machine.node.gpus.is_empty() => "nccl",
            1 => "ompi-4.1.8",
            _ => "ompi-5.0.11",
        };
        let random = SmallRng::seed_from_u64(number as u64);
        Trial { number, random, name, machine, library, folder: Folder::with(&[]) }
    })
}

impl Trial {
    /// `keys` are those of a scenario, whose paths count from the trial's folder.
    fn predict(&self, keys: &str) -> Vec<Point> {
        let Trial { name, library, folder, .. } = self;
        folder.write("s.ron", &format!("(machine: {name:?}, library: {library:?}, {keys})"));
        let sweep =
            Sweep::new(&Scenario::load(&folder.path().join("s.ron")).unwrap(), &Scenario::default()).unwrap();
        let results =
            collsim_scenarios::run(&sweep.cases().unwrap(), &Effort::default(), Detail::Summary, || ());
        results.unwrap().points
    }

    fn tune(&self, flags: &str) {
        self.folder
            .output(&format!("tune --machine {} --library {} {flags} --out out", self.name, self.library));
    }

    /// The forms of an algorithm of tuned that have a meaning, as the last three numbers of a rule.
    fn choices(&self, collective: Collective, segments: &[u32]) -> Vec<String> {
        let release: Release = self.library.trim_start_matches("ompi-").parse().unwrap();
        let mut choices = vec!["0 0 0".to_owned()];
        for algorithm in 1..algorithm_names(collective, release).len() as u32 {
            let traits = Traits::of(collective, algorithm, release);
            for fanout in if traits.uses_fanout { &[2, 4][..] } else { &[0] } {
                let segments = segments.iter().filter(|&&bytes| bytes == 0 || traits.uses_segments);
                let forms = segments.map(|segment| format!("{algorithm} {fanout} {segment}"));
                choices.extend(forms.filter(|_| !traits.needs_two_ranks));
            }
        }
        choices
    }

    /// Every configuration, as keys of a scenario and the text of its file `rival`. HAN's two levels get every
    /// pair of algorithms.
    fn rivals(&self, collective: Collective, nodes: u32, ppn: u32) -> Vec<(String, String)> {
        let mut rivals = Vec::new();
        if self.library == "nccl" {
            let function = if collective == Bcast { "broadcast" } else { collective.name() };
            for way in ["ring,ll", "ring,ll128", "ring,simple", "tree,ll", "tree,ll128", "tree,simple"] {
                rivals.extend([-1, 1, 2, 4, 8, 16, 32].map(|channels| {
                    let rule = format!("{function},0,4294967295,{way},{channels},-1,-1\n");
                    (r#"env: {"NCCL_TUNER_CONFIG_FILE": "rival"}"#.to_owned(), rule)
                }));
            }
            return rivals;
        }
        let id = CollectiveId::of(collective).unwrap().number();
        let keys = |route: &str| format!(r#"tuned_rules: "rival", mca: {{{route}}}"#);
        for choice in
            self.choices(collective, &[0, 1 << 10, 1 << 12, 1 << 13, 1 << 14, 1 << 15, 1 << 16, 1 << 17])
        {
            rivals.push((keys(r#""coll_han_priority": 0"#), format!("1\n{id} 1\n1 1\n0 {choice}\n")));
        }
        if self.library.starts_with("ompi-5") && collective == Allreduce {
            let between_leaders = |choice| {
                (
                    keys(r#""coll_han_use_allreduce_algorithm": "simple""#),
                    format!("1\n{id} 1\n1 1\n0 {choice}\n"),
                )
            };
            rivals.extend(self.choices(collective, &[0, 1 << 15]).into_iter().map(between_leaders));
        }
        let is_split =
            self.library.starts_with("ompi-5") && matches!(collective, Bcast | Reduce | Gather | Scatter);
        let choices = if is_split { self.choices(collective, &[0, 1 << 15]) } else { Vec::new() };
        for (few, many) in choices.iter().flat_map(|few| choices.iter().map(move |many| (few, many))) {
            let file = format!("1\n{id} 2\n1 1\n0 {few}\n{} 1\n0 {many}\n", nodes.max(ppn));
            rivals.push((keys(&format!(r#""coll_han_use_{collective}_algorithm": "simple""#)), file));
        }
        rivals
    }
}

fn time(point: &Point) -> f64 {
    point.time.filter(|_| point.record.hazards.is_empty()).map_or(f64::INFINITY, |time| time.as_us())
}

#[test]
fn small_cases_come_within_2_percent_of_trying_everything() {
    let mut failures = Vec::new();
    // 21 has a loss just below a tuned size, 58 two numbers of channels with the same messages, and 109 needs gather's
    // short segment.
    for mut trial in trials(&[0, 1, 2, 21, 58, 109]) {
        let all = [Allreduce, Bcast, Reduce, Allgather, Alltoall, Gather, Scatter, ReduceScatter];
        let collective =
            *all[..if trial.library == "nccl" { 4 } else { 8 }].choose(&mut trial.random).unwrap();
        let (nodes, ppn) =
            *[(2, 4), (3, 2), (4, 2), (3, 4), (5, 2), (6, 4), (8, 3)].choose(&mut trial.random).unwrap();
        let lifted = "--margin 0 --commutative-only --full-counts --these-jobs-only";
        trial.tune(&format!("--nodes {nodes} --ppn {ppn} --collective {collective} --sizes 64:1M {lifted}"));
        let calls =
            format!(r#"nodes: {nodes}, ppn: {ppn}, collective: "{collective}", sizes: "64,2K,16K,128K,1M""#);
        let tuned = trial.predict(&format!(r#"{calls}, env_files: ["out/env.sh"]"#));
        let mut best = trial.predict(&calls);
        for (keys, file) in trial.rivals(collective, nodes, ppn) {
            trial.folder.write("rival", &file);
            for (best, rival) in best.iter_mut().zip(trial.predict(&format!("{calls}, {keys}"))) {
                if time(&rival) < time(best) {
                    *best = Point { variant: file.clone(), ..rival };
                }
            }
        }
        let ratios = tuned.iter().zip(&best).map(|(tuned, best)| (time(tuned) / time(best), tuned, best));
        let mean = ratios.clone().map(|(ratio, ..)| ratio).product::<f64>().powf(1.0 / best.len() as f64);
        // One value of a parameter serves all sizes, so it may cost at some what it gains at others.
        let has_parameters =
            ["_module=", "_segsize="].iter().any(|name| trial.folder.read("out/env.sh").contains(name));
        let (worst, tuned, best) = ratios.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        let Trial { number, name, library, .. } = trial;
        let line = format!(
            "{number}: {library} on {name}, {nodes} x {ppn}, {collective} of {}: {} takes {worst:.3} times as long as {} by {:?}; mean {mean:.3}",
            tuned.size,
            tuned.record.algorithm(),
            best.record.algorithm(),
            best.variant
        );
        println!("{line}");
        failures.extend((if has_parameters { mean } else { worst } > 1.02).then_some(line));
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn no_call_that_was_not_tuned_gets_5_percent_slower() {
    let mut failures = Vec::new();
    for mut trial in trials(&[0, 1]) {
        let collectives = match trial.library {
            "nccl" => "allreduce,bcast,reduce,allgather,reduce_scatter",
            _ => {
                "allreduce,bcast,reduce,allgather,allgatherv,alltoall,gather,scatter,reduce_scatter,\
                  reduce_scatter_block,scan,barrier,ibcast,iallreduce"
            }
        };
        let ppn = trial.machine.default_ranks_per_node().min(8);
        let fullest = if trial.library == "nccl" { ppn } else { trial.machine.node.cores().min(2 * ppn) };
        let mut subset: Vec<&str> = collectives.split(',').take(9).collect();
        subset.shuffle(&mut trial.random);
        let tuned = [trial.random.random_range(2..4), trial.random.random_range(4..9)];
        let (subset, [few, many]) = (subset[..3].join(","), tuned);
        // The guards reach as far as the machine does, so a part of it keeps the trial short.
        let name = trial.name;
        let most = trial.machine.nodes.unwrap_or(16).min(16);
        trial.folder.write("part.ron", &format!("(base: {name:?}, nodes: {most})"));
        trial.name = "part.ron";
        trial.tune(&format!("--nodes {few},{many} --ppn {ppn} --collective {subset} --sizes 8:2M"));

        let (mut worst, mut points, mut changed) = ((0.0, String::new()), 0, 0);
        for shape in 0..10 {
            let random = &mut trial.random;
            let nodes = tuned.get(shape).copied().unwrap_or_else(|| random.random_range(1..=most));
            let ppn = if shape < 5 { ppn } else { random.random_range(2..=fullest) };
            let sizes: Vec<u64> =
                (0..8).map(|_| 4 * 2f64.powf(random.random_range(0.0..20.0)) as u64).collect();
            let calls = format!("nodes: {nodes}, ppn: {ppn}, collective: {collectives:?}, sizes: {sizes:?}");
            let after = trial.predict(&format!(r#"{calls}, env_files: ["out/env.sh"]"#));
            for (before, after) in trial.predict(&calls).iter().zip(after) {
                let ratio = time(&after) / time(before);
                (points, changed) = (points + 1, changed + usize::from(ratio < 1.0));
                if ratio > worst.0 {
                    let (old, new) = (before.record.algorithm(), after.record.algorithm());
                    worst = (
                        ratio,
                        format!(
                            "{} of {} on {nodes} x {ppn}, {new} for {old}",
                            after.operation, after.size.0
                        ),
                    );
                }
            }
        }
        let (Trial { number, library, .. }, (ratio, call)) = (trial, worst);
        let line = format!(
            "{number}: {library} on {name}, {few} and {many} x {ppn}: {changed} of {points} faster; at worst {ratio:.3}, {call}"
        );
        println!("{line}");
        failures.extend((ratio > 1.05 || changed == 0).then_some(line));
    }
    assert!(failures.is_empty(), "{failures:#?}");
}
