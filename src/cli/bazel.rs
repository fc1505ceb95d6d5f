//! What the Starlark rules call. Arguments and results are JSON.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};
use url::Url;

use crate::{
    backends::bazel,
    pipeline::{
        Compiler,
        arch::{self, Archs},
    },
    sdk::{
        cache::{self, Cache},
        lock::{Archive, Component},
        request::Sdk,
        tag::SdkTag,
        unpack, without_credentials,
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
    RefuseArchs { label: String, compiler: String, version: String, clang: String, archs: String },
}

const DOWNLOADS: &str = ".downloads";

fn download_path(archive: &Archive) -> PathBuf {
    Path::new(DOWNLOADS).join(&archive.sha256).join(archive.file_name())
}

/// The arguments of Bazel's `download`. Credentials go beside the URLs, which Bazel prints.
fn download(archive: &Archive, cache: &Cache) -> Result<Value> {
    let urls = cache.addresses(archive)?;
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let login = |url: &Url| {
        let password = decoded(url.password().unwrap_or_default());
        (
            without_credentials(url),
            json!({ "type": "basic", "login": decoded(url.username()), "password": password }),
        )
    };
    let auth: Map<String, Value> =
        urls.iter().filter(|url| !url.username().is_empty()).map(login).collect();
    let urls: Vec<String> = urls.iter().map(without_credentials).collect();
    Ok(
        json!({ "url": urls, "auth": auth, "sha256": archive.sha256, "output": download_path(archive) }),
    )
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
            let downloads = component.archives.iter().map(|archive| download(archive, &cache));
            println!("{}", json!(downloads.collect::<Result<Vec<_>>>()?));
        }
        Command::Unpack { component } => {
            let component: Component = serde_json::from_str(&component)?;
            unpack::checked(&component, download_path, Path::new("."))
                .context(component.id.to_string())?;
            if !component.archives.is_empty() {
                std::fs::remove_dir_all(DOWNLOADS)?;
            }
        }
        Command::RefuseArchs { label, compiler, version, clang, archs } => {
            let compiler: Compiler = serde_json::from_value(json!(compiler))?;
            let vendor = compiler.vendor().context("it compiles no device code")?;
            let sdk = Sdk::new(vendor, &SdkTag { clang, ..SdkTag::of_version(&version) })?;
            arch::parse(&archs, &sdk, &Archs::of(&sdk, compiler)).context(label.clone())?;
            bail!("{label}: the Bazel rules cannot read the archs `{archs}`");
        }
    }
    Ok(())
}
