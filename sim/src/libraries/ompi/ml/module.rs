//! coll/ml on a communicator: small or large, fragments, and which schedule runs.

use collsim_models::{Buffers, Cluster, Transport};

use super::super::stack::{COLLECTIVES, Module, Pick, Turn};
use super::{Binding, Fragmentation, Ml};
use crate::Collective::{self, *};
use crate::Operation;
use crate::algorithms::Shape;
use crate::algorithms::ml::{Bcol, Fragments, Hierarchy, Routing, Schedule};
use crate::comm::{HazardKind, Task};
use crate::rules::ml::{self, MlConfig, Size, is_built};

/// Below this total an allgather is fragmented even if fragmentation is disabled.
const LARGE_ALLGATHER_BYTES: u64 = 1 << 20;

pub struct MlModule<'a> {
    ml: &'a Ml,
    /// For each collective that coll/ml serves: small, then large.
    plans: [Option<[Plan; 2]>; COLLECTIVES],
    /// By kind; those that are bound.
    hierarchies: [Option<Hierarchy<'a>>; 4],
    /// Why coll/ml gives up while it sets up the communicator.
    failure: Option<String>,
}

#[derive(Clone, Copy)]
struct Plan {
    binding: Binding,
    routing: Routing,
}

impl From<Binding> for Plan {
    fn from(binding: Binding) -> Plan {
        let routing = match binding.algorithm.name.rsplit('_').next() {
            Some("UNKNOWN") => Routing::Unknown,
            Some("SEQUENTIAL") => Routing::Sequential,
            _ => Routing::Known,
        };
        Plan { binding, routing }
    }
}

impl<'a> MlModule<'a> {
    pub fn new(ml: &'a Ml, config: &MlConfig, cluster: &Cluster) -> MlModule<'a> {
        let plans = std::array::from_fn(|number| {
            let plan = |size| ml.binding(config, Collective::MPI[number], size).map(Plan::from);
            Some([plan(Size::Small)?, plan(Size::Large)?])
        });
        let mut module = MlModule { ml, plans, hierarchies: Default::default(), failure: None };
        module.failure = module.set_up(cluster).err();
        module
    }

    fn set_up(&mut self, cluster: &Cluster) -> Result<(), String> {
        for plan in self.plans.iter().flatten().flatten() {
            let kind = plan.binding.hierarchy;
            if self.hierarchies[kind as usize].is_none() {
                self.hierarchies[kind as usize] = Some(self.ml.levels.build(kind, cluster)?);
            }
        }
        let [_, large] = self.plans(Bcast);
        if self.ml.fragmentation.value == Fragmentation::Disable && self.must_fragment(large) {
            return Err(
                "fragmentation is disabled, but a large broadcast through shared memory needs it".into()
            );
        }
        Ok(())
    }

    fn plans(&self, collective: Collective) -> [Plan; 2] {
        self.plans[collective as usize].expect("a module gets only the calls that it provides")
    }

    fn hierarchy(&self, kind: ml::Hierarchy) -> &Hierarchy<'a> {
        self.hierarchies[kind as usize].as_ref().expect("every bound hierarchy is built")
    }

    /// Whether some level of a large broadcast cannot work on the caller's memory.
    fn must_fragment(&self, bcast: Plan) -> bool {
        let mut levels = self.hierarchy(bcast.binding.hierarchy).levels();
        bcast.routing != Routing::Sequential
            && levels.any(|(_, bcol)| bcol.transport == Transport::SharedSegment)
    }

    /// The bytes of one rank that fit into a payload buffer on every level in use.
    fn threshold(&self, collective: Collective, ranks: u32) -> u64 {
        let on_level = |bcol: &Bcol| {
            let shared = bcol.transport == Transport::SharedSegment;
            let parts = match (collective, bcol.reduce.value) {
                _ if collective.is_blockwise() => ranks,
                (Allreduce, _) if !shared => bcol.radix.value,
                (Reduce, Shape::Heap(children)) if !shared => children,
                _ => 1,
            };
            let header = if shared { 32 } else { 96 };
            self.ml.payload_bytes.value.saturating_sub(header) / parts
        };
        let levels = self.hierarchies.iter().flatten().flat_map(Hierarchy::levels);
        let bytes = levels.map(|(_, bcol)| on_level(bcol)).min().unwrap_or(0);
        u64::from(if collective == Reduce { bytes / 4 } else { bytes })
    }

