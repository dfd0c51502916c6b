//! The collectives of the NCCL that is installed, called as nccl-tests calls them.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::rc::Rc;

use collsim_models::{Diagnostic, Rank, Result};
use collsim_scenarios::fields::Datatype::{self, *};
use collsim_scenarios::validation::Data;
use collsim_sim::Collective::*;
use collsim_sim::comm::{Buf, Call, WorldCall};
use cudarc::nccl::sys::{self, ncclComm_t, ncclDataType_t, ncclRedOp_t, ncclResult_t, ncclUniqueId};

use super::Gpu;
use crate::Caller;
use crate::memory::{Arguments, Span};
use crate::mpi::{Team, abort};

/// 2.13 has all functions that are called here. A missing one would be a panic.
const OLDEST: c_int = 21300;

/// Python's wheels and runtime packages have only `libnccl.so.2`, a name that cudarc does not try.
fn missing() -> Diagnostic {
    // SAFETY: `dladdr` fills in the name of the library that holds the symbol, or fails.
    let versioned = unsafe {
        let library = libc::dlopen(c"libnccl.so.2".as_ptr(), libc::RTLD_LAZY);
        let mut info: libc::Dl_info = std::mem::zeroed();
        (!library.is_null() && libc::dladdr(libc::dlsym(library, c"ncclGetVersion".as_ptr()), &mut info) != 0)
            .then(|| CStr::from_ptr(info.dli_fname).to_string_lossy().into_owned())
    };
    let path = versioned.as_deref().unwrap_or("PATH/libnccl.so.2");
    let link = format!("`ln -s {path} DIR/libnccl.so` and add DIR to LD_LIBRARY_PATH");
    Diagnostic::error("there is no NCCL: libnccl.so cannot be loaded").help(match versioned {
        Some(_) => format!("it has only its versioned name, so run {link}"),
        None => format!("add its folder to LD_LIBRARY_PATH; if that has only libnccl.so.2, run {link}"),
    })
}

/// As `--library` names it.
pub fn nccl_version() -> Result<String> {
    let mut code = 0;
    // SAFETY: every release has this function, which writes one integer.
    unsafe {
        if !sys::is_culib_present() {
            return Err(missing());
        }
        sys::ncclGetVersion(&mut code);
    }
    if code < OLDEST {
        return Err(Diagnostic::error("the installed NCCL is older than 2.13"));
    }
    Ok(format!("nccl-{}.{}.{}", code / 10000, code / 100 % 100, code % 100))
}

fn checked(status: ncclResult_t) -> Result<()> {
    if status == ncclResult_t::ncclSuccess {
        return Ok(());
    }
    // SAFETY: both return text that lives as long as the library.
    let [kind, detail] = unsafe {
        [sys::ncclGetErrorString(status), sys::ncclGetLastError(null_mut())].map(|text| CStr::from_ptr(text))
    };
    Err(Diagnostic::error(format!(
        "NCCL has failed: {}. {}",
        kind.to_string_lossy(),
        detail.to_string_lossy().trim()
    )))
}

pub struct Nccl {
    gpu: Rc<Gpu>,
    handle: ncclComm_t,
}

impl Nccl {
    /// On all ranks of `team`, which agree on the outcome.
    pub fn connect(gpu: &Rc<Gpu>, team: &Team) -> Result<Nccl> {
        let (mut id, mut handle) = (ncclUniqueId { internal: [0; 128] }, null_mut());
        // SAFETY: the call writes one id.
        team.agree(if team.rank == 0 { checked(unsafe { sys::ncclGetUniqueId(&mut id) }) } else { Ok(()) })?;
        let of_first_rank = team.combine(id.internal.to_vec(), |first, _| first);
        id.internal.copy_from_slice(&of_first_rank);
        // SAFETY: the GPU's context is current, and the call writes one handle.
        let status =
            unsafe { sys::ncclCommInitRank(&mut handle, team.size as c_int, id, team.rank as c_int) };
        team.agree(checked(status)).map(|()| Nccl { gpu: gpu.clone(), handle })
    }

    pub fn caller<'a>(
        &'a self,
        team: &'a Team,
        world: &'a WorldCall,
        data: &Data,
        arguments: &'a Arguments,
    ) -> Result<Box<dyn Caller + 'a>> {
        let mut call = world.arguments(team.rank);
        let (collective, in_place) = (call.collective, world.spec().in_place);
        let lacks = |what: String| Err(Diagnostic::error(format!("NCCL has no {what}")));
        match collective {
            Barrier | Scan | Exscan => return lacks(collective.to_string()),
            ReduceScatter
                if (0..team.size).any(|rank| world.arguments(rank).recv.count != call.recv.count) =>
            {
                return lacks(format!("{collective} with unequal counts"));
            }
            Alltoall | Alltoallv | Alltoallw if in_place => return lacks(format!("{collective} in place")),
            // Unlike MPI, it leaves the result where the rank's own block was.
            ReduceScatter | ReduceScatterBlock if in_place => {
                call.recv = call.send.split_evenly(team.size).block(team.rank)
            }
            _ => {}
        }
        let Some(datatype) = nccl_datatype(if collective.reduces() { data.datatype } else { Uint8 }) else {
            return lacks(format!("sum of {}", data.datatype));
        };
        let groups = messages(&call, team).into_iter().map(|group| {
            group.into_iter().map(|(way, peer, buf)| (way, peer as c_int, arguments.span(buf))).collect()
        });
        Ok(Box::new(NcclCall { nccl: self, team, call, datatype, arguments, groups: groups.collect() }))
    }
}

