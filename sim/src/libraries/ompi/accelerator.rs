//! coll/cuda, and from 6.0 coll/accelerator: copies GPU buffers to the host, and lets another module work there.

use collsim_models::{Buffers, Transport};

use super::parameters::{Parameters, Setting};
use super::stack::{Component, Module, Pick, Site, Turn};
use crate::Collective::{self, *};
use crate::Operation;
use crate::comm::{Buf, Call, Comm, Space, Task};

struct Accelerator {
    /// The collectives without a reduction that are staged, each up to a block size.
    limits: Vec<(Collective, Setting<u32>)>,
    stages_reduce_scatter: bool,
}

pub fn register(parameters: &mut Parameters) -> Box<dyn Component> {
    let never_read = "Open MPI never reads it; exclude the component with the `coll` parameter";
    if parameters.release.major < 6 {
        parameters.inert("coll_cuda_", &["disable_cuda_coll"], never_read);
        return Box::new(Accelerator { limits: Vec::new(), stages_reduce_scatter: false });
    }
    parameters.inert("coll_accelerator_", &["disable_accelerator_coll"], never_read);
    let limits = [(Bcast, 256), (Allgather, 65536), (Alltoall, 65536)].map(|(collective, bytes)| {
        (collective, parameters.amount(format!("coll_accelerator_{collective}_thresh"), bytes))
    });
    Box::new(Accelerator { limits: limits.into(), stages_reduce_scatter: true })
}

impl Component for Accelerator {
    /// A job with host buffers is taken to run on a build without GPU support.
    fn offer<'a>(&'a self, site: &Site<'a>) -> Option<Box<dyn Module + 'a>> {
        (site.cluster.buffers() == Buffers::Gpu).then(|| Box::new(self) as _)
    }
}

impl Accelerator {
    fn limit(&self, collective: Collective) -> Option<&Setting<u32>> {
        self.limits.iter().find(|(limited, _)| *limited == collective).map(|(_, limit)| limit)
    }
}

/// Open MPI's own temporary buffers are all on the host.
fn is_on_device(buf: Buf) -> bool {
    matches!(buf.space, Space::INPUT | Space::OUTPUT)
}

impl Module for Accelerator {
    fn provides(&self, Operation { collective, nonblocking }: Operation) -> bool {
        let is_staged =
            if collective == ReduceScatter { self.stages_reduce_scatter } else { collective.reduces() };
        !nonblocking && (is_staged || self.limit(collective).is_some())
    }

    fn needs(&self, operation: Operation) -> bool {
        self.provides(operation)
    }

    fn call<'a>(&'a self, turn: Turn<'a, '_>) -> Task<'a> {
        let Turn { call, comm, .. } = turn;
        let receives = call.collective != Reduce || comm.rank() == call.root;
        if !(is_on_device(call.send) || receives && is_on_device(call.recv)) {
            return turn.fall_back(&|| "the buffers are on the host".into());
        }
        let (bytes, limit) = (turn.block_bytes(), self.limit(call.collective));
        if let Some(limit) = limit.filter(|limit| bytes > limit.value.into()) {
            return turn.fall_back(&|| format!("the buffers stay on the GPU above {limit}"));
        }
        let reason =
            || limit.map_or("reductions run on the host".into(), |limit| format!("staged up to {limit}"));
        let below = turn.kept();
        turn.run(Pick { algorithm: "staging", bytes, reason: &reason }, async move |comm, call| {
            let on_host = |call| {
                below
                    .with(comm.via(Transport::MpiOnHost), call)
                    .fall_back(&|| "first on the host copies".into())
            };
            staged(comm, call, receives, on_host).await;
        })
    }
}

/// Both buffers go to the host beforehand, even a receive buffer that holds nothing yet.
async fn staged<'a>(
    comm: &Comm<'a>,
    call: &Call<'a>,
    receives: bool,
    on_host: impl FnOnce(Call<'a>) -> Task<'a>,
) {
    let bus = comm.via(Transport::HostDevice);
    // In place, the larger buffer holds the other.
    let shared =
        call.in_place().then_some(if call.send.bytes() > call.recv.bytes() { call.send } else { call.recv });
    let originals = [shared.unwrap_or(call.send), call.recv];
    let copies = originals.map(|buf| comm.scratch(buf));
    let is_staged = [is_on_device(call.send), receives && shared.is_none() && is_on_device(call.recv)];
    for side in (0..2).filter(|&side| is_staged[side]) {
        bus.copy(originals[side], *copies[side]).await;
    }
    let relocate = |buf: Buf, side: usize| match is_staged[side] {
        true => Buf { space: copies[side].space, offset: buf.offset - originals[side].offset, ..buf },
        false => buf,
    };
    let recv = relocate(call.recv, usize::from(shared.is_none()));
    on_host(Call { send: relocate(call.send, 0), recv, ..*call }).await;
    if receives {
        bus.copy(recv, call.recv).await;
    }
}
