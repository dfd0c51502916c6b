//! The parameters of HAN's pipelines, and of libnbc and adapt beneath them.

use collsim_sim::Collective::{self, *};
use collsim_sim::Operation;

use super::ompi::OpenMpi;
use super::{Group, Values, assign};

const HAN_SEGMENTS: [u32; 3] = [256 << 10, 1 << 20, 4 << 20];
const ADAPT_SEGMENTS: [u32; 2] = [64 << 10, 256 << 10];
const SHORT_ADAPT_SEGMENT: u32 = 8 << 10;
/// Binomial, binary, pipeline and four chains.
const ADAPT_TREES: [u32; 4] = [1, 3, ADAPT_PIPELINE, ADAPT_CHAINS];
const ADAPT_PIPELINE: u32 = 4;
const ADAPT_CHAINS: u32 = 5;

/// The calls between nodes of one of HAN's pipelines.
fn steps_of(collective: &Collective) -> &[Collective] {
    if *collective == Allreduce { &[Reduce, Bcast] } else { std::slice::from_ref(collective) }
}

/// Whether HAN's pipeline passes each segment from node to node in a row.
pub fn chains_the_nodes(parameters: &Values, collective: Collective) -> bool {
    let value = |name: String| parameters.get(&name)?.parse::<u32>().ok();
    let is_chain =
        |step| matches!(value(format!("coll_adapt_{step}_algorithm")), Some(ADAPT_PIPELINE | ADAPT_CHAINS));
    value(format!("coll_han_{collective}_up_module")) == Some(1) && steps_of(&collective).iter().any(is_chain)
}

impl OpenMpi {
    /// For HAN's `intra` algorithm of bcast, reduce or allreduce.
    pub fn pipeline_group(&self, collective: Collective) -> Group {
        let han = |name: &str, value: u32| assign(format!("coll_han_{collective}_{name}"), value);
        let steps = steps_of(&collective);
        let adapt = |name: &'static str, value: u32| {
            steps.iter().map(move |step| assign(format!("coll_adapt_{step}_{name}"), value))
        };
        let segments: Vec<_> = HAN_SEGMENTS.iter().map(|&bytes| vec![han("segsize", bytes)]).collect();
        let through_adapt = |tree| adapt("algorithm", tree).chain([han("up_module", 1)]);
        let mut trees: Vec<Vec<_>> = ADAPT_TREES.map(|tree| through_adapt(tree).collect()).into();
        // Adapt's pipeline fills anew for each of HAN's segments, so it may gain only with far shorter ones.
        trees.push(through_adapt(ADAPT_PIPELINE).chain(adapt("segment_size", SHORT_ADAPT_SEGMENT)).collect());
        let mut axes = vec![segments.clone(), trees];
        axes.push(ADAPT_SEGMENTS.map(|bytes| adapt("segment_size", bytes).collect()).into());
        axes.extend(steps.iter().flat_map(|&step| self.libnbc_group(step).axes));
        if self.release.major < 6 && self.has_host_buffers {
            axes.push(vec![vec![han("low_module", 1)]]);
        }
        axes.push(segments);
        if !self.release.dialect().han_algorithms {
            axes.push(vec![vec![assign(format!("coll_han_use_simple_{collective}"), 1)]]);
        }
        Group { operations: vec![collective.into()], given: Vec::new(), axes }
    }

    pub fn libnbc_group(&self, collective: Collective) -> Group {
        // The others reorder a non-commutative operation, or give way to one that does.
        let (sound, reordering): (&[u32], &[u32]) = match collective {
            Allreduce => (&[2, 4], &[1, 3]),
            Reduce => (&[2], &[1, 3]),
            Bcast => (&[2, 3, 4], &[]),
            _ => (&[2], &[]),
        };
        let ids = sound.iter().chain(reordering.iter().filter(|_| self.commutative_only));
        let mut axis: Vec<_> =
            ids.map(|id| vec![assign(format!("coll_libnbc_i{collective}_algorithm"), id)]).collect();
        axis.extend((collective == Bcast).then(|| vec![assign("coll_libnbc_ibcast_skip_dt_decision", 0)]));
        Group {
            operations: vec![Operation { collective, nonblocking: true }],
            given: Vec::new(),
            axes: vec![axis],
        }
    }
}
