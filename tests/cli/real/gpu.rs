//! The tests that need an NVIDIA GPU; one is enough. `backend/real/test-on-gpu` runs them.

use std::path::Path;

use super::{COLLECTIVES, installations, launcher};
use crate::Folder;

const DATATYPES: &str = "uint8 int8 int16 uint16 float16 bfloat16 int32 uint32 float32 int64 uint64 float64";
const NCCL_COLLECTIVES: &str = "allgather,allgatherv,allreduce,bcast,gather,gatherv,reduce,reduce_scatter,\
                                reduce_scatter_block,scatter,scatterv";

/// NCCL lets ranks share a GPU if it takes them to be on different hosts. They then talk over loopback.
fn nccl_launcher(folder: &Folder, ranks: u32) -> String {
    let variables = "NCCL_HOSTID=host$OMPI_COMM_WORLD_RANK NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1";
    folder.write("apart", &format!(r#"exec env {variables} "$@""#));
    format!("{} sh apart", launcher(&installations()[0], ranks))
}

#[test]
#[ignore = "needs a GPU"]
fn our_algorithms_and_kernels_give_correct_data() {
    // The ring's blocks of 40,008 bytes start off a 16-byte boundary, and 48 MiB need more than one pass of the grid.
    let typed = DATATYPES
        .split(' ')
        .map(|name| format!(r#"collective: "allreduce", plan: "ring", datatype: "{name}""#));
    let others = [
        r#"collective: "allreduce", sizes: "48M", datatype: "float32""#,
        r#"collective: "allreduce,reduce", plan: "binomial, segment=4K, leaders=2""#,
        "non_commutative: true, in_place: true",
        r#"library: "ompi-5.0""#,
        r#"library: "nccl", collective: "allreduce,allgather,bcast,reduce,reduce_scatter,alltoall", benchmark: "completion""#,
    ];
    for mpirun in installations() {
        let folder = Folder::with(&[]);
        let common =
            format!(r#"library: "generic", buffers: "gpu", collective: "{COLLECTIVES}", sizes: [24, 40008]"#);
        folder.write_variants(&common, typed.clone().chain(others.map(String::from)));
        assert_eq!(
            folder.measure(&launcher(&mpirun, 3), "s.ron --algorithms collsim").len(),
            24 + 1 + 4 + 33 + 33 + 12
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_installed_mpi_gives_correct_data() {
    for mpirun in installations() {
        let folder = Folder::with(&[]);
        let common =
            format!(r#"buffers: "gpu", collective: "{COLLECTIVES},pingpong,sendrecv", sizes: [24, 400000]"#);
        folder.write_variants(&common, ["root: 1", r#"in_place: true, datatype: "float32""#]);
        let points = folder.measure(&launcher(&mpirun, 3), "s.ron");
        println!("{mpirun}: {} points of the run {}", points.len(), points[0]["run"]);
        assert!(points.len() >= 70);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn nccl_gives_correct_data() {
    let typed = DATATYPES.split(' ').filter(|name| !name.ends_with("int16"));
    let typed = typed.map(|name| format!(r#"collective: "allreduce", sizes: 4096, datatype: "{name}""#));
    let others = ["root: 0", "in_place: true", r#"collective: "alltoall,alltoallv,sendrecv""#];
    for ranks in [1, 3] {
        let folder = Folder::with(&[]);
        let common = format!(
            r#"library: "nccl", collective: "{NCCL_COLLECTIVES}", benchmark: "osu", sizes: [24, 400000]"#
        );
        folder.write_variants(&common, typed.clone().chain(others.map(String::from)));
        assert_eq!(folder.measure(&nccl_launcher(&folder, ranks), "s.ron").len(), 10 + 22 + 22 + 6);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn nccl_takes_its_choices_from_the_tuner_plugin() {
    let plugin = Path::new(env!("CARGO_BIN_EXE_collsim")).with_file_name("libcollsim_tuner.so");
    let rules = "allreduce,0,4096,ring,simple,1,-1,-1\nallreduce,4097,99999999,tree,ll,-1,-1,-1\n";
    let folder = Folder::with(&[("rules.csv", rules)]);
    let tuned =
        format!("--env NCCL_TUNER_PLUGIN={} --env NCCL_TUNER_CONFIG_FILE=rules.csv", plugin.display());
    let log = "--env NCCL_DEBUG=INFO --env NCCL_DEBUG_SUBSYS=INIT,TUNING --env NCCL_DEBUG_FILE=nccl-%p.log";
    let arguments = format!("--library nccl --benchmark osu --sizes 1K,4M {tuned} {log}");
    assert_eq!(folder.measure(&nccl_launcher(&folder, 2), &arguments).len(), 2);

    let files = std::fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
    let logs = files.filter(|path| path.extension().is_some_and(|extension| extension == "log"));
    let log: String = logs.map(|path| std::fs::read_to_string(path).unwrap().to_lowercase()).collect();
    assert!(log.contains("tuner/collsim: 2 rules for 2 ranks on 2 nodes"), "{log}");
    // Left alone, NCCL takes LL for the short call and Simple for the long one.
    for choice in ["1024 bytes -> algo ring proto simple", "4194304 bytes -> algo tree proto ll "] {
        assert!(log.contains(choice), "{choice}: {log}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_probe_measures_the_gpu() {
    let (folder, mpirun) = (Folder::with(&[]), &installations()[0]);
    folder.measure(&launcher(mpirun, 2), "--probe --buffers gpu");
    let costs = folder.read("out/gpu.csv");
    assert!(
        ["launch in a queue", "host to GPU", "GPU to host", "reduce"].iter().all(|name| costs.contains(name))
    );
    assert_eq!(folder.measure(&launcher(mpirun, 1), "--probe --library nccl --machine hgx-h100").len(), 5);
    folder.output("compare out/measurements.csv --machine hgx-h100");
}

#[test]
#[ignore = "needs a GPU"]
fn a_choice_of_devices_that_cannot_work_is_explained() {
    let (folder, launcher) = (Folder::with(&[]), launcher(&installations()[0], 2));
    let one_gpu = "--sizes 8 --env CUDA_VISIBLE_DEVICES=0";
    let message = folder.refusal(&launcher, &format!("{one_gpu} --buffers gpu --device-mask 0x1,0x2"));
    assert!(message.contains("local rank 1 has no GPU"), "{message}");
    let message = folder.refusal(&launcher, &format!("{one_gpu} --library nccl --env NCCL_SOCKET_IFNAME=lo"));
    assert!(message.contains("NCCL has failed") && message.contains("GPU"), "{message}");
}