impl Drop for Nccl {
    fn drop(&mut self) {
        // SAFETY: every call has been waited for.
        unsafe { sys::ncclCommDestroy(self.handle) };
    }
}

fn nccl_datatype(datatype: Datatype) -> Option<ncclDataType_t> {
    Some(match datatype {
        Uint8 => ncclDataType_t::ncclUint8,
        Int8 => ncclDataType_t::ncclInt8,
        Uint16 | Int16 => return None,
        Float16 => ncclDataType_t::ncclFloat16,
        Bfloat16 => ncclDataType_t::ncclBfloat16,
        Uint32 => ncclDataType_t::ncclUint32,
        Int32 => ncclDataType_t::ncclInt32,
        Float32 => ncclDataType_t::ncclFloat32,
        Uint64 => ncclDataType_t::ncclUint64,
        Int64 => ncclDataType_t::ncclInt64,
        Float64 => ncclDataType_t::ncclFloat64,
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    To,
    From,
}

/// The sends and receives of a call that NCCL has no function for. Those of one group run at once.
fn messages(call: &Call, team: &Team) -> Vec<Vec<(Way, Rank, Buf)>> {
    let (Call { send, recv, root, offsets, .. }, rank, last) = (*call, team.rank, team.size - 1);
    let sent =
        |peer| offsets.map_or_else(|| send.split_evenly(team.size), |at| send.split_by(&at.send)).block(peer);
    let room =
        |peer| offsets.map_or_else(|| recv.split_evenly(team.size), |at| recv.split_by(&at.recv)).block(peer);
    let with_each = |pair: &dyn Fn(Rank) -> [Option<Buf>; 2]| {
        let both = |peer| match pair(peer) {
            // In place, a rank's own block is already where it belongs.
            [data, room] if data == room => [None, None],
            [data, room] => {
                [data.map(|data| (Way::To, peer, data)), room.map(|room| (Way::From, peer, room))]
            }
        };
        vec![(0..=last).flat_map(both).flatten().collect()]
    };
    match call.collective {
        Alltoall | Alltoallv | Alltoallw => with_each(&|peer| [Some(sent(peer)), Some(room(peer))]),
        Allgatherv => with_each(&|peer| [Some(send), Some(room(peer))]),
        Gather | Gatherv => {
            with_each(&|peer| [(peer == root).then_some(send), (rank == root).then(|| room(peer))])
        }
        Scatter | Scatterv => {
            with_each(&|peer| [(rank == root).then(|| sent(peer)), (peer == root).then_some(recv)])
        }
        Sendrecv => {
            vec![vec![(Way::To, (rank + 1) % team.size, send), (Way::From, (rank + last) % team.size, recv)]]
        }
        Pingpong if rank == 0 => vec![vec![(Way::To, last, send)], vec![(Way::From, last, recv)]],
        Pingpong if rank == last => vec![vec![(Way::From, 0, recv)], vec![(Way::To, 0, send)]],
        _ => Vec::new(),
    }
}

struct NcclCall<'a> {
    nccl: &'a Nccl,
    team: &'a Team,
    call: Call<'a>,
    /// Bytes, unless the call reduces.
    datatype: ncclDataType_t,
    arguments: &'a Arguments,
    groups: Vec<Vec<(Way, c_int, Span<'a>)>>,
}

impl NcclCall<'_> {
    fn queue(&self) -> Result<()> {
        let (Call { send, recv, .. }, kind, sum) = (self.call, self.datatype, ncclRedOp_t::ncclSum);
        let [from, to]: [*mut c_void; 2] = [send, recv].map(|buf| self.arguments.span(buf).address.cast());
        let (comm, stream, root) =
            (self.nccl.handle, self.nccl.gpu.stream.cu_stream().cast(), self.call.root as c_int);
        let (count, bytes) = (recv.count as usize, send.bytes() as usize);
        // SAFETY: the counts and the buffers stem from the same call, which ends before they are freed.
        unsafe {
            for group in &self.groups {
                checked(sys::ncclGroupStart())?;
                for &(way, peer, span) in group {
                    checked(match way {
                        Way::To => sys::ncclSend(span.address.cast(), span.bytes, kind, peer, comm, stream),
                        Way::From => sys::ncclRecv(span.address.cast(), span.bytes, kind, peer, comm, stream),
                    })?;
                }
                checked(sys::ncclGroupEnd())?;
            }
            checked(match self.call.collective {
                Allgather => sys::ncclAllGather(from, to, bytes, kind, comm, stream),
                Allreduce => sys::ncclAllReduce(from, to, count, kind, sum, comm, stream),
                Bcast => sys::ncclBroadcast(from, to, bytes, kind, root, comm, stream),
                Reduce => sys::ncclReduce(from, to, count, kind, sum, root, comm, stream),
                ReduceScatter | ReduceScatterBlock => {
                    sys::ncclReduceScatter(from, to, count, kind, sum, comm, stream)
                }
                _ => ncclResult_t::ncclSuccess,
            })
        }
    }
}

impl Caller for NcclCall<'_> {
    fn call(&mut self) {
        self.queue().unwrap_or_else(|cause| abort(cause));
    }

    fn finish(&mut self) {
        self.nccl.gpu.wait();
    }

    fn barrier(&mut self) {
        self.team.max([]);
    }

    fn moved_result(&self) -> Option<Buf> {
        Some(self.call.recv)
    }
}
