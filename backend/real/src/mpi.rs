//! The life of MPI, and the talk between ranks that is no part of any measurement.
//!
//! That talk uses only point-to-point calls, since the scenario may force collectives that fail or give wrong
//! results. MPI's default error handler ends the job, so no return value needs a look.

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::time::Duration;

use collsim_models::{Diagnostic, Rank, Result};
use mpi_sys::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The value that `fill` writes through its pointer.
///
/// # Safety
/// `fill` must write a valid `T`.
pub unsafe fn output<T>(fill: impl FnOnce(*mut T) -> c_int) -> T {
    let mut value = MaybeUninit::zeroed();
    fill(value.as_mut_ptr());
    // SAFETY: as the caller promises.
    unsafe { value.assume_init() }
}

fn text(query: unsafe extern "C" fn(*mut c_char, *mut c_int) -> c_int, room: c_int) -> String {
    let mut bytes = vec![0u8; room as usize + 1];
    // SAFETY: the query writes at most `room` bytes.
    unsafe { query(bytes.as_mut_ptr().cast(), &mut 0) };
    CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into()
}

/// May be called before [`start`].
pub fn library_version() -> String {
    // SAFETY: a constant of the library.
    text(MPI_Get_library_version, unsafe { RSMPI_MAX_LIBRARY_VERSION_STRING })
}

pub fn host_name() -> String {
    // SAFETY: a constant of the library.
    text(MPI_Get_processor_name, unsafe { RSMPI_MAX_PROCESSOR_NAME })
}

/// Returns all ranks. Only once in a process.
pub fn start() -> Team {
    // SAFETY: MPI takes null for the arguments of `main`.
    unsafe {
        MPI_Init(std::ptr::null_mut(), std::ptr::null_mut());
        Team::new(RSMPI_COMM_WORLD, Waiting::Asleep)
    }
}

/// Every [`Team`] must be gone.
pub fn end() {
    // SAFETY: these calls are allowed at any time after `start`.
    unsafe {
        if output(|over| MPI_Finalized(over)) == 0 {
            MPI_Finalize();
        }
    }
}

/// For a fault in the midst of a call, when the other ranks cannot be told.
pub fn abort(cause: impl std::fmt::Display) -> ! {
    eprintln!("error: {cause}");
    // SAFETY: allowed at any time after `start`.
    unsafe { MPI_Abort(RSMPI_COMM_WORLD, 1) };
    std::process::exit(1)
}

#[derive(Clone, Copy, PartialEq)]
enum Waiting {
    Busy,
    /// Leaves the cores and their memory to the ranks that are being timed.
    Asleep,
}

/// A communicator.
pub struct Team {
    pub handle: MPI_Comm,
    pub rank: Rank,
    pub size: u32,
    waiting: Waiting,
}

const COMBINING: c_int = 1;
const NUMBERS: c_int = 2;

impl Team {
    /// # Safety
    /// `handle` must be a communicator that nothing else frees.
    unsafe fn new(handle: MPI_Comm, waiting: Waiting) -> Team {
        // SAFETY: both calls write one integer.
        let (rank, size) = unsafe {
            (output(|rank| MPI_Comm_rank(handle, rank)), output(|size| MPI_Comm_size(handle, size)))
        };
        Team { handle, rank: rank as Rank, size: size as u32, waiting }
    }

    /// The given ranks in that order, or `None` on the others, who need not call this.
    pub fn of(&self, members: &[Rank]) -> Option<Team> {
        assert!(members.iter().all(|&member| member < self.size));
        // SAFETY: the list has valid ranks, and each call writes its one handle.
        members.contains(&self.rank).then(|| unsafe {
            let mut all = output(|group| MPI_Comm_group(self.handle, group));
            let mut some =
                output(|group| MPI_Group_incl(all, members.len() as c_int, members.as_ptr().cast(), group));
            let handle = output(|comm| MPI_Comm_create_group(self.handle, some, 0, comm));
            MPI_Group_free(&mut some);
            MPI_Group_free(&mut all);
            Team::new(handle, Waiting::Busy)
        })
    }

    /// The same ranks on a communicator that remembers nothing.
    pub fn duplicate(&self, keys: &[(String, String)]) -> Team {
        let info = Info::new(keys);
        // SAFETY: the call writes a new handle.
        unsafe { Team::new(output(|comm| MPI_Comm_dup_with_info(self.handle, info.0, comm)), Waiting::Busy) }
    }

    /// The largest tag that a message may have.
    pub fn tag_limit() -> u32 {
        // SAFETY: the world always has this attribute, whose value is the address of an integer.
        unsafe {
            let limit: *const c_int = output(|value: *mut *const c_int| {
                MPI_Comm_get_attr(RSMPI_COMM_WORLD, MPI_TAG_UB as c_int, value.cast(), &mut 0)
            });
            *limit as u32
        }
    }

    fn send_value(&self, to: Rank, value: &impl Serialize) {
        let bytes = serde_json::to_vec(value).expect("ranks exchange only plain values");
        // SAFETY: the buffer has that length and outlives the call.
        unsafe {
            MPI_Send(
                bytes.as_ptr().cast(),
                bytes.len() as c_int,
                RSMPI_UINT8_T,
                to as c_int,
                COMBINING,
                self.handle,
            )
        };
    }

