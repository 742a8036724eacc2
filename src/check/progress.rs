//! Shows on standard error how far a check has come, and what it has found so far.

use std::time::Duration;

use indicatif::ProgressBar;
use rewarp_checker::Progress;

use super::text::headline;

/// A check that is over sooner prints only its report.
const SLOW: Duration = Duration::from_secs(2);

pub struct Meter {
    bar: ProgressBar,
    /// Lines about findings, which are held back until the check proves slow.
    unshown: Vec<String>,
}

impl Meter {
    pub fn new(launches: u64) -> Self {
        Self { bar: crate::progress::bar("checking launches", launches), unshown: Vec::new() }
    }

    pub fn tell(&mut self, progress: Progress<'_>) {
        match progress {
            Progress::Launch => self.bar.inc(1),
            Progress::Host => self.bar.set_message("replaying the host"),
            Progress::Found(finding) => {
                self.unshown.push(format!("found so far: {} (goto {})", headline(finding), finding.position));
            }
        }
        if self.bar.elapsed() > SLOW {
            for line in self.unshown.drain(..) {
                self.bar.suspend(|| eprintln!("{line}"));
            }
        }
    }
}
