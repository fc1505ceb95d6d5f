//! The archs that a toolchain builds, and the grammar in which users list them.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::Serialize;

use super::Compiler;
use crate::{
    sdk::{catalog::Vendor, lock::Component, request::Sdk},
    text,
};

/// What one name in an arch list asks for.
#[derive(Debug, Clone, Serialize)]
pub struct Arch {
    /// The arch to compile for, if the list names no lower one.
    #[serde(rename = "virtual")]
    pub virtual_arch: String,
    /// Orders archs from old to new.
    pub rank: u32,
    /// The archs whose compiled code this one can be made from.
    pub made_from: Vec<String>,
    /// Whether it is assembled from that code in a stage of its own.
    pub is_assembled: bool,
    /// The GPU that a device link makes code for; empty for PTX.
    pub link: String,
    /// Conditions that hold for a target with this arch.
    pub implies: Vec<&'static str>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Archs {
    pub known: BTreeMap<String, Arch>,
    /// Whether the names between two semicolons share one compile.
    pub shares_compiles: bool,
    pub default: String,
}

/// One piece of device code in a fat binary.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Code {
    pub virtual_arch: String,
    pub name: String,
}

/// An NVIDIA arch without its prefix, such as `90a`.
#[derive(Clone, Copy)]
pub struct Capability<'a> {
    pub number: u32,
    pub suffix: &'a str,
}

impl<'a> Capability<'a> {
    pub fn parse(name: &'a str) -> Self {
        let digits = name.trim_end_matches(['a', 'f']);
        Self { number: digits.parse().unwrap_or_default(), suffix: &name[digits.len()..] }
    }

    fn rank(self) -> u32 {
        self.number * 10
            + ["", "f", "a"]
                .iter()
                .zip(0..)
                .find(|(suffix, _)| **suffix == self.suffix)
                .map_or(0, |(_, rank)| rank)
    }

    /// Whether `gpu` is of this one's family, and no older. Tegra's 101 is a family of its own.
    fn leads_family_of(self, gpu: Self) -> bool {
        let is_alone = self.number == 101 || gpu.number == 101;
        gpu.number == self.number
            || gpu.number > self.number && gpu.number / 10 == self.number / 10 && !is_alone
    }

    /// Whether ptxas turns PTX for `self` into code for `gpu`.
    pub fn assembles_for(self, gpu: Self) -> bool {
        match self.suffix {
            "a" => gpu.number == self.number && gpu.suffix == "a",
            "f" => self.leads_family_of(gpu),
            _ => gpu.number >= self.number,
        }
    }
}

/// By arch, why the HIP runtime in `runtime` cannot serve programs with it.
pub fn unloadable(sdk: &Sdk, runtime: &Component) -> BTreeMap<String, String> {
    let package = runtime.archives.iter().find(|archive| archive.name == "hip-runtime-amd");
    let version = package.map_or("", |package| package.version.as_str());
    let mut runtimes = sdk.vendor.catalog().runtime_lacks.iter();
    let lacks = runtimes.find(|(release, _)| version.starts_with(&format!("{release}.")));
    let explain = |name: String| {
        let message = format!(
            "the pinned HIP runtime is {version}, which cannot load code for {name}. Change `archs`, \
             or take ROCm {} from AMD with `gpu.rocm(source = ...)`.",
            sdk.version
        );
        (name, message)
    };
    hip_archs(lacks.map_or("", |(_, processors)| processors)).into_keys().map(explain).collect()
}

fn cuda_archs(names: &str, compiler: Compiler) -> BTreeMap<String, Arch> {
    let mut known = BTreeMap::new();
    for name in names.split_whitespace() {
        let gpu = Capability::parse(name);
        let virtual_arch = format!("compute_{name}");
        let ptx = Arch {
            made_from: vec![virtual_arch.clone()],
            virtual_arch,
            rank: gpu.rank(),
            is_assembled: false,
            link: String::new(),
            implies: Vec::new(),
        };
        let sources =
            names.split_whitespace().filter(|other| Capability::parse(other).assembles_for(gpu));
        let made_from = sources.map(|other| format!("compute_{other}")).collect();
        let link = format!("sm_{name}");
        known.insert(
            link.clone(),
            Arch { made_from, is_assembled: true, link: link.clone(), ..ptx.clone() },
        );
        if compiler == Compiler::Nvcc {
            known.insert(
                format!("lto_{name}"),
                Arch { link, implies: vec!["lto", "rdc"], ..ptx.clone() },
            );
        }
        known.insert(format!("compute_{name}"), ptx);
    }
    known
}

