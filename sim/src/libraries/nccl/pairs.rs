//! NCCL's schedule for a group of sends and receives, which is how alltoall, gather and scatter run.
//!
//! In each round a rank sends to one peer and receives from another. A message is cut into parts, which
//! take neighbouring channels, and a channel works through its rounds in batches.

use std::ops::Range;

use collsim_models::{GpuProtocol, Rank};

use super::hardware::Wire;
use super::layout::{Kind, Layout};
use super::schedule::{most_channels, slot_bytes};
use crate::Collective;
use crate::algorithms::gpu::pairs::{self, Part};
use crate::algorithms::gpu::{Kernel, Stream, Tuning};
use crate::comm::{Buf, Call, Comm, Task};
use crate::rules::nccl::{Number, PathClass, Variables};

/// Rounds that a channel runs at once.
const BATCH: u32 = 8;

pub struct Pairing {
    /// Ranks form groups of this many, which send to one other group at a time.
    group: u32,
    /// How far ahead that group is in each turn, and for each such distance its turn.
    distances: Vec<u32>,
    turns: Vec<u32>,
    pub channels: u32,
    /// The parts of a message: as many as it gets readily, and the most that it can get.
    pub parts: [u32; 2],
    chunk: u64,
    spans_nodes: bool,
}

impl Pairing {
    pub fn new(variables: &Variables, layout: &Layout, communicator_channels: u32) -> Pairing {
        let (ranks, spans_nodes) = (layout.ranks.len() as u32, layout.nodes() > 1);
        let common = layout.team_sizes().map(|size| 1 << size.trailing_zeros()).fold(BATCH, u32::min);
        let group = if spans_nodes { common } else { ranks };
        let (groups, span) = (ranks / group, u64::from((ranks / group).next_power_of_two()));
        // Triangular numbers visit every distance once, and spread the load better than counting does.
        let distances: Vec<u32> =
            (0..span).map(|turn| (turn * (turn + 1) / 2 % span) as u32).filter(|&it| it < groups).collect();
        let mut turns = vec![0; groups as usize];
        distances.iter().zip(0..).for_each(|(&distance, turn)| turns[distance as usize] = turn);

        let wanted = u64::from(communicator_channels)
            .min(variables.number(Number::MaxP2pNchannels).unwrap_or(u64::MAX));
        let wanted = wanted.max(variables.number(Number::MinP2pNchannels).unwrap_or(1));
        let channels = wanted.next_power_of_two().min(most_channels(variables)) as u32;
        let most_parts = channels_per_peer(variables, layout, channels);
        let ready_parts = most_parts.min(1 << (channels / ranks).max(1).ilog2());

        let hardware = &layout.shapes[0].hardware;
        let is_grace_blackwell =
            hardware.capability() >= 100 && hardware.node.cpu == collsim_models::machine::Cpu::Arm;
        let chunk = match layout.summary(Kind::Ring).intra_class {
            _ if spans_nodes => {
                variables.number(Number::P2pNetChunksize).unwrap_or(128 << 10)
                    << u32::from(is_grace_blackwell)
            }
            class if class <= PathClass::Nvb => {
                variables.number(Number::P2pNvlChunksize).unwrap_or(512 << 10)
            }
            _ => variables.number(Number::P2pPciChunksize).unwrap_or(128 << 10),
        };
        let chunk = chunk.min(slot_bytes(variables, GpuProtocol::Simple));
        Pairing { group, distances, turns, channels, parts: [ready_parts, most_parts], chunk, spans_nodes }
    }

    /// The positions that a round sends to and receives from.
    fn peers(&self, position: u32, round: u32) -> [u32; 2] {
        let (size, groups) = (self.group, self.turns.len() as u32);
        let (distance, step) = (self.distances[(round / size) as usize], round % size);
        let moved = |distance: u32, step: u32| {
            (position / size + distance) % groups * size + (position + step) % size
        };
        [moved(distance, step), moved(groups - distance, size - step)]
    }

    fn round_between(&self, from: u32, to: u32) -> u32 {
        let (size, groups) = (self.group, self.turns.len() as u32);
        self.turns[((to / size + groups - from / size) % groups) as usize] * size
            + (to % size + size - from % size) % size
    }

