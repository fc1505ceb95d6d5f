//! Why an action failed.

use std::{fmt, io, path::Path};

/// A failed action.
#[derive(Debug)]
pub enum Error {
    /// A tool refused its input; this is what it printed.
    Rejected(String),
    /// Anything else: a crash, a full disk, a flag that the rules do not allow.
    Other(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rejected(output) => f.write_str(output),
            Self::Other(message) => write!(f, "error: {message}"),
        }
    }
}

impl std::error::Error for Error {}

macro_rules! fail {
    ($($format:tt)*) => { Err($crate::step::error::Error::Other(format!($($format)*))) };
}
pub(super) use fail;

/// Adds the file's name to an I/O error.
pub trait At<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|error| Error::Other(format!("{}: {error}", path.as_ref().display())))
    }
}
