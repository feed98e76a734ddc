//! Picks the network interface of the control channel, by the rules of `NCCL_SOCKET_IFNAME`.

use crate::error::{Error, Result};
use crate::os::net::{self, Interface};
use std::net::IpAddr;

/// Loopback, and what containers and virtual machines set up: every host has the same addresses on those.
const HOST_ONLY: &str = "^lo,docker,br-,virbr,veth,cni,podman,lxcbr,lxdbr";

/// `pattern` lists prefixes of names, the preferred first. A leading `^` excludes them, and `=` makes them exact.
pub fn address(pattern: Option<&str>) -> Result<IpAddr> {
    let interfaces = net::interfaces().map_err(|cause| Error::system("list the network interfaces", cause))?;
    choose(interfaces, pattern).map_err(|known| {
        Error::argument(format!(
            "no network interface matches \"{}\"; set GPUWIRE_SOCKET_IFNAME to one of: {known}",
            pattern.unwrap_or_default()
        ))
    })
}

/// If none fits, it lists them all.
fn choose(mut interfaces: Vec<Interface>, pattern: Option<&str>) -> std::result::Result<IpAddr, String> {
    let found = match pattern {
        Some(pattern) => first_match(&interfaces, pattern),
        None => {
            // A bridge is taken only for want of anything else, as where it holds the host's one real port.
            interfaces.sort_by_key(|interface| interface.is_bridge);
            ["ib", HOST_ONLY, "^lo", "lo"].iter().find_map(|usual| first_match(&interfaces, usual))
        }
    };
    let label = |interface: &Interface| format!("{} ({})", interface.name, interface.address);
    found.ok_or_else(|| interfaces.iter().map(label).collect::<Vec<_>>().join(", "))
}

fn first_match(interfaces: &[Interface], pattern: &str) -> Option<IpAddr> {
    let (excludes, pattern) = pattern.strip_prefix('^').map_or((false, pattern), |rest| (true, rest));
    let (is_exact, pattern) = pattern.strip_prefix('=').map_or((false, pattern), |rest| (true, rest));
    let mut listed = pattern.split(',').map(str::trim).filter(|name| !name.is_empty());
    let fits = |name: &str, listed: &str| if is_exact { name == listed } else { name.starts_with(listed) };
    let found = if excludes {
        interfaces.iter().find(|interface| !listed.clone().any(|listed| fits(&interface.name, listed)))
    } else {
        listed.find_map(|listed| interfaces.iter().find(|interface| fits(&interface.name, listed)))
    };
    found.map(|interface| interface.address)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen_of<'a>(names: &[&'a str], pattern: Option<&str>) -> Option<&'a str> {
        let interface = |(at, name): (u8, &&str)| Interface {
            name: name.to_string(),
            address: IpAddr::from([127, 0, 0, at]),
            is_bridge: name.contains("br"),
        };
        let IpAddr::V4(address) = choose((0..).zip(names).map(interface).collect(), pattern).ok()? else { return None };
        Some(names[usize::from(address.octets()[3])])
    }

    #[test]
    fn bridges_come_last_and_those_of_containers_after_the_rest() {
        assert_eq!(chosen_of(&["lo", "br-5f2a91c0", "vmbr0", "eth0"], None), Some("eth0"));
        assert_eq!(chosen_of(&["lo", "br-5f2a91c0", "vmbr0"], None), Some("vmbr0"));
        assert_eq!(chosen_of(&["lo", "br-5f2a91c0", "eth0"], Some("br-")), Some("br-5f2a91c0"));
    }

    #[test]
    fn patterns_mean_what_they_do_in_nccl() {
        let chosen = |count: usize, pattern| chosen_of(&["lo", "docker0", "eth10", "eth1", "ib0"][..count], pattern);
        assert_eq!([5, 4, 2, 1].map(|count| chosen(count, None)), ["ib0", "eth10", "docker0", "lo"].map(Some));
        assert_eq!(chosen(5, Some("eth1")), Some("eth10"));
        assert_eq!(chosen(5, Some("=eth1")), Some("eth1"));
        assert_eq!(chosen(5, Some("hsn, ib,eth")), Some("ib0"));
        assert_eq!(chosen(5, Some("^lo,docker")), Some("eth10"));
        assert_eq!(chosen(5, Some("^=lo,docker")), Some("docker0"));
        assert_eq!(chosen(5, Some("hsn")), None);
    }
}
