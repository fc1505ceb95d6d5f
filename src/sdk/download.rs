//! Brings a file from the first of its addresses that has it.

use std::{
    env,
    fs::File,
    io::{self, Read, Seek, Write},
    path::Path,
    sync::OnceLock,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use netrc::Netrc;
use reqwest::{StatusCode, blocking::Client};
use sha2::{Digest, Sha256};
use url::Url;

use super::lock::Archive;

const ATTEMPTS: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const DEFAULT_TIMEOUT_SECONDS: u64 = 60;

pub struct Downloader {
    /// Made on first use: loading the system's certificates would slow every build.
    client: OnceLock<Client>,
    offline: bool,
}

enum Failure {
    /// The same address may work in a moment.
    Passing(String),
    /// This address does not have the file.
    Final(String),
    /// No address would help.
    Disk(io::Error),
}

/// An address without the parts that may hold credentials.
pub fn without_credentials(url: &Url) -> String {
    let mut url = url.clone();
    let _ = (url.set_username(""), url.set_password(None));
    url.set_query(None);
    url.to_string()
}

fn causes(error: impl Into<anyhow::Error>) -> String {
    format!("{:#}", error.into())
}

/// Copies `from` to `to`, and returns the size or says how the bytes differ from the pin.
fn copy_checked(
    mut from: impl Read,
    mut to: impl Write,
    archive: &Archive,
) -> Result<u64, Failure> {
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 1 << 18];
    let mut size = 0;
    while size <= archive.size {
        let count = from.read(&mut buffer).map_err(|error| {
            Failure::Passing(format!("the transfer broke off: {}", error.kind()))
        })?;
        if count == 0 {
            break;
        }
        hasher.update(&buffer[..count]);
        to.write_all(&buffer[..count]).map_err(Failure::Disk)?;
        size += count as u64;
    }
    let sum = hex::encode(hasher.finalize());
    if size > archive.size {
        Err(Failure::Final(format!(
            "wrong checksum: it has more than the pinned {} bytes",
            archive.size
        )))
    } else if sum == archive.sha256 {
        Ok(size)
    } else {
        Err(Failure::Final(format!(
            "wrong checksum: its SHA-256 is {sum}, and the pin says {}",
            archive.sha256
        )))
    }
}

/// Whether the file at `path` is the pinned archive.
pub fn is_intact(path: &Path, archive: &Archive) -> bool {
    File::open(path).is_ok_and(|file| copy_checked(file, io::sink(), archive).is_ok())
}

impl Downloader {
    pub fn new(offline: bool) -> Self {
        Self { client: OnceLock::new(), offline }
    }

    fn open(&self, url: &Url) -> Result<Box<dyn Read>, Failure> {
        if url.scheme() == "file" {
            let path = url
                .to_file_path()
                .map_err(|()| Failure::Final("not a path of this machine".into()))?;
            return Ok(Box::new(
                File::open(path).map_err(|error| Failure::Final(error.to_string()))?,
            ));
        }
        if self.offline {
            return Err(Failure::Final("not tried, because of --offline".into()));
        }
        if self.client.get().is_none() {
            let seconds =
                env::var("GPUBUILD_TIMEOUT").ok().and_then(|seconds| seconds.parse().ok());
            let builder = Client::builder()
                .user_agent(concat!("gpubuild/", env!("CARGO_PKG_VERSION")))
                .timeout(Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS)));
            let _ =
                self.client.set(builder.build().map_err(|error| Failure::Final(causes(error)))?);
        }
        let mut request = self.client.wait().get(url.clone());
        // Only an entry for this very host counts, and a redirect to another drops the header.
        let netrc = Netrc::new().unwrap_or_default();
        if let Some(login) = url
            .host_str()
            .and_then(|host| netrc.hosts.get(host))
            .filter(|_| url.username().is_empty())
        {
            request = request.basic_auth(&login.login, Some(&login.password));
        }
        let response =
            request.send().map_err(|error| Failure::Passing(causes(error.without_url())))?;
        let status = response.status();
        if status.is_success() {
            Ok(Box::new(response))
        } else if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            Err(Failure::Passing(format!("HTTP {status}")))
        } else {
            Err(Failure::Final(format!("HTTP {status}")))
        }
    }

    /// Hands each address's content to `receive` until it is satisfied.
    fn try_each<T>(
        &self,
        name: &str,
        urls: &[Url],
        mut receive: impl FnMut(Box<dyn Read>) -> Result<T, Failure>,
    ) -> Result<T> {
        let mut reasons = Vec::new();
        for url in urls {
            for attempt in 1..=ATTEMPTS {
                match self.open(url).and_then(&mut receive) {
                    Ok(value) => return Ok(value),
                    Err(Failure::Disk(error)) => {
                        return Err(error).context(format!(
                            "cannot store {name}; free some space or set GPUBUILD_CACHE"
                        ));
                    }
                    Err(Failure::Passing(_)) if attempt < ATTEMPTS => {
                        thread::sleep(FIRST_PAUSE * attempt)
                    }
                    Err(Failure::Passing(reason) | Failure::Final(reason)) => {
                        reasons.push(format!("\n  {}: {reason}", without_credentials(url)));
                        break;
                    }
                }
            }
        }
        bail!(
            "cannot download {name}:{}\nSet GPUBUILD_MIRROR to a folder or URL that has this file, unchanged.",
            reasons.concat()
        )
    }

    /// Reads an index, which has no pin.
    pub fn bytes(&self, name: &str, urls: &[Url]) -> Result<Vec<u8>> {
        self.try_each(name, urls, |mut content| {
            let mut bytes = Vec::new();
            content
                .read_to_end(&mut bytes)
                .map_err(|error| Failure::Passing(error.kind().to_string()))?;
            Ok(bytes)
        })
    }

    /// The size of the archive that has the pinned checksum.
    pub fn size(&self, archive: &Archive, urls: &[Url]) -> Result<u64> {
        self.try_each(archive.file_name(), urls, |content| {
            copy_checked(content, io::sink(), archive)
        })
    }

    /// Fills `file` with the pinned archive.
    pub fn archive(
        &self,
        archive: &Archive,
        urls: &[Url],
        mut file: &File,
        progress: &ProgressBar,
    ) -> Result<()> {
        self.try_each(archive.file_name(), urls, |content| {
            file.set_len(0).and_then(|()| file.rewind()).map_err(Failure::Disk)?;
            copy_checked(progress.wrap_read(content), file, archive).map(drop)
        })
    }
}
