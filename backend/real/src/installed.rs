//! The collectives of the MPI library that is installed.

use std::ffi::{c_int, c_void};

use collsim_models::Result;
use collsim_scenarios::fields::Datatype::{self, *};
use collsim_scenarios::validation::{Data, Operator};
use collsim_sim::Collective::*;
use collsim_sim::comm::{Call, WorldCall};
use collsim_sim::verify::{contributes, stretches};
use mpi_sys::*;

use crate::memory::{Arguments, Memory};
use crate::mpi::{self, Team, output};
use crate::{Caller, host};

/// A buffer as MPI takes it.
struct Side {
    address: *mut c_void,
    /// Elements of the whole buffer, and of one of its equal blocks.
    count: c_int,
    block: c_int,
    /// Of the vector forms.
    counts: Vec<c_int>,
    starts: Vec<c_int>,
}

/// The copies of GPU buffers that an MPI without CUDA support works on.
struct Staging<'a> {
    memory: &'a dyn Memory,
    on_host: Arguments,
    sends: bool,
    receives: bool,
}

pub struct Native<'a> {
    team: &'a Team,
    call: Call<'a>,
    arguments: &'a Arguments,
    staging: Option<Staging<'a>>,
    send: Side,
    recv: Side,
    datatype: MPI_Datatype,
    /// One for each rank, for alltoallw.
    datatypes: Vec<MPI_Datatype>,
    operation: MPI_Op,
}

/// MPI has no 16-bit floats, so they travel as integers and are added by a function of ours.
fn mpi_datatype(datatype: Datatype) -> MPI_Datatype {
    // SAFETY: constants of the library.
    unsafe {
        match datatype {
            Uint8 => RSMPI_UINT8_T,
            Int8 => RSMPI_INT8_T,
            Uint16 | Float16 | Bfloat16 => RSMPI_UINT16_T,
            Int16 => RSMPI_INT16_T,
            Uint32 => RSMPI_UINT32_T,
            Int32 => RSMPI_INT32_T,
            Uint64 => RSMPI_UINT64_T,
            Int64 => RSMPI_INT64_T,
            Float32 => RSMPI_FLOAT,
            Float64 => RSMPI_DOUBLE,
        }
    }
}

const USER_OPERATORS: [Operator; 3] = [Operator::Compose, Operator::Sum(Float16), Operator::Sum(Bfloat16)];

unsafe extern "C" fn user_function<const OPERATOR: usize>(
    left: *mut c_void,
    right: *mut c_void,
    count: *mut c_int,
    datatype: *mut MPI_Datatype,
) {
    // SAFETY: MPI passes two buffers of `count` elements.
    unsafe {
        let bytes = *count as usize * output(|size| MPI_Type_size(*datatype, size)) as usize;
        host::reduce(USER_OPERATORS[OPERATOR], [left.cast(), right.cast(), right.cast()], bytes);
    }
}

fn mpi_operation(operator: Operator) -> MPI_Op {
    let functions = [user_function::<0>, user_function::<1>, user_function::<2>];
    let commutes = c_int::from(operator != Operator::Compose);
    // SAFETY: the functions have the signature that MPI asks for.
    unsafe {
        match USER_OPERATORS.iter().position(|&known| known == operator) {
            Some(position) => {
                output(|operation| MPI_Op_create(Some(functions[position]), commutes, operation))
            }
            None => RSMPI_SUM,
        }
    }
}

/// The bindings lack `MPI_IN_PLACE`. It is 1 in Open MPI, and -1 in MPICH and all that stem from it.
fn in_place() -> *mut c_void {
    std::ptr::without_provenance_mut(if mpi::library_version().starts_with("Open MPI") {
        1
    } else {
        usize::MAX
    })
}

