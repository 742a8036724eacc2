//! Builds, records and replays the programs that tests use. Whatever goes wrong panics, and so fails the test.

mod build;
mod hip;
mod manual;
mod process;
mod recording;
mod tools;

pub use build::{build, build_together};
pub use hip::{Hip, build_as_hip};
pub use manual::expect_support_page;
pub use process::{Output, run};
pub use recording::{DEFERRAL_LOG, Recording, double_as, rewarp, rewarp_path};
pub use tools::{
    conda_environment, cuda_home, hip_7_headers, library_headers, lldb, python_packages, repository, tool,
};
