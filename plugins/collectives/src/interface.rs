//! Chooses the network address on which a rank listens for the others.
//!
//! That is the loopback address unless the job spans machines, so a local job opens no port to the network.

use std::net::{IpAddr, Ipv4Addr};

use crate::launcher::Launcher;

/// For a job on several machines that names no interface.
const OUTWARD: &str = "^lo,docker,virbr";

/// `pattern` lists the starts of names. With `=` in front they are whole names, and with `^` they are left out.
fn matches(pattern: &str, name: &str) -> bool {
    if let Some(unwanted) = pattern.strip_prefix('^') {
        return !matches(unwanted, name);
    }
    match pattern.strip_prefix('=') {
        Some(names) => names.split(',').any(|it| it == name),
        None => pattern.split(',').any(|start| name.starts_with(start)),
    }
}

/// Loopback, unless the user gives a `pattern` of interfaces or the job spans machines.
pub fn interface(pattern: Option<&str>, launcher: &Launcher) -> Result<IpAddr, String> {
    let pattern = match pattern.filter(|it| !it.is_empty()) {
        Some(pattern) => pattern,
        None if launcher.spans_machines() => OUTWARD,
        None => return Ok(Ipv4Addr::LOCALHOST.into()),
    };
    let all =
        if_addrs::get_if_addrs().map_err(|error| format!("cannot list the network interfaces: {error}"))?;
    let usable = all.iter().filter(|it| matches(pattern, &it.name) && !it.is_link_local());
    match usable.map(|it| it.ip()).min_by_key(|it| (it.is_loopback(), it.is_ipv6())) {
        Some(address) => Ok(address),
        None if pattern == OUTWARD => Ok(Ipv4Addr::LOCALHOST.into()),
        None => Err(format!("no network interface with an address matches {pattern:?}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_list_the_starts_of_names() {
        let names = ["lo", "eth0", "eth01", "docker0"];
        let matching = |pattern| Vec::from_iter(names.into_iter().filter(|name| matches(pattern, name)));
        assert_eq!(matching("eth,ib"), ["eth0", "eth01"]);
        assert_eq!(matching("=eth0"), ["eth0"]);
        assert_eq!(matching("^=eth0,lo"), ["eth01", "docker0"]);
        assert_eq!(matching(OUTWARD), ["eth0", "eth01"]);
    }

    #[test]
    fn a_job_on_one_machine_stays_on_loopback() {
        let launcher = Launcher::from_settings([&b"WORLD_SIZE=2"[..], b"LOCAL_WORLD_SIZE=2"]);
        assert!(interface(None, &launcher).unwrap().is_loopback());
        assert!(interface(Some("=no-such"), &launcher).is_err());
    }
}
