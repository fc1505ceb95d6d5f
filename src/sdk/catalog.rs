//! What the files `toolchains/<vendor>.toml` say about each vendor's releases.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::{Deserialize, Serialize};

use super::request::LIBOMP;

/// Where a component's headers are found. The first holds them all; CUDA 13 has Thrust in the second.
pub const INCLUDE_FOLDERS: [&str; 2] = ["include", "include/cccl"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    Cuda,
    Openmp,
    Rocm,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Catalog {
    pub default_archs: String,
    pub clang_recipe: String,
    pub profile_recipe: String,
    pub releases: BTreeMap<String, Release>,
    #[serde(default)]
    pub clang: BTreeMap<String, Clang>,
    #[serde(default)]
    pub target_features: BTreeMap<String, String>,
    #[serde(default)]
    pub generic_targets: BTreeMap<String, String>,
    #[serde(default)]
    pub runtime_lacks: BTreeMap<String, String>,
    pub targets: BTreeMap<String, SdkTarget>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    pub gcc: String,
    #[serde(default)]
    pub cross_gcc: String,
    pub clang: Vec<String>,
    #[serde(default)]
    pub nvidia: String,
    /// The version of a CUDA toolkit that another vendor's stages use.
    pub cuda: Option<String>,
    pub archs: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Clang {
    pub lacks: String,
}

/// A target of `@cuda` or `@rocm`: one file, or a library.
#[derive(Debug, Default, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SdkTarget {
    pub component: String,
    pub file: Option<String>,
    #[serde(rename = "headers")]
    pub has_headers: bool,
    pub r#static: Option<String>,
    pub shared: Option<String>,
    /// A stand-in, for linking only, for a library that the machine's driver brings.
    pub interface: Option<String>,
    pub defines: Vec<String>,
    pub deps: Vec<String>,
}

impl SdkTarget {
    /// What a component of `recipe` gives to host code from clang, if it is such a runtime.
    pub fn host_runtime(recipe: &str) -> Option<Self> {
        let libraries = Some("lib/lib*".to_owned());
        match recipe {
            LIBOMP => Some(Self { has_headers: true, shared: libraries, ..Self::default() }),
            _ if recipe.ends_with("clang_profile") => {
                Some(Self { r#static: libraries, ..Self::default() })
            }
            _ => None,
        }
    }
}

impl Vendor {
    pub const ALL: [Self; 3] = [Self::Cuda, Self::Openmp, Self::Rocm];

    /// The name of its tag, its repository and its file under `toolchains/`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Openmp => "openmp",
            Self::Rocm => "rocm",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Cuda => "CUDA",
            Self::Openmp => "OpenMP",
            Self::Rocm => "ROCm",
        }
    }

    pub fn catalog(self) -> &'static Catalog {
        fn parse(text: &str) -> Catalog {
            toml::from_str(text).expect("the built-in catalog is valid")
        }
        static CUDA: LazyLock<Catalog> =
            LazyLock::new(|| parse(include_str!("../../toolchains/cuda.toml")));
        static OPENMP: LazyLock<Catalog> =
            LazyLock::new(|| parse(include_str!("../../toolchains/openmp.toml")));
        static ROCM: LazyLock<Catalog> =
            LazyLock::new(|| parse(include_str!("../../toolchains/rocm.toml")));
        match self {
            Self::Cuda => &CUDA,
            Self::Openmp => &OPENMP,
            Self::Rocm => &ROCM,
        }
    }
}
