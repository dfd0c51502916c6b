//! Which cores, GPU and NIC a rank gets. The same local rank gets the same ones on every node.

mod devices;
mod gpu_bind;
mod review;
#[cfg(test)]
mod tests;

pub use devices::{Choice, Devices, Mask, VisibleDevices};
pub use gpu_bind::GpuBind;
pub use review::{Overview, RankPlace};

use crate::machine::{Attachment, Machine, Node};
use crate::{Buffers, Diagnostic, MapBy, Placement, Result};

/// How a job is tied to the machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Binding {
    pub buffers: Buffers,
    /// The default is one core, or on a node with GPUs an equal share of all, as such jobs are launched.
    pub cores_per_rank: Option<u32>,
    /// Whether the launcher also goes round the sockets when it maps by node, as that of Open MPI 4 does.
    pub balances_sockets: bool,
    pub devices: Devices,
    /// The job's nodes by name, in order. The default is the first nodes of the machine.
    pub hosts: Vec<String>,
}

/// Where a rank sits. All numbers but `node` count within the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    /// Counted within the job.
    pub node: u32,
    /// The first of the rank's cores.
    pub core: u16,
    /// The last-level cache of that core.
    pub cache: u16,
    pub numa: u8,
    pub socket: u8,
    pub nic: u8,
    pub gpu: Option<u8>,
}

impl Seat {
    fn memory(self) -> Attachment {
        Attachment { numa: self.numa.into(), switch: None }
    }

    /// Where the rank's buffers lie.
    fn data(self, node: &Node, buffers: Buffers) -> Attachment {
        match (buffers, self.gpu) {
            (Buffers::Gpu, Some(gpu)) => node.gpus[usize::from(gpu)],
            _ => self.memory(),
        }
    }
}

/// The seats of one node, by local rank.
pub(crate) struct Seating {
    pub seats: Vec<Seat>,
    pub warnings: Vec<Diagnostic>,
    cores_per_rank: u32,
    /// Empty on a node without GPUs.
    choices: Vec<Choice>,
}

impl Seating {
    pub fn new(machine: &Machine, placement: &Placement, binding: &Binding) -> Result<Seating> {
        let mut seating = Seating::on_cores(machine, placement, binding)?;
        seating.deal_gpus(machine, binding)?;
        seating.deal_nics(machine, binding.buffers);
        if binding.buffers == Buffers::Gpu {
            seating.warnings.extend(review::shared_gpus(&seating.seats));
        }
        Ok(seating)
    }

    fn on_cores(machine: &Machine, placement: &Placement, binding: &Binding) -> Result<Seating> {
        let (node, ranks) = (&machine.node, placement.most_ranks_per_node());
        let by_socket = match placement.map_by() {
            MapBy::Core => false,
            MapBy::Socket => true,
            MapBy::Node => binding.balances_sockets,
        };
        let slots = if by_socket { ranks.next_multiple_of(node.sockets) } else { ranks };
        let share = if node.gpus.is_empty() { 1 } else { (node.cores() / slots).max(1) };
        let width = binding.cores_per_rank.unwrap_or(share);
        if width == 0 || u64::from(slots) * u64::from(width) > u64::from(node.cores()) {
            let (name, cores) = (&machine.name, node.cores());
            let message = format!(
                "{ranks} ranks with {width} cores each do not fit the {cores} cores of a {name} node"
            );
            return Err(Diagnostic::error(message));
        }
        let seat = |local: u32| {
            let core = match by_socket {
                true => local % node.sockets * (node.cores() / node.sockets) + local / node.sockets * width,
                false => local * width,
            };
            let numa = core / node.cores_per_numa;
            Seat {
                node: 0,
                core: core as u16,
                cache: (core / node.cores_per_cache.unwrap_or(node.cores_per_numa)) as u16,
                numa: numa as u8,
                socket: node.socket_of(numa) as u8,
                nic: 0,
                gpu: None,
            }
        };
        let seats = (0..ranks).map(seat).collect();
        Ok(Seating { seats, warnings: Vec::new(), cores_per_rank: width, choices: Vec::new() })
    }

    /// A rank takes the allowed device at its local rank, modulo their number.
    fn deal_gpus(&mut self, machine: &Machine, binding: &Binding) -> Result<()> {
        let (node, devices) = (&machine.node, &binding.devices);
        if node.gpus.is_empty() {
            if binding.buffers == Buffers::Gpu {
                return Err(Diagnostic::error(format!("{} has no GPUs to hold the buffers", machine.name)));
            }
            if *devices != Devices::default() {
                let message = format!("{} has no GPUs, so the choice of devices has no effect", machine.name);
                self.warnings.push(Diagnostic::warning(message));
            }
            return Ok(());
        }
        let mut uses = vec![0; node.gpus.len()];
        let mut warn = |warning| {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        };
        for (local, seat) in (0..).zip(&mut self.seats) {
            let domains =
                u32::from(seat.numa)..=(u32::from(seat.core) + self.cores_per_rank - 1) / node.cores_per_numa;
            let distance = |gpu: &Attachment| {
                domains.clone().map(|numa| node.separation(Attachment { numa, switch: None }, *gpu)).min()
            };
            let distances: Vec<u32> = node.gpus.iter().filter_map(distance).collect();
            let choice = devices.choose(local, &distances, &mut uses, &mut warn)?;
            seat.gpu = Some(choice.allowed[local as usize % choice.allowed.len()]);
            self.choices.push(choice);
        }
        Ok(())
    }

    /// With GPU buffers a NIC belongs to a GPU, whichever rank uses it.
    fn deal_nics(&mut self, machine: &Machine, buffers: Buffers) {
        let node = &machine.node;
        let nics = match buffers {
            Buffers::Host if machine.mpi.first_nic => {
                self.seats.iter().flat_map(|seat| nearest_nics(node, &[seat.memory()])).collect()
            }
            Buffers::Gpu => nearest_nics(node, &node.gpus),
            Buffers::Host => {
                nearest_nics(node, &self.seats.iter().map(|seat| seat.memory()).collect::<Vec<_>>())
            }
        };
        for (local, seat) in self.seats.iter_mut().enumerate() {
            seat.nic = nics[seat.gpu.filter(|_| buffers == Buffers::Gpu).map_or(local, usize::from)];
        }
    }
}

/// Gives each place the least used of its nearest NICs. Places with a NIC close by choose first.
fn nearest_nics(node: &Node, places: &[Attachment]) -> Vec<u8> {
    let mut order: Vec<usize> = (0..places.len()).collect();
    order.sort_by_cached_key(|&place| node.nics.iter().map(|&nic| node.separation(places[place], nic)).min());
    let (mut chosen, mut uses) = (vec![0; places.len()], vec![0; node.nics.len()]);
    for place in order {
        let rating = |&nic: &usize| (node.separation(places[place], node.nics[nic]), uses[nic]);
        let nic = (0..node.nics.len()).min_by_key(rating).unwrap_or(0);
        uses[nic] += 1;
        chosen[place] = nic as u8;
    }
    chosen
}
