//! The reduction kernels, compiled for the GPU at hand.

use std::ffi::{CStr, CString};
use std::sync::Arc;

use collsim_models::{Diagnostic, Result};
use collsim_scenarios::fields::Datatype::*;
use collsim_scenarios::validation::Operator;
use cudarc::driver::{CudaContext, CudaFunction, CudaStream, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::{Ptx, result, sys};

use super::{describe, must};
use crate::memory::Span;

const SOURCE: &str = include_str!("reduce.cu");
const NAMES: [&str; 9] = [
    "compose",
    "sum_8",
    "sum_16",
    "sum_32",
    "sum_64",
    "sum_float16",
    "sum_bfloat16",
    "sum_float32",
    "sum_float64",
];
const THREADS: u32 = 256;
/// Several for each multiprocessor of any GPU.
const MOST_BLOCKS: usize = 4096;

/// The position in [`NAMES`].
fn position(operator: Operator) -> usize {
    match operator {
        Operator::Compose => 0,
        Operator::Sum(Uint8 | Int8) => 1,
        Operator::Sum(Uint16 | Int16) => 2,
        Operator::Sum(Uint32 | Int32) => 3,
        Operator::Sum(Uint64 | Int64) => 4,
        Operator::Sum(Float16) => 5,
        Operator::Sum(Bfloat16) => 6,
        Operator::Sum(Float32) => 7,
        Operator::Sum(Float64) => 8,
    }
}

/// Machine code, since a driver refuses the PTX of an NVRTC that is newer than itself.
fn compile((major, minor): (i32, i32)) -> Result<Vec<u8>> {
    // SAFETY: this loads NVRTC's library, which has no conditions.
    if !unsafe { sys::is_culib_present() } {
        return Err(Diagnostic::error(
            "there is no NVRTC to compile the reduction kernels: libnvrtc.so cannot be loaded",
        )
        .help(
            "add the lib64 of a CUDA toolkit, or the lib of the nvidia-cuda-nvrtc wheel, to LD_LIBRARY_PATH",
        ));
    }
    let failed =
        |cause: String| Diagnostic::error(format!("NVRTC cannot compile for sm_{major}{minor}: {cause}"));
    let source = CString::new(SOURCE).expect("the source is text");
    let program = result::create_program(&source, None).map_err(|error| failed(error.to_string()))?;
    // SAFETY: the program lives until the end of the block, and its code gets the room that NVRTC asks for.
    unsafe {
        let code = || {
            result::compile_program(program, &[format!("--gpu-architecture=sm_{major}{minor}")])?;
            let mut bytes = 0;
            sys::nvrtcGetCUBINSize(program, &mut bytes).result()?;
            let mut code = vec![0u8; bytes];
            sys::nvrtcGetCUBIN(program, code.as_mut_ptr().cast()).result().map(|()| code)
        };
        let code = code().map_err(|error| {
            let log = result::get_program_log(program).map(|log| CStr::from_ptr(log.as_ptr()).to_owned());
            failed(format!("{error} {}", log.unwrap_or_default().to_string_lossy().trim()))
        });
        _ = result::destroy_program(program);
        code
    }
}

pub struct Kernels(Vec<CudaFunction>);

impl Kernels {
    pub fn load(context: &Arc<CudaContext>) -> Result<Kernels> {
        let refused =
            |error| Diagnostic::error(format!("the driver refuses the kernels: {}", describe(error)));
        let code = compile(context.compute_capability().map_err(refused)?)?;
        let module = context.load_module(Ptx::from_binary(code)).map_err(refused)?;
        NAMES
            .iter()
            .map(|name| module.load_function(name).map_err(refused))
            .collect::<Result<_>>()
            .map(Kernels)
    }

    /// Queues `result = left ⊕ right`. Wait for the stream before a span's block is dropped.
    pub fn launch(&self, stream: &CudaStream, operator: Operator, spans @ [.., result]: [Span; 3]) {
        assert!(spans.iter().all(|span| span.bytes == result.bytes));
        let blocks = result.bytes.div_ceil(16 * THREADS as usize).clamp(1, MOST_BLOCKS) as u32;
        let shape =
            LaunchConfig { grid_dim: (blocks, 1, 1), block_dim: (THREADS, 1, 1), shared_mem_bytes: 0 };
        let [left, right, sum] = spans.map(|span| span.address as u64);
        let mut launch = stream.launch_builder(&self.0[position(operator)]);
        // SAFETY: these are the kernel's parameters, and it touches only the spans.
        must(unsafe { launch.arg(&left).arg(&right).arg(&sum).arg(&result.bytes).launch(shape) });
    }
}
