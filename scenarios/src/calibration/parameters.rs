//! The values of a machine that a fit may change, and how far.

use collsim_models::machine::Traffic;
use collsim_models::{Bytes, Machine, Rate, Time};
use serde::Deserialize;
use serde_json::Value;

/// The least and the most that a value may become, as factors on its start.
type Bounds = (f64, f64);
/// No link beats its specification, and a start is the payload that the link can carry.
const LINK: Bounds = (0.7, 1.015);
const HARDWARE: Bounds = (0.33, 3.0);
const SOFTWARE: Bounds = (0.33, 8.0);
const THROUGHPUT: Bounds = (0.2, 3.0);

/// Parameters that the same calls depend on, so that one simulation can rule them all out.
struct Family {
    traffic: &'static [Traffic],
    /// The run that determines them.
    run: &'static str,
    prefix: &'static str,
    members: &'static [(&'static str, Bounds)],
}

const ANY: &[Traffic] = &[Traffic::Mpi, Traffic::MpiOnGpus, Traffic::Nccl];
const MPI: &[Traffic] = &[Traffic::Mpi, Traffic::MpiOnGpus];
const NCCL: &[Traffic] = &[Traffic::Nccl];
const GPUS: &[Traffic] = &[Traffic::MpiOnGpus, Traffic::Nccl];
const BLOCK: &[(&str, Bounds)] =
    &[("step", SOFTWARE), ("copy_rate", THROUGHPUT), ("reduce_rate", THROUGHPUT), ("send_rate", THROUGHPUT)];
const EAGER: &[(&str, Bounds)] = &[
    ("send_overhead", SOFTWARE),
    ("receive_overhead", SOFTWARE),
    ("eager_copy_rate", THROUGHPUT),
    ("buffered.overhead", SOFTWARE),
    ("buffered.latency", SOFTWARE),
];
const RENDEZVOUS: &[(&str, Bounds)] =
    &[("rendezvous_overhead", SOFTWARE), ("rendezvous_latency", SOFTWARE), ("rate", (0.33, 1.1))];

#[rustfmt::skip]
const FAMILIES: &[Family] = &[
    Family { traffic: ANY, run: "small and large messages on 2 nodes", prefix: "",
        members: &[("node.nic.rate", LINK), ("node.nic.latency", HARDWARE), ("fabric.link_latency", HARDWARE)] },
    Family { traffic: MPI, run: "osu_mbw_mr with more pairs than NICs", prefix: "node.nic.", members: &[("message_gap", SOFTWARE)] },
    Family { traffic: ANY, run: "a large alltoall across several switches", prefix: "fabric.", members: &[("link_rate", (0.25, 1.04))] },
    Family { traffic: ANY, run: "large messages over PCIe", prefix: "node.",
        members: &[("pcie.rate", (0.7, 1.1)), ("gpu.through_host", THROUGHPUT), ("gpu.across_sockets", THROUGHPUT)] },
    Family { traffic: MPI, run: "a collective on one rank", prefix: "mpi.", members: &[("call_overhead", SOFTWARE)] },
    Family { traffic: MPI, run: "short calls timed from a common start, on several node counts", prefix: "mpi.", members: &[("barrier_skew", SOFTWARE)] },
    Family { traffic: MPI, run: "osu_latency and osu_scatter on several nodes, from 8 to 256 KiB", prefix: "mpi.network.zero_copy.",
        members: &[("overhead", SOFTWARE), ("latency", SOFTWARE), ("copy_rate", THROUGHPUT)] },
    Family { traffic: MPI, run: "osu_reduce and osu_gather up to 512 MiB", prefix: "mpi.fresh_pages.", members: &[("mapped_rate", THROUGHPUT), ("trimmed_rate", THROUGHPUT)] },
    Family { traffic: MPI, run: "osu_latency and osu_scatter on several nodes", prefix: "mpi.network.", members: EAGER },
    Family { traffic: MPI, run: "osu_latency and osu_scatter on several nodes, above 256 KiB", prefix: "mpi.network.", members: RENDEZVOUS },
    Family { traffic: MPI, run: "validate --probe on several nodes", prefix: "mpi.tcp.", members: &[("duplex_rate", (0.7, 1.1))] },
    Family { traffic: MPI, run: "osu_latency and osu_scatter on 1 node", prefix: "mpi.shared_memory.", members: EAGER },
    Family { traffic: MPI, run: "osu_latency and osu_scatter on 1 node, above 16 KiB", prefix: "mpi.shared_memory.", members: RENDEZVOUS },
    Family { traffic: MPI, run: "osu_bcast on a few and on all cores of 1 node", prefix: "",
        members: &[("node.latency.cache", HARDWARE), ("node.latency.node", HARDWARE), ("node.socket_link", (0.33, 1.3)),
            ("mpi.across_sockets.send_overhead", SOFTWARE), ("mpi.across_sockets.copy_rate", THROUGHPUT), ("mpi.source_rate", THROUGHPUT)] },
    Family { traffic: MPI, run: "osu_allreduce and osu_allgather on 1 node, up to 512 MiB", prefix: "node.",
        members: &[("core.copy_rate", THROUGHPUT), ("core.reduce_rate", THROUGHPUT), ("core.cached_copy_rate", THROUGHPUT),
            ("core.cached_reduce_rate", THROUGHPUT), ("core.shared_cache", (0.2, 1.0)), ("memory", (0.33, 1.2))] },
    Family { traffic: &[Traffic::MpiOnGpus], run: "osu_latency D D", prefix: "node.gpu.", members: &[("copy_latency", SOFTWARE), ("eager_copy_latency", SOFTWARE)] },
    Family { traffic: GPUS, run: "nccl-tests on 1 node, from 8 B to 8 GiB", prefix: "node.gpu.nvlink.", members: &[("rate", (0.7, 1.15)), ("latency", HARDWARE)] },
    Family { traffic: NCCL, run: "all_reduce_perf with NCCL_ALGO=NVLS", prefix: "node.gpu.nvlink.multicast.", members: &[("rate", (0.7, 1.3)), ("latency", HARDWARE)] },
    Family { traffic: NCCL, run: "small sizes on 2 and on all GPUs of a node", prefix: "node.gpu.kernel.", members: &[("launch", SOFTWARE), ("start", SOFTWARE), ("block_start", SOFTWARE)] },
    Family { traffic: NCCL, run: "all_reduce_perf and all_gather_perf with NCCL_PROTO=LL", prefix: "node.gpu.ll.", members: BLOCK },
    Family { traffic: NCCL, run: "broadcast_perf from 1 to 64 KiB", prefix: "node.gpu.", members: &[("ll_pass", HARDWARE)] },
    Family { traffic: NCCL, run: "all_reduce_perf and all_gather_perf with NCCL_PROTO=LL128", prefix: "node.gpu.ll128.", members: BLOCK },
    Family { traffic: NCCL, run: "all_reduce_perf and all_gather_perf with NCCL_PROTO=Simple", prefix: "node.gpu.simple.", members: BLOCK },
    Family { traffic: GPUS, run: "all_reduce_perf and alltoall_perf on 2 nodes, from 8 B to 1 GiB", prefix: "node.gpu.network.",
        members: &[("proxy_latency", SOFTWARE), ("proxy_gap", SOFTWARE), ("flag_rate", THROUGHPUT), ("rendezvous", SOFTWARE),
            ("inline_copy", SOFTWARE), ("fetch", HARDWARE), ("flush", SOFTWARE), ("direct_rate", (0.2, 1.3)), ("staged_rate", THROUGHPUT)] },
];

