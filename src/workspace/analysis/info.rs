//! What a target gives to its dependents and to the user.

use std::collections::{BTreeMap, BTreeSet};

use super::nested::Nested;
use crate::sdk::recipe::ComponentId;

#[derive(Debug, Clone)]
pub struct File {
    /// Relative to the workspace.
    pub path: String,
    /// Its path among a program's runfiles.
    pub short_path: String,
    pub origin: Origin,
}

#[derive(Debug, Clone)]
pub enum Origin {
    /// Holds a value that changes whenever the file does.
    Source(String),
    Generated,
    /// Holds the component's hash.
    Sdk(ComponentId, String),
}

/// A file of runner arguments that gives a target's headers, macros and search path.
#[derive(Debug, Clone)]
pub struct Context {
    pub path: String,
    /// Changes with any of those headers, its dependencies' too.
    pub hash: String,
}

/// A part of a link line.
#[derive(Debug, Clone)]
pub enum Link {
    Archive {
        file: File,
        is_whole: bool,
    },
    /// The archive with a device link's result, how it was made, and the symbol that stands for it.
    DeviceLink {
        file: File,
        recipe: Box<File>,
        marker: String,
    },
    /// The files of an SDK that match a pattern.
    Sdk {
        pattern: File,
        is_loaded_from_there: bool,
    },
    Option(String),
    /// A file that an option names.
    Named(File),
}

#[derive(Debug, Clone, Default)]
pub struct Cc {
    pub context: Option<Context>,
    pub link: Nested<Link>,
    /// The components whose headers the context names.
    pub header_components: BTreeSet<ComponentId>,
    /// Macros that reach GPU dependents only.
    pub gpu_defines: Nested<String>,
    pub awaits_device_link: bool,
}

#[derive(Debug, Clone)]
pub struct Program {
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// For a test, how many seconds it may take.
    pub test_timeout: Option<u64>,
}

#[derive(Debug, Clone, Default)]
pub struct Info {
    pub files: Vec<File>,
    pub cc: Option<Cc>,
    pub runfiles: Nested<File>,
    /// How to run the first of `files`.
    pub program: Option<Program>,
    /// Why the target cannot be built in this configuration.
    pub incompatible: Option<String>,
}
