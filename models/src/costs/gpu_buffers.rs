//! Costs of MPI on buffers that lie on GPUs.
//!
//! An eager message is copied through the host. A larger one goes from GPU to GPU: by a copy engine
//! within a node, and between nodes with GPUDirect RDMA or else staged in host memory.

use super::gpu::UNTIL_DRAINED;
use super::host::{HostCosts, Manner, Way, memory_of};
use super::resources::Direction;
use super::{Costs, Hop, LocalWork, Overhead, Path, PathKey, Terms, Transfer};
use crate::machine::Machine;
use crate::{Rank, Rate, Time};

/// In the order of their terms, which is also that of [`Way`].
const WAYS: [Way; 4] = [Way::NodeEager, Way::NodeRendezvous, Way::NetworkEager, Way::NetworkRendezvous];
const STAGING_TERMS: u16 = WAYS.len() as u16;

pub(super) fn terms(machine: &Machine, host: &HostCosts) -> impl Iterator<Item = Terms> {
    let gpu = &machine.node.gpu;
    let eager_copy = gpu.eager_copy_latency.unwrap_or(gpu.copy_latency);
    let with_copies = |way| {
        let (sender, receiver) = match way {
            Way::NodeRendezvous => (Time::ZERO, gpu.copy_latency),
            Way::NetworkRendezvous if gpu.network.direct => (Time::ZERO, Time::ZERO),
            Way::NetworkRendezvous => (gpu.copy_latency, gpu.copy_latency),
            _ => (eager_copy, eager_copy),
        };
        let mut terms = Terms { copier_ps_per_byte: 0.0, ..host.terms(machine, Manner::plain(way)) };
        terms.send.fixed += sender;
        terms.receive.fixed += receiver;
        terms
    };
    WAYS.map(with_copies).into_iter().chain([Terms { delivery: UNTIL_DRAINED, ..Terms::default() }])
}

impl Costs {
    /// What is too large to copy through the host waits for the receiver.
    fn gpu_buffer_way(&self, transfer: &Transfer, same_node: bool) -> Way {
        match self.host.way(transfer, same_node) {
            Way::NetworkZeroCopy => Way::NetworkRendezvous,
            way => way,
        }
    }

    pub(super) fn gpu_buffer_key(&self, transfer: &Transfer) -> PathKey {
        let (from, to) = (self.cluster.seat(transfer.from), self.cluster.seat(transfer.to));
        let way = self.gpu_buffer_way(transfer, from.node == to.node);
        let [source, target] = [transfer.from, transfer.to].map(|rank| self.device(rank).gpu);
        let details = [source, target, from.nic, to.nic, from.numa, to.numa];
        PathKey::new(self.gpu_buffer_terms + way as u16, [from.node, to.node], details)
    }

    pub(super) fn gpu_buffer_path(&self, transfer: &Transfer, hops: &mut Vec<Hop>) -> Path {
        let (machine, gpu) = (self.cluster.machine(), &self.layout().gpu);
        let (from, to) = (self.device(transfer.from), self.device(transfer.to));
        let way = self.gpu_buffer_way(transfer, from.node == to.node);
        let between_gpus = |latency| Path { latency, ..Path::default() };
        let path = match way {
            Way::NodeEager | Way::NetworkEager => {
                let [from, to] = [transfer.from, transfer.to].map(|rank| self.cluster.seat(rank));
                self.path_between(from, to, Manner::plain(way), hops)
            }
            _ if from == to => Path { ps_per_byte: self.copy_on_gpu().ps_per_byte, ..Path::default() },
            _ if self.has_nvlink_route(from, to) => {
                self.load_nvlinks(from, to, hops);
                between_gpus(gpu.nvlink.latency)
            }
            Way::NodeRendezvous => {
                self.load_pcie(from, to, false, hops);
                between_gpus(
                    self.pcie_latency(self.layout().separation(self.place_of(from), self.place_of(to))),
                )
            }
            _ => {
                let nics = [transfer.from, transfer.to].map(|rank| self.cluster.seat(rank).nic);
                let rails = machine.mpi.rails.unwrap_or(1);
                let path = self.gpu_network_path([from, to], nics, !gpu.network.direct, rails, hops);
                Path { ps_per_byte: machine.mpi.network.rate.ps_per_byte(), ..path }
            }
        };
        Path { terms: self.gpu_buffer_terms + way as u16, ..path }
    }

    pub(super) fn copy_on_gpu(&self) -> Overhead {
        let gpu = &self.layout().gpu;
        let ps_per_byte = gpu.memory.ps_per_byte() * LocalWork::Copy.memory_streams();
        Overhead { fixed: gpu.copy_latency, ps_per_byte }
    }

    pub(super) fn staging_work(&self, rank: Rank) -> (Overhead, Option<PathKey>) {
        let (device, numa) = (self.device(rank), self.cluster.seat(rank).numa);
        let key = PathKey::new(
            self.gpu_buffer_terms + STAGING_TERMS,
            [device.node; 2],
            [device.gpu, numa, 0, 0, 0, 0],
        );
        (Overhead { fixed: self.layout().gpu.copy_latency, ps_per_byte: 0.0 }, Some(key))
    }

    /// The direction of a copy is not known. All ranks stage the same way at a time, so one will do.
    /// Host buffers are pageable, which makes the driver copy them once more.
    pub(super) fn staging_path(&self, rank: Rank, hops: &mut Vec<Hop>) -> Path {
        self.load_staging(
            self.device(rank),
            memory_of(self.cluster.seat(rank)),
            Direction::Out,
            Rate::UNLIMITED,
            hops,
        );
        let ps_per_byte = self.layout().core.copy_rate.ps_per_byte();
        Path { terms: self.gpu_buffer_terms + STAGING_TERMS, ps_per_byte, ..Path::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Binding, Buffers, Bytes, Cluster, MapBy, Placement, Transport};

    /// GB/s that a large message reaches alone on two nodes of two GPUs.
    fn rate(gpu: &str, to: Rank, via: Transport) -> f64 {
        let node = r#"cores_per_numa: 2, gpus: [(), ()], memory: "30 GB/s", pcie: (rate: "25 GB/s"), nic: (rate: "20 GB/s")"#;
        let machine = Machine::from_ron(&format!("(node: ({node}, gpu: ({gpu})))")).unwrap();
        let binding = Binding { buffers: Buffers::Gpu, ..Binding::default() };
        let cluster =
            Cluster::new(machine.into(), Placement::even(2, 2, MapBy::Core).unwrap(), &binding).unwrap();
        let (costs, mut hops) = (Costs::new(cluster.into(), Bytes(1 << 30)).unwrap(), Vec::new());
        let path = costs.path(&Transfer { from: 0, to, bytes: 1 << 20, synchronous: false, via }, &mut hops);
        (1000.0 / hops.iter().map(|hop| hop.ps_per_byte).fold(path.ps_per_byte, f64::max)).round()
    }

    #[test]
    fn a_message_takes_the_best_way_between_two_gpus() {
        let nvlink = r#"nvlink: (wiring: Mesh, links: 4, rate: "20 GB/s")"#;
        assert_eq!(rate(nvlink, 1, Transport::Mpi), 80.0);
        assert_eq!(rate(r#"through_host: "9 GB/s""#, 1, Transport::Mpi), 9.0);
        assert_eq!(rate(nvlink, 2, Transport::Mpi), 20.0);
        // Host memory is written and read: by a staged message, and by a copy between two ranks.
        assert_eq!(rate("network: (direct: false)", 2, Transport::Mpi), 15.0);
        assert_eq!(rate(nvlink, 1, Transport::MpiOnHost), 15.0);
    }
}
