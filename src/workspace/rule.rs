//! The kinds of rule that `gpubuild` knows, and a rule as its BUILD file declares it.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::{label::Label, select::Part};
use crate::{sdk::catalog::Vendor, text};

/// What a GPU rule makes of its sources.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Product {
    Library,
    /// Relocatable code that a dependent links.
    Objects,
    DeviceCode,
    Bitcode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Gpu(Vendor, Product),
    CcLibrary,
    CcImport,
    CcProgram { is_test: bool },
    Filegroup,
    Alias,
    ConfigSetting,
    Flag,
    NeedsBazel,
}

const COMMON: &str = "name visibility tags testonly features deprecation licenses target_compatible_with \
    compatible_with exec_compatible_with exec_properties toolchains";
const HEADERS: &str =
    "hdrs textual_hdrs include_prefix strip_include_prefix implementation_deps alwayslink";
const COMPILE: &str = "srcs deps data includes copts defines local_defines";
const DEVICE: &str = "pch max_threads_per_block";
const GPU_OBJECTS: &str = "host_copts host_defines host_local_defines";
const GPU_LIBRARY: &str = "additional_linker_inputs linkopts host_linkopts";
const CC: &str = "additional_linker_inputs cxxopts conlyopts linkopts linkstatic";

/// Each rule's name and kind.
pub const RULES: [(&str, Kind); 29] = [
    ("cuda_library", Kind::Gpu(Vendor::Cuda, Product::Library)),
    ("cuda_objects", Kind::Gpu(Vendor::Cuda, Product::Objects)),
    ("cuda_device_code", Kind::Gpu(Vendor::Cuda, Product::DeviceCode)),
    ("hip_library", Kind::Gpu(Vendor::Rocm, Product::Library)),
    ("hip_objects", Kind::Gpu(Vendor::Rocm, Product::Objects)),
    ("hip_device_code", Kind::Gpu(Vendor::Rocm, Product::DeviceCode)),
    ("hip_bitcode", Kind::Gpu(Vendor::Rocm, Product::Bitcode)),
    ("openmp_library", Kind::Gpu(Vendor::Openmp, Product::Library)),
    ("openmp_objects", Kind::Gpu(Vendor::Openmp, Product::Objects)),
    ("cc_library", Kind::CcLibrary),
    ("cc_import", Kind::CcImport),
    ("cc_binary", Kind::CcProgram { is_test: false }),
    ("cc_test", Kind::CcProgram { is_test: true }),
    ("filegroup", Kind::Filegroup),
    ("alias", Kind::Alias),
    ("config_setting", Kind::ConfigSetting),
    ("string_flag", Kind::Flag),
    ("bool_flag", Kind::Flag),
    ("string_list_flag", Kind::Flag),
    ("label_flag", Kind::Flag),
    ("cc_shared_library", Kind::NeedsBazel),
    ("constraint_setting", Kind::NeedsBazel),
    ("constraint_value", Kind::NeedsBazel),
    ("genrule", Kind::NeedsBazel),
    ("platform", Kind::NeedsBazel),
    ("sh_binary", Kind::NeedsBazel),
    ("sh_test", Kind::NeedsBazel),
    ("test_suite", Kind::NeedsBazel),
    ("toolchain", Kind::NeedsBazel),
];

impl Kind {
    pub fn attributes(self) -> Vec<&'static str> {
        let own = match self {
            Self::Gpu(_, Product::Bitcode) => vec![COMPILE, "hdrs"],
            Self::Gpu(vendor, product) => {
                let (of_vendor, rdc) = match vendor {
                    Vendor::Cuda => ([DEVICE, "compiler ptxasopts fatbinopts"], "rdc"),
                    Vendor::Openmp => (["device_runtime", "ptxasopts"], ""),
                    Vendor::Rocm => ([DEVICE, "instrument_lib"], "rdc"),
                };
                let of_product = match product {
                    Product::Library => vec![HEADERS, GPU_OBJECTS, GPU_LIBRARY, rdc],
                    Product::Objects => vec![HEADERS, GPU_OBJECTS],
                    _ => vec!["format"],
                };
                [&[COMPILE, "hdrs archs"][..], &of_vendor, &of_product].concat()
            }
            Self::CcLibrary => vec![COMPILE, HEADERS, CC],
            Self::CcImport => vec![
                "hdrs includes deps data linkopts alwayslink static_library pic_static_library",
            ],
            Self::CcProgram { is_test } => vec![
                COMPILE,
                CC,
                "args env env_inherit stamp",
                if is_test { "size timeout flaky local" } else { "" },
            ],
            Self::Filegroup => vec!["srcs data"],
            Self::Alias => vec!["actual"],
            Self::ConfigSetting => vec!["values define_values flag_values constraint_values"],
            Self::Flag => vec!["build_setting_default values"],
            Self::NeedsBazel => Vec::new(),
        };
        own.into_iter().chain([COMMON]).flat_map(str::split_whitespace).collect()
    }
}

#[derive(Debug)]
pub struct Rule {
    pub kind: Kind,
    pub kind_name: &'static str,
    pub label: Label,
    /// `<BUILD file>:<line>` of the rule, or of the macro that made it.
    pub location: String,
    pub attributes: BTreeMap<String, Vec<Part>>,
}

impl Rule {
    pub fn check_attributes(&self) -> Result<()> {
        let known = self.kind.attributes();
        let unknown = self.attributes.keys().find(|name| !known.contains(&name.as_str()));
        match unknown.filter(|_| self.kind != Kind::NeedsBazel) {
            None => Ok(()),
            Some(name) => {
                let cure = match text::suggestion(name, known.iter().copied()) {
                    near if near.is_empty() && !matches!(self.kind, Kind::Gpu(..)) => {
                        " Remove it, or build with Bazel.".to_owned()
                    }
                    near if near.is_empty() => format!(" Its attributes are {}.", known.join(", ")),
                    near => near,
                };
                bail!(
                    "{}: {}: {} has no attribute `{name}`.{cure}",
                    self.location,
                    self.label,
                    self.kind_name
                )
            }
        }
    }

    pub fn is_manual(&self) -> bool {
        let has_manual = |part: &Part| matches!(part, Part::Plain(tags) if tags.as_array().is_some_and(|tags| tags.contains(&"manual".into())));
        self.attributes.get("tags").is_some_and(|parts| parts.iter().any(has_manual))
    }
}
