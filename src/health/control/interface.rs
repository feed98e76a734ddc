//! Picks the network interface of the control channel, by the rules of `NCCL_SOCKET_IFNAME`.

use crate::error::{Error, Result};
use crate::os;
use std::net::IpAddr;

/// `pattern` lists prefixes of names, the preferred first. A leading `^` excludes them, and `=` makes them exact.
pub fn address(pattern: Option<&str>) -> Result<IpAddr> {
    let interfaces = os::net::interfaces().map_err(|cause| Error::system("list the network interfaces", cause))?;
    choose(&interfaces, pattern).ok_or_else(|| {
        let known: Vec<_> = interfaces.iter().map(|(name, address)| format!("{name} ({address})")).collect();
        Error::argument(format!(
            "no network interface matches \"{}\"; set GPUWIRE_SOCKET_IFNAME to one of: {}",
            pattern.unwrap_or_default(),
            known.join(", ")
        ))
    })
}

fn choose(interfaces: &[(String, IpAddr)], pattern: Option<&str>) -> Option<IpAddr> {
    let Some(pattern) = pattern else {
        return ["ib", "^lo,docker,virbr", "^lo", "lo"].iter().find_map(|usual| choose(interfaces, Some(usual)));
    };
    let (excludes, pattern) = pattern.strip_prefix('^').map_or((false, pattern), |rest| (true, rest));
    let (is_exact, pattern) = pattern.strip_prefix('=').map_or((false, pattern), |rest| (true, rest));
    let mut listed = pattern.split(',').map(str::trim).filter(|name| !name.is_empty());
    let fits = |name: &str, listed: &str| if is_exact { name == listed } else { name.starts_with(listed) };
    let found = if excludes {
        interfaces.iter().find(|(name, _)| !listed.clone().any(|listed| fits(name, listed)))
    } else {
        listed.find_map(|listed| interfaces.iter().find(|(name, _)| fits(name, listed)))
    };
    found.map(|&(_, address)| address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_do_in_nccl() {
        let names = ["lo", "docker0", "eth10", "eth1", "ib0"];
        let interfaces: Vec<_> =
            (0..).zip(names).map(|(at, name)| (name.into(), IpAddr::from([127, 0, 0, at]))).collect();
        let chosen = |count: usize, pattern| {
            let address = choose(&interfaces[..count], pattern)?;
            interfaces.iter().find(|(_, known)| *known == address).map(|(name, _)| name.as_str())
        };
        assert_eq!([5, 4, 2, 1].map(|count| chosen(count, None)), ["ib0", "eth10", "docker0", "lo"].map(Some));
        assert_eq!(chosen(5, Some("eth1")), Some("eth10"));
        assert_eq!(chosen(5, Some("=eth1")), Some("eth1"));
        assert_eq!(chosen(5, Some("hsn, ib,eth")), Some("ib0"));
        assert_eq!(chosen(5, Some("^lo,docker")), Some("eth10"));
        assert_eq!(chosen(5, Some("^=lo,docker")), Some("docker0"));
        assert_eq!(chosen(5, Some("hsn")), None);
    }
}
