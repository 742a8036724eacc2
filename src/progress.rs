//! Progress bars, which show only on a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

const SLOW: Duration = Duration::from_millis(500);

pub fn bar(message: &'static str, len: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(len).with_style(style).with_message(message).with_finish(ProgressFinish::AndClear)
}

/// A bar for work that is mostly quick. It shows only once that has taken a while.
pub struct SlowBar(ProgressBar);

pub fn slow_bar(message: &'static str, len: u64) -> SlowBar {
    let bar = bar(message, len);
    bar.set_draw_target(ProgressDrawTarget::hidden());
    SlowBar(bar)
}

impl SlowBar {
    pub fn inc(&self, done: u64) {
        if self.0.is_hidden() && self.0.elapsed() > SLOW {
            self.0.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.0.inc(done);
    }
}
