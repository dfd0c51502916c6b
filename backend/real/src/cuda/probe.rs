//! What one GPU takes for launches, copies and reductions, with no library in between.

use std::time::Instant;

use collsim_models::{Result, Time};
use collsim_scenarios::fields::Datatype;
use collsim_scenarios::validation::{Batch, GpuCost, Limits, Operator};

use super::{Gpu, must};
use crate::memory::Memory;

const SIZES: [usize; 6] = [8, 4 << 10, 64 << 10, 1 << 20, 16 << 20, 256 << 20];
const QUEUED_LAUNCHES: u32 = 100;

fn timed(work: &dyn Fn()) -> Time {
    let start = Instant::now();
    work();
    Time::from_ns(start.elapsed().as_nanos() as u64)
}

impl Gpu {
    pub fn probe(&self, limits: &Limits) -> Result<Vec<GpuCost>> {
        self.load_kernels()?;
        let (gpu, largest) = (must(self.context.name()), SIZES[SIZES.len() - 1]);
        let (host, one, other) =
            (self.allocate_staging(largest)?, self.allocate(largest)?, self.allocate(largest)?);
        let (sum, mut costs) = (Operator::Sum(Datatype::Float32), Vec::new());
        let mut measure = |operation: &str, bytes: usize, calls: u32, work: &dyn Fn()| {
            let timing = limits.measure(timed(work), |repeats| {
                let times: Vec<Time> = (0..repeats).map(|_| timed(work)).collect();
                let took = Time(times.iter().map(|time| time.0).sum());
                Batch { times: times.into_iter().map(|time| time / u64::from(calls)).collect(), took }
            });
            costs.push(GpuCost {
                gpu: gpu.clone(),
                operation: operation.into(),
                bytes: bytes as u64,
                timing,
            });
        };
        for (operation, launches) in [("launch and wait", 1), ("launch in a queue", QUEUED_LAUNCHES)] {
            measure(operation, 0, launches, &|| {
                (0..launches).for_each(|_| self.kernels().launch(&self.stream, sum, [one.first(0); 3]));
                self.wait();
            });
        }
        for (operation, from, to) in
            [("host to GPU", &host, &one), ("GPU to host", &one, &host), ("copy", &one, &other)]
        {
            for bytes in SIZES {
                measure(operation, bytes, 1, &|| self.copy(from.first(bytes), to.first(bytes)));
            }
        }
        for bytes in SIZES {
            measure("reduce", bytes, 1, &|| {
                self.reduce(sum, one.first(bytes), other.first(bytes), other.first(bytes))
            });
        }
        Ok(costs)
    }
}
