//! Whether the script of one rank or thread block mirrors that of another.

use collsim_models::{Carrier, Store, Transport};

use super::Image;
use crate::comm::{Processor, outermost_lane};
use crate::engine::script::{Action, Script, Step};

/// Strands count as alike if their bytes differ by less, as they do when a buffer does not divide evenly. One
/// channel that is 1% short already takes the others out of step, which has changed times by 3%.
const BYTES_TOLERANCE: f64 = 0.0005;

impl Script {
    /// Whether it has many messages under way, so that it does not feel the latency of each.
    pub fn is_pipelined(&self) -> bool {
        const MESSAGES_PER_WAIT: usize = 16;
        let count = |counts: fn(Action) -> bool| self.steps.iter().filter(|step| counts(step.action)).count();
        let sends = count(|action| matches!(action, Action::Send { .. }));
        sends == count(|action| matches!(action, Action::Send { via: Transport::GpuMessage { .. }, .. }))
            || sends
                >= MESSAGES_PER_WAIT * count(|action| matches!(action, Action::Wait { for_all: true, .. }))
    }

    /// Whether `copy` does the same to the images of this rank's peers.
    pub fn is_mirrored_by(&self, copy: &Script, image: Image) -> bool {
        let turned = |via| (image.devices.is_none() || can_turn(via)).then(|| image.transport(via));
        let moved = |action| {
            Some(match action {
                Action::Send { to, mode, via } => {
                    Action::Send { to: image.rank(to), mode, via: turned(via)? }
                }
                Action::Receive { from } => Action::Receive { from: image.rank(from) },
                Action::Copy(via) => Action::Copy(turned(via)?),
                Action::Reduce(via) => Action::Reduce(turned(via)?),
                other => other,
            })
        };
        let mirrors = |a: &Step, b: &Step| image.tag(a.tag) == b.tag && moved(a.action) == Some(b.action);
        let [originals, copies] = [self.parts(image), copy.parts(Image { by: 0, ..image })];
        self.is_whole()
            && (self.steps.len(), self.record.hazards.len()) == (copy.steps.len(), copy.record.hazards.len())
            && originals.iter().zip(copies).all(|(original, copy)| alike(original, copy, mirrors))
    }

    /// All steps or, if lanes turn, the thread blocks in the order of their lanes in the image.
    fn parts(&self, image: Image) -> Vec<&[Step]> {
        let Some(mut kernels) = (image.symmetry.lanes > 0).then(|| self.kernels()).flatten() else {
            return vec![&self.steps];
        };
        let lane = |block: &&[Step]| block.iter().find_map(|step| outermost_lane(image.tag(step.tag)));
        kernels.iter_mut().for_each(|blocks| blocks.sort_by_cached_key(lane));
        kernels.concat()
    }

    /// The most sets that differ only in their tags into which the thread blocks of every kernel divide. Over
    /// the network blocks are never twins: they take turns at the proxy, and fall out of step.
    pub fn twins(&self) -> u32 {
        let is_remote = |step: &Step| match step.action {
            Action::Send { via: Transport::GpuMessage { carrier, .. }, .. } => {
                !matches!(carrier, Carrier::NvLink | Carrier::Pcie | Carrier::Multicast)
            }
            _ => false,
        };
        let is_eligible = self.is_whole() && !self.steps.iter().any(is_remote);
        let kernels = is_eligible.then(|| self.kernels()).flatten().unwrap_or_default();
        let most = kernels.first().map_or(1, Vec::len);
        (2..=most).rev().find(|&sets| kernels.iter().all(|blocks| repeats(blocks, sets))).unwrap_or(1) as u32
    }

    /// The steps of each thread block of each kernel. `None` if the rank uses any link outside of them.
    fn kernels(&self) -> Option<Vec<Vec<&[Step]>>> {
        let (mut kernels, mut rest) = (Vec::new(), &self.steps[..]);
        while let Some(step) = rest.first() {
            match step.action {
                Action::Fork(Processor::Own) => {
                    let blocks = rest.iter().take_while(|next| next.action == step.action).count();
                    rest = &rest[blocks..];
                    kernels.push((0..blocks).map(|_| take_strand(&mut rest)).collect::<Option<_>>()?);
                }
                Action::Compute(_) | Action::Allocate | Action::Copy(Transport::Fused) => rest = &rest[1..],
                _ => return None,
            }
        }
        Some(kernels)
    }
}

fn repeats(blocks: &[&[Step]], sets: usize) -> bool {
    let mut with_first = blocks.iter().zip(blocks[..blocks.len() / sets].iter().cycle());
    blocks.len().is_multiple_of(sets)
        && with_first.all(|(block, first)| alike(block, first, |a, b| a.action == b.action))
}

/// The steps up to the end of the strand that `steps` starts with.
fn take_strand<'s>(steps: &mut &'s [Step]) -> Option<&'s [Step]> {
    let mut open = 1;
    let end = steps.iter().position(|step| {
        open += i32::from(matches!(step.action, Action::Fork(_))) - i32::from(step.action == Action::Join);
        open == 0
    })?;
    steps.split_off(..=end)
}

/// Paths over PCIe and through host memory depend on where in its node a rank sits, not only on its GPU.
fn can_turn(via: Transport) -> bool {
    match via {
        Transport::GpuThreads { store, .. } => !matches!(store, Store::Pcie { .. }),
        Transport::GpuMessage { carrier, .. } => carrier != Carrier::Pcie,
        other => other == Transport::Fused,
    }
}

/// Whether the steps match, and their bytes nearly.
fn alike(original: &[Step], copy: &[Step], matches: impl Fn(&Step, &Step) -> bool) -> bool {
    let (mut total, mut difference) = (0.0, 0.0);
    let all_match = original.iter().zip(copy).all(|(a, b)| {
        // Scratch memory takes no link, and would hide a difference in the bytes that do.
        total += if a.action == Action::Allocate { 0.0 } else { a.bytes as f64 };
        difference += a.bytes.abs_diff(b.bytes) as f64;
        matches(a, b)
    });
    all_match && original.len() == copy.len() && difference <= BYTES_TOLERANCE * total
}
