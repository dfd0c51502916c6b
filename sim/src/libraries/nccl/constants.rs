//! The constants of NCCL's selection model, by release. Times are in microseconds and speeds in GB/s.

use crate::rules::nccl::{Algorithm, Version};

/// For LL, LL128 and Simple.
pub type ByProtocol = [f64; 3];
/// For one node, two, and more.
pub type ByNodes = [f64; 3];

#[derive(Clone, Copy, Debug)]
pub struct Latencies {
    pub base: ByProtocol,
    pub nvlink: ByProtocol,
    pub pcie: ByProtocol,
    pub network: ByProtocol,
}

const SIMPLE: usize = 2;

impl Latencies {
    fn simple(base: f64, nvlink: f64, pcie: f64, network: f64) -> Latencies {
        Latencies { base: [base; 3], nvlink: [nvlink; 3], pcie: [pcie; 3], network: [network; 3] }
    }

    pub fn of(algorithm: Algorithm, version: Version) -> Latencies {
        let is_old = !version.since(19, 0);
        let switch = if version.since(21, 0) { 25.0 } else { 23.0 };
        match algorithm {
            Algorithm::Tree => {
                let [base, nvlink, pcie, network] = match version.series {
                    23.. => [8.4, 4.0, 4.0, 14.0],
                    19.. => [0.0, 28.0, 28.0, 28.0],
                    _ => [0.0, 4.0, 6.0, 14.0],
                };
                Latencies {
                    base: [6.8, 14.0, base],
                    nvlink: [0.6, 1.25, nvlink],
                    pcie: [1.0, 1.9, pcie],
                    network: [5.0, 8.5, network],
                }
            }
            Algorithm::Ring => Latencies {
                base: [6.6, 14.0, 8.4],
                nvlink: [0.6, 1.9, 3.4],
                pcie: [1.0, 2.5, 5.7],
                network: [2.7, 4.0, 14.0],
            },
            Algorithm::CollNetDirect if is_old => Latencies::simple(0.0, 8.0, 8.0, 10.7),
            Algorithm::CollNetDirect => Latencies::simple(0.0, 3.7, 3.7, 31.0),
            Algorithm::CollNetChain if is_old => Latencies::simple(0.0, 4.75, 8.0, 14.0),
            Algorithm::CollNetChain => Latencies::simple(0.0, 2.8, 2.8, 30.0),
            Algorithm::Nvls if is_old => Latencies::simple(23.0, 0.0, 0.0, 18.0),
            Algorithm::Nvls => Latencies::simple(0.0, switch, 0.0, 18.0),
            Algorithm::NvlsTree if is_old => Latencies::simple(23.0, 0.0, 0.0, 19.0),
            Algorithm::NvlsTree => {
                Latencies::simple(0.0, switch, 0.0, if version.since(28, 9) { 20.9 } else { 14.0 })
            }
            Algorithm::Pat if version.since(28, 0) => Latencies::simple(8.0, 4.0, 4.0, 14.0),
            Algorithm::Pat => Latencies::simple(8.0, 0.0, 0.0, 0.0),
        }
    }

    /// NCCL favours Tree on POWER by giving it Ring's PCIe hop.
    pub fn on_power(mut self, version: Version) -> Latencies {
        self.pcie[SIMPLE] = Latencies::of(Algorithm::Ring, version).pcie[SIMPLE];
        self
    }
}

/// The most that NCCL expects of one channel, and with LL of all channels of one node.
#[derive(Clone, Copy, Debug)]
pub struct Caps {
    pub ll: f64,
    pub ring_ll128: ByNodes,
    pub tree_ll128: ByNodes,
    pub tree: ByNodes,
    pub nvls_tree: ByNodes,
    pub nvls_efficiency: f64,
}

impl Caps {
    pub fn of(capability: u32, version: Version) -> Caps {
        let volta = Caps {
            ll: 39.0,
            ring_ll128: [20.0; 3],
            tree_ll128: [20.0; 3],
            tree: [26.5, 18.5, 10.0],
            nvls_tree: [0.0; 3],
            nvls_efficiency: 0.0,
        };
        let hopper = Caps {
            ll: if version.since(21, 0) { 141.0 } else { 87.7 },
            ring_ll128: [36.7; 3],
            tree_ll128: [36.7, 36.7, 29.0],
            tree: [38.7, 41.4, 36.0],
            nvls_tree: [0.0, 57.7, 45.5],
            nvls_efficiency: 0.85,
        };
        match capability {
            100.. if version.since(25, 0) => Caps::blackwell(hopper, version),
            90.. => hopper,
            80.. => Caps { ll: 87.7, tree: [24.0, 23.6, 17.8], ..volta },
            _ => volta,
        }
    }

    fn blackwell(hopper: Caps, version: Version) -> Caps {
        let twice = |caps: ByNodes| caps.map(|cap| 2.0 * cap);
        let is_measured = version.since(28, 0);
        Caps {
            ll: 2.0 * hopper.ll,
            ring_ll128: match (version.series, version.patch) {
                (30.., _) | (29, 7..) => [40.0; 3],
                (29, _) => [34.5, 34.6, 34.5],
                (28, 7..) => [73.4, 34.6, 73.4],
                _ => twice(hopper.ring_ll128),
            },
            tree_ll128: if is_measured { [55.6, 31.67, 20.0] } else { twice(hopper.tree_ll128) },
            tree: if is_measured { [70.0, 42.8, 24.0] } else { twice(hopper.tree) },
            nvls_tree: match (version.series, version.patch) {
                (30.., _) => [0.0, 96.0, 80.0],
                (29, _) | (28, 9..) => [0.0, 96.0, 43.8],
                _ => [0.0, 96.0, 43.1],
            },
            nvls_efficiency: 0.74,
        }
    }
}

/// Tenths of its bandwidth that a tree is expected to reach, by protocol, from 64 B in powers of two.
pub const TREE_CORRECTIONS: [[u8; 24]; 3] = [
    [10, 10, 10, 10, 9, 8, 7, 7, 7, 7, 6, 5, 4, 4, 5, 6, 7, 8, 9, 10, 10, 10, 10, 10],
    [10, 10, 10, 10, 10, 9, 8, 8, 8, 7, 6, 6, 6, 6, 6, 6, 8, 9, 9, 9, 9, 10, 10, 10],
    [9, 9, 9, 9, 9, 9, 9, 8, 7, 6, 6, 5, 5, 5, 5, 6, 7, 8, 7, 7, 8, 9, 9, 9],
];
