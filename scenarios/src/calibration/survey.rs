//! What a fit cannot reach in small steps, on a machine that uses TCP: the speed of its Ethernet, and which of
//! the effects of [`Tcp`](collsim_models::machine::Tcp) it has. The fit starts from what is found here.

use std::sync::Arc;

use collsim_models::machine::Traffic;
use collsim_models::{Bytes, Machine, Rate, Result};
use collsim_sim::Collective::{Pingpong, Sendrecv};

use super::parameters::three_digits;
use super::probe::{Probe, residuals};
use super::surrogate::objective;
use crate::fields::Named;
use crate::{Benchmark, Effort};

const QUEUED_REPLIES: &str = "mpi.tcp.queued_replies";
pub(super) const LINK_RATE: &str = "node.nic.rate";
const BACKLOG: &str = "mpi.tcp.backlog";
const DUPLEX_RATE: &str = "mpi.tcp.duplex_rate";
const BURST: &str = "mpi.tcp.burst";
/// The fit leaves these as found. It would shrink a burst, as repeated calls give the bucket no time to fill.
pub(super) const ONLY_SURVEYED: [&str; 3] = [QUEUED_REPLIES, BACKLOG, BURST];

/// Of predicted over measured. Beyond this the link is of another kind than the machine says.
const SAME_LINK: std::ops::Range<f64> = 0.72..1.3;
const LINK_ROUNDS: usize = 8;
/// A message that takes this many times as long as the shortest shows a rate.
const LONG_MESSAGE: u64 = 10;
/// A message that takes less than this share of its time on the wire has had a burst.
const BEATS_THE_WIRE: f64 = 0.8;
const BACKLOGS_KIB: [u64; 10] = [32, 48, 64, 96, 128, 192, 256, 384, 512, 1024];
/// Over the rate of one direction.
const DUPLEX_FACTORS: [f64; 4] = [1.95, 1.9, 1.8, 1.6];
/// Of the loss: that of one point which is 4% off.
const LEAST_EVIDENCE: f64 = 0.1;

/// A value that the measurements have replaced.
pub(super) struct Finding {
    pub key: &'static str,
    pub start: String,
    pub value: String,
}

pub(super) struct Survey<'a> {
    pub machine: Arc<Machine>,
    pub findings: Vec<Finding>,
    effort: &'a Effort,
}

fn rate_text(rate: Rate) -> String {
    Rate(three_digits(rate.0).max(1.0)).to_string()
}

/// A reply queues only if one rank is ahead, which in a single call is a matter of chance: a quick one does not show
/// that replies never queue. So exchanges back to back, in which ranks are sure to fall out of step, decide if there are any.
fn witnesses_of_queueing<'p, 'c>(probes: &'p mut [&mut Probe<'c>]) -> Vec<&'p mut Probe<'c>> {
    let is_back_to_back = |probe: &Probe| {
        probe.series.operation().collective == Sendrecv
            && probe.series.scenario.benchmark == Some(Named(Benchmark::NcclTests))
    };
    let has_any = probes.iter().any(|probe| is_back_to_back(probe));
    probes.iter_mut().map(|probe| &mut **probe).filter(|probe| !has_any || is_back_to_back(probe)).collect()
}

