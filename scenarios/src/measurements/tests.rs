use proptest::prelude::*;

use super::*;

const NCCL: &str = "\
+ export NCCL_ALGO=Tree NCCL_DEBUG=INFO
0: # nThread 1 nGpus 1 minBytes 8 maxBytes 4096 step: 2(factor)
0: #  Rank  0 Group  0 Pid 1 on n1 device  0 [0x01] GPU
0: #  Rank  1 Group  0 Pid 2 on n1 device  1 [0x02] GPU
0: #  Rank  2 Group  0 Pid 3 on n2 device  0 [0x01] GPU
0: #  Rank  3 Group  0 Pid 4 on n2 device  1 [0x02] GPU
0: NCCL version 2.21.5+cuda12.2
0: #  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong
0:  0  0  float  none  -1  0.2  0.00  0.00  0  0.2  0.00  0.00  0
0:  1024  64  float  none  -1[1,0]<stdout>:  20.5  0.05  0.04  0  19.0  0.05  0.04  0
0:  2048  128  float  none  -1n1:7:7 [0] NCCL INFO Connected all rings
0: n1:7:8 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P
0:   21.5  0.10  0.07  0  19.0  0.05  0.04  0
0: # Out of bounds values : 0 OK
0: # Avg bus bandwidth    : 0.05
";

const OSU: &str = "\
$ srun -N2 --ntasks-per-node=4 osu_iallreduce -d cuda
# OSU MPI-CUDA Non-blocking Allreduce Latency Test v7.5
# Datatype: MPI_INT.
# Size  Overall(us)  Compute(us)  Pure Comm.(us)  Overlap(%)
4  30.0  14.0  12.5  0.0
";

const IMB: &str = "\
# Benchmarking Alltoall
# #processes = 8
#---------
 #bytes #repetitions t_min[usec] t_max[usec] t_avg[usec]
 4 1000 1.0 3.0 2.0
 8 out-of-mem.; needed X= 1.001 GB; use flag
# Benchmarking Exchange
# #processes = 8
";

const TABLE: &str = "\
format,benchmark,library,collective,nodes,ppn,settings,bytes,time_us
1,imb,ompi-4.1,bcast,2,4,OMPI_MCA_coll='^han',8,1.5
1,imb,ompi-4.1,bcast,4,4,,8,2.5
1,imb,ompi-4.1,bcast,2,4,OMPI_MCA_coll='^han',1K,3
";

const RATES: &str = "\
# OSU MPI Multiple Bandwidth / Message Rate Test v5.7
# [ pairs: 4 ] [ window size: 64 ]
# Size  MB/s  Messages/s
1000  8000.00  8000000.00
# OSU MPI Bi-Directional Bandwidth Test v5.6.2
# Size  Bandwidth (MB/s)
1000  500.00
# Benchmarking Uniband
# #processes = 4
 #bytes #repetitions Mbytes/sec Msg/sec
 0 1000 0.00 8000000
";

const PICO: &str = "\
collective,nodes,ranks_per_node,upstream_algorithm,bytes,median_ns
gather,3,2,linear_synch_ompi,16,900
gather,3,2,linear_synch_ompi,256,1500
allreduce,2,4,allreduce_nccl_tree,256,20000
allgather,4,1,k_bruck_over,256,1000
allreduce,4,1,default_mpich,256,1000
";

const NCCL_PERF: &str = "\
version,device,op_name,nccl_dtype,num_gpus,message_size,latency
2.27.3,GPU,all_gather,half,4,256,0.009
";

const SWEEP: &str = "\
Algorithm,Allocation,Processes,MessageSize,Latency
BinaryTree,node,8.0,4,2.5
Default,core,8,4,1.5
";

fn read_as(name: &str, text: &str, flags: &str) -> Result<Measurements> {
    let mut all = Measurements::default();
    all.add(Path::new(name), text, &Scenario::from_ron(flags).unwrap()).map(|()| all)
}

fn read(text: &str, flags: &str) -> Measurements {
    read_as("log", text, flags).unwrap()
}

fn timings(series: &Series) -> Vec<(u64, f64)> {
    series.samples.iter().map(|sample| (sample.size.0, sample.time.as_us())).collect()
}

