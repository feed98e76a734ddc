//! A rank's settings: its config, with the environment standing in for the defaults.

use crate::Rank;
use crate::clock::Timeout;
use crate::error::{Error, Result};
use crate::model::Transport;
use crate::mpi::Callbacks;
use crate::text::printable;
use log::LevelFilter;

/// The fields of `gpuwire_config`, unchecked.
#[derive(Clone, Copy, Default)]
pub struct Config {
    pub timeout_s: f64,
    pub transport: i32,
    pub on_failure: i32,
    pub device_plus_one: i32,
    pub null_peer: i32,
    pub world_rank_plus_one: i64,
    pub mpi: Option<Callbacks>,
}

/// Gives a variable's value without the space round it, or `None` if it is unset or blank.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn process_environment(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub timeout: Timeout,
    /// What a timeout of zero means.
    pub default_timeout: Timeout,
    /// `None` for AUTO.
    pub transport: Option<Transport>,
    pub exits_on_failure: bool,
    pub device: Option<i32>,
    pub null_peer: Option<i32>,
    pub world_rank: Option<Rank>,
    pub is_direct_off: bool,
    pub nccl_library: Option<String>,
    pub interface: Option<String>,
    pub host_id: Option<String>,
    pub trace: Option<String>,
}

fn one_of<T: Copy>(environment: Environment, name: &str, allowed: &[(&str, T)]) -> Result<Option<T>> {
    let Some(value) = environment(name) else { return Ok(None) };
    let found = allowed.iter().find(|(word, _)| word.eq_ignore_ascii_case(&value));
    found.map(|&(_, meaning)| Some(meaning)).ok_or_else(|| {
        let words: Vec<_> = allowed.iter().map(|(word, _)| *word).collect();
        Error::argument(format!("{name} is \"{}\"; it must be one of: {}", printable(&value), words.join(", ")))
    })
}

pub fn log_level(environment: Environment) -> Result<LevelFilter> {
    use LevelFilter::{Debug, Error, Info, Off, Trace, Warn};
    let levels = [("off", Off), ("error", Error), ("warn", Warn), ("info", Info), ("debug", Debug), ("trace", Trace)];
    Ok(one_of(environment, "GPUWIRE_LOG", &levels)?.unwrap_or(Warn))
}

fn default_timeout(environment: Environment) -> Result<Timeout> {
    let Some(value) = environment("GPUWIRE_TIMEOUT_S") else { return Ok(Timeout::DEFAULT) };
    let units = [(['s', 'S'], 1.0), (['m', 'M'], 60.0), (['h', 'H'], 3600.0)];
    let with_unit = units.into_iter().find_map(|(letter, seconds)| Some((value.strip_suffix(letter)?, seconds)));
    let (number, unit) = with_unit.unwrap_or((&value, 1.0));
    let timeout = number.parse().ok().and_then(|number: f64| Timeout::from_seconds(number * unit).ok());
    timeout.map(|timeout| timeout.unwrap_or(Timeout::DEFAULT)).ok_or_else(|| {
        Error::argument(format!(
            "GPUWIRE_TIMEOUT_S is \"{}\"; it must be a number of seconds that is not negative, such as 30 or 0.5, \
             one with a unit, such as 90s, 10m or 2h, or inf",
            printable(&value)
        ))
    })
}

impl Config {
    /// This and `exits_on_failure` are needed even when the rest of the config is bad.
    pub fn timeout(&self, environment: Environment) -> Result<Timeout> {
        let timeout = Timeout::from_seconds(self.timeout_s).map_err(|error| error.within("config.timeout_s"))?;
        timeout.map_or_else(|| default_timeout(environment), Ok)
    }

    pub fn exits_on_failure(&self, environment: Environment) -> Result<bool> {
        let by_default = one_of(environment, "GPUWIRE_ON_FAILURE", &[("return", false), ("exit", true)])?;
        match self.on_failure {
            0 => Ok(by_default.unwrap_or(false)),
            1 => Ok(true),
            other => Err(Error::argument(format!(
                "config.on_failure is {other}; it must be GPUWIRE_ON_FAILURE_RETURN or GPUWIRE_ON_FAILURE_EXIT"
            ))),
        }
    }