#[derive(Clone, Copy, Debug)]
enum Quantity {
    Time(Time),
    Rate(Rate),
    Capacity(Bytes),
}

/// The fit works on a parameter's *shift*: the logarithm of its cost over that of its start. A time is
/// its own cost, and that of a rate or a cache is its inverse.
#[derive(Clone, Debug)]
pub(super) struct Parameter {
    pub key: String,
    pub family: usize,
    pub run: &'static str,
    pub shifts: (f64, f64),
    start: Quantity,
}

pub(super) fn three_digits(value: f64) -> f64 {
    format!("{value:.2e}").parse().expect("a number was just written")
}

fn pointer(key: &str) -> String {
    format!("/{}", key.replace('.', "/"))
}

fn values(machine: &Machine) -> Value {
    serde_json::to_value(machine).expect("a machine has only text keys")
}

impl Parameter {
    pub fn keys() -> impl Iterator<Item = String> {
        FAMILIES
            .iter()
            .flat_map(|family| family.members.iter().map(|(name, _)| format!("{}{name}", family.prefix)))
    }

    /// Those that `traffic` can depend on. A value that is absent, zero or unlimited stays so.
    pub fn of(machine: &Machine, traffic: &[Traffic]) -> Vec<Parameter> {
        let (values, mut all) = (values(machine), Vec::new());
        for (number, family) in FAMILIES.iter().enumerate() {
            for &(name, (least, most)) in family.members {
                let key = format!("{}{name}", family.prefix);
                let text = values.pointer(&pointer(&key)).and_then(Value::as_str).unwrap_or_default();
                let (start, shifts) = match (text.parse(), text.parse::<Rate>(), text.parse()) {
                    (Ok(time @ Time(1..)), ..) => (Quantity::Time(time), (least.ln(), most.ln())),
                    (_, Ok(rate), _) if rate.is_limited() => {
                        (Quantity::Rate(rate), (-most.ln(), -least.ln()))
                    }
                    (.., Ok(size @ Bytes(1..))) => (Quantity::Capacity(size), (-most.ln(), -least.ln())),
                    _ => continue,
                };
                if family.traffic.iter().any(|kind| traffic.contains(kind)) {
                    all.push(Parameter { key, family: number, run: family.run, shifts, start });
                }
            }
        }
        all
    }

    /// How far the shift is expected to go, before any measurement.
    pub fn spread(&self) -> f64 {
        ((self.shifts.1 - self.shifts.0) / 6.0).max(0.15)
    }

    /// The value as a file has it, to three digits.
    pub fn text(&self, shift: f64) -> String {
        let cost = shift.exp();
        match self.start {
            Quantity::Time(time) => Time::from_ps(three_digits(time.0 as f64 * cost)).to_string(),
            Quantity::Rate(rate) => Rate(three_digits(rate.0 / cost).max(1.0)).to_string(),
            Quantity::Capacity(size) => {
                Bytes((three_digits(size.0 as f64 / 1024.0 / cost).ceil() as u64) << 10).to_string()
            }
        }
    }

    /// The values at two shifts, the smaller first.
    pub fn interval(&self, low: f64, high: f64) -> [String; 2] {
        let shifts = if matches!(self.start, Quantity::Time(_)) { [low, high] } else { [high, low] };
        shifts.map(|shift| self.text(shift.clamp(self.shifts.0, self.shifts.1)))
    }
}

pub(super) fn shifted(machine: &Machine, parameters: &[Parameter], shifts: &[f64]) -> Machine {
    let mut values = values(machine);
    for (parameter, &shift) in parameters.iter().zip(shifts).filter(|(_, shift)| **shift != 0.0) {
        *values.pointer_mut(&pointer(&parameter.key)).expect("the value was read from there") =
            parameter.text(shift).into();
    }
    Machine::deserialize(values).expect("only quantities have changed")
}
