//! NCCL's variables, as NCCL will read them: from the environment, or else from its configuration files.
//!
//! NCCL copies the files into the environment only at its first call, which is too late for the decisions of create.

use super::nccl::Version;
use crate::os::library::c_text;
use std::collections::HashMap;
use std::{env, fs, ptr};

const READS_CONF_FILE_FROM: Version = Version(22300);
const READS_HOME_FROM: Version = Version(23003);

pub struct NcclVariables {
    in_files: HashMap<String, String>,
}

impl NcclVariables {
    pub fn read(version: Version) -> NcclVariables {
        let named = variable("NCCL_CONF_FILE").filter(|path| !path.is_empty() && version >= READS_CONF_FILE_FROM);
        let home = || if version >= READS_HOME_FROM { variable("HOME") } else { home_of_account() };
        let users = named.or_else(|| Some(home()? + "/.nccl.conf"));
        let files = users.iter().map(String::as_str).chain(["/etc/nccl.conf"]).filter_map(|path| fs::read(path).ok());
        NcclVariables::parse(files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// The first line for a name wins. Nothing is trimmed or unquoted.
    fn parse(files: impl Iterator<Item = String>) -> NcclVariables {
        let mut in_files = HashMap::new();
        for file in files {
            let lines = file.lines().filter(|line| !line.starts_with('#'));
            for (name, value) in lines.filter_map(|line| line.split_once('=')) {
                in_files.entry(name.into()).or_insert_with(|| value.into());
            }
        }
        NcclVariables { in_files }
    }

    /// An empty value means the default, and still hides those of later sources.
    pub fn text(&self, name: &str) -> Option<String> {
        variable(name).or_else(|| self.in_files.get(name).cloned()).filter(|value| !value.is_empty())
    }

    /// As `strtoll` reads it, so a word such as `on` is 0.
    pub fn number(&self, name: &str) -> Option<i64> {
        let text = self.text(name)? + "\0";
        // SAFETY: the text ends with a zero.
        Some(unsafe { libc::strtoll(text.as_ptr().cast(), ptr::null_mut(), 0) })
    }

    /// NCCL ignores a pattern of one character.
    pub fn socket_interface(&self) -> Option<String> {
        self.text("NCCL_SOCKET_IFNAME").map(|pattern| pattern.trim().to_owned()).filter(|pattern| pattern.len() > 1)
    }
}

fn variable(name: &str) -> Option<String> {
    Some(env::var_os(name)?.to_string_lossy().into_owned())
}

fn home_of_account() -> Option<String> {
    let (mut texts, mut found) = (vec![0; 16 << 10], ptr::null_mut());
    // SAFETY: the record is integers and pointers. If it is filled in, its texts are C strings in the buffer.
    unsafe {
        let mut account: libc::passwd = std::mem::zeroed();
        libc::getpwuid_r(libc::getuid(), &mut account, texts.as_mut_ptr(), texts.len(), &mut found);
        (!found.is_null()).then(|| c_text(account.pw_dir))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_mean_what_they_do_to_nccl() {
        let users = "#NCCL_A=1\nNCCL_A==eth1\r\nNCCL_A=2\nNCCL_B=\nNCCL_C =1\nexport NCCL_D=1\nNCCL_E=on";
        let variables = NcclVariables::parse([users, "NCCL_A=3\nNCCL_B=4\nNCCL_F=0x10"].map(String::from).into_iter());
        assert_eq!(variables.text("NCCL_A").as_deref(), Some("=eth1"));
        let numbers = ["NCCL_B", "NCCL_C", "NCCL_D", "NCCL_E", "NCCL_F"].map(|name| variables.number(name));
        assert_eq!(numbers, [None, None, None, Some(0), Some(16)]);
    }
}
