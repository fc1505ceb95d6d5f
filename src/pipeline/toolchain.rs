//! A compiler on one pinned SDK, as the table that both engines walk.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{
    Stage,
    arch::{self, Archs},
    stages,
};
use crate::{
    sdk::{catalog::Vendor, lock::Pins, recipe::ComponentId, request::Sdk},
    step::{flags::FEATURES, host},
};

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Compiler {
    Nvcc,
    /// clang, for CUDA.
    Clang,
    #[value(skip)]
    Hip,
    #[value(skip)]
    Openmp,
    /// The host compiler alone.
    #[value(skip)]
    Cc,
}

impl Compiler {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nvcc => "nvcc",
            Self::Clang => "clang",
            Self::Hip => "hip",
            Self::Openmp => "openmp",
            Self::Cc => "cc",
        }
    }

    pub fn of(vendor: Vendor) -> &'static [Self] {
        match vendor {
            Vendor::Cuda => &[Self::Nvcc, Self::Clang],
            Vendor::Openmp => &[Self::Openmp],
            Vendor::Rocm => &[Self::Hip],
        }
    }

    pub fn vendor(self) -> Option<Vendor> {
        Vendor::ALL.into_iter().find(|vendor| Self::of(*vendor).contains(&self))
    }
}

/// `profiled` and `host_openmp` code needs a runtime library. Each option is followed by a space. A `whole_host` pass is given its device code,
/// because its object is not plain machine code, or records its own path or the fatbin's size.
/// With `source_in_ptx`, cicc quotes the source's lines.
const OPTION_CONDITIONS: &[(&str, &str)] = &[
    ("-coverage", "profiled"),
    ("-fprofile-", "profiled"),
    ("-fcs-profile-", "profiled"),
    ("-coverage", "whole_host"),
    ("-profile-", "whole_host"),
    ("-fprofile-", "whole_host"),
    ("-fsanitize", "whole_host"),
    ("-gsplit-dwarf", "whole_host"),
    ("-gsplit-dwarf", "split_debug"),
    ("-fopenmp ", "host_openmp"),
    ("-fopenmp=", "host_openmp"),
    ("-emit-llvm", "whole_host"),
    ("-fembed-bitcode", "whole_host"),
    ("-src-in-ptx", "source_in_ptx"),
    ("-source-in-ptx", "source_in_ptx"),
];

/// The attributes that name one target. Its files are a fact, and having them is a condition.
pub const FILE_FACTS: [&str; 3] = ["device_runtime", "instrument_lib", "pch"];

/// A component as a stage sees it.
#[derive(Debug, Clone, Serialize)]
pub struct Mount {
    pub component: ComponentId,
    /// Part of each action's key: Ninja does not look into folders.
    pub hash: String,
}

#[derive(Debug, Clone, Serialize)]
pub struct Table {
    pub compiler: Compiler,
    pub language: &'static str,
    pub source_suffixes: &'static [&'static str],
    pub file_facts: [&'static str; 3],
    pub version: String,
    pub clang: String,
    pub archs: Archs,
    pub features: Vec<&'static str>,
    pub sdks: BTreeMap<&'static str, Mount>,
    pub stages: Vec<Stage>,
    /// By condition, the component that host code from clang then needs.
    pub host_runtimes: BTreeMap<&'static str, ComponentId>,
    /// By arch, why the pinned runtime cannot serve programs with it.
    pub unloadable_archs: BTreeMap<String, String>,
    /// The folder of the component that holds that runtime ends with this.
    pub runtime: String,
    /// A part of an option, and the condition that holds for a target with that option.
    pub option_conditions: &'static [(&'static str, &'static str)],
    /// The symbol that stands for the device link of `{label}`, and the options that ask for it.
    pub link_marker: &'static str,
    pub link_marker_options: [&'static str; 2],
    /// The options with which a GCC of the user's links through `{runner}`.
    pub link_wrapper_options: Vec<String>,
}

impl Table {
    pub fn new(compiler: Compiler, sdk: &Sdk, pins: &Pins) -> Result<Self> {
        let (language, mut stages) = match compiler {
            Compiler::Nvcc => ("cuda", stages::nvcc()),
            Compiler::Clang => ("cuda", stages::cuda_clang()),
            Compiler::Hip => ("hip", stages::hip()),
            Compiler::Openmp => ("openmp", stages::openmp()),
            Compiler::Cc => ("cc", stages::cc()),
        };
        for stage in
            stages.iter_mut().filter(|stage| sdk.is_cross() && stage.name.starts_with("nvlink"))
        {
            stage.sdks.push("cudart");
        }
        let is_served =
            |id: &ComponentId| pins.component(id).is_ok_and(|pinned| !pinned.archives.is_empty());
        let mut sdks = BTreeMap::new();
        for &name in stages.iter().flat_map(|stage| &stage.sdks) {
            if !sdks.contains_key(name) {
                let component = sdk.mount(name);
                sdks.insert(name, Mount { hash: pins.component(&component)?.hash(), component });
            }
        }
        let runtime = sdk.targets.get("hip_runtime").filter(|_| compiler == Compiler::Hip);
        let runtime =
            runtime.map(|target| pins.component(&sdk.component_of(target))).transpose()?;
        Ok(Self {
            compiler,
            language,
            source_suffixes: match compiler {
                Compiler::Cc => &["cc", "cpp", "cxx", "c++", "C", "c", "S", "s"],
                Compiler::Openmp => &["c", "cc", "cpp", "cxx"],
                _ => &["cu", "hip", "cc", "cpp", "cxx"],
            },
            file_facts: FILE_FACTS,
            version: sdk.version.clone(),
            clang: sdk.clang.clone(),
            archs: if compiler == Compiler::Cc {
                Archs::default()
            } else {
                Archs::of(sdk, compiler)
            },
            features: FEATURES.to_vec(),
            host_runtimes: [
                ("profiled", Some(sdk.clang_profile())),
                ("host_openmp", sdk.clang_libomp()),
            ]
            .into_iter()
            .filter_map(|(condition, id)| Some((condition, id.filter(is_served)?)))
            .filter(|_| sdks.contains_key("clang"))
            .collect(),
            unloadable_archs: runtime
                .as_ref()
                .map(|runtime| arch::unloadable(sdk, runtime))
                .unwrap_or_default(),
            runtime: runtime.map(|runtime| runtime.id.to_string()).unwrap_or_default(),
            option_conditions: OPTION_CONDITIONS,
            sdks,
            stages,
            link_marker: "device_link_of_{label}",
            link_marker_options: ["-Xlinker", "--undefined={marker}"],
            link_wrapper_options: host::wrapper_flags("", "{runner}"),
        })
    }

    /// The conditions that hold for a target with these `options`.
    pub fn conditions_of<'a>(
        &self,
        options: impl Iterator<Item = &'a String>,
    ) -> Vec<&'static str> {
        let text: String = options.flat_map(|option| [option, " "]).collect();
        let met = self.option_conditions.iter().filter(|(part, _)| text.contains(part));
        met.map(|(_, condition)| *condition).collect()
    }
}