impl<'a> Native<'a> {
    /// `arguments` must be those of `world`, whose counts must fit in MPI's integers.
    pub fn new(
        team: &'a Team,
        world: &'a WorldCall,
        data: &Data,
        memory: &'a dyn Memory,
        arguments: &'a Arguments,
    ) -> Result<Native<'a>> {
        let call = world.arguments(team.rank);
        let on_host = memory
            .needs_staging()
            .then(|| Arguments::new(world, team.rank, |bytes| memory.allocate_staging(bytes)));
        let staging = on_host.transpose()?.map(|on_host| Staging {
            memory,
            on_host,
            sends: contributes(world, team.rank),
            receives: !stretches(world, team.rank).is_empty()
                && (call.collective, team.rank) != (Bcast, call.root),
        });
        let side = |buf, offsets: Option<&[u64]>| {
            let address =
                staging.as_ref().map_or(arguments, |staging| &staging.on_host).span(buf).address.cast();
            let block = buf.count / u64::from(team.size);
            let even = || (0..=u64::from(team.size)).map(|rank| rank * block).collect();
            let offsets: Vec<u64> =
                if call.collective.is_vector() { offsets.map_or_else(even, Vec::from) } else { Vec::new() };
            let unit = if call.collective == Alltoallw { buf.element.into() } else { 1 };
            Side {
                address,
                count: buf.count as c_int,
                block: block as c_int,
                counts: offsets.windows(2).map(|ends| (ends[1] - ends[0]) as c_int).collect(),
                starts: offsets.iter().map(|start| (start * unit) as c_int).collect(),
            }
        };
        let mut send = side(call.send, call.offsets.map(|offsets| &*offsets.send));
        let mut recv = side(call.recv, call.offsets.map(|offsets| &*offsets.recv));
        if world.spec().in_place && call.send.space == call.recv.space {
            match call.collective {
                Barrier | Bcast => {}
                Scatter | Scatterv => recv.address = in_place(),
                // The result goes to the start of the buffer that holds the input.
                ReduceScatter | ReduceScatterBlock => {
                    recv.address = std::mem::replace(&mut send.address, in_place())
                }
                _ => send.address = in_place(),
            }
        }
        let datatype = mpi_datatype(data.datatype);
        let (datatypes, operation) = (vec![datatype; send.counts.len()], mpi_operation(data.operator));
        Ok(Native { team, call, arguments, staging, send, recv, datatype, datatypes, operation })
    }

    #[rustfmt::skip]
    fn collective(&self) {
        let Native { team, send, recv, datatype: kind, operation: op, .. } = self;
        let (from, to, kind, kinds, op) = (send.address, recv.address, *kind, self.datatypes.as_ptr(), *op);
        let (send_counts, send_starts) = (send.counts.as_ptr(), send.starts.as_ptr());
        let (recv_counts, recv_starts) = (recv.counts.as_ptr(), recv.starts.as_ptr());
        let (comm, root, rank, size) = (team.handle, self.call.root as c_int, team.rank as c_int, team.size as c_int);
        macro_rules! mpi {
            ($blocking:ident, $nonblocking:ident $(, $argument:expr)*) => {
                if self.call.nonblocking {
                    let mut request = output(|request| $nonblocking($($argument,)* comm, request));
                    MPI_Wait(&mut request, RSMPI_STATUS_IGNORE)
                } else {
                    $blocking($($argument,)* comm)
                }
            };
        }
        // SAFETY: the counts and the buffers were made from the same call, and the buffers outlive it.
        unsafe {
            match self.call.collective {
                Allgather => mpi!(MPI_Allgather, MPI_Iallgather, from, send.count, kind, to, recv.block, kind),
                Allgatherv => mpi!(MPI_Allgatherv, MPI_Iallgatherv, from, send.count, kind, to, recv_counts, recv_starts, kind),
                Allreduce => mpi!(MPI_Allreduce, MPI_Iallreduce, from, to, send.count, kind, op),
                Alltoall => mpi!(MPI_Alltoall, MPI_Ialltoall, from, send.block, kind, to, recv.block, kind),
                Alltoallv => mpi!(MPI_Alltoallv, MPI_Ialltoallv, from, send_counts, send_starts, kind, to, recv_counts, recv_starts, kind),
                Alltoallw => mpi!(MPI_Alltoallw, MPI_Ialltoallw, from, send_counts, send_starts, kinds, to, recv_counts, recv_starts, kinds),
                Barrier => mpi!(MPI_Barrier, MPI_Ibarrier),
                Bcast => mpi!(MPI_Bcast, MPI_Ibcast, to, recv.count, kind, root),
                Exscan => mpi!(MPI_Exscan, MPI_Iexscan, from, to, send.count, kind, op),
                Gather => mpi!(MPI_Gather, MPI_Igather, from, send.count, kind, to, recv.block, kind, root),
                Gatherv => mpi!(MPI_Gatherv, MPI_Igatherv, from, send.count, kind, to, recv_counts, recv_starts, kind, root),
                Reduce => mpi!(MPI_Reduce, MPI_Ireduce, from, to, send.count, kind, op, root),
                ReduceScatter => mpi!(MPI_Reduce_scatter, MPI_Ireduce_scatter, from, to, send_counts, kind, op),
                ReduceScatterBlock => mpi!(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, from, to, recv.count, kind, op),
                Scan => mpi!(MPI_Scan, MPI_Iscan, from, to, send.count, kind, op),
                Scatter => mpi!(MPI_Scatter, MPI_Iscatter, from, send.block, kind, to, recv.count, kind, root),
                Scatterv => mpi!(MPI_Scatterv, MPI_Iscatterv, from, send_counts, send_starts, kind, to, recv.count, kind, root),
                Sendrecv => {
                    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
                    MPI_Sendrecv(from, send.count, kind, next, 0, to, recv.count, kind, previous, 0, comm, RSMPI_STATUS_IGNORE)
                }
                Pingpong if rank == 0 => {
                    MPI_Send(from, send.count, kind, size - 1, 0, comm);
                    MPI_Recv(to, recv.count, kind, size - 1, 0, comm, RSMPI_STATUS_IGNORE)
                }
                Pingpong if rank == size - 1 => {
                    MPI_Recv(to, recv.count, kind, 0, 0, comm, RSMPI_STATUS_IGNORE);
                    MPI_Send(from, send.count, kind, 0, 0, comm)
                }
                Pingpong => 0,
            };
        }
    }
}

impl Caller for Native<'_> {
    fn call(&mut self) {
        let (Call { send, recv, .. }, on_device) = (self.call, self.arguments);
        if let Some(Staging { memory, on_host, sends: true, .. }) = &self.staging {
            memory.copy(on_device.span(send), on_host.span(send));
        }
        self.collective();
        if let Some(Staging { memory, on_host, receives: true, .. }) = &self.staging {
            memory.copy(on_host.span(recv), on_device.span(recv));
        }
    }

    fn barrier(&mut self) {
        // SAFETY: the handle is the team's.
        unsafe { MPI_Barrier(self.team.handle) };
    }
}

impl Drop for Native<'_> {
    fn drop(&mut self) {
        // SAFETY: any other operation was made for this call alone.
        unsafe {
            if self.operation != RSMPI_SUM {
                MPI_Op_free(&mut self.operation);
            }
        }
    }
}
