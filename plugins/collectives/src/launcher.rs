//! Reads what a launcher such as torchrun, mpirun or Slurm says of its job, in the variables that it gives a rank.
//!
//! They tell how many ranks are on this machine, and whether there are other machines.

use std::collections::BTreeMap;
use std::net::IpAddr;

/// The variables that count the ranks in all, and on this machine: for torchrun, Open MPI, and MPICH with its
/// relatives.
const SIZES: [(&str, &str); 3] = [
    ("WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_SIZE", "MPI_LOCALNRANKS"),
];
const SLURM_NODES: &str = "SLURM_STEP_NUM_NODES";
/// Such as `4(x2),3`.
const SLURM_TASKS: &str = "SLURM_STEP_TASKS_PER_NODE";
/// Where PyTorch's ranks meet, however they were started.
const MASTER: &str = "MASTER_ADDR";

pub struct Launcher {
    pub variables: BTreeMap<String, String>,
}

impl Launcher {
    /// Each setting is `NAME=value`.
    pub fn from_settings<'a>(settings: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let split = |setting| {
            let setting = String::from_utf8_lossy(setting);
            setting.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()))
        };
        Self { variables: settings.into_iter().filter_map(split).collect() }
    }

    fn number(&self, name: &str) -> Option<u32> {
        self.variables.get(name)?.split(['(', ',']).next()?.parse().ok()
    }

    /// How many ranks the launcher has started on a machine.
    pub fn local_ranks(&self) -> Option<u32> {
        SIZES.iter().map(|(_, local)| *local).chain([SLURM_TASKS]).find_map(|name| self.number(name))
    }

    /// Whether the job has ranks on other machines. Where launchers nest, as torchrun under Slurm, the innermost
    /// decides.
    pub fn spans_machines(&self) -> bool {
        if let Some(spans) =
            SIZES.iter().find_map(|(all, local)| Some(self.number(all)? > self.number(local)?))
        {
            return spans;
        }
        if let Some(nodes) = self.number(SLURM_NODES) {
            return nodes > 1;
        }
        let is_local =
            |host: &str| host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
        self.variables.get(MASTER).is_some_and(|host| !is_local(host))
    }
}

#[cfg(test)]
mod tests {
    use super::Launcher;

    #[test]
    fn launchers_say_where_their_ranks_are() {
        for (settings, local_ranks, spans_machines) in [
            ("HOME=/", None, false),
            ("WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 MASTER_ADDR=node1 SLURM_STEP_NUM_NODES=3", Some(2), false),
            ("WORLD_SIZE=16 LOCAL_WORLD_SIZE=8", Some(8), true),
            ("OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=1", Some(1), true),
            ("SLURM_STEP_NUM_NODES=3 SLURM_STEP_TASKS_PER_NODE=4(x2),3", Some(4), true),
            ("WORLD_SIZE=2 MASTER_ADDR=127.0.0.1", None, false),
            ("WORLD_SIZE=2 MASTER_ADDR=node1", None, true),
        ] {
            let launcher = Launcher::from_settings(settings.split(' ').map(str::as_bytes));
            assert_eq!(launcher.local_ranks(), local_ranks, "{settings}");
            assert_eq!(launcher.spans_machines(), spans_machines, "{settings}");
        }
    }
}
