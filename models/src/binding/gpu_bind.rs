//! Slurm's `--gpu-bind`: the set of GPUs that each task of a node gets.

use std::fmt;
use std::str::FromStr;

use super::devices::Mask;
use crate::Diagnostic;
use crate::c_numbers::{Base, split_number};

const FORMS: &str = "map_gpu:LIST, mask_gpu:LIST, closest, single:N, per_task:N or none";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GpuBind {
    text: String,
    policy: Policy,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Policy {
    All,
    Closest,
    /// Tasks for each GPU.
    Single(u32),
    /// GPUs for each task.
    PerTask(u32),
    /// The items of `map_gpu` or `mask_gpu`.
    List(Vec<Item>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Item {
    text: String,
    gpus: Mask,
    tasks: u32,
    /// Whether Slurm's manual, by which masks are hexadecimal and indices decimal, gives it another value.
    misleading: bool,
}

/// What Slurm makes of an item.
fn c_number(text: &str) -> u128 {
    split_number(text, Base::Prefixed).0.unsigned_abs()
}

impl Item {
    fn parse(item: &str, is_mask: bool) -> Result<Item, String> {
        let (text, repeat) = item.trim().split_once('*').unwrap_or((item.trim(), "1"));
        let tasks: u32 =
            repeat.parse().map_err(|_| format!("`{item}` needs a number of tasks after the `*`"))?;
        let (digits, radix) = match text.strip_prefix("0x") {
            Some(digits) => (digits, 16),
            None => (text, if is_mask { 16 } else { 10 }),
        };
        let documented = u128::from_str_radix(digits, radix)
            .map_err(|_| format!("`{text}` is not a GPU {}", if is_mask { "mask" } else { "number" }))?;
        let value = c_number(text);
        let gpus = if is_mask {
            value
        } else {
            u32::try_from(value).ok().and_then(|gpu| 1u128.checked_shl(gpu)).unwrap_or(0)
        };
        Ok(Item {
            text: text.to_owned(),
            gpus: Mask(gpus),
            tasks: tasks.max(1),
            misleading: value != documented,
        })
    }
}

impl FromStr for GpuBind {
    type Err = String;

    fn from_str(text: &str) -> Result<GpuBind, String> {
        let lower = text.trim().to_lowercase();
        let spec = lower.strip_prefix("gres/gpu:").unwrap_or(&lower);
        let spec = spec.strip_prefix("verbose,").unwrap_or(spec);
        let count = |count: &str| {
            let positive = count.parse().ok().filter(|&count: &u32| count > 0);
            positive.ok_or_else(|| format!("`{text}` needs a positive number after the colon"))
        };
        let list = |list: &str, is_mask| {
            list.split(',').map(|item| Item::parse(item, is_mask)).collect::<Result<_, _>>()
        };
        let policy = match spec.split_once(':') {
            None if spec == "none" || spec == "verbose" => Policy::All,
            None if spec == "closest" => Policy::Closest,
            Some(("single", tasks)) => Policy::Single(count(tasks)?),
            Some(("per_task", gpus)) => Policy::PerTask(count(gpus)?),
            Some(("map_gpu" | "map", items)) => Policy::List(list(items, false)?),
            Some(("mask_gpu" | "mask", items)) => Policy::List(list(items, true)?),
            _ => {
                let error = Diagnostic::error(format!("`{text}` is not a GPU binding; write {FORMS}"));
                let known = ["map_gpu", "mask_gpu", "closest", "single", "per_task", "none"];
                let name = spec.split(':').next().filter(|name| !known.contains(name));
                return Err(error.suggest(name.unwrap_or_default(), known).to_string());
            }
        };
        Ok(GpuBind { text: text.trim().to_owned(), policy })
    }
}

impl fmt::Display for GpuBind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl GpuBind {
    /// The GPUs of the next task, ascending. `distances` are those of the GPUs from its cores, and `uses`
    /// counts the earlier tasks of each.
    pub(super) fn gpus(
        &self,
        task: u32,
        distances: &[u32],
        uses: &[u32],
        warn: &mut impl FnMut(Diagnostic),
    ) -> Vec<u8> {
        let mut gpus: Vec<u8> = (0..distances.len() as u8).collect();
        let (distance, uses) = (|gpu: u8| distances[usize::from(gpu)], |gpu: u8| uses[usize::from(gpu)]);
        match &self.policy {
            Policy::All => {}
            Policy::Closest => gpus.retain(|&gpu| Some(&distance(gpu)) == distances.iter().min()),
            Policy::Single(tasks) => {
                gpus.sort_by_key(|&gpu| (uses(gpu) / tasks, distance(gpu)));
                gpus.truncate(1);
            }
            Policy::PerTask(count) => {
                gpus.retain(|&gpu| uses(gpu) == 0);
                gpus.sort_by_key(|&gpu| distance(gpu));
                // Slurm does not start a task that it cannot give all of its GPUs.
                gpus.truncate(if gpus.len() < *count as usize { 0 } else { *count as usize });
                gpus.sort_unstable();
            }
            Policy::List(items) => {
                let item = item_of(items, task);
                if item.misleading {
                    let message = format!(
                        "--gpu-bind: Slurm reads `{}` in C's notation, as {}",
                        item.text,
                        c_number(&item.text)
                    );
                    warn(
                        Diagnostic::warning(message)
                            .help("write masks with 0x, and numbers without a leading 0"),
                    );
                }
                gpus.retain(|&gpu| item.gpus.allows(gpu.into()));
                if gpus.is_empty() {
                    let (text, count) = (&item.text, distances.len());
                    warn(Diagnostic::warning(format!(
                        "--gpu-bind: `{text}` names none of the {count} GPUs, so Slurm binds the task to GPU 0"
                    )));
                    gpus.push(0);
                }
            }
        }
        gpus
    }
}

/// The list starts over when the tasks outnumber it.
fn item_of(items: &[Item], task: u32) -> &Item {
    let mut position = u64::from(task) % items.iter().map(|item| u64::from(item.tasks)).sum::<u64>();
    let holds = |item: &&Item| position.checked_sub(item.tasks.into()).map(|rest| position = rest).is_none();
    items.iter().find(holds).expect("the position is below the sum of the repeats")
}
