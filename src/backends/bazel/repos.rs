//! What each repository holds: one per component, and those that users name.
//!
//! Bazel fetches a component's repository only when a target that it builds leads there.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::Result;
use serde::Serialize;

use super::build_file::{Call, Value, render};
use crate::{
    pipeline::{Compiler, Table},
    sdk::{
        catalog::{INCLUDE_FOLDERS, SdkTarget, Vendor},
        cpu::Cpu,
        lock::Pins,
        recipe::{ComponentId, Supplier},
        request::{Request, Sdk},
    },
    step::{host, includes::IDENTITY},
    workspace::RULES_CUDA,
};

#[derive(Debug, Default, Serialize)]
pub struct Repos {
    pub components: BTreeMap<String, ComponentRepo>,
    /// The files of each repository that holds no SDK, by path.
    pub hubs: BTreeMap<&'static str, BTreeMap<&'static str, String>>,
}

#[derive(Debug, Serialize)]
pub struct ComponentRepo {
    /// The [`crate::sdk::lock::Component`], as JSON.
    pub component: String,
    pub build: String,
    /// What Bazel must watch, for an SDK on this machine.
    pub local_folder: PathBuf,
}

fn repo(id: &ComponentId) -> String {
    format!("@{id}")
}

/// The condition under which `sdk` is the selected one of its vendor.
fn selected(sdk: &Sdk) -> String {
    format!("@gpu_toolchains//versions:{}", sdk.name())
}

/// A condition for each SDK: GPU support is on, the target platform is its own, and its version
/// is asked for or, for the first, none is.
fn version_settings(request: &Request) -> Result<Vec<Call>> {
    let mut rules = Vec::new();
    for vendor in Vendor::ALL {
        let sdks = request.sdks(vendor)?;
        for sdk in &sdks {
            let setting = |name: &str, version: &str| {
                let flag = BTreeMap::from([
                    (format!("@rules_gpu//:{}_version", vendor.name()), version.to_owned()),
                    ("@rules_gpu//:enable".to_owned(), "True".to_owned()),
                ]);
                Call::rule("config_setting", name)
                    .with("flag_values", Value::Dict(flag))
                    .with("constraint_values", sdk.target.constraints())
            };
            let [named, unset] = ["named", "unset"].map(|state| format!("{}-{state}", sdk.name()));
            let mut branches = BTreeMap::from([("//conditions:default".to_owned(), named.clone())]);
            branches
                .extend((sdk.version == sdks[0].version).then(|| (unset.clone(), unset.clone())));
            rules.extend([setting(&named, &sdk.version), setting(&unset, "")]);
            rules.push(Call::rule("alias", &sdk.name()).with("actual", Value::Select(branches)));
        }
    }
    Ok(rules)
}

fn toolchain(name: &str, kind: &str, implementation: &str, sdk: &Sdk) -> Call {
    Call::rule("toolchain", name)
        .with("toolchain_type", kind)
        .with("toolchain", implementation)
        .with("exec_compatible_with", Cpu::MACHINE.constraints())
        .with("target_compatible_with", sdk.target.constraints())
        .with("target_settings", vec![selected(sdk)])
}

fn gpu_toolchain(name: &str, table: &Table) -> Result<Call> {
    let sdks = table
        .sdks
        .iter()
        .map(|(name, mount)| (format!("{}//:files", repo(&mount.component)), (*name).to_owned()));
    let runtimes = table.host_runtimes.iter();
    let runtimes =
        runtimes.map(|(when, id)| (format!("{}//:libraries", repo(id)), (*when).to_owned()));
    Ok(Call::rule("gpu_toolchain", name)
        .with("table", serde_json::to_string(table)?)
        .with("sdks", Value::Dict(sdks.collect()))
        .with("host_runtimes", Value::Dict(runtimes.collect())))
}

fn toolchains_hub(request: &Request, pins: &Pins) -> Result<BTreeMap<&'static str, String>> {
    let (mut toolchains, mut tables) = (Vec::new(), Vec::new());
    for sdk in request.all_sdks()? {
        for &compiler in Compiler::of(sdk.vendor) {
            let name = format!("{}-{}", sdk.name(), compiler.name());
            let kind = format!("@rules_gpu//rules:{}_toolchain_type", compiler.name());
            toolchains.push(toolchain(&name, &kind, &format!("//tables:{name}"), &sdk));
            tables.push(gpu_toolchain(&name, &Table::new(compiler, &sdk, pins)?)?);
        }
        // Bazel tries toolchains in the order of their names, so CUDA's host compiler wins.
        let (name, implementation) =
            (format!("{}-host", sdk.name()), format!("{}//:toolchain", repo(&sdk.gcc())));
        toolchains.push(toolchain(
            &name,
            "@bazel_tools//tools/cpp:toolchain_type",
            &implementation,
            &sdk,
        ));
    }
    Ok(BTreeMap::from([
        ("BUILD.bazel", render(&toolchains)?),
        ("tables/BUILD.bazel", render(&tables)?),
        ("versions/BUILD.bazel", render(&version_settings(request)?)?),
    ]))
}

