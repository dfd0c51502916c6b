use proptest::prelude::*;

use super::*;
use crate::Cluster;

fn cluster(machine: &str, ranks: u32, map_by: MapBy, binding: &Binding) -> Result<Cluster> {
    Cluster::new(Machine::preset(machine)?.into(), Placement::even(2, ranks, map_by)?, binding)
}

fn on_gpus(machine: &str, ranks: u32, devices: Devices) -> Result<Cluster> {
    cluster(machine, ranks, MapBy::Core, &Binding { buffers: Buffers::Gpu, devices, ..Binding::default() })
}

fn bound(spec: &str) -> Devices {
    Devices { gpu_bind: Some(spec.parse().unwrap()), ..Devices::default() }
}

fn gpus(machine: &str, ranks: u32, devices: Devices) -> Vec<u8> {
    on_gpus(machine, ranks, devices).unwrap().seating().seats.iter().filter_map(|seat| seat.gpu).collect()
}

fn findings(cluster: &Cluster) -> Vec<String> {
    Overview::new(cluster).findings().into_iter().map(|finding| finding.message).collect()
}

fn seats(machine: &str, ranks: u32, map_by: MapBy) -> Result<Vec<(u16, u8, u8)>> {
    let cluster = cluster(machine, ranks, map_by, &Binding::default())?;
    Ok(cluster.seating().seats.iter().map(|seat| (seat.core, seat.socket, seat.nic)).collect())
}

#[test]
fn ranks_fill_cores_or_alternate_sockets() {
    assert_eq!(seats("archer2", 3, MapBy::Core).unwrap(), [(0, 0, 0), (1, 0, 0), (2, 0, 0)]);
    assert_eq!(seats("archer2", 3, MapBy::Socket).unwrap(), [(0, 0, 0), (64, 1, 1), (1, 0, 0)]);
    assert!(seats("archer2", 129, MapBy::Core).unwrap_err().message.contains("128 cores"));
}

#[test]
fn ranks_of_a_gpu_node_share_its_cores_equally() {
    assert_eq!(seats("alps", 4, MapBy::Core).unwrap(), [(0, 0, 0), (72, 1, 1), (144, 2, 2), (216, 3, 3)]);
}

#[test]
fn gpus_without_a_nic_of_their_own_balance_the_others() {
    let polaris = on_gpus("polaris", 4, Devices::default()).unwrap();
    assert_eq!([0, 1, 2, 3].map(|rank| polaris.seat(rank).nic), [0, 1, 1, 0]);
}

/// The GPUs that are allowed on a node of four; none if that is an error.
fn allowed(visible: Option<&str>, mask: &str, limit: Option<u32>) -> Vec<u8> {
    let visible = visible.map(|list| list.parse().unwrap());
    let devices = Devices { gpu_bind: None, visible, masks: vec![mask.parse().unwrap()], limit };
    on_gpus("alps", 1, devices).map_or(Vec::new(), |cluster| cluster.seating().choices[0].allowed.clone())
}

#[test]
fn visible_devices_keep_their_order_and_end_at_an_invalid_one() {
    let expected: [(_, &[u8]); 5] =
        [("", &[]), ("2,1", &[2, 1]), ("0,2,-1,1", &[0, 2]), ("1,7,0", &[1]), ("-1", &[])];
    for (list, gpus) in expected {
        assert_eq!(allowed(Some(list), "all", None), gpus, "{list}");
    }
    for undefined in ["0,0", "0, 1", "0,,1", "1x", "GPU-8932f937", "0,"] {
        assert!(undefined.parse::<VisibleDevices>().is_err(), "{undefined}");
    }
}

#[test]
fn a_mask_counts_visible_devices_and_comes_before_the_limit() {
    assert_eq!(allowed(None, "0x5", Some(4)), [0, 2]);
    assert_eq!(allowed(None, "0xC", Some(2)), [2, 3]);
    assert_eq!(allowed(Some("3,1"), "0x1", Some(2)), [3]);
    assert_eq!(allowed(Some("3,1"), "0x2", Some(1)), [1]);
    assert_eq!(allowed(Some("2,3"), "0xC", Some(2)), [0; 0]);
    assert_eq!(allowed(None, "0b1110", Some(2)), [1, 2]);
    assert!("0101".parse::<Mask>().is_err());
}

