//! Whether a source can see `__CUDA_ARCH_LIST__`. One that cannot is compiled the same for each
//! arch, whatever other archs its target has. Its passes check that, by poisoning the name.

use std::{collections::HashSet, fs, path::Path};

use super::{
    error::Result,
    flags,
    includes::{self, Include},
    pack::Pack,
    request::Request,
    sandbox::{SDK, Sandbox, tmp},
    scan,
};

pub const MACRO: &str = "__CUDA_ARCH_LIST__";
/// Short, so that it also finds the name where an SDK's macros paste it together.
const MARK: &str = "ARCH_LIST";

/// The names that `text` includes; `None` if it may see the macro.
fn harmless_includes(text: &str) -> Option<Vec<String>> {
    let name = |include| match include {
        Include::Named(name) if !str::starts_with(name, '/') => Some(str::to_owned(name)),
        _ => None,
    };
    // Asking whether a header exists reads nothing.
    let text = text.replace("__has_include", "");
    includes::includes(&text).map(name).collect::<Option<_>>().filter(|_| !text.contains(MARK))
}

/// Follows every include into the toolkit, under whatever conditions; `None` if one may see it.
fn follow(request: &Request, pack: &Pack) -> Option<()> {
    let toolkit = request.sdk("cuda")?;
    let folders = ["include", "include/cccl"].map(|folder| Path::new(toolkit).join(folder));
    let mut pending = vec![(None, "cuda_runtime.h".to_owned())];
    for (_, content) in &pack.files {
        let names = harmless_includes(&includes::logical_text(content))?;
        pending.extend(names.into_iter().map(|name| (None, name)));
    }
    let mut seen = HashSet::new();
    while let Some((own_folder, name)) = pending.pop() {
        for path in folders.iter().chain(&own_folder).map(|folder| folder.join(&name)) {
            let path = if name.contains("..") { path.canonicalize().unwrap_or(path) } else { path };
            if let Some(content) = seen.insert(path.clone()).then(|| fs::read(&path).ok()).flatten()
            {
                let names = harmless_includes(&includes::logical_text(&content))?;
                let folder = path.parent().map(Path::to_owned);
                pending.extend(names.into_iter().map(|name| (folder.clone(), name)));
            }
        }
    }
    Some(())
}

/// Whether macros could paste the name together from the identifiers in `texts`.
fn can_be_pasted(texts: &[String]) -> bool {
    let words = texts.iter().flat_map(|text| includes::identifiers(text));
    let parts: HashSet<&str> = words.filter(|word| MACRO.contains(word)).collect();
    let mut ends = vec![0];
    for end in 1..=MACRO.len() {
        if ends.iter().any(|start| parts.contains(&MACRO[*start..end])) {
            ends.push(end);
        }
    }
    ends.last() == Some(&MACRO.len())
}

/// Writes a header that makes every use of the macro an error, and returns its path.
pub fn write_poison(sandbox: &Sandbox) -> Result<String> {
    let (path, text) = (tmp("no_arch_list.h"), format!("#pragma GCC poison {MACRO}\n"));
    sandbox.write_dated(&path, text.as_bytes()).map(|()| path)
}

pub fn is_visible(request: &Request, pack: &Pack) -> bool {
    // These options lead to text that the scan does not read.
    let reads_more = |option: &String| {
        [MARK, "-include", "-imacros", "@"].iter().any(|part| option.contains(part))
    };
    let toolkit = format!("{SDK}/cuda/");
    let folders = scan::searched_folders(request, &pack.search_path);
    let files = pack.files.iter().map(|(_, content)| includes::logical_text(content));
    let options = pack.defines.iter().chain(flags::user_options(request));
    // `-D` is no part of a macro's name.
    let texts = files.chain(options.map(|option| option.replacen("-D", "", 1)));
    flags::user_options(request).any(reads_more)
        || can_be_pasted(&Vec::from_iter(texts))
        || pack.defines.iter().any(|define| define.contains(MARK))
        || folders.iter().any(|folder| folder.starts_with('/') || folder.starts_with(&toolkit))
        || follow(request, pack).is_none()
}