    /// Which part of a round's messages a channel would take.
    fn part_on(&self, channel: u32, round: u32) -> u32 {
        let turn = if self.spans_nodes { round / self.group } else { round };
        let first = turn.reverse_bits().checked_shr(32 - self.channels.ilog2()).unwrap_or(0);
        (channel + self.channels - first) % self.channels
    }

    fn parts_of(&self, bytes: u64) -> u64 {
        let (least, most) =
            if self.spans_nodes { (self.chunk / 2, self.chunk) } else { (self.chunk / 8, self.chunk * 32) };
        let mut parts = bytes.div_ceil(least).min(self.parts[0].into());
        while bytes > parts * most && 2 * parts <= self.parts[1].into() {
            parts *= 2;
        }
        parts
    }
}

/// The fewest that any two ranks need to fill the link between them.
fn channels_per_peer(variables: &Variables, layout: &Layout, channels: u32) -> u32 {
    let (ranks, is_recent) = (layout.ranks.len() as u32, variables.version.since(28, 0));
    let (asked, mut fewest) = (variables.number(Number::NchannelsPerNetPeer), channels);
    for hardware in layout.shapes.iter().map(|shape| &shape.hardware) {
        let gpus = hardware.gpus.len();
        for (from, to) in (0..gpus.min(128)).flat_map(|from| (0..from).map(move |to| (from, to))) {
            let route = hardware.between(from, to);
            let links = if route.class == PathClass::Nvl {
                (hardware.speed(&route) / hardware.nvlink_speed()).round()
            } else {
                1.0
            };
            fewest = fewest.min(2 * links as u32);
        }
        for (gpu, nics) in hardware.near_nics.iter().enumerate().filter(|(_, nics)| !nics.is_empty()) {
            let each = hardware.capacity(Wire::Nic(hardware.nics[nics[0]], true));
            let count =
                (hardware.capacity(Wire::Gpu(hardware.gpus[gpu], true)) / each).ceil().min(nics.len() as f64);
            let by_speed = if is_recent {
                (count * each / 14.0).ceil() as u32
            } else {
                1 + u32::from(ranks <= 2 * channels)
            };
            fewest = fewest.min(asked.map_or(by_speed.max(count as u32), |asked| asked as u32));
        }
    }
    let mut parts = fewest.next_power_of_two();
    while is_recent
        && layout.nodes() > 1
        && asked.is_none()
        && parts > 1
        && parts * ranks.div_ceil(BATCH) > channels
    {
        parts /= 2;
    }
    parts
}

/// One rank's sends and receives in one kernel.
pub struct Group<'a> {
    pub variables: &'a Variables,
    pub layout: &'a Layout<'a>,
    pub pairing: &'a Pairing,
    pub comm: Comm<'a>,
    pub call: Call<'a>,
    /// The only ranks that this one sends to and receives from, unless it talks to all.
    pub only: Option<[Option<Rank>; 2]>,
}

const SEND: usize = 0;
const RECEIVE: usize = 1;

