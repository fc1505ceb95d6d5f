//! The archives that link options name. One with relocatable code must reach both links.

use std::{fs, path::Path};

use super::{
    dryrun,
    error::{At, Result},
    flags, host,
    request::Request,
    sandbox::{Sandbox, tmp},
    scan::portable,
};

const FOLDER: [&str; 2] = ["-L", "--library-path"];
const LIBRARY: [&str; 2] = ["-l", "--library"];

/// The engine's path of the file that an option names as `path`.
fn find(request: &Request, path: &str) -> Option<String> {
    match path.starts_with('/') {
        true => Path::new(path).is_file().then(|| path.to_owned()),
        false => {
            request.all("link_inputs").iter().find(|file| portable(file) == portable(path)).cloned()
        }
    }
}

/// The target's `linkopts`, and all that reaches the host link through the target.
fn all(request: &Request) -> Result<Vec<String>> {
    let mut options = request.all("linkopts").to_vec();
    for option in request.all("dep_linkopts") {
        match option.strip_prefix('@').and_then(|file| find(request, file)) {
            Some(file) => {
                options.extend(dryrun::split_response_file(&fs::read_to_string(&file).at(&file)?))
            }
            None => options.push(option.clone()),
        }
    }
    Ok(options)
}

/// The archive that `group`, one of `options`, names by its path or with `-l`.
fn named_archive(request: &Request, options: &[String], group: &[String]) -> Option<String> {
    let path = match flags::value_of(group, &LIBRARY) {
        Some(name) => {
            let file = name.strip_prefix(':').map_or_else(|| format!("lib{name}.a"), str::to_owned);
            let mut folders =
                flags::grouped(options).filter_map(|one| flags::value_of(one, &FOLDER));
            folders.find_map(|folder| find(request, &format!("{folder}/{file}")))
        }
        None => find(request, group.last()?),
    };
    path.filter(|path| Path::new(path).extension().is_some_and(|suffix| suffix == "a"))
}

pub fn archives(request: &Request) -> Result<Vec<String>> {
    let options = all(request)?;
    Ok(flags::grouped(&options).filter_map(|one| named_archive(request, &options, one)).collect())
}

/// `linkopts` without the [`archives`], which a device link takes with those of its dependencies.
pub fn for_device_linker(request: &Request) -> Result<Vec<String>> {
    let options = all(request)?;
    let groups = flags::grouped(request.all("linkopts"));
    let others = groups.filter(|group| named_archive(request, &options, group).is_none());
    Ok(others.flatten().cloned().collect())
}

/// Writes the archives and folders in `linkopts` as a response file for the host link.
pub fn for_host_linker(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let options = request.all("linkopts");
    let respell = |group: &[String]| {
        if let Some(folder) = flags::value_of(group, &FOLDER) {
            return Some(format!("-L{folder}"));
        }
        named_archive(request, options, group)?;
        let library = flags::value_of(group, &LIBRARY).map(|name| format!("-l{name}"));
        library.or_else(|| group.last().cloned())
    };
    let kept = Vec::from_iter(flags::grouped(options).filter_map(respell));
    sandbox.write(&tmp("link_libraries"), host::response_file(&kept))
}
