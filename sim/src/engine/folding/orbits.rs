//! The links of a folded run.
//!
//! A flow stands for all its images. At each hop these cross a set of links, an orbit. If they spread evenly
//! over it, and no two orbits overlap, all links of an orbit carry the same. The lowest then stands for the
//! rest, and the flow loads it `images / links` times over. The rates are those of the whole run.
//!
//! Few fabrics are that even. In lockstep, a flow loads every link of the fabric that any of its images crosses, and
//! has their mean latency. That is close for ranks with many messages under way, which the fullest link holds back.

use collsim_models::costs::{Hop, Path, add_hop};
use collsim_models::{Cluster, Rank, Time};

use super::Image;
use crate::comm::{Envelope, Fold};

/// By link or gate, the lowest of its orbit and the orbit's size. Both are zero until it is seen.
#[derive(Default)]
struct Partition(Vec<(u32, u32)>);

impl Partition {
    /// The orbit that the images of one hop form. `None` if they spread unevenly or overlap another.
    fn orbit(&mut self, images: &mut [u32]) -> Option<(u32, u32)> {
        images.sort_unstable();
        let (lowest, repeats) = (images[0], images.partition_point(|&link| link == images[0]));
        let orbit = (lowest, (images.len() / repeats) as u32);
        self.0.resize(self.0.len().max(images[images.len() - 1] as usize + 1), (0, 0));
        let before = if self.0[lowest as usize] == (0, 0) { (0, 0) } else { orbit };
        let fits = images.chunk_by(|a, b| a == b).all(|same| {
            same.len() == repeats && std::mem::replace(&mut self.0[same[0] as usize], orbit) == before
        });
        fits.then_some(orbit)
    }
}

pub struct Orbits {
    fold: Fold,
    links: Partition,
    gates: Partition,
    /// A route had images that differ, so the run is void.
    pub is_broken: bool,
}

impl Orbits {
    pub fn new(fold: Fold) -> Orbits {
        Orbits { fold, links: Partition::default(), gates: Partition::default(), is_broken: false }
    }

    /// The image of a message that goes to a representative.
    #[inline(never)]
    pub fn envelope(&self, Envelope { source, destination, tag }: Envelope) -> Envelope {
        let symmetry = self.fold.symmetry;
        let back = symmetry.inverse(symmetry.position(destination));
        let (source, tag) = (symmetry.moved(source, back), symmetry.turned(tag, back));
        Envelope { source, destination: symmetry.representative(destination), tag }
    }

    /// The representative that sent the message with this image.
    pub fn sender(&self, image: Envelope) -> Rank {
        self.fold.symmetry.representative(image.source)
    }

    /// The path that stands for all images of one, whose hops it leaves in the empty `hops`.
    pub fn lay(
        &mut self,
        cluster: &Cluster,
        path_of: impl Fn(Image, &mut Vec<Hop>) -> Path,
        hops: &mut Vec<Hop>,
    ) -> Path {
        let path = path_of(Image::SAME, hops);
        let folded = self.fold_path(cluster, path_of, path, hops);
        self.is_broken |= folded.is_none();
        folded.unwrap_or(path)
    }

    fn fold_path(
        &mut self,
        cluster: &Cluster,
        path_of: impl Fn(Image, &mut Vec<Hop>) -> Path,
        path: Path,
        hops: &mut Vec<Hop>,
    ) -> Option<Path> {
        let (symmetry, order) = (self.fold.symmetry, self.fold.symmetry.order as usize);
        let is_uneven = |hop: &mut Hop| self.fold.in_lockstep && hop.link < cluster.router().links();
        hops.retain_mut(|hop| !is_uneven(hop));
        // The images of each hop lie together.
        let (mut links, mut gates, mut other) = (vec![0; order * hops.len()], Vec::new(), Vec::new());
        let (mut uneven, mut latencies) = (Vec::new(), Time::ZERO);
        for by in 0..symmetry.order {
            other.clear();
            let image = path_of(Image::new(cluster, symmetry, by), &mut other);
            uneven.extend(other.extract_if(.., is_uneven));
            latencies += image.latency;
            let latency = if self.fold.in_lockstep { path.latency } else { image.latency };
            let costs = |hop: &Hop| hop.ps_per_byte;
            if path != (Path { gate: path.gate, latency, ..image })
                || !hops.iter().map(costs).eq(other.iter().map(costs))
            {
                return None;
            }
            gates.extend(image.gate);
            links
                .iter_mut()
                .skip(by as usize)
                .step_by(order)
                .zip(&other)
                .for_each(|(link, hop)| *link = hop.link);
        }
        // Messages that share a gate take turns, so they are no images of each other.
        let images = self.fold.copies();
        let gate = match path.gate {
            Some(_) => Some(self.gates.orbit(&mut gates).filter(|&(_, size)| size == images)?.0),
            None => None,
        };
        other.clear();
        for (hop, crossed) in hops.iter().zip(links.chunks_mut(order)) {
            let (link, size) = self.links.orbit(crossed)?;
            let ps_per_byte = hop.ps_per_byte * f64::from(images / size);
            add_hop(Hop { link, ps_per_byte }, &mut other);
        }
        uneven.sort_by_key(|hop| hop.link);
        other.extend(uneven.chunk_by(|a, b| a.link == b.link).map(|same| Hop {
            link: same[0].link,
            ps_per_byte: same.iter().map(|hop| hop.ps_per_byte).sum::<f64>() * f64::from(self.fold.twins),
        }));
        *hops = other;
        Some(Path { gate, latency: latencies / order as u64, ..path })
    }
}