fn hip_archs(processors: &str) -> BTreeMap<String, Arch> {
    let mut known = BTreeMap::new();
    for processor in processors.split_whitespace() {
        // Each list of settings, in the alphabetical order that clang calls canonical.
        let mut variants: Vec<Vec<String>> = vec![Vec::new()];
        for (feature, processors) in &Vendor::Rocm.catalog().target_features {
            if processors.split_whitespace().any(|other| other == processor) {
                let with = |sign| {
                    variants.iter().map(move |settings| {
                        [&settings[..], &[format!(":{feature}{sign}")]].concat()
                    })
                };
                let more: Vec<_> = with('+').chain(with('-')).collect();
                variants.extend(more);
            }
        }
        for settings in variants {
            let id = format!("{processor}{}", settings.concat());
            let reversed: String = settings.into_iter().rev().collect();
            let arch = Arch {
                virtual_arch: id.clone(),
                rank: 0,
                made_from: vec![id.clone()],
                is_assembled: false,
                link: id.clone(),
                implies: Vec::new(),
            };
            known.insert(format!("{processor}{reversed}"), arch.clone());
            known.insert(id, arch);
        }
    }
    known
}

/// Device code is always relocatable, and the device link assembles it.
fn openmp_archs(names: &str) -> BTreeMap<String, Arch> {
    let arch = |name: &str| Arch {
        virtual_arch: name.to_owned(),
        rank: 0,
        made_from: vec![name.to_owned()],
        is_assembled: false,
        link: name.to_owned(),
        implies: vec!["rdc"],
    };
    names.split_whitespace().map(|name| (name.to_owned(), arch(name))).collect()
}

fn known_archs(vendor: Vendor, names: &str, compiler: Compiler) -> BTreeMap<String, Arch> {
    match vendor {
        Vendor::Cuda => cuda_archs(names, compiler),
        Vendor::Openmp => openmp_archs(names),
        Vendor::Rocm => hip_archs(names),
    }
}

impl Archs {
    pub fn of(sdk: &Sdk, compiler: Compiler) -> Self {
        let mut known = known_archs(sdk.vendor, &sdk.release.archs, compiler);
        if compiler == Compiler::Clang {
            for name in sdk.vendor.catalog().clang[&sdk.clang].lacks.split_whitespace() {
                let lacking = format!("compute_{name}");
                known.remove(&lacking);
                known.values_mut().for_each(|arch| arch.made_from.retain(|from| *from != lacking));
            }
        }
        Self {
            known,
            shares_compiles: sdk.vendor == Vendor::Cuda,
            default: sdk.vendor.catalog().default_archs.clone(),
        }
    }
}

fn explain_unknown(name: &str, sdk: &Sdk, archs: &Archs) -> String {
    let (tag, title, version) = (sdk.vendor.name(), sdk.vendor.title(), &sdk.version);
    let releases = sdk.vendor.catalog().releases.iter();
    let has_it = releases.filter(|(_, release)| {
        known_archs(sdk.vendor, &release.archs, Compiler::Nvcc).contains_key(name)
    });
    let has_it: Vec<&str> = has_it.map(|(version, _)| version.as_str()).collect();
    if sdk.vendor == Vendor::Openmp && has_it.is_empty() {
        let known: Vec<&str> = sdk.release.archs.split_whitespace().collect();
        format!(
            "the runtime of {title} {version} has no device library for `{name}`. Choose `archs` from {}.",
            known.join(", ")
        )
    } else if has_it.contains(&version.as_str()) {
        format!(
            "clang {} cannot build {name}. Change `archs` or set `compiler = \"nvcc\"`.",
            sdk.clang
        )
    } else if has_it.is_empty() {
        let nearest =
            text::nearest(name, archs.known.keys().map(String::as_str)).unwrap_or_default();
        format!(
            "unknown arch `{name}`; the nearest known one is {nearest}. \
             If {title} {version} does have it, add it to toolchains/{tag}.toml of rules_gpu."
        )
    } else {
        format!(
            "{name} needs {title} {}; this build pins {version}. Change `archs` or `gpu.{tag}(version)`.",
            has_it.join(" or ")
        )
    }
}