    pub fn settings(&self, environment: Environment) -> Result<Settings> {
        log_level(environment)?;
        let mut transports = vec![("auto", None)];
        transports.extend(Transport::ALL.map(|transport| (transport.name(), Some(transport))));
        let by_default = one_of(environment, "GPUWIRE_TRANSPORT", &transports)?.flatten();
        let transport = Transport::from_number(self.transport);
        let refuse = |field: &str, value: i64, rule: &str| {
            Err(Error::argument(format!("config.{field} is {value}; it must be {rule}")))
        };
        if transport.is_none() && self.transport != 0 {
            return refuse("transport", self.transport.into(), "GPUWIRE_TRANSPORT_AUTO, _NCCL, _IPC, _HOST or _MPI");
        }
        if self.device_plus_one < 0 {
            return refuse("device_plus_one", self.device_plus_one.into(), "a CUDA device's number plus one, or 0");
        }
        if self.null_peer > 0 {
            return refuse("null_peer", self.null_peer.into(), "negative, so that it is no rank, or 0");
        }
        if !(0..=1 << 31).contains(&self.world_rank_plus_one) {
            return refuse("world_rank_plus_one", self.world_rank_plus_one, "a rank plus one, or 0");
        }
        Ok(Settings {
            timeout: self.timeout(environment)?,
            default_timeout: default_timeout(environment)?,
            transport: transport.or(by_default),
            exits_on_failure: self.exits_on_failure(environment)?,
            device: (self.device_plus_one > 0).then(|| self.device_plus_one - 1),
            null_peer: (self.null_peer < 0).then_some(self.null_peer),
            world_rank: Rank::try_from(self.world_rank_plus_one - 1).ok(),
            is_direct_off: one_of(environment, "GPUWIRE_DIRECT", &[("on", false), ("off", true)])?.unwrap_or(false),
            nccl_library: environment("GPUWIRE_NCCL_LIBRARY"),
            interface: environment("GPUWIRE_SOCKET_IFNAME"),
            host_id: environment("GPUWIRE_HOST_ID"),
            trace: environment("GPUWIRE_TRACE"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(config: Config, name: &str, value: &str) -> Result<Settings> {
        config.settings(&|asked| (asked == name).then(|| value.into()))
    }

    #[test]
    fn the_environment_stands_in_for_defaults_only() {
        let explicit = Config { timeout_s: 2.0, transport: Transport::Host as i32, ..Config::default() };
        assert_eq!(with(Config::default(), "GPUWIRE_TRANSPORT", "NcCl").unwrap().transport, Some(Transport::Nccl));
        assert_eq!(with(explicit, "GPUWIRE_TRANSPORT", "nccl").unwrap().transport, Some(Transport::Host));
        assert_eq!(with(explicit, "GPUWIRE_TIMEOUT_S", "7").unwrap().timeout.seconds(), 2.0);
        for (value, seconds) in [("0.5", 0.5), ("1e2", 100.0), ("+7", 7.0), ("0", 300.0), ("Infinity", f64::INFINITY)] {
            assert_eq!(with(Config::default(), "GPUWIRE_TIMEOUT_S", value).unwrap().timeout.seconds(), seconds);
        }
    }

    #[test]
    fn a_timeout_may_have_a_unit() {
        for (value, seconds) in [("90s", 90.0), ("10m", 600.0), ("2h", 7200.0), ("1.5H", 5400.0), ("0m", 300.0)] {
            assert_eq!(with(Config::default(), "GPUWIRE_TIMEOUT_S", value).unwrap().timeout.seconds(), seconds);
        }
    }

    #[test]
    fn a_misspelt_value_is_refused_with_what_is_allowed() {
        let cases = [
            ("GPUWIRE_TRANSPORT", "ncl", "auto, nccl, ipc, host, mpi"),
            ("GPUWIRE_ON_FAILURE", "abort", "return, exit"),
            ("GPUWIRE_DIRECT", "0", "on, off"),
            ("GPUWIRE_LOG", "verbose", "off, error, warn, info, debug, trace"),
            ("GPUWIRE_TIMEOUT_S", "5 min", "number of seconds"),
            ("GPUWIRE_TIMEOUT_S", "500ms", "90s, 10m or 2h"),
            ("GPUWIRE_TIMEOUT_S", "1h30m", "90s, 10m or 2h"),
            ("GPUWIRE_TIMEOUT_S", "h", "90s, 10m or 2h"),
            ("GPUWIRE_TIMEOUT_S", "-2m", "not negative"),
            ("GPUWIRE_TIMEOUT_S", "1,5", "number of seconds"),
            ("GPUWIRE_TIMEOUT_S", "-1", "not negative"),
            ("GPUWIRE_TIMEOUT_S", "nan", "number of seconds"),
        ];
        for (name, value, allowed) in cases {
            let text = with(Config::default(), name, value).unwrap_err().text;
            assert!([name, value, allowed].iter().all(|part| text.contains(part)), "{text}");
        }
    }
}