#[test]
fn nccl_tests_give_shape_version_settings_and_collective() {
    let series = &read(NCCL, "()").series[0];
    let expected = r#"(library: "nccl-2.21.5", benchmark: "nccl-tests", buffers: "gpu", collective: "allgather",
        datatype: "float", nodes: 2, ppn: 2, map_by: "core", env: {"NCCL_ALGO": "Tree"})"#;
    assert_eq!(series.scenario, Scenario::from_ron(expected).unwrap());
    assert_eq!(timings(series), [(1024, 20.5), (2048, 21.5)]);
}

#[test]
fn nccl_tests_state_their_calls() {
    let with = |settings: &str| {
        read(&NCCL.replace("2(factor)", &format!("2(factor) warmup iters: 5 {settings}")), "()")
    };
    assert_eq!(with("iters: 100 agg iters: 1").series[0].scenario.calls.unwrap().get(), 100);
    assert!(with("iters: 20 agg iters: 4").diagnostics[0].message.contains("in groups"));
}

#[test]
fn osu_counts_the_whole_buffer_of_a_reduce_scatter() {
    let log = "# OSU MPI Reduce_scatter Latency Test v7.5\n# Size  Avg Latency(us)\n16  2.0\n1024  3.0\n";
    let series = &read(log, r#"(library: "ompi-5.0", nodes: 2, ppn: 4)"#).series[0];
    assert_eq!(timings(series), [(128, 3.0)]);
}

#[test]
fn json_reads_like_text() {
    let json = r#"{"nccl_version": 2804, "env": ["NCCL_PROTO=LL", "HOME=/"],
        "config": {"devices": [{"rank": 0, "hostname": "a", "device": 0}, {"rank": 1, "hostname": "b", "device": 0}]},
        "results": [{"size": 8, "count": 2, "type": "float", "redop": "sum", "root": "  -1",
                     "out_of_place": {"time": 9.5, "nwrong": 0.0}, "in_place": {"time": 9, "nwrong": 0.0}}]}"#;
    let series = &read(json, "()").series[0];
    assert_eq!((series.operation().to_string(), series.nodes(), series.ranks()), ("allreduce".into(), 2, 2));
    assert_eq!((series.scenario.library.as_deref(), series.scenario.env.len()), (Some("nccl-2.8.4"), 1));
    assert_eq!(timings(series), [(8, 9.5)]);
}

#[test]
fn a_failed_test_is_called_out_and_the_next_one_is_used() {
    let all = read(&(NCCL.replace("0 OK", "1 FAILED") + NCCL), "()");
    assert_eq!(all.series.len(), 1);
    assert_eq!(all.diagnostics[0].to_string(), "log:10: this test is not used: it failed validation");
}

