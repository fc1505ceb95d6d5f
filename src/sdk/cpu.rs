//! The processors that build machines and programs have. The system is always Linux.

use serde::{Deserialize, Serialize};

/// Named as `@platforms//cpu` and GCC name them.
#[derive(
    Debug,
    Default,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Cpu {
    #[default]
    #[value(name = "x86_64")]
    X86_64,
    Aarch64,
}

impl Cpu {
    /// That of the machine which runs this program, and so the compilers.
    pub const MACHINE: Self =
        if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    fn choose(self, x86_64: &'static str, aarch64: &'static str) -> &'static str {
        if self == Self::X86_64 { x86_64 } else { aarch64 }
    }

    pub fn name(self) -> &'static str {
        self.choose("x86_64", "aarch64")
    }

    /// Its platform in conda's index and in a lock.
    pub fn platform(self) -> &'static str {
        self.choose("linux-64", "linux-aarch64")
    }

    /// NVIDIA's name for it; `sbsa` stands for Arm servers.
    pub fn nvidia(self) -> &'static str {
        self.choose("x86_64", "sbsa")
    }

    /// The value of Bazel's `--cpu`.
    pub fn bazel(self) -> &'static str {
        self.choose("k8", "aarch64")
    }

    pub fn constraints(self) -> Vec<String> {
        vec!["@platforms//os:linux".to_owned(), format!("@platforms//cpu:{}", self.name())]
    }

    /// What tells a name from the same one for x86-64.
    pub fn suffix(self) -> &'static str {
        self.choose("", "-aarch64")
    }
}