#[test]
fn slurm_lists_repeat_and_are_read_as_c_reads_numbers() {
    assert_eq!(gpus("alps", 6, bound("map_gpu:0*2,1*2")), [0, 0, 1, 1, 0, 0]);
    assert_eq!(gpus("alps", 3, bound("verbose,MAP:3,9*0")), [3, 0, 3]);
    assert_eq!(gpus("alps", 4, bound("mask_gpu:0x3,0xc")), [0, 3, 0, 3]);
    assert_eq!(gpus("alps", 2, bound("mask_gpu:10")), [1, 3]);
    assert_eq!(gpus("alps", 2, bound("mask_gpu:f,010")), [0, 3]);
    assert!(findings(&on_gpus("alps", 1, bound("mask_gpu:10")).unwrap())[0].contains("C's notation, as 10"));
}

#[test]
fn slurm_prefers_gpus_near_the_cores() {
    // The GPUs of Polaris are numbered against its NUMA domains.
    for spec in ["closest", "single:1", "per_task:1"] {
        assert_eq!(gpus("polaris", 4, bound(spec)), [3, 2, 1, 0]);
    }
    assert_eq!(gpus("polaris", 4, bound("none")), [0, 1, 2, 3]);
    assert_eq!(gpus("abci-v", 4, bound("single:2")), [0, 0, 2, 2]);
    assert_eq!(gpus("polaris", 2, bound("per_task:2")), [2, 1]);
}

#[test]
fn a_rank_without_a_gpu_names_the_filter() {
    let error = |devices| on_gpus("alps", 4, devices).err().unwrap().message;
    assert_eq!(
        error(Devices { masks: [1, 2, 4, 8].map(Mask).into(), ..bound("single:1") }),
        "local rank 1 has no GPU: --device-mask 0x2 selects nothing from its one device, number 0 (GPU 1)"
    );
    assert!(
        error(Devices { visible: "2".parse().ok(), ..bound("closest") }).contains("CUDA_VISIBLE_DEVICES=2")
    );
    assert!(error(bound("per_task:2")).starts_with("local rank 2 has no GPU: --gpu-bind per_task:2"));
}

#[test]
fn bad_bindings_are_called_out() {
    assert_eq!(findings(&on_gpus("hgx-h100", 8, Devices::default()).unwrap()), [""; 0]);
    assert_eq!(
        findings(&on_gpus("alps", 4, Devices { masks: vec![Mask(1)], ..Devices::default() }).unwrap()),
        [
            "local ranks 0-3 share GPU 0",
            "the GPU is across the socket link for local ranks 1-3",
            "NICs 1-3 of 4 are idle: the nearest of no rank",
        ]
    );
    assert_eq!(
        findings(&cluster("orfeo-thin", 24, MapBy::Core, &Binding::default()).unwrap()),
        ["the NIC is across the socket link for local ranks 12-23"]
    );
}

#[test]
fn a_host_list_puts_the_job_on_its_switches() {
    let on = |machine, hosts| {
        let binding = Binding { hosts: crate::hostlist::expand(hosts).unwrap(), ..Binding::default() };
        let cluster = cluster(machine, 1, MapBy::Core, &binding).map_err(|error| error.message)?;
        Ok::<_, String>([0, 1].map(|node| cluster.router().group(cluster.port(node, 0))))
    };
    assert_eq!(on("leonardo", "lrdn[0181,0180]"), Ok([1, 0]));
    assert_eq!(on("archer2", "[5,1000]"), Ok([0, 7]));
    assert!(on("leonardo", "lrdn[1-2]").unwrap_err().contains("no node `lrdn1`"));
    assert!(on("leonardo", "lrdn0001,lrdn0001").unwrap_err().contains("names 1"));
    assert!(on("archer2", "nid[1-2]").unwrap_err().contains("no names"));
}

proptest! {
    #[test]
    fn any_binding_is_refused_or_gives_every_rank_a_gpu(
        spec in "(map_gpu|mask|single|per_task):[0-9fx*,]{1,6}",
        visible in prop::option::of("[0-9,-]{0,5}"),
        mask in "[0-9xbé]{1,3}",
    ) {
        let visible = visible.and_then(|list| list.parse().ok());
        let devices = Devices { gpu_bind: spec.parse().ok(), visible, masks: mask.parse().into_iter().collect(), limit: None };
        match on_gpus("alps", 4, devices) {
            Ok(cluster) => for place in Overview::new(&cluster).ranks() {
                prop_assert!(place.gpu.is_some_and(|gpu| gpu < 4 && place.visible_gpus.contains(&gpu)));
            },
            Err(error) => prop_assert!(error.message.contains("has no GPU")),
        }
    }
}
