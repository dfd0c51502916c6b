//! The tables of functions that NCCL looks for: version 3 from NCCL 2.22, and 4 from 2.24.
//!
//! Later releases still load both. Their own versions add only hooks that this plugin has no use for.

use std::ffi::{CString, c_char, c_int, c_ulong, c_void};

use collsim_sim::rules::nccl::Function;
use collsim_sim::rules::nccl::tuner::Query;
use strum::VariantArray;

use crate::{Tuner, read_rules};

const SUCCESS: c_int = 0;
const LEVEL_WARN: c_int = 2;
const LEVEL_INFO: c_int = 3;
const SUBSYSTEMS_INIT_AND_TUNING: c_ulong = 0x1 | 0x40;

type Logger = unsafe extern "C" fn(c_int, c_ulong, *const c_char, c_int, *const c_char, ...);
type DecideV3 =
    unsafe extern "C" fn(*mut c_void, c_int, usize, c_int, *mut f32, c_int, c_int, *mut c_int) -> c_int;
type DecideV4 = unsafe extern "C" fn(
    *mut c_void,
    c_int,
    usize,
    c_int,
    *mut f32,
    c_int,
    c_int,
    c_int,
    *mut c_int,
) -> c_int;

#[repr(C)]
struct Plugin<Decide> {
    name: &'static [u8; 8],
    init: unsafe extern "C" fn(usize, usize, Option<Logger>, *mut *mut c_void) -> c_int,
    decide: Decide,
    destroy: unsafe extern "C" fn(*mut c_void) -> c_int,
}

#[unsafe(export_name = "ncclTunerPlugin_v3")]
static V3: Plugin<DecideV3> = Plugin { name: b"collsim\0", init, decide: decide_v3, destroy };

#[unsafe(export_name = "ncclTunerPlugin_v4")]
static V4: Plugin<DecideV4> = Plugin { name: b"collsim\0", init, decide: decide_v4, destroy };

/// Never fails, as that would fail the communicator.
unsafe extern "C" fn init(
    ranks: usize,
    nodes: usize,
    logger: Option<Logger>,
    context: *mut *mut c_void,
) -> c_int {
    let read = read_rules();
    let fault = read.as_ref().err().map(|fault| format!("{fault}; NCCL keeps its own choices"));
    let tuner = Tuner::new(read.unwrap_or_default(), nodes as u32, ranks as u32);
    let count = || format!("{} rules for {ranks} ranks on {nodes} nodes", tuner.rules.0.len());
    let (level, message) = fault.map_or_else(|| (LEVEL_INFO, count()), |fault| (LEVEL_WARN, fault));
    let message = CString::new(format!("TUNER/collsim: {}", message.replace(char::is_control, " ")))
        .unwrap_or_default();
    // SAFETY: the logger takes a format and its arguments as printf does, and NCCL gives room for a pointer.
    unsafe {
        if let Some(log) = logger {
            log(
                level,
                SUBSYSTEMS_INIT_AND_TUNING,
                c"collsim-tuner".as_ptr(),
                0,
                c"%s".as_ptr(),
                message.as_ptr(),
            );
        }
        *context = Box::into_raw(Box::new(tuner)).cast();
    }
    SUCCESS
}

unsafe extern "C" fn decide_v3(
    context: *mut c_void,
    function: c_int,
    bytes: usize,
    pipelined_calls: c_int,
    times: *mut f32,
    algorithms: c_int,
    protocols: c_int,
    channels: *mut c_int,
) -> c_int {
    // SAFETY: the arguments mean the same in both versions.
    unsafe { decide_v4(context, function, bytes, pipelined_calls, times, algorithms, protocols, 0, channels) }
}

/// NCCL's header types `times` as `float**`, but it is one flat array.
unsafe extern "C" fn decide_v4(
    context: *mut c_void,
    function: c_int,
    bytes: usize,
    pipelined_calls: c_int,
    times: *mut f32,
    algorithms: c_int,
    protocols: c_int,
    registered: c_int,
    channels: *mut c_int,
) -> c_int {
    let Some(&function) = Function::VARIANTS.get(function as usize) else { return SUCCESS };
    let (algorithms, protocols) = (algorithms as usize, protocols as usize);
    // SAFETY: `context` comes from `init`, and NCCL lends its table and its channel count for the call.
    let (tuner, times, channels) = unsafe {
        (
            &*context.cast::<Tuner>(),
            std::slice::from_raw_parts_mut(times, algorithms * protocols),
            &mut *channels,
        )
    };
    let query = Query {
        function,
        bytes: bytes as u64,
        nodes: tuner.nodes,
        ranks: tuner.ranks,
        pipelined_calls: pipelined_calls as u32,
        registered: registered != 0,
    };
    *channels = tuner.decide(query, times, protocols).unwrap_or(*channels);
    SUCCESS
}

unsafe extern "C" fn destroy(context: *mut c_void) -> c_int {
    if !context.is_null() {
        // SAFETY: `init` made the box, and NCCL destroys each context once.
        drop(unsafe { Box::from_raw(context.cast::<Tuner>()) });
    }
    SUCCESS
}
