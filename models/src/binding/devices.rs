//! The filters between a node's GPUs and a rank. Each one numbers afresh what the one before it left.

use std::fmt;
use std::str::FromStr;

use super::GpuBind;
use crate::Diagnostic;

/// The filters, in the order in which they apply.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Devices {
    pub gpu_bind: Option<GpuBind>,
    pub visible: Option<VisibleDevices>,
    /// One for each local rank, cycled. Without any, all visible devices are allowed.
    pub masks: Vec<Mask>,
    /// The most devices that a rank may use, of those that its mask allows.
    pub limit: Option<u32>,
}

/// Bit `i` allows device `i`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mask(pub u128);

impl Mask {
    pub(super) fn allows(self, device: usize) -> bool {
        self.0 >> device & 1 == 1
    }
}

impl FromStr for Mask {
    type Err = String;

    fn from_str(text: &str) -> Result<Mask, String> {
        let lower = text.trim().to_lowercase();
        let (digits, radix) = match lower.split_at_checked(2) {
            _ if lower == "all" => return Ok(Mask(u128::MAX)),
            Some(("0x", digits)) => (digits, 16),
            Some(("0b", digits)) => (digits, 2),
            Some(_) if lower.starts_with('0') && !matches!(lower.parse(), Ok(0..8u8)) => {
                return Err(format!("`{text}` could be octal, binary or decimal; start it with 0x or 0b"));
            }
            _ => (&*lower, 10),
        };
        let bits = u128::from_str_radix(digits, radix);
        bits.map(Mask)
            .map_err(|_| format!("`{text}` is not a mask of up to 128 bits, such as 0x5, 0b101 or 5"))
    }
}

impl fmt::Display for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// The value of `CUDA_VISIBLE_DEVICES`. What CUDA's manual leaves open is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VisibleDevices(Vec<i64>);

impl FromStr for VisibleDevices {
    type Err = String;

    fn from_str(text: &str) -> Result<VisibleDevices, String> {
        let mut indices = Vec::new();
        for item in text.split(',').filter(|_| !text.is_empty()) {
            let problem = match item.parse::<i64>() {
                Ok(index) if index >= 0 && indices.contains(&index) => {
                    format!("lists {index} twice, and CUDA does not define what that means")
                }
                Ok(_) if indices.len() == 1024 => "lists more than 1024 devices".into(),
                Ok(index) => {
                    indices.push(index);
                    continue;
                }
                Err(_) if item.starts_with("GPU-") || item.starts_with("MIG-") => {
                    "names a device by its UUID, which a machine file does not hold; give its index".into()
                }
                Err(_) => {
                    format!("has `{item}` where an index belongs; write indices and commas, without blanks")
                }
            };
            return Err(format!("CUDA_VISIBLE_DEVICES={text} {problem}"));
        }
        Ok(VisibleDevices(indices))
    }
}

impl fmt::Display for VisibleDevices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&list(&self.0, ","))
    }
}

pub(super) fn list(items: impl IntoIterator<Item: ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

impl VisibleDevices {
    /// An index that names no device ends the list.
    fn select(&self, gpus: &[u8], warn: &mut impl FnMut(Diagnostic)) -> Vec<u8> {
        let visible: Vec<u8> =
            self.0.iter().map_while(|&index| gpus.get(usize::try_from(index).ok()?).copied()).collect();
        if let Some(invalid) = self.0.get(visible.len()) {
            let count = gpus.len();
            warn(Diagnostic::warning(format!(
                "CUDA_VISIBLE_DEVICES={self} ends at {invalid}, as a rank's devices are numbered from 0 to {}",
                count - 1
            )));
        }
        visible
    }
}

/// A rank's GPUs by their physical indices, in the order in which the rank counts them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Choice {
    /// What CUDA shows to the rank.
    pub visible: Vec<u8>,
    /// What its mask and the limit leave of them.
    pub allowed: Vec<u8>,
}

impl Devices {
    /// The GPUs of the next local rank, or which filter left it none. `distances` are those of the GPUs
    /// from its cores, and `uses` counts the ranks that Slurm has bound to each.
    pub(super) fn choose(
        &self,
        local: u32,
        distances: &[u32],
        uses: &mut [u32],
        warn: &mut impl FnMut(Diagnostic),
    ) -> Result<Choice, Diagnostic> {
        let no_gpu = |cause: String| Diagnostic::error(format!("local rank {local} has no GPU: {cause}"));
        let mut visible: Vec<u8> = (0..distances.len() as u8).collect();
        if let Some(bind) = &self.gpu_bind {
            visible = bind.gpus(local, distances, uses, warn);
            visible.iter().for_each(|&gpu| uses[usize::from(gpu)] += 1);
            if visible.is_empty() {
                let gpus = distances.len();
                return Err(no_gpu(format!("--gpu-bind {bind} needs more than the {gpus} GPUs of the node")));
            }
        }
        if let Some(variable) = &self.visible {
            let before = std::mem::take(&mut visible);
            visible = variable.select(&before, warn);
            if visible.is_empty() {
                return Err(no_gpu(format!(
                    "CUDA_VISIBLE_DEVICES={variable} selects nothing from {}",
                    numbered(&before)
                )));
            }
        }
        let mask =
            self.masks.get(local as usize % self.masks.len().max(1)).copied().unwrap_or(Mask(u128::MAX));
        let mut allowed: Vec<u8> =
            (0..).zip(&visible).filter(|(at, _)| mask.allows(*at)).map(|(_, &gpu)| gpu).collect();
        if allowed.is_empty() {
            let error = no_gpu(format!("--device-mask {mask} selects nothing from {}", numbered(&visible)));
            return Err(
                error.help("the bits of a mask count the visible devices from 0, not the GPUs of the node")
            );
        }
        if let Some(limit) = self.limit.map(|limit| limit as usize) {
            if limit > visible.len() {
                let message = format!("--device-count {limit} is more than the {} visible", visible.len());
                warn(Diagnostic::warning(message));
            }
            allowed.truncate(limit);
            if allowed.is_empty() {
                return Err(no_gpu("--device-count is 0".into()));
            }
        }
        Ok(Choice { visible, allowed })
    }
}

fn numbered(gpus: &[u8]) -> String {
    match gpus {
        [gpu] => format!("its one device, number 0 (GPU {gpu})"),
        _ => format!("its devices 0 to {} (GPUs {})", gpus.len() - 1, list(gpus, ", ")),
    }
}
