//! coll/sm: collectives within a node that copy fragments through a shared segment and send no message.

use collsim_models::Transport;

use super::parameters::{Parameters, Setting};
use super::stack::{Component, Module, Pick, Site, Turn};
use crate::Collective::*;
use crate::Operation;
use crate::algorithms::{Shape, barrier, segment};
use crate::comm::{Call, Task};
use crate::rules::han;

struct Sm {
    fragment_bytes: Setting<u32>,
    degree: Setting<u32>,
}

pub fn register(parameters: &mut Parameters) -> Box<dyn Component> {
    parameters.harmless("coll_sm_", &["info_num_procs", "shared_mem_used_data"]);
    parameters.inert(
        "coll_sm_",
        &["comm_in_use_flags", "comm_num_segments"],
        "the segment's size is not modelled",
    );
    let control_bytes = parameters.amount("coll_sm_control_size", 4096).value.max(1);
    let fragment_bytes = parameters.amount("coll_sm_fragment_size", 8192);
    let fragment_bytes =
        fragment_bytes.map(|bytes| bytes.div_ceil(control_bytes).max(1).saturating_mul(control_bytes));
    Box::new(Sm { fragment_bytes, degree: parameters.amount("coll_sm_tree_degree", 4) })
}

impl Component for Sm {
    fn offer<'a>(&'a self, site: &Site<'a>) -> Option<Box<dyn Module + 'a>> {
        (site.size > 1 && !site.spans_nodes()).then(|| Box::new(self) as _)
    }
}

impl Module for Sm {
    fn provides(&self, operation: Operation) -> bool {
        !operation.nonblocking && han::Component::Sm.has(operation.collective)
    }

    fn needs(&self, operation: Operation) -> bool {
        operation == Reduce.into()
    }

    fn call<'a>(&'a self, turn: Turn<'a, '_>) -> Task<'a> {
        let algorithm = match turn.call.collective {
            Reduce => "inorder",
            Allreduce => "reduce_bcast",
            _ => "tree",
        };
        let reason = || format!("{}, {}", self.fragment_bytes, self.degree);
        turn.run(Pick { algorithm, bytes: turn.call.send.bytes(), reason: &reason }, async |comm, call| {
            let (comm, shape) = (&comm.via(Transport::SharedSegment), Shape::Heap(self.degree.value));
            let fragment = u64::from(self.fragment_bytes.value);
            let root = if call.collective.is_rooted() { call.root } else { 0 };
            if call.collective == Barrier {
                barrier::tree(comm, shape).await;
            }
            if matches!(call.collective, Reduce | Allreduce) {
                let elements = (fragment / u64::from(call.send.element)).max(1);
                segment::reduce(comm, &call.rooted_at(root), elements).await;
            }
            if matches!(call.collective, Bcast | Allreduce) {
                segment::bcast(comm, &Call::bcast(call.recv.as_bytes(), root), shape, fragment).await;
            }
        })
    }
}
