//! Where every rank of a job ended up, and what looks wrong with that.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Seat;
use super::devices::list;
use crate::machine::Node;
use crate::{Buffers, Cluster, Diagnostic, Rank};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RankPlace<'c> {
    pub rank: Rank,
    /// Counted within the job.
    pub node: u32,
    pub host: Option<&'c str>,
    /// The switch of the rank's NIC.
    pub leaf: u32,
    pub local_rank: u32,
    pub first_core: u32,
    pub last_core: u32,
    pub numa: u8,
    pub socket: u8,
    /// The physical index, as all GPU numbers here.
    pub gpu: Option<u8>,
    pub visible_gpus: &'c [u8],
    pub allowed_gpus: &'c [u8],
    pub nic: u8,
    /// What lies between the rank's buffers and its NIC.
    pub path: &'static str,
}

/// A job's binding, rank by rank.
pub struct Overview<'c> {
    cluster: &'c Cluster,
    hosts: Vec<String>,
}

/// By [`Node::separation`].
const PATHS: [&str; 4] = ["same PCIe switch", "same NUMA domain", "same socket", "across the socket link"];
const ACROSS_SOCKETS: u32 = 3;

impl<'c> Overview<'c> {
    pub fn new(cluster: &'c Cluster) -> Overview<'c> {
        Overview { cluster, hosts: cluster.machine().host_names() }
    }

    pub fn ranks(&self) -> impl ExactSizeIterator<Item = RankPlace<'_>> {
        let (cluster, seating) = (self.cluster, self.cluster.seating());
        (0..cluster.ranks()).map(move |rank| {
            let (seat, local_rank) = (cluster.seat(rank), cluster.placement().local_rank(rank));
            let (port, choice) =
                (cluster.port(seat.node, seat.nic.into()), seating.choices.get(local_rank as usize));
            RankPlace {
                rank,
                node: seat.node,
                host: self.hosts.get(port.node as usize).map(String::as_str),
                leaf: cluster.router().leaf(port),
                local_rank,
                first_core: seat.core.into(),
                last_core: u32::from(seat.core) + seating.cores_per_rank - 1,
                numa: seat.numa,
                socket: seat.socket,
                gpu: seat.gpu,
                visible_gpus: choice.map_or(&[], |choice| &choice.visible),
                allowed_gpus: choice.map_or(&[], |choice| &choice.allowed),
                nic: seat.nic,
                path: PATHS[self.nic_distance(seat) as usize],
            }
        })
    }

    /// The cluster's own warnings, and what else may cost time on its fullest node.
    pub fn findings(&self) -> Vec<Diagnostic> {
        let (machine, seats) = (self.cluster.machine(), &self.cluster.seating().seats);
        let mut findings = self.cluster.warnings().to_vec();
        let mut call_out = |what: &str, applies: &dyn Fn(Seat) -> bool, help: &str| {
            let ranks: Vec<usize> = (0..seats.len()).filter(|&local| applies(seats[local])).collect();
            if !ranks.is_empty() {
                let message =
                    format!("the {what} is across the socket link for {}", several("local rank", &ranks));
                findings.push(Diagnostic::warning(message).help(help));
            }
        };
        let help = "all traffic to other nodes from there shares that link";
        call_out("NIC", &|seat| self.nic_distance(seat) == ACROSS_SOCKETS, help);
        let far_gpu = |seat: Seat| {
            machine.node.separation(seat.memory(), seat.data(&machine.node, self.cluster.buffers()))
                == ACROSS_SOCKETS
        };
        call_out("GPU", &far_gpu, "--gpu-bind closest gives each rank a GPU near its cores");
        let rails = if self.cluster.buffers() == Buffers::Host { machine.mpi.rails.unwrap_or(1) } else { 1 };
        findings.extend(idle_nics(&machine.node, seats, rails as usize));
        findings
    }

    fn nic_distance(&self, seat: Seat) -> u32 {
        let node = &self.cluster.machine().node;
        node.separation(seat.data(node, self.cluster.buffers()), node.nics[usize::from(seat.nic)])
    }
}

/// `NIC 1` or `NICs 1, 4-7`, from ascending numbers.
fn several(noun: &str, numbers: &[usize]) -> String {
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        _ => list(run, ", "),
    });
    format!("{noun}{} {}", if numbers.len() == 1 { "" } else { "s" }, list(runs, ", "))
}

pub(super) fn shared_gpus(seats: &[Seat]) -> impl Iterator<Item = Diagnostic> + use<> {
    let mut users = BTreeMap::<u8, Vec<usize>>::new();
    for (local, seat) in seats.iter().enumerate() {
        users.entry(seat.gpu.unwrap_or(0)).or_default().push(local);
    }
    users
        .into_iter()
        .filter(|(_, ranks)| ranks.len() > 1)
        .map(|(gpu, ranks)| Diagnostic::warning(format!("{} share GPU {gpu}", several("local rank", &ranks))))
}

/// A rank also keeps busy the NICs that it stripes its messages over.
fn idle_nics(node: &Node, seats: &[Seat], rails: usize) -> Option<Diagnostic> {
    let is_idle = |nic: &usize| seats.iter().all(|seat| usize::from(seat.nic) / rails != nic / rails);
    let idle: Vec<usize> = (0..node.nics.len()).filter(is_idle).collect();
    let (count, verb) = (node.nics.len(), if idle.len() == 1 { "is" } else { "are" });
    (!idle.is_empty()).then(|| {
        Diagnostic::warning(format!(
            "{} of {count} {verb} idle: the nearest of no rank",
            several("NIC", &idle)
        ))
    })
}
