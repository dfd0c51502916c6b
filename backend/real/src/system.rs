//! What Linux says about this process and its host.

use std::fs;

use collsim_models::Bytes;

/// The value of `key` in a file of Linux's, such as `/proc/meminfo`.
fn field(file: &str, key: &str) -> Option<String> {
    fs::read_to_string(file).ok()?.lines().find_map(|line| Some(line.strip_prefix(key)?.trim().to_owned()))
}

pub fn free_memory() -> Option<Bytes> {
    let kibibytes: u64 = field("/proc/meminfo", "MemAvailable:")?.strip_suffix(" kB")?.parse().ok()?;
    Some(Bytes(kibibytes << 10))
}

/// The processors that this process may run on.
fn allowed_cpus() -> Vec<usize> {
    // SAFETY: a set of all zeros is empty, and the call is given its size.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
    }
}

/// The socket that this process is bound to, if it is.
pub fn socket() -> Option<u32> {
    let socket_of = |cpu| {
        field(&format!("/sys/devices/system/cpu/cpu{cpu}/topology/physical_package_id"), "")?.parse().ok()
    };
    let mut sockets = allowed_cpus().into_iter().map(socket_of);
    let first = sockets.next()?;
    first.filter(|_| sockets.all(|socket| socket == first))
}
