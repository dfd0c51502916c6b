//! coll/ml's levels: who is grouped (`sbgp`), how each group communicates (`bcol`), and their parameters.

use collsim_models::{Cluster, Diagnostic, Rank, Transport};

use super::super::parameters::{Parameters, Setting};
use crate::algorithms::Shape;
use crate::algorithms::ml::{Bcol, Explained, Hierarchy, LargeBcast, Subgrouping};
use crate::rules::ml::{Hierarchy as Kind, OFFLOAD_IS_GONE};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Subgroup {
    Socket,
    Node,
    /// All ranks, as every modelled fabric is one subnet.
    Subnet,
    All,
}

const SUBGROUPS: [(&str, Subgroup); 4] = [
    ("basesmsocket", Subgroup::Socket),
    ("basesmuma", Subgroup::Node),
    ("ibnet", Subgroup::Subnet),
    ("p2p", Subgroup::All),
];

/// Positions in [`Levels::bcols`].
const BCOLS: [(&str, usize); 3] = [("basesmuma", SHARED), ("ptpcoll", PTPCOLL), ("iboffload", OFFLOAD)];
const SHARED: usize = 0;
const PTPCOLL: usize = 1;
const OFFLOAD: usize = 2;

pub struct Levels {
    bcols: [Bcol; 3],
    /// The levels of `full_hr`, lowest first.
    full: Vec<(Subgroup, usize)>,
}

fn explained<T>(setting: &Setting<u32>, pattern: impl FnOnce(u32) -> T) -> Explained<T> {
    Explained { value: pattern(setting.value), reason: setting.to_string() }
}

fn radix(parameters: &mut Parameters, name: &str, default: u32) -> Setting<u32> {
    let radix = parameters.amount(name, default);
    if radix.value < 2 {
        parameters.report_on(name, Diagnostic::error(format!("`{name}` must be at least 2")));
    }
    radix.map(|radix| radix.max(2))
}

/// The first or the second pattern, by a parameter that numbers them from `first_number`.
fn either<T>(
    parameters: &mut Parameters,
    name: &str,
    first_number: u32,
    [first, second]: [Explained<T>; 2],
) -> Explained<T> {
    let number = parameters.amount(name, first_number);
    if !(first_number..=first_number + 1).contains(&number.value) {
        parameters.report_on(
            name,
            Diagnostic::error(format!("`{name}` must be {first_number} or {}", first_number + 1)),
        );
    }
    let Explained { value, reason } = if number.value == first_number + 1 { second } else { first };
    Explained {
        value,
        reason: if reason.is_empty() { number.to_string() } else { format!("{number}, {reason}") },
    }
}

fn plain<T>(value: T) -> Explained<T> {
    Explained { value, reason: String::new() }
}

fn basesmuma(parameters: &mut Parameters) -> Bcol {
    let mut read = |name: &str, default| radix(parameters, &format!("bcol_basesmuma_{name}"), default);
    let knomial = read("k_nomial_radix", 3);
    Bcol {
        name: "basesmuma",
        transport: Transport::SharedSegment,
        fan_in: explained(&read("radix_fanin", 2), Shape::Heap),
        fan_out: explained(&read("radix_fanout", 2), Shape::Heap),
        barrier: explained(&knomial, |radix| radix),
        bcast: explained(&knomial, Shape::Knomial),
        large_bcast: None,
        reduce: explained(&read("order_reduction_tree", 2), Shape::Dealt),
        allreduce_fan_out: Some(explained(&read("radix_read_tree", 3), Shape::Heap)),
        radix: explained(&knomial, |radix| radix),
    }
}

fn ptpcoll(parameters: &mut Parameters) -> Bcol {
    let [knomial, narray, both] = ["k_nomial_radix", "narray_radix", "narray_knomial_radix"]
        .map(|name| radix(parameters, &format!("bcol_ptpcoll_{name}"), 2));
    let (radix, nary_tree) = (explained(&knomial, |radix| radix), explained(&narray, Shape::Heap));
    let small = [explained(&knomial, Shape::Knomial), nary_tree.clone()];
    let large = [plain(LargeBcast::Binomial), explained(&both, LargeBcast::Radix)];
    Bcol {
        name: "ptpcoll",
        transport: Transport::Mpi,
        fan_in: nary_tree.clone(),
        fan_out: nary_tree.clone(),
        barrier: either(parameters, "bcol_ptpcoll_barrier_alg", 1, [plain(2), radix.clone()]),
        bcast: either(parameters, "bcol_ptpcoll_bcast_small_msg_known_root_alg", 1, small),
        large_bcast: Some(either(parameters, "bcol_ptpcoll_bcast_large_msg_known_root_alg", 1, large)),
        reduce: nary_tree,
        allreduce_fan_out: None,
        radix,
    }
}

