//! What a build without the feature `cuda` says to a job that needs a GPU.

use std::rc::Rc;

use collsim_models::{Diagnostic, Result};
use collsim_scenarios::validation::{Data, GpuCost, Limits};
use collsim_sim::comm::WorldCall;

use crate::Caller;
use crate::memory::{Arguments, Memory};
use crate::mpi::Team;

fn missing<T>() -> Result<T> {
    Err(Diagnostic::error("this collsim was built without CUDA, which GPU buffers and NCCL need")
        .help("build it with `cargo install --path . --features mpi,cuda`"))
}

pub fn nccl_version() -> Result<String> {
    missing()
}

pub enum Gpu {}

impl Gpu {
    pub fn open(_choose: impl FnOnce(usize) -> Result<usize>) -> Result<Rc<Gpu>> {
        missing()
    }

    pub fn memory(self: &Rc<Gpu>) -> Rc<dyn Memory> {
        match **self {}
    }

    pub fn load_kernels(&self) -> Result<()> {
        match *self {}
    }

    pub fn probe(&self, _: &Limits) -> Result<Vec<GpuCost>> {
        match *self {}
    }
}

pub enum Nccl {}

impl Nccl {
    pub fn connect(gpu: &Rc<Gpu>, _: &Team) -> Result<Nccl> {
        match **gpu {}
    }

    pub fn caller<'a>(
        &'a self,
        _: &'a Team,
        _: &'a WorldCall,
        _: &Data,
        _: &'a Arguments,
    ) -> Result<Box<dyn Caller + 'a>> {
        match *self {}
    }
}
