//! What the Starlark rules call. Arguments and results are JSON.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::json;

use crate::{
    backends::bazel,
    pipeline::{
        Compiler,
        arch::{self, Archs},
    },
    sdk::{
        cache::{self, Cache},
        catalog::Vendor,
        lock::Component,
        request::{Request, SdkTag},
        unpack,
    },
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Writes the step runner
    Runner { path: PathBuf },
    /// Prints the repositories for the extension's tags
    Repos { request: String },
    /// Prints where to download a component's archives from, and to
    Downloads { component: String },
    /// Unpacks those downloads into the working folder
    Unpack { component: String },
    /// Fails with the reason why a toolchain cannot build an arch list
    RefuseArchs { label: String, compiler: String, version: String, archs: String },
}

const DOWNLOADS: &str = ".downloads";

fn download_paths(component: &Component) -> Vec<PathBuf> {
    component
        .archives
        .iter()
        .map(|archive| Path::new(DOWNLOADS).join(archive.file_name()))
        .collect()
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Runner { path } => cache::write_runner(&path)?,
        Command::Repos { request } => {
            println!("{}", serde_json::to_string(&bazel::repos(&serde_json::from_str(&request)?)?)?)
        }
        Command::Downloads { component } => {
            let component: Component = serde_json::from_str(&component)?;
            let cache = Cache::open(false)?;
            let mut downloads = Vec::new();
            for (archive, path) in component.archives.iter().zip(download_paths(&component)) {
                let urls: Vec<String> =
                    cache.addresses(archive)?.into_iter().map(String::from).collect();
                downloads.push(json!({ "url": urls, "sha256": archive.sha256, "output": path }));
            }
            println!("{}", json!(downloads));
        }
        Command::Unpack { component } => {
            let component: Component = serde_json::from_str(&component)?;
            unpack::component(&component.layout, &download_paths(&component), Path::new("."))?;
            std::fs::remove_dir_all(DOWNLOADS)?;
        }
        Command::RefuseArchs { label, compiler, version, archs } => {
            let compiler: Compiler = serde_json::from_value(json!(compiler))?;
            let tags = vec![SdkTag { version, ..SdkTag::default() }];
            let vendor = if compiler == Compiler::Hip { Vendor::Rocm } else { Vendor::Cuda };
            let sdk =
                Request { cuda: tags.clone(), rocm: tags, lock: None }.select(vendor, None)?;
            arch::parse(&archs, &sdk, &Archs::of(&sdk, compiler)).context(label.clone())?;
            bail!("{label}: the Bazel rules cannot read the archs `{archs}`");
        }
    }
    Ok(())
}
