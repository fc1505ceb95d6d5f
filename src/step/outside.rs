//! Refuses files that no target declares: no engine would notice an edit to one.

use super::{
    error::{Result, fail},
    flags,
    request::Request,
    sandbox::{CWD, Sandbox, tmp},
    words,
};

const DEPFILE: &str = "unit.d";
const CURE: &str = "Declare the headers in a `cc_library` with `hdrs` and `includes`, and add it to \
    `deps`; under Bazel, `new_local_repository` can hold one for a folder of the machine.";

/// The parts of `path` without `.` and `..`; `None` if it climbs above its start.
pub fn parts(path: &str) -> Option<Vec<&str>> {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part == ".." {
            parts.pop()?;
        } else {
            parts.push(part);
        }
    }
    Some(parts)
}

/// A C++ toolchain of the user's answers for the folders that it lists.
fn is_outside(request: &Request, path: &str) -> bool {
    let path = path.strip_prefix(CWD).map_or(path, |rest| rest.trim_start_matches('/'));
    let Some(own) = parts(path) else { return true };
    let mut folders = request.all("host_includes").iter().filter_map(|folder| parts(folder));
    path.starts_with('/') && !folders.any(|folder| own.starts_with(&folder))
}

/// A search of such a folder is refused even if it finds nothing today.
pub fn refuse_folders(request: &Request) -> Result<()> {
    let options = ["cxxopts", "conlyopts", "copts", "host_copts"];
    match flags::include_folders(request, &options).iter().find(|path| is_outside(request, path)) {
        Some(folder) => fail!(
            "{}: an option searches {folder}, which is outside the workspace, so an edit there would \
             rebuild nothing. {CURE}",
            request.one("label")?
        ),
        None => Ok(()),
    }
}

/// The system headers of a user's toolchain go by any number of names, and are not listed.
fn lists_system_headers(request: &Request) -> bool {
    request.optional("host_compiler").is_none()
}

/// The options with which GCC's driver lists the files that it reads.
pub fn gcc_options(request: &Request) -> Vec<String> {
    words![if lists_system_headers(request) { "-MD" } else { "-MMD" }, "-MF", tmp(DEPFILE)]
}

/// The same for `clang -cc1`: clang's driver passes `-MD` on to host passes only.
pub fn cc1_options(request: &Request) -> Vec<String> {
    let mut options = words!["-dependency-file", tmp(DEPFILE), "-MT", "unit"];
    options.extend(lists_system_headers(request).then(|| "-sys-header-deps".to_owned()));
    options
}

/// The prerequisites in a rule for Make.
fn prerequisites(depfile: &str) -> Vec<String> {
    const SPACE: &str = "\0";
    let text = depfile.replace("\\\n", " ").replace("\\ ", SPACE).replace("\\#", "#");
    let words = text.split_ascii_whitespace().skip_while(|word| !word.ends_with(':'));
    let files = words.filter(|word| !word.ends_with(':'));
    files.map(|file| file.replace(SPACE, " ").replace("$$", "$")).collect()
}

/// The files that the last compile listed.
pub fn files_read(sandbox: &Sandbox) -> Result<Vec<String>> {
    Ok(prerequisites(&sandbox.read_text(&tmp(DEPFILE))?))
}

/// Fails if the last compile read a file that is no input of its action.
pub fn refuse_files_read(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    match files_read(sandbox)?.iter().find(|file| is_outside(request, file)) {
        Some(file) => fail!(
            "{} includes {file}, which is outside the workspace, so an edit to it would rebuild \
             nothing. {CURE}",
            request.one("label")?
        ),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    #[test]
    fn only_a_toolchains_folders_may_be_outside() {
        let request = Request::from_args(words!["host_includes=/usr/lib/../include"]).unwrap();
        let paths = ["a/../b", "/proc/self/cwd/a", "/usr/include/x", "a/../..", "/usr/includes"];
        assert_eq!(paths.map(|path| is_outside(&request, path)), [false, false, false, true, true]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn reads_the_names_that_a_compiler_escapes(files in vec("[a/ #$é]{1,6}", 0..5)) {
            let escape = |file: &String| file.replace(' ', "\\ ").replace('#', "\\#").replace('$', "$$");
            let escaped: Vec<String> = files.iter().map(escape).collect();
            prop_assert_eq!(prerequisites(&format!("a\\ b.o: {}\n", escaped.join(" \\\n "))), files);
        }
    }
}
