//! Has a rank of an MPI job reach the others over sockets.
//!
//! Memory that a process outside the recording writes cannot be replayed, and neither can a network card's. A launcher
//! that is itself recorded needs none of this, since its ranks share the recording.

use std::ffi::OsString;

/// A launcher gives each rank one of these.
const RANKS: [&str; 3] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"];

const SETTINGS: [(&str, &str); 9] = [
    // PMIx keeps the job's data in memory that it shares with its server.
    ("PMIX_MCA_gds", "hash"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "tcp,self"),
    ("OMPI_MCA_osc", "^sm,ucx"),
    ("OMPI_MCA_sharedfp", "^sm"),
    ("MPIR_CVAR_NOLOCAL", "1"),
    ("I_MPI_FABRICS", "ofi"),
    ("FI_PROVIDER", "tcp"),
    ("UCX_TLS", "tcp,self"),
];

/// Adds `SETTINGS` to the environment of an MPI rank, except those that the user has set.
pub fn prefer_sockets(env: &mut Vec<(OsString, OsString)>) {
    let has = |env: &[(OsString, OsString)], wanted: &str| env.iter().any(|(name, _)| name == wanted);
    if !RANKS.iter().any(|name| has(env, name)) {
        return;
    }
    for (name, value) in SETTINGS {
        if !has(env, name) {
            env.push((name.into(), value.into()));
        }
    }
}
