use std::fs;

use proptest::prelude::*;

use super::*;
use crate::Rate;
use crate::fabric::Topology;
use crate::machine::{Attachment, Cpu, Wiring};

const HWLOC: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
 <object type="Machine" cpuset="0x0000000f">
  <object type="Package" cpuset="0x00000003">
   <info name="CPUVendor" value="AuthenticAMD"/><info name="CPUFamilyNumber" value="23"/>
   <object type="NUMANode" cpuset="0x00000003"/><object type="Core"/><object type="Core"/>
   <object type="Bridge" bridge_type="0-1">
    <object type="PCIDev" pci_busid="0000:01:00.0" pci_type="0300 [1a03:2000] [0000:0000] 00"/>
    <object type="PCIDev" pci_busid="0000:02:00.0" pci_type="0200 [8086:1521] [0000:0000] 00"/>
    <object type="PCIDev" pci_busid="0000:03:00.0" pci_type="0302 [10de:20b0] [0000:0000] 00" pci_link_speed="31.5">
     <object type="OSDev" gp_index="7" name="nvml0"/></object>
   </object>
  </object>
  <object type="Package" cpuset="0x0000000c">
   <object type="NUMANode" cpuset="0x0000000c"/><object type="Core"/><object type="Core"/>
   <object type="Bridge" bridge_type="0-1"><object type="Bridge" bridge_type="1-1">
    <object type="PCIDev" pci_busid="0000:81:00.0" pci_type="0302 [10de:20b0] [0000:0000] 00">
     <object type="OSDev" gp_index="8" name="nvml1"/></object>
    <object type="PCIDev" pci_busid="0000:82:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00">
     <object type="OSDev" name="mlx5_0"><info name="Port1State" value="4"/></object></object>
    <object type="PCIDev" pci_busid="0000:82:00.1" pci_type="0207 [15b3:101b] [0000:0000] 00">
     <object type="OSDev" name="mlx5_1"><info name="Port1State" value="1"/></object></object>
   </object></object>
  </object>
  <object type="NUMANode" cpuset="0x0"/>
 </object>
 <distances2 name="NVLinkBandwidth"><indexes>7 8</indexes><u64values>0 100000 100000 0</u64values></distances2>
</topology>"#;

const NCCL: &str = r#"<system version="1">
 <cpu numaid="0" affinity="00ff00ff" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143">
  <pci busid="0:1" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
   <pci busid="0:2" class="0x030200"><gpu dev="1" sm="90" rank="1">
    <nvlink target="9:1" count="4" tclass="0x068000"/><nvlink target="9:2" count="14" tclass="0x068000"/></gpu></pci>
   <pci busid="0:3" class="0x020700"><nic><net name="mlx5_0" speed="400000"/></nic></pci>
  </pci>
  <pci busid="0:4" class="0x020000"><nic><net name="mlx5_1" speed="100000"/></nic></pci>
  <nic><net name="veth12" speed="10000"/></nic>
 </cpu>
 <cpu numaid="1"><pci busid="0:5" class="0x030200"><gpu dev="0" sm="90" rank="0"/></pci></cpu>
</system>"#;

const MATRIX: &str = "\t\u{1b}[4mGPU0\tGPU1\tGPU2\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\u{1b}[0m
GPU0\t X \tNV4\tSYS\tPIX\t0-7,16-23\t0\t\tN/A
GPU1\tNV4\t X \tSYS\tNODE\t0-7,16-23\t0\t\tN/A
GPU2\tSYS\tSYS\t X \tSYS\t8-15,24-31\t1\t\tN/A
NIC0\tPIX\tNODE\tSYS\t X

NIC Legend:
  NIC0: mlx5_0
";

const TREE: &str = "# two racks
SwitchName=io Nodes=login1
SwitchName=a Nodes=n[01-04]
switchname = b nodes=\"n[05-06]\" LinkSpeed=1
SwitchName=top Switches=a,b,\\
io
";

const STATUS: &str = "GPU 0: NVIDIA H200 (UUID: GPU-0)\n\t Link 0: 26.562 GB/s\n";

fn import(texts: &[&str]) -> Result<Imported> {
    let mut importer = Importer::default();
    texts.iter().try_for_each(|text| importer.add_text("sample", text))?;
    importer.finish("imported", None)
}

fn error(text: &str) -> String {
    import(&[text]).err().unwrap().to_string()
}

fn at(numa: u32, switch: Option<u32>) -> Attachment {
    Attachment { numa, switch }
}

#[test]
fn hwloc_gives_the_gpus_and_the_fabric_ports_that_are_up() {
    let node = import(&[HWLOC]).unwrap().machine.node;
    assert_eq!((node.cpu, node.sockets, node.numa_domains(), node.cores()), (Cpu::Amd, 2, 2, 4));
    assert_eq!((node.gpus, node.nics), (vec![at(0, None), at(1, Some(0))], vec![at(1, Some(0))]));
    assert_eq!((&*node.gpu.model, node.gpu.nvlink.wiring, node.gpu.nvlink.links), ("A100", Wiring::Mesh, 4));
}

#[test]
fn an_nccl_dump_gives_the_fastest_nics_and_the_order_of_the_gpus() {
    let Imported { machine: Machine { node, .. }, ron, .. } = import(&[NCCL]).unwrap();
    assert_eq!((node.cpu, node.cores()), (Cpu::SapphireRapids, 16));
    assert_eq!((node.gpus, node.nics), (vec![at(1, None), at(0, Some(0))], vec![at(0, Some(0))]));
    assert_eq!((node.gpu.nvlink.wiring, node.gpu.nvlink.links), (Wiring::Switch, 18));
    assert_eq!(node.nic.rate, Rate(48.75e9));
    assert!(ron.contains("left out: mlx5_1") && ron.contains("sockets: 2, // assumed"));
}