fn iboffload(parameters: &mut Parameters) -> Bcol {
    let mut read = |name: &str, default| radix(parameters, &format!("bcol_iboffload_{name}"), default);
    let (knomial, exchange) = (read("k_nomial_radix", 2), read("exchange_tree_order", 2));
    let fan = explained(&read("knomial_tree_order", 3), Shape::Knomial);
    Bcol {
        name: "iboffload",
        transport: Transport::Offload,
        fan_in: fan.clone(),
        fan_out: fan.clone(),
        barrier: either(
            parameters,
            "bcol_iboffload_barrier_mode",
            0,
            [plain(2), explained(&exchange, |radix| radix)],
        ),
        bcast: explained(&knomial, Shape::Knomial),
        large_bcast: Some(plain(LargeBcast::Binomial)),
        reduce: fan,
        allreduce_fan_out: None,
        radix: explained(&knomial, |radix| radix),
    }
}

/// The components that a list names. Open MPI skips those that it lacks.
fn listed<T: Copy>(
    parameters: &mut Parameters,
    list: &Setting<String>,
    default: &str,
    known: &[(&str, T)],
) -> Vec<T> {
    let names = if list.is_set() { &list.value } else { default };
    let find = |name: &str| {
        let found = known.iter().find(|(known, _)| *known == name);
        if found.is_none() && name != "ugni" {
            let warning =
                Diagnostic::warning(format!("`{}` names `{name}`, which is skipped as unknown", list.name()));
            parameters.report_on(list.name(), warning.suggest(name, known.iter().map(|(name, _)| name)));
        }
        found.map(|&(_, component)| component)
    };
    names.split(',').filter_map(find).collect()
}

impl Levels {
    pub fn register(parameters: &mut Parameters) -> Levels {
        let (subgroups, bcols) =
            (parameters.text("sbgp_base_subgroups_string"), parameters.text("bcol_base_string"));
        // 1.10 was shipped without ibnet and iboffload, so they take part only if they are asked for.
        let (default_subgroups, default_bcols) =
            if subgroups.value.contains("ibnet") || bcols.value.contains("iboffload") {
                parameters.report(Diagnostic::note(OFFLOAD_IS_GONE));
                ("basesmsocket,basesmuma,ibnet,p2p", "basesmuma,basesmuma,iboffload,ptpcoll")
            } else {
                ("basesmsocket,basesmuma,p2p", "basesmuma,basesmuma,ptpcoll")
            };
        let subgroups = listed(parameters, &subgroups, default_subgroups, &SUBGROUPS);
        let full: Vec<_> =
            subgroups.into_iter().zip(listed(parameters, &bcols, default_bcols, &BCOLS)).collect();
        if full
            .iter()
            .any(|&(subgroup, bcol)| bcol == PTPCOLL && matches!(subgroup, Subgroup::Socket | Subgroup::Node))
        {
            let warning = "ptpcoll has no fan-in or fan-out, which a level below the top needs; n-ary trees are simulated";
            parameters.report_on("bcol_base_string", Diagnostic::warning(warning));
        }

        for bcol in BCOLS.map(|(name, _)| format!("bcol_{name}_")) {
            parameters.harmless(&bcol, &["verbose"]);
            let unmodelled = [
                "priority",
                "num_to_probe",
                "n_poll_loops",
                "min_frag_size",
                "max_frag_size",
                "scatter_kary_radix",
                "max_pipeline_depth",
            ];
            parameters.inert(&bcol, &unmodelled, "it is not modelled");
        }
        Levels { bcols: [basesmuma(parameters), ptpcoll(parameters), iboffload(parameters)], full }
    }

    /// The hierarchy of a job, or why coll/ml cannot build it.
    pub fn build(&self, kind: Kind, cluster: &Cluster) -> Result<Hierarchy<'_>, String> {
        let levels = match kind {
            Kind::Full => self.full.clone(),
            Kind::NoSocket => {
                self.full.iter().copied().filter(|&(subgroup, _)| subgroup != Subgroup::Socket).collect()
            }
            Kind::PointToPoint => vec![(Subgroup::All, PTPCOLL)],
            Kind::Offload => vec![(Subgroup::Subnet, OFFLOAD)],
        };
        let node = |rank: Rank| u64::from(cluster.seat(rank).node);
        let socket = |rank: Rank| node(rank) << u8::BITS | u64::from(cluster.seat(rank).socket);
        // Shared memory cannot join nodes, whatever it is paired with.
        let subgroupings = levels.into_iter().map(|(subgroup, bcol)| {
            let (name, key): (_, &dyn Fn(Rank) -> u64) = match subgroup {
                Subgroup::Socket => ("socket", &socket),
                _ if subgroup == Subgroup::Node || bcol == SHARED => ("node", &node),
                _ => ("network", &|_| 0),
            };
            Subgrouping { name, bcol: &self.bcols[bcol], key }
        });
        Hierarchy::new(cluster.ranks(), subgroupings).map(|built| built.on(cluster)).ok_or_else(|| {
            format!(
                "no level of `{kind}` joins all ranks: see sbgp_base_subgroups_string and bcol_base_string"
            )
        })
    }
}