impl<'a> Survey<'a> {
    /// Leaves the keys alone that begin with one of `fixed`.
    pub fn of(
        machine: &Arc<Machine>,
        probes: &mut [Probe],
        fixed: &[String],
        effort: &'a Effort,
    ) -> Result<Survey<'a>> {
        let mut survey = Survey { machine: machine.clone(), findings: Vec::new(), effort };
        let Some(tcp) = machine.mpi.tcp else { return Ok(survey) };
        let is_free = |key: &str| !fixed.iter().any(|start| key.starts_with(start));
        let mut probes: Vec<&mut Probe> = probes.iter_mut().collect();
        probes.retain(|probe| probe.series.nodes() > 1 && probe.series.scenario.traffic() == Traffic::Mpi);
        if is_free(LINK_RATE) {
            survey.link_rate(&mut probes)?;
        }
        if is_free(BURST) && tcp.burst == Bytes(0) {
            survey.burst(&probes)?;
        }
        probes.retain(|probe| probe.size() > machine.mpi.network.eager_limit);
        if is_free(QUEUED_REPLIES) {
            let [start, other] = [tcp.queued_replies, !tcp.queued_replies].map(|flag| flag.to_string());
            survey.choose(QUEUED_REPLIES, start, [other], &mut witnesses_of_queueing(&mut probes))?;
        }
        if is_free(BACKLOG) && tcp.backlog == Bytes(0) && survey.machine.mpi.queues_replies() {
            let backlogs = BACKLOGS_KIB.map(|kib| Bytes(kib << 10).to_string());
            survey.choose(
                BACKLOG,
                tcp.backlog.to_string(),
                backlogs,
                &mut witnesses_of_queueing(&mut probes),
            )?;
        }
        if is_free(DUPLEX_RATE) && !tcp.duplex_rate.is_limited() {
            let rates = DUPLEX_FACTORS.map(|factor| rate_text(survey.machine.node.nic.rate * factor));
            survey.choose(DUPLEX_RATE, tcp.duplex_rate.to_string(), rates, &mut probes)?;
        }
        Ok(survey)
    }

    fn with(&self, key: &str, value: &str) -> Result<Arc<Machine>> {
        self.machine.with_values([(key, value)]).map(Arc::new)
    }

    fn adopt(&mut self, key: &'static str, start: String, value: String) -> Result<()> {
        self.machine = self.with(key, &value)?;
        self.findings.push(Finding { key, start, value });
        Ok(())
    }

    /// Goes by the long message that comes off best, since much can slow one down but nothing beats the link.
    fn link_rate(&mut self, probes: &mut [&mut Probe]) -> Result<()> {
        let shows_rate = |probe: &&mut Probe| {
            let shortest = probe.series.samples.iter().map(|sample| sample.time).min().unwrap_or_default();
            matches!(probe.series.operation().collective, Pingpong | Sendrecv)
                && probe.measured > shortest * LONG_MESSAGE
        };
        let mut longest: Vec<&mut Probe> = probes
            .chunk_by_mut(|a, b| std::ptr::eq(a.series, b.series))
            .filter_map(|series| series.last_mut().map(|probe| &mut **probe).filter(shows_rate))
            .collect();
        let mut ratio_at = |rate: Rate| -> Result<Option<f64>> {
            let machine = self.with(LINK_RATE, &rate_text(rate))?;
            Ok(residuals(&mut longest, &machine, self.effort)?.into_iter().reduce(f64::max).map(f64::exp))
        };
        let start = self.machine.node.nic.rate;
        let Some(mut ratio) = ratio_at(start)?.filter(|ratio| !SAME_LINK.contains(ratio)) else {
            return Ok(());
        };
        let mut rate = start;
        for _ in 0..LINK_ROUNDS {
            // If it gets no better, the rate is right or something else is the limit.
            match ratio_at(rate * ratio)? {
                Some(next) if next.ln().abs() < 0.9 * ratio.ln().abs() => {
                    (rate, ratio) = (rate * ratio, next)
                }
                _ => break,
            }
        }
        if rate == start { Ok(()) } else { self.adopt(LINK_RATE, start.to_string(), rate_text(rate)) }
    }

    fn burst(&mut self, probes: &[&mut Probe]) -> Result<()> {
        let ps_per_byte = self.machine.node.nic.rate.ps_per_byte();
        let pingpongs = probes.iter().filter(|probe| probe.series.operation().collective == Pingpong);
        let saved = pingpongs.flat_map(|probe| &probe.series.samples).filter_map(|sample| {
            let (size, drained) = (sample.size.0 as f64, sample.time.0 as f64 / ps_per_byte);
            (drained < BEATS_THE_WIRE * size).then_some(size - drained)
        });
        let Some(saved) = saved.reduce(f64::max) else { return Ok(()) };
        self.adopt(BURST, Bytes(0).to_string(), Bytes((saved as u64).next_multiple_of(1024)).to_string())
    }

    /// Takes the one of `values` that explains the points best, if it clearly beats `start`.
    fn choose<const N: usize>(
        &mut self,
        key: &'static str,
        start: String,
        values: [String; N],
        probes: &mut [&mut Probe],
    ) -> Result<()> {
        let mut loss = |machine: &Arc<Machine>| {
            residuals(probes, machine, self.effort).map(|residuals| objective(&[], &[], &residuals))
        };
        let (mut least, mut best) = (loss(&self.machine)? - LEAST_EVIDENCE, None);
        for value in values {
            let own = loss(&self.with(key, &value)?)?;
            if own < least {
                (least, best) = (own, Some(value));
            }
        }
        best.map_or(Ok(()), |value| self.adopt(key, start, value))
    }
}
