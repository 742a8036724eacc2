//! The command-line options that choose a device.
//!
//! `record` and `live` share one set, which says where kernels run. The verbs that read a trace share another, which
//! says where snapshots are recomputed.

use std::time::SystemTime;

use rewarp_analysis::recompute;
use rewarp_api::plugin::{self, Backend, Snapshots};

use crate::progress;

#[derive(clap::Args)]
pub struct DeviceOptions {
    /// Where kernels run
    #[arg(long, value_enum, default_value_t = DeviceChoice::Auto)]
    device: DeviceChoice,
    /// How many GPUs the software device poses as [default: one for each rank that a launcher starts here, or else 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=16))]
    devices: Option<u32>,
    /// The compute capability that the software device poses as, such as 9.0 [default: what the program was built for]
    #[arg(long, value_name = "MAJOR.MINOR", value_parser = compute_capability)]
    compute_capability: Option<u32>,
    /// Vary the order of threads, streams, blocks and warps
    #[arg(long, value_name = "SEED", require_equals = true)]
    chaos: Option<Option<u64>>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DeviceChoice {
    /// The vendor's driver where it has a device, and otherwise the software device
    Auto,
    /// The vendor's driver
    Vendor,
    /// The software device, which runs kernels on the CPU
    Soft,
}

impl From<DeviceChoice> for Backend {
    fn from(choice: DeviceChoice) -> Self {
        match choice {
            DeviceChoice::Auto => Self::Auto,
            DeviceChoice::Vendor => Self::Vendor,
            DeviceChoice::Soft => Self::Soft,
        }
    }
}

#[derive(clap::Args)]
pub struct Recomputing {
    /// Where snapshots that were not stored are recomputed; auto uses a vendor's device only for your own recordings
    #[arg(long, value_enum, default_value_t = DeviceChoice::Auto)]
    device: DeviceChoice,
}

impl Recomputing {
    pub fn apply(&self) {
        recompute_on(self.device.into());
    }
}

pub fn recompute_on(device: Backend) {
    let progress = |launches| -> recompute::Progress {
        let bar = progress::slow_bar("recomputing launches", launches);
        Box::new(move |done| bar.inc(done))
    };
    recompute::configure(recompute::Settings { device, progress });
}

impl DeviceOptions {
    /// Returns the plugins' options, and the seed of `--chaos` for the host's recorder.
    pub fn options(&self, snapshots: Snapshots) -> (plugin::Options, Option<u64>) {
        let chaos = self.chaos.map(|seed| seed.unwrap_or_else(fresh_seed));
        let device = plugin::Options {
            backend: self.device.into(),
            snapshots,
            devices: self.devices.unwrap_or(0),
            compute_capability: self.compute_capability,
            chaos,
        };
        (device, chaos)
    }
}

fn compute_capability(text: &str) -> Result<u32, String> {
    match text.split_once('.').map(|(major, minor)| (major.parse::<u32>(), minor.parse::<u32>())) {
        Some((Ok(major @ 5..100), Ok(minor @ 0..10))) => Ok(10 * major + minor),
        _ => Err("it must be a number such as 8.0 or 9.0, from 5.0 on".into()),
    }
}

fn fresh_seed() -> u64 {
    let seed = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.subsec_nanos().into());
    eprintln!("rewarp: running with --chaos={seed}");
    seed
}