#[test]
fn a_staged_run_is_called_out_and_not_used() {
    let table = "run,benchmark,collective,nodes,ppn,bytes,time_us\nx (staged),osu,bcast,2,1,8,90\nx,osu,bcast,2,1,8,3\n";
    let read = read(table, r#"(library: "ompi-5.0")"#);
    assert_eq!(read.series.iter().map(timings).collect::<Vec<_>>(), [[(8, 3.0)]]);
    assert!(read.diagnostics.iter().any(|warning| warning.message.contains("took no GPU buffers")));
}

#[test]
fn osu_takes_its_shape_from_the_launcher() {
    let series = &read(OSU, r#"(library: "ompi-5.0")"#).series[0];
    assert_eq!((series.operation().to_string(), series.nodes(), series.ranks()), ("iallreduce".into(), 2, 8));
    assert_eq!((series.scenario.traffic(), timings(series)), (Traffic::MpiOnGpus, vec![(4, 12.5)]));
}

#[test]
fn imb_gives_the_slowest_rank_and_names_what_is_left_out() {
    let all = read(IMB, r#"(library: "ompi-5.0", ppn: 2)"#);
    assert_eq!((all.series[0].nodes(), timings(&all.series[0])), (4, vec![(4, 3.0)]));
    assert!(all.diagnostics[0].message.contains("does not model Exchange"));
}

#[test]
fn a_rate_becomes_the_time_between_two_messages_of_one_sender() {
    let all = read(RATES, r#"(library: "generic", nodes: 2)"#).series;
    let found = all.iter().map(|series| (series.operation().to_string(), series.ranks(), timings(series)));
    let expected = [("pingpong", 8, (1000, 0.5)), ("sendrecv", 2, (1000, 4.0)), ("pingpong", 4, (0, 0.25))];
    assert!(found.eq(expected.map(|(name, ranks, timing)| (name.into(), ranks, vec![timing]))));
}

#[test]
fn pico_gives_blocks_and_forced_algorithms() {
    let all = read(PICO, r#"(library: "ompi-4.1")"#);
    // 64 integers leave 10 for each of 6 ranks, and 4 leave none.
    assert_eq!(timings(&all.series[0]), [(40, 1.5)]);
    assert_eq!(all.series[0].scenario.mca[1].1, "linear_sync");
    assert_eq!(all.series[1].scenario.env, [("NCCL_ALGO".into(), "tree".into())]);
    assert!(all.diagnostics[0].message.contains("no allgather algorithm `k_bruck`"));
    assert!(all.diagnostics[1].message.contains("does not model default_mpich"));
}

#[test]
fn nccl_perf_counts_elements_and_milliseconds() {
    let series = &read(NCCL_PERF, "(ppn: 8)").series[0];
    assert_eq!((series.nodes(), series.ranks(), timings(series)), (1, 4, vec![(512, 9.0)]));
    assert_eq!(series.scenario.library.as_deref(), Some("nccl-2.27.3"));
}

#[test]
fn a_sweep_maps_its_ranks_into_the_allocation() {
    let all = read(SWEEP, r#"(library: "ompi-4.1", collective: "bcast", nodes: 2, ppn: 24)"#).series;
    assert_eq!((all[0].nodes(), all[0].ranks(), &*all[0].scenario.mca[1].1), (2, 8, "binary_tree"));
    assert_eq!((all[1].nodes(), all[1].ranks(), all[1].scenario.mca.len()), (1, 8, 0));
}

#[test]
fn tuning_output_has_a_series_for_each_algorithm() {
    let text = "#Nnodes Message_size binomial tuned\n4 8 5.0(0.1) 6.0(0.2)\n4 16 7.0(0.1) 8.0(0.2)\n";
    let all = read(text, r#"(library: "ompi-4.1", ppn: 1, collective: "gather")"#);
    assert_eq!(all.series[0].scenario.mca[1], ("coll_tuned_gather_algorithm".into(), "binomial".into()));
    assert_eq!(timings(&all.series[1]), [(8, 6.0), (16, 8.0)]);
}

#[test]
fn what_is_missing_is_asked_for_by_name() {
    let help = |name, flags| read_as(name, IMB, flags).unwrap_err().help.unwrap();
    assert!(help("log", "(ppn: 2)").contains("--library"));
    assert_eq!(help("log", r#"(library: "ompi-5.0")"#), "give --ppn");
    assert_eq!(read_as("a-2x4.txt", IMB, r#"(library: "ompi-5.0")"#).unwrap().series[0].nodes(), 2);
    assert!(help("a-2x8.txt", r#"(library: "ompi-5.0")"#).contains("--nodes"));
}

#[test]
fn a_table_reads_however_it_was_saved() {
    let clean = read(TABLE, "()").series;
    assert_eq!(clean.iter().map(timings).collect::<Vec<_>>(), [vec![(8, 1.5), (1024, 3.0)], vec![(8, 2.5)]]);
    let saved =
        format!("My runs\n\n{}", TABLE.replace(',', ";").replace("time_us", "Time us")).replace('\n', "\r\n");
    for (a, b) in clean.iter().zip(&read(&saved, "()").series) {
        assert_eq!((&a.scenario, &a.samples, a.line + 2), (&b.scenario, &b.samples, b.line));
    }
    let error = |text: String| read_as("log", &text, "()").unwrap_err().to_string();
    assert!(error(TABLE.replace("2.5", "-1")).starts_with("line 3: -1 us is not a time"));
    assert!(error(TABLE.replace("\n1,", "\n2,")).starts_with("line 2: the file has format 2"));
}

proptest! {
    #[test]
    fn a_damaged_log_is_read_or_refused(
        log in prop::sample::select(vec![NCCL, OSU, IMB, TABLE, RATES, PICO, NCCL_PERF, SWEEP]),
        at: prop::sample::Index,
        cut in 0usize..30,
        insert in "[0-9 #:,\né-]{0,12}",
    ) {
        let mut text: Vec<char> = log.chars().collect();
        let at = at.index(text.len() - cut);
        text.splice(at..at + cut, insert.chars());
        match read_as("log", &text.into_iter().collect::<String>(), r#"(library: "ompi-5.0", ppn: 2)"#) {
            Ok(all) => prop_assert!(all.series.iter().all(|series| !series.samples.is_empty())),
            Err(error) => prop_assert!(!error.message.is_empty()),
        }
    }
}