impl Group<'_> {
    /// What goes to `peer`, or comes from it.
    fn data(&self, side: usize, peer: Rank) -> Buf {
        use Collective::*;
        let (call, comm) = (&self.call, &self.comm);
        let is_root = comm.rank() == call.root;
        match (call.collective, side) {
            _ if self.only.is_some_and(|only| only[side] != Some(peer)) => Buf::EMPTY,
            (Gather | Gatherv, SEND) if peer != call.root => Buf::EMPTY,
            (Scatter | Scatterv, RECEIVE) if peer != call.root => Buf::EMPTY,
            (Gather | Gatherv | Scatter | Scatterv, _) if call.in_place() && is_root && peer == call.root => {
                Buf::EMPTY
            }
            (Gather | Gatherv | Allgatherv | Sendrecv | Pingpong, SEND) => call.send,
            (Scatter | Scatterv | Sendrecv | Pingpong, _) if side == RECEIVE => call.recv,
            (_, SEND) => call.send_blocks(comm).block(peer),
            _ => call.recv_blocks(comm).block(peer),
        }
    }

    /// The elements of `data` that a channel moves, counted within the kernel's buffer.
    fn elements(&self, side: usize, data: Buf, part: u32) -> Option<Range<u64>> {
        let (parts, element) = (self.pairing.parts_of(data.bytes()), u64::from(data.element));
        let length = data.count.div_ceil(parts.max(1));
        let start = Some(u64::from(part) * length).filter(|&start| start < data.count)?;
        let before = (data.offset - [self.call.send, self.call.recv][side].offset) / element;
        Some(before + start..before + (start + length).min(data.count))
    }

    fn part(&self, side: usize, channel: u32, round: u32) -> Option<Part> {
        let (pairing, layout, rank) = (self.pairing, self.layout, self.comm.rank());
        let part = Some(pairing.part_on(channel, round)).filter(|&part| part < pairing.parts[1])?;
        let peer = layout.ranks[pairing.peers(layout.position(rank), round)[side] as usize];
        let data = self.data(side, peer);
        let elements = self.elements(side, data, part)?;
        let link = layout.direct_link(rank, peer, channel, [Stream::Forward, Stream::Back][side]);

        let (bytes, is_remote) = (data.bytes(), link.is_remote());
        let has_ll =
            peer != rank && (!is_remote || self.variables.is_on(Number::AllocP2pNetLlBuffers, false));
        let threshold = self.variables.number(Number::P2pLlThreshold).unwrap_or(16 << 10);
        let (protocol, slot) = match has_ll && bytes <= pairing.parts_of(bytes) * threshold {
            true => (GpuProtocol::Ll, slot_bytes(self.variables, GpuProtocol::Ll)),
            false => (GpuProtocol::Simple, pairing.chunk),
        };
        let chunk = match is_remote {
            true if bytes < slot && protocol == GpuProtocol::Simple => slot / 4,
            true if bytes < 8 * slot => slot / 2,
            _ => slot,
        };
        Some(Part {
            channel,
            link,
            elements,
            tuning: Tuning::new(protocol, chunk.div_ceil(data.element.into())),
        })
    }

    /// The rounds in which this rank may have something to do, in order.
    fn rounds(&self) -> impl Iterator<Item = u32> {
        let (position, mut few) = (|rank| self.layout.position(rank), [None; 2]);
        if let Some([to, from]) = self.only {
            let own = position(self.comm.rank());
            few = [to.map(|to| (own, position(to))), from.map(|from| (position(from), own))]
                .map(|pair| pair.map(|(from, to)| self.pairing.round_between(from, to)));
            few.sort_unstable();
            few[1] = few[1].filter(|_| few[0] != few[1]);
        }
        few.into_iter().flatten().chain(0..if self.only.is_some() { 0 } else { self.comm.size() })
    }

    pub async fn run(&self) {
        let kernel = &Kernel::new(self.comm, self.call.send, self.call.recv);
        let is_used = |&channel: &u32| {
            self.rounds().any(|round| self.pairing.part_on(channel, round) < self.pairing.parts[1])
        };
        let channels = (0..self.pairing.channels).filter(is_used);
        self.comm.in_parallel(channels.map(|channel| Box::pin(self.channel(kernel, channel)) as Task)).await;
    }

    async fn channel(&self, kernel: &Kernel<'_>, channel: u32) {
        let parts = self.rounds().map(|round| [SEND, RECEIVE].map(|side| self.part(side, channel, round)));
        let mut rounds = parts.filter(|parts| parts.iter().any(Option::is_some)).peekable();
        while rounds.peek().is_some() {
            let batch: Vec<_> = rounds.by_ref().take(BATCH as usize).collect();
            // Each round gets an equal share of the threads, which its send and its receive split.
            let (groups, mut tasks) = (batch.len() as u8, Vec::with_capacity(2 * batch.len()));
            for parts in batch {
                match parts {
                    [Some(send), Some(receive)] if send.link.peer == self.comm.rank() => {
                        tasks.push(pairs::copy(kernel, send, receive.elements, groups));
                    }
                    [send, receive] => {
                        let groups = if send.is_some() && receive.is_some() { 2 * groups } else { groups };
                        tasks.extend(send.map(|part| pairs::send(kernel, part, groups)));
                        tasks.extend(receive.map(|part| pairs::receive(kernel, part, groups)));
                    }
                }
            }
            self.comm.in_parallel(tasks).await;
        }
    }
}
