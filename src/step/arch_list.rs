//! Whether a source can see `__CUDA_ARCH_LIST__`. One that cannot is compiled the same for each
//! arch, whatever other archs its target has.

use std::{collections::HashSet, fs, path::Path};

use super::{
    flags,
    includes::{self, Include},
    pack::Pack,
    request::Request,
    sandbox::SDK,
    scan,
};

/// Short, so that it also finds the name where macros paste it together.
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

pub fn is_visible(request: &Request, pack: &Pack) -> bool {
    // These options lead to text that the scan does not read.
    let reads_more = |option: &String| {
        [MARK, "-include", "-imacros", "@"].iter().any(|part| option.contains(part))
    };
    let toolkit = format!("{SDK}/cuda/");
    let folders = scan::searched_folders(request, &pack.search_path);
    flags::user_options(request).any(reads_more)
        || pack.defines.iter().any(|define| define.contains(MARK))
        || folders.iter().any(|folder| folder.starts_with('/') || folder.starts_with(&toolkit))
        || follow(request, pack).is_none()
}