/// Aliases for the targets of the selected version.
fn vendor_hub(request: &Request, vendor: Vendor) -> Result<BTreeMap<&'static str, String>> {
    let sdks = request.sdks(vendor)?;
    let alias = |name: &String| {
        let branch = |sdk: &Sdk| {
            Some((
                selected(sdk),
                format!("{}//:{name}", repo(&sdk.component_of(sdk.targets.get(name)?))),
            ))
        };
        let missing = (
            "//conditions:default".to_owned(),
            format!("@rules_gpu//rules/private:no_{}", vendor.name()),
        );
        Call::rule("alias", name).with(
            "actual",
            Value::Select(sdks.iter().filter_map(branch).chain([missing]).collect()),
        )
    };
    let names: BTreeSet<&String> = vendor
        .catalog()
        .targets
        .keys()
        .chain(sdks.iter().flat_map(|sdk| sdk.targets.keys()))
        .collect();
    Ok(BTreeMap::from([(
        "BUILD.bazel",
        render(&names.into_iter().map(alias).collect::<Vec<_>>())?,
    )]))
}

fn sdk_target(vendor: Vendor, name: &str, target: &SdkTarget) -> Call {
    if let Some(file) = &target.file {
        return Call::rule("alias", name).with("actual", file.as_str());
    }
    let deps: Vec<String> =
        target.deps.iter().map(|dep| format!("@{}//:{dep}", vendor.name())).collect();
    let mut rule =
        Call::rule("sdk_library", name).with("defines", target.defines.clone()).with("deps", deps);
    if target.has_headers {
        rule = rule
            .with("hdrs", vec![INCLUDE_FOLDERS[0].to_owned(), IDENTITY.to_owned()])
            .with("includes", INCLUDE_FOLDERS.map(str::to_owned).to_vec());
    }
    for (attribute, pattern) in
        [("static", &target.r#static), ("shared", &target.shared), ("interface", &target.interface)]
    {
        if let Some(pattern) = pattern {
            rule =
                rule.with(attribute, Call::glob([pattern]).with("allow_empty", Value::Bool(true)));
        }
    }
    rule
}

fn host_toolchain(id: &ComponentId) -> Result<Call> {
    let mode_flags: BTreeMap<_, _> =
        host::MODES.iter().map(|mode| (mode, host::mode_flags(mode))).collect();
    Ok(Call::rule("host_toolchain", "toolchain")
        .with("files", ":files")
        .with("cpu", id.target().bazel())
        .with("compile_flags", host::compile_flags("{root}"))
        .with("mode_flags", serde_json::to_string(&mode_flags)?)
        .with("link_flags", host::link_flags("{root}", "{runner}"))
        .with("system_libraries", host::system_libraries()))
}

fn component_build(id: &ComponentId, sdks: &[Sdk]) -> Result<String> {
    // Each top folder is one input, and one link in a sandbox.
    // A link may take the whole toolkit and one of its libraries, which must then be the same input.
    let has_libraries = ["cuda", "cudart"].contains(&id.recipe.as_str());
    let excluded = ["*.bazel", "WORKSPACE"].into_iter().chain(has_libraries.then_some("lib"));
    let top = Call::glob(["*"].into_iter().chain(has_libraries.then_some("lib/**/*.*")))
        .with("exclude", Vec::from_iter(excluded.map(str::to_owned)))
        .with("exclude_directories", Value::Number(0));
    let mut rules = vec![Call::rule("filegroup", "files").with("srcs", top)];
    match id.recipe.as_str() {
        "gcc" | "gcc_aarch64" => rules.push(host_toolchain(id)?),
        recipe if let Some(target) = SdkTarget::host_runtime(recipe) => {
            rules.push(sdk_target(Vendor::Cuda, "libraries", &target))
        }
        _ => {}
    }
    if let Some(sdk) =
        sdks.iter().find(|sdk| sdk.targets.values().any(|target| sdk.component_of(target) == *id))
    {
        let own = sdk.targets.iter().filter(|(_, target)| sdk.component_of(target) == *id);
        rules.extend(own.map(|(name, target)| sdk_target(sdk.vendor, name, target)));
    }
    render(&rules)
}

pub fn repos(request: &Request) -> Result<Repos> {
    let pins = Pins::load(request.lock.as_deref())?;
    let sdks = request.all_sdks()?;
    let mut repos = Repos::default();
    for id in request.components()? {
        let component = serde_json::to_string(&pins.component(&id)?)?;
        let local_folder = if let Supplier::Local(folder) = &id.supplier {
            folder.clone()
        } else {
            PathBuf::new()
        };
        repos.components.insert(
            id.to_string(),
            ComponentRepo { component, build: component_build(&id, &sdks)?, local_folder },
        );
    }
    repos.hubs.insert("gpu_toolchains", toolchains_hub(request, &pins)?);
    repos.hubs.insert("rules_cuda", RULES_CUDA.map(|(path, text)| (path, text.to_owned())).into());
    for vendor in Vendor::ALL {
        repos.hubs.insert(vendor.name(), vendor_hub(request, vendor)?);
    }
    // The name that older BUILD files use. Bazel cannot import one repository under two.
    repos.hubs.insert("local_cuda", vendor_hub(request, Vendor::Cuda)?);
    Ok(repos)
}