    /// Whether a message above the threshold runs the large schedule, instead of the small one in fragments.
    fn stays_whole(&self, collective: Collective, all_bytes: u64) -> bool {
        let (fragmentation, [_, large]) = (self.ml.fragmentation.value, self.plans(collective));
        match collective {
            Bcast if large.routing == Routing::Sequential => true,
            Bcast => fragmentation != Fragmentation::Enable && !self.must_fragment(large),
            Allreduce | Reduce => fragmentation == Fragmentation::Disable,
            Allgather => fragmentation == Fragmentation::Disable && all_bytes >= LARGE_ALLGATHER_BYTES,
            _ => true,
        }
    }

    fn describe(&self, Binding { hierarchy, line, .. }: Binding) -> String {
        let levels: Vec<_> = self
            .hierarchy(hierarchy)
            .levels()
            .map(|(name, bcol)| format!("{name} by {}", bcol.name))
            .collect();
        let source = if line == 0 { "by default".into() } else { format!("{}:{line}", self.ml.file) };
        format!("{hierarchy} ({source}): {}", levels.join(", "))
    }
}

impl Module for MlModule<'_> {
    fn provides(&self, operation: Operation) -> bool {
        self.plans[operation.collective as usize].is_some()
    }

    fn call<'a>(&'a self, turn: Turn<'a, '_>) -> Task<'a> {
        let (ml, collective, ranks) = (self.ml, turn.call.collective, turn.comm.size());
        if let Some(failure) = &self.failure {
            return turn.fall_back(&|| format!("coll/ml could not set up the communicator: {failure}"));
        } else if collective.reduces() && !turn.call.commutative {
            return turn
                .fall_back(&|| "coll/ml leaves non-commutative operations to the component below it".into());
        }

        let (bytes, threshold, element) =
            (turn.block_bytes(), self.threshold(collective, ranks), turn.call.send.element);
        let is_small = bytes <= threshold - u64::from(collective == Reduce).min(threshold);
        let is_whole = !is_small && self.stays_whole(collective, bytes * u64::from(ranks));
        let length = threshold / u64::from(element);
        let fragments = (!is_whole).then(|| Fragments {
            length: length.max(1),
            depth: ml.pipeline_depth.value.max(1),
            buffers_per_bank: ml.buffers_per_bank,
            banks: ml.banks,
        });
        let Plan { binding, routing } = self.plans(collective)[usize::from(is_whole)];

        let reason = || {
            let cut = match (is_small, is_whole) {
                _ if collective == Barrier => return self.describe(binding),
                (true, _) => "small".into(),
                (_, true) => "large and not fragmented".into(),
                _ => format!(
                    "{} fragments, {}",
                    bytes.div_ceil(length.max(1) * u64::from(element)),
                    ml.pipeline_depth
                ),
            };
            let invented = if is_built(collective) {
                ""
            } else {
                "; the natural algorithm, as coll/ml never built this one"
            };
            format!(
                "{cut}, as {} leaves {threshold} B; {}{invented}",
                ml.payload_bytes,
                self.describe(binding)
            )
        };
        let pick = Pick { algorithm: binding.algorithm.name, bytes, reason: &reason };
        let crash = if binding.is_unbuilt {
            Some(
                "coll/ml calls a schedule that it never built; see coll_ml_bcast_algorithm and coll_ml_enable_fragmentation",
            )
        } else if !is_small && !is_whole && length == 0 {
            Some("not one element fits into a fragment; raise coll_ml_payload_buffer_size")
        } else if turn.stack.site.cluster.buffers() == Buffers::Gpu
            && !collective.reduces()
            && bytes > 0
            && !is_whole
        {
            Some("the processor copies GPU memory into a payload buffer")
        } else {
            None
        };
        crash.into_iter().for_each(|cause| turn.warn(pick, HazardKind::Crash, cause));

        let schedule = Schedule { hierarchy: self.hierarchy(binding.hierarchy), routing, fragments };
        turn.run(pick, async move |comm, call| schedule.run(comm, call).await)
    }
}