    fn receive_value<T: DeserializeOwned>(&self, from: Rank) -> T {
        let (from, mut pause) = (from as c_int, Duration::from_micros(20));
        // SAFETY: the probe gives the length of the message that the receive then matches.
        let bytes = unsafe {
            while self.waiting == Waiting::Asleep
                && output(|found| MPI_Iprobe(from, COMBINING, self.handle, found, RSMPI_STATUS_IGNORE)) == 0
            {
                std::thread::sleep(pause);
                pause = (pause + pause / 8).min(Duration::from_millis(20));
            }
            let status = output(|status| MPI_Probe(from, COMBINING, self.handle, status));
            let length = output(|length| MPI_Get_count(&status, RSMPI_UINT8_T, length));
            let mut bytes = vec![0u8; length as usize];
            MPI_Recv(
                bytes.as_mut_ptr().cast(),
                length,
                RSMPI_UINT8_T,
                from,
                COMBINING,
                self.handle,
                RSMPI_STATUS_IGNORE,
            );
            bytes
        };
        serde_json::from_slice(&bytes)
            .unwrap_or_else(|_| abort("the ranks are out of step; do they all run the same command?"))
    }

    /// In a binomial tree with root 0.
    pub fn parent(&self) -> Option<Rank> {
        (self.rank > 0).then(|| self.rank & (self.rank - 1))
    }

    /// Ascending.
    pub fn children(&self) -> impl DoubleEndedIterator<Item = Rank> {
        (0..self.rank.trailing_zeros().min(31))
            .map(|bit| self.rank | 1 << bit)
            .filter(|&child| child < self.size)
    }

    /// The values of all ranks, merged in rank order.
    pub fn combine<T: Serialize + DeserializeOwned>(&self, own: T, merge: impl Fn(T, T) -> T) -> T {
        let mut value = self.children().fold(own, |value, child| merge(value, self.receive_value(child)));
        if let Some(parent) = self.parent() {
            self.send_value(parent, &value);
            value = self.receive_value(parent);
        }
        self.children().rev().for_each(|child| self.send_value(child, &value));
        value
    }

    pub fn gather<T: Serialize + DeserializeOwned>(&self, own: T) -> Vec<T> {
        self.combine(vec![own], |lower, upper| lower.into_iter().chain(upper).collect())
    }

    /// Fails on all ranks if it has on any, with the error of the lowest.
    pub fn agree<T>(&self, result: Result<T>) -> Result<T> {
        let own = result.as_ref().err().map(|error| (self.rank, error.to_string()));
        match self.combine(own, Option::or) {
            None => result,
            Some((0, message)) => Err(Diagnostic::error(message)),
            Some((rank, message)) => Err(Diagnostic::error(format!("on rank {rank}: {message}"))),
        }
    }

    /// Either peer may be absent.
    pub fn exchange<const N: usize>(
        &self,
        to: Option<Rank>,
        numbers: [i64; N],
        from: Option<Rank>,
    ) -> [i64; N] {
        let mut received = [0; N];
        // SAFETY: both buffers hold `N` numbers.
        unsafe {
            let [to, from] = [to, from].map(|peer| peer.map_or(RSMPI_PROC_NULL, |peer| peer as c_int));
            let (out, back, count, kind) =
                (numbers.as_ptr().cast(), received.as_mut_ptr().cast(), N as c_int, RSMPI_INT64_T);
            MPI_Sendrecv(
                out,
                count,
                kind,
                to,
                NUMBERS,
                back,
                count,
                kind,
                from,
                NUMBERS,
                self.handle,
                RSMPI_STATUS_IGNORE,
            );
        }
        received
    }

    /// The largest of each number over all ranks. It is quick, and serves as a barrier too.
    pub fn max<const N: usize>(&self, mut numbers: [i64; N]) -> [i64; N] {
        for distance in (0..31).map(|bit| 1 << bit).take_while(|&distance| distance < self.size) {
            let (to, from) =
                ((self.rank + distance) % self.size, (self.rank + self.size - distance) % self.size);
            let theirs = self.exchange(Some(to), numbers, Some(from));
            numbers = std::array::from_fn(|at| numbers[at].max(theirs[at]));
        }
        numbers
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        // SAFETY: the team owns its handle, and the world's is never freed.
        unsafe {
            if self.handle != RSMPI_COMM_WORLD && !std::thread::panicking() {
                MPI_Comm_free(&mut self.handle);
            }
        }
    }
}

struct Info(MPI_Info);

impl Info {
    fn new(keys: &[(String, String)]) -> Info {
        // SAFETY: MPI copies the strings.
        unsafe {
            let info = output(|info| MPI_Info_create(info));
            for (key, value) in keys {
                let [key, value] = [key, value].map(|text| CString::new(&**text).unwrap_or_default());
                MPI_Info_set(info, key.as_ptr(), value.as_ptr());
            }
            Info(info)
        }
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: whatever was made with the keys has its own copy.
        unsafe { MPI_Info_free(&mut self.0) };
    }
}