/// Reads an arch list; an empty one stands for the default. Each code comes out once.
pub fn parse(list: &str, sdk: &Sdk, archs: &Archs) -> Result<Vec<Code>> {
    let list = list.replace([' ', '\t'], "");
    let list = if list.trim_matches(';').is_empty() { &archs.default } else { &list };
    let find = |name: &str| match archs.known.get(name) {
        Some(arch) => Ok(arch),
        None => bail!("{}", explain_unknown(name, sdk, archs)),
    };
    let mut codes = Vec::new();
    for spec in list.split(';').filter(|spec| !spec.is_empty()) {
        let (prefix, names) = match spec.split_once(':').filter(|_| archs.shares_compiles) {
            Some((prefix, _)) if find(prefix)?.virtual_arch != prefix => {
                bail!(
                    "in `{spec}`, only a virtual arch such as {} can stand before the colon.",
                    find(prefix)?.virtual_arch
                )
            }
            Some((prefix, names)) => (Some(prefix), names),
            None => (None, spec),
        };
        let members: Vec<(&str, &Arch)> =
            names.split(',').map(|name| Ok((name, find(name)?))).collect::<Result<_>>()?;
        let lowest = members
            .iter()
            .min_by_key(|(_, arch)| arch.rank)
            .map(|(_, arch)| arch.virtual_arch.as_str());
        let shared = prefix.or(lowest).filter(|_| archs.shares_compiles);
        for (name, arch) in members {
            let virtual_arch = shared.unwrap_or(&arch.virtual_arch).to_owned();
            find(&virtual_arch)?;
            if !arch.made_from.contains(&virtual_arch) {
                bail!(
                    "in `{spec}`, {name} cannot be made from {virtual_arch}. Give it a spec of its own, after a semicolon."
                );
            }
            let name = if archs.shares_compiles { name } else { &arch.virtual_arch };
            let code = Code { virtual_arch, name: name.to_owned() };
            if !codes.contains(&code) {
                codes.push(code);
            }
        }
    }
    Ok(codes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::sdk::tag::SdkTag;

    fn read(vendor: Vendor, version: &str, compiler: Compiler, list: &str) -> Result<String> {
        let sdk = Sdk::new(vendor, &SdkTag::of_version(version))?;
        let codes = parse(list, &sdk, &Archs::of(&sdk, compiler))?;
        let specs: Vec<String> =
            codes.iter().map(|code| format!("{}:{}", code.virtual_arch, code.name)).collect();
        Ok(specs.join(";"))
    }

    fn cuda(list: &str) -> Result<String> {
        read(Vendor::Cuda, "12.9", Compiler::Nvcc, list)
    }

    #[test]
    fn commas_share_a_compile_and_semicolons_do_not() {
        assert_eq!(cuda("sm_86, sm_80").unwrap(), "compute_80:sm_86;compute_80:sm_80");
        assert_eq!(cuda("sm_80;sm_86;sm_80;").unwrap(), "compute_80:sm_80;compute_86:sm_86");
        assert_eq!(cuda("sm_90a,sm_90").unwrap(), "compute_90:sm_90a;compute_90:sm_90");
        assert_eq!(cuda("compute_100f:sm_103").unwrap(), "compute_100f:sm_103");
    }

    #[test]
    fn target_ids_are_made_canonical() {
        let id = "gfx90a:sramecc-:xnack+";
        let codes =
            read(Vendor::Rocm, "6.4", Compiler::Hip, "gfx90a:xnack+:sramecc-,gfx1100").unwrap();
        assert_eq!(codes, format!("{id}:{id};gfx1100:gfx1100"));
    }

    #[test]
    fn refusals_name_what_would_work() {
        let refusals = [
            cuda("sm_91"),
            cuda("SM_80"),
            cuda("sm_80:sm_86"),
            cuda("compute_90:sm_80"),
            cuda("sm_90a,sm_100"),
            read(Vendor::Cuda, "13.2", Compiler::Nvcc, "sm_70"),
            read(Vendor::Cuda, "12.9", Compiler::Clang, "lto_80"),
            read(Vendor::Cuda, "12.9", Compiler::Clang, "sm_103"),
            read(Vendor::Rocm, "6.4", Compiler::Hip, "gfx1100:xnack+"),
        ];
        insta::assert_snapshot!(refusals.map(|result| result.unwrap_err().to_string()).join("\n"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_list_spelled_out_means_the_same(list in "((sm|compute|lto)_(80|86|90a|100f)[;,:]?){0,4}") {
            if let Ok(spelled_out) = cuda(&list) {
                prop_assert_eq!(cuda(&spelled_out).unwrap(), spelled_out);
            }
        }
    }
}