#[test]
fn a_matrix_reads_alike_however_it_was_saved() {
    let node = import(&[MATRIX]).unwrap().machine.node;
    assert_eq!(
        (&node.gpus[..], &node.nics[..]),
        (&[at(0, Some(0)), at(0, None), at(1, None)][..], &[at(0, Some(0))][..])
    );
    assert_eq!((node.cores(), &node.gpu.nvlink.wiring), (16, &Wiring::Pairs(vec![(0, 1, 4)])));
    let as_csv = MATRIX
        .replace("0-7,16-23", "\"0-7,16-23\"")
        .replace("8-15,24-31", "\"8-15,24-31\"")
        .replace('\t', ",");
    for saved in [
        MATRIX.replace('\n', "\r\n\r\n"),
        MATRIX.replace('\t', " | "),
        MATRIX.to_lowercase(),
        MATRIX.replace('\n', "\u{1b}[0m\r\u{1b}[1;31m"),
        as_csv,
        format!("$ nvidia-smi topo -m\n{MATRIX}"),
    ] {
        assert_eq!(import(&[&saved]).unwrap().machine.node, node, "{saved}");
    }
}

#[test]
fn a_slurm_tree_keeps_its_names_and_does_not_block() {
    let machine = import(&[TREE, HWLOC]).unwrap().machine;
    assert_eq!(machine.host_names(), ["n01", "n02", "n03", "n04", "n05", "n06", "login1"]);
    let Topology::Graph(graph) = &machine.fabric.topology else { panic!("a graph was imported") };
    assert_eq!(
        graph.links.iter().map(|link| (&*link.from, link.cables)).collect::<Vec<_>>(),
        [("a", 4), ("b", 2), ("io", 1)]
    );
    assert_eq!(machine.node.gpus.len(), 2);
}

#[test]
fn blocks_are_joined_with_a_warning() {
    let imported = import(&["BlockName=a Nodes=n[1-2]\nBlockName=b Nodes=n[3-4]\nBlockSizes=2,4"]).unwrap();
    assert!(imported.remarks.iter().any(|remark| remark.message.contains("`assumed-top` is added")));
    assert_eq!(imported.machine.host_names().len(), 4);
}

#[test]
fn files_without_a_topology_add_to_another_or_say_what_they_are() {
    assert!(error(STATUS).contains("nvidia-smi nvlink --status"));
    assert!(error("<graphs version=\"1\"/>").contains("NCCL graph file"));
    assert_eq!(import(&[STATUS, MATRIX]).unwrap().machine.node.gpu.model, "H200");
}

#[test]
fn faults_name_their_line() {
    assert!(error(&TREE.replace("a,b", "a,c")).starts_with("line 5: switch c is not defined"));
    assert!(error(&TREE.replace("[01-04]", "[01-")).starts_with("line 3: `n[01-` has a `[` without"));
    assert!(error(&TREE.replace("a,b", "a,top")).contains("lies below itself"));
    assert!(error(&TREE.replace("=io", "=a")).starts_with("line 3: switch a is already defined on line 2"));
    assert!(error(&TREE.replace("LinkSpeed", "LinkSped")).contains("did you mean `LinkSpeed`"));
    assert!(error(&MATRIX.replace("NODE\t0", "OK\t0")).starts_with("line 3: `OK` is not a connection"));
    assert!(
        error(&format!("\n\n{}", NCCL.replace("400000", "fast"))).starts_with("line 8: `speed=\"fast\"`")
    );
    assert!(error(&HWLOC[..900]).contains("XML"));
    assert!(error(&format!("<system>{}", "<pci a='/>'>".repeat(100_000))).contains("nests more than 64"));
}

#[test]
fn a_host_is_read_from_its_system_files() {
    let root = tempfile::tempdir().unwrap();
    let write = |path: &str, text: &str| {
        let path = root.path().join("sys").join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    };
    for cpu in 0..8 {
        write(
            &format!("devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"),
            &format!("{},{}", cpu % 4, cpu % 4 + 4),
        );
        write(&format!("devices/system/cpu/cpu{cpu}/topology/physical_package_id"), &format!("{}", cpu % 2));
        write(&format!("devices/system/node/node{}/cpulist", cpu % 2), "some");
    }
    for (file, text) in
        [("class", "0x020700"), ("numa_node", "1"), ("infiniband/mlx5_0/ports/1/rate", "200 Gb/sec (4X HDR)")]
    {
        write(&format!("bus/pci/devices/0000:81:00.0/{file}"), text);
    }
    let mut survey = Survey::of("host");
    host::read(root.path(), &mut survey).unwrap();
    let node =
        Importer { surveys: vec![(Format::System, survey)] }.finish("host", None).unwrap().machine.node;
    assert_eq!((node.sockets, node.cores(), node.nics), (2, 4, vec![at(1, None)]));
    assert_eq!(node.nic.model, "200 Gb/s InfiniBand");
}

proptest! {
    #[test]
    fn damaged_files_import_or_are_refused(
        sample in prop::sample::select(vec![HWLOC, NCCL, MATRIX, TREE, STATUS]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0usize..6, "[0-9X\"<>=, \n\\[é-]{0,3}"), 1..4),
    ) {
        let mut text: Vec<char> = sample.chars().collect();
        for (at, cut, insert) in edits {
            let at = at.index(text.len() - cut);
            text.splice(at..at + cut, insert.chars());
        }
        match import(&[&text.into_iter().collect::<String>()]) {
            Ok(imported) => prop_assert!(imported.machine.fabric.router(&imported.machine, 1).is_ok()),
            Err(cause) => prop_assert!(!cause.message.is_empty()),
        }
    }
}
