//! Buffers on a GPU. The driver, NVRTC and NCCL are loaded when first needed, so building needs none of them.

mod kernels;
mod nccl;
mod probe;

use std::cell::{OnceCell, RefCell};
use std::ffi::{CStr, c_int};
use std::rc::Rc;
use std::sync::Arc;

use collsim_models::{Bytes, Diagnostic, Result};
use collsim_scenarios::validation::Operator;
use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{CudaContext, CudaStream, DriverError, result};
use kernels::Kernels;
pub use nccl::{Nccl, nccl_version};

use crate::memory::{Block, Memory, Span};
use crate::mpi::abort;

fn describe(error: DriverError) -> String {
    error.error_string().map_or_else(|_| format!("{:?}", error.0), |text| text.to_string_lossy().into())
}

/// For operations in the midst of a call.
fn must<T>(outcome: Result<T, DriverError>) -> T {
    outcome.unwrap_or_else(|error| abort(format!("CUDA has failed: {}", describe(error))))
}

/// Whether the MPI library takes addresses on a GPU.
fn mpi_knows_cuda() -> bool {
    const QUERY: &CStr = c"MPIX_Query_cuda_support";
    // SAFETY: Open MPI and MPICH declare the function so, and null becomes `None`.
    let query: Option<unsafe extern "C" fn() -> c_int> =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, QUERY.as_ptr())) };
    // SAFETY: MPI has started.
    query.is_some_and(|query| unsafe { query() } == 1)
        || std::env::var_os("MPICH_GPU_SUPPORT_ENABLED").is_some_and(|value| value == "1")
}

pub struct Gpu {
    context: Arc<CudaContext>,
    stream: Arc<CudaStream>,
    kernels: OnceCell<Kernels>,
    needs_staging: bool,
}

thread_local! {
    /// Opening a GPU takes a good part of a second, and MPI may hold on to its context until the end.
    static OPEN: &'static RefCell<Vec<Rc<Gpu>>> = Box::leak(Box::default());
}

fn device_count() -> Result<usize> {
    // SAFETY: this loads the driver's library, which has no conditions.
    if !unsafe { sys::is_culib_present() } {
        return Err(Diagnostic::error("there is no CUDA driver: libcuda.so.1 cannot be loaded")
            .help("run on a node with a GPU, and give a container access to it"));
    }
    match CudaContext::device_count() {
        Ok(count @ 1..) => Ok(count as usize),
        Ok(_) | Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => {
            Err(Diagnostic::error("the CUDA driver finds no GPU")
                .help("check CUDA_VISIBLE_DEVICES, and that the job has asked for GPUs"))
        }
        Err(error) => Err(Diagnostic::error(format!("the CUDA driver does not start: {}", describe(error)))),
    }
}

impl Gpu {
    /// `choose` picks one of so many visible devices.
    pub fn open(choose: impl FnOnce(usize) -> Result<usize>) -> Result<Rc<Gpu>> {
        let device = choose(device_count()?)?;
        let unusable = |error| Diagnostic::error(format!("GPU {device} cannot be used: {}", describe(error)));
        let mut open = OPEN.with(|open| open.borrow_mut());
        if let Some(gpu) = open.iter().find(|gpu| gpu.context.ordinal() == device) {
            return gpu.context.bind_to_thread().map(|()| gpu.clone()).map_err(unusable);
        }
        let context = CudaContext::new(device).map_err(unusable)?;
        let stream = context.new_stream().map_err(unusable)?;
        let gpu =
            Rc::new(Gpu { context, stream, kernels: OnceCell::new(), needs_staging: !mpi_knows_cuda() });
        open.push(gpu.clone());
        Ok(gpu)
    }

    pub fn memory(self: &Rc<Gpu>) -> Rc<dyn Memory> {
        self.clone()
    }

    /// Needed before any reduction of ours.
    pub fn load_kernels(&self) -> Result<()> {
        if self.kernels.get().is_none() {
            _ = self.kernels.set(Kernels::load(&self.context)?);
        }
        Ok(())
    }

    fn kernels(&self) -> &Kernels {
        self.kernels.get().expect("a job that reduces has loaded them")
    }

    fn wait(&self) {
        // SAFETY: the stream is this GPU's.
        must(unsafe { result::stream::synchronize(self.stream.cu_stream()) });
    }

    /// Addresses are unified, so the driver knows on which side each lies.
    ///
    /// # Safety
    /// There must be `bytes` bytes at both addresses, and the two ranges must be apart.
    unsafe fn transfer(&self, from: *const u8, to: *mut u8, bytes: usize) {
        if bytes > 0 {
            // SAFETY: as the caller promises.
            must(
                unsafe { sys::cuMemcpyAsync(to as u64, from as u64, bytes, self.stream.cu_stream()) }
                    .result(),
            );
            self.wait();
        }
    }
}

/// Memory that the driver has given out.
enum Allocation {
    Device(sys::CUdeviceptr),
    Pinned(*mut std::ffi::c_void),
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: each address is freed once, in the way that it was allocated.
        _ = unsafe {
            match *self {
                Allocation::Device(address) => result::free_sync(address),
                Allocation::Pinned(address) => result::free_host(address),
            }
        };
    }
}

fn no_room(bytes: usize, kind: &str, error: DriverError) -> Diagnostic {
    Diagnostic::error(format!(
        "cannot allocate {} of {kind} memory: {}",
        Bytes(bytes as u64),
        describe(error)
    ))
}

impl Memory for Gpu {
    fn allocate(&self, bytes: usize) -> Result<Block> {
        // SAFETY: the block owns the allocation.
        unsafe {
            let address = result::malloc_sync(bytes.max(1)).map_err(|error| no_room(bytes, "GPU", error))?;
            Ok(Block::new(address as *mut u8, bytes, Allocation::Device(address)))
        }
    }

    fn needs_staging(&self) -> bool {
        self.needs_staging
    }

    fn allocate_staging(&self, bytes: usize) -> Result<Block> {
        // SAFETY: the block owns the allocation.
        unsafe {
            let address =
                result::malloc_host(bytes.max(1), 0).map_err(|error| no_room(bytes, "pinned", error))?;
            Ok(Block::new(address.cast(), bytes, Allocation::Pinned(address)))
        }
    }

    fn write(&self, data: &[u8], to: Span) {
        assert_eq!(data.len(), to.bytes);
        // SAFETY: a span lies within its block.
        unsafe { self.transfer(data.as_ptr(), to.address, to.bytes) };
    }

    fn read(&self, from: Span) -> Vec<u8> {
        let mut data = vec![0; from.bytes];
        // SAFETY: a span lies within its block.
        unsafe { self.transfer(from.address, data.as_mut_ptr(), from.bytes) };
        data
    }

    fn copy(&self, from: Span, to: Span) {
        assert_eq!(from.bytes, to.bytes);
        if from.address.addr().abs_diff(to.address.addr()) >= to.bytes {
            // SAFETY: the spans lie within their blocks, and are apart.
            return unsafe { self.transfer(from.address, to.address, to.bytes) };
        }
        let between = self.allocate(to.bytes).unwrap_or_else(|cause| abort(cause));
        self.copy(from, between.first(to.bytes));
        self.copy(between.first(to.bytes), to);
    }

    fn reduce(&self, operator: Operator, left: Span, right: Span, result: Span) {
        self.kernels().launch(&self.stream, operator, [left, right, result]);
        self.wait();
    }
}
