//! The error that every layer returns.

use crate::Rank;
use serde::{Deserialize, Serialize};
use std::any::Any;
use std::{fmt, io};

pub type Result<T> = std::result::Result<T, Error>;

/// The discriminants are the ABI's status numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Code {
    Argument = 1,
    Unsupported,
    Timeout,
    Aborted,
    Peer,
    Mismatch,
    Callback,
    Cuda,
    Nccl,
    System,
    Internal,
    Busy,
}

impl Code {
    pub fn leaves_usable(self) -> bool {
        matches!(self, Code::Argument | Code::Unsupported | Code::Busy)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error {
    pub code: Code,
    pub culprit: Option<Rank>,
    pub text: String,
    /// It is a failure that one of the ranks prints a report of, unless printing is turned off.
    #[serde(skip)]
    pub is_printed: bool,
}

impl Error {
    pub fn new(code: Code, text: impl Into<String>) -> Self {
        Error { code, culprit: None, text: text.into(), is_printed: false }
    }

    pub fn argument(text: impl Into<String>) -> Self {
        Error::new(Code::Argument, text)
    }

    pub fn unsupported(text: impl Into<String>) -> Self {
        Error::new(Code::Unsupported, text)
    }

    pub fn system(doing: &str, cause: io::Error) -> Self {
        let remedy = match cause.raw_os_error() {
            Some(libc::EMFILE) => "; raise the limit on open files (ulimit -n)",
            Some(libc::ENOMEM) => "; memory, or its limit (ulimit -v), has run out",
            _ => "",
        };
        Error::new(Code::System, format!("could not {doing}: {cause}{remedy}"))
    }

    fn out_of_memory(entries: usize) -> Self {
        Error::unsupported(format!(
            "there is not enough host memory for a list of {entries} messages; use fewer, larger messages, \
             or raise the memory limit (ulimit -v)"
        ))
    }

    pub fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let message = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
        Error::new(Code::Internal, format!("a bug in gpuwire: {}", message.unwrap_or("a panic with no message")))
    }

    pub fn blaming(self, rank: Rank) -> Self {
        Error { culprit: Some(rank), ..self }
    }

    pub fn within(self, context: impl fmt::Display) -> Self {
        Error { text: format!("{context}: {}", self.text), ..self }
    }
}

/// Makes room in a list whose length a caller controls, where running out of memory must not abort the process.
pub fn try_reserve<T>(list: &mut Vec<T>, additional: usize) -> Result<()> {
    list.try_reserve(additional).map_err(|_| Error::out_of_memory(list.len() + additional))
}

/// Like `try_reserve`, for a new list. A short one is no more likely to fail than any other allocation of ours, and
/// takes the quicker way.
#[inline]
pub fn try_with_capacity<T>(capacity: usize) -> Result<Vec<T>> {
    const SHORT: usize = 16;
    if capacity <= SHORT {
        return Ok(Vec::with_capacity(capacity));
    }
    let mut list = Vec::new();
    list.try_reserve_exact(capacity).map_err(|_| Error::out_of_memory(capacity))?;
    Ok(list)
}

#[inline]
pub fn try_collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut list = try_with_capacity(items.len())?;
    list.extend(items);
    Ok(list)
}

/// Runs `work`, and turns a panic into an error that keeps its message.
pub fn catching<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
}
