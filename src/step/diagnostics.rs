//! Turns what the tools print into messages about the user's files and targets.

use super::{request::Request, sandbox::CWD};

/// Drops what differs between the passes over one source, so that repeats can be recognised.
pub fn tidy(output: &str) -> String {
    let is_summary = |line: &str| {
        line.contains(" generated when compiling for ")
            || line.contains(" detected in the compilation of ")
    };
    let lines = output.lines().filter(|line| !is_summary(line));
    let text: String = lines.flat_map(|line| [line, "\n"]).collect();
    let text = text.replace(&format!("{CWD}/"), "");
    match text.trim_end() {
        "" => String::new(),
        text => format!("{text}\n"),
    }
}

pub fn distinct(messages: &[String]) -> String {
    let is_first = |(index, message): &(usize, &String)| !messages[..*index].contains(message);
    let firsts = messages.iter().enumerate().filter(is_first);
    firsts.map(|(_, message)| message.as_str()).collect()
}

/// Whether a driver says that a tool of its own died, or had no room to finish.
pub fn is_crash(output: &str) -> bool {
    let signs = [
        "PLEASE submit a bug report",
        "command failed due to signal",
        "signal terminated program",
        "LLVM ERROR: ",
        "No space left on device",
    ];
    signs.iter().any(|sign| output.contains(sign))
}

/// A failed tool's output, with the cure where we know one.
pub fn explain(request: &Request, output: &str) -> String {
    let text = tidy(output);
    let label = request.optional("label").unwrap_or("this target");
    let is_device_link = matches!(request.optional("stage"), Some("nvlink" | "hip_link"));
    let cure = if let Some(header) = output.lines().find_map(missing_header) {
        format!(
            "{label} sees only declared headers. Add `{header}` to its `hdrs` or `srcs`, or add the \
             library that has it to `deps`; `includes` adds a folder to the search path."
        )
    } else if request.optional("stage") == Some("openmp_link")
        && output.to_lowercase().contains("undefined ")
    {
        format!(
            "the device link of {label} lacks a symbol. Define it under `declare target`, in an \
             `openmp_library` of `deps` that has the same archs."
        )
    } else if is_device_link && output.to_lowercase().contains("undefined ") {
        format!(
            "the device link of {label} lacks a symbol. Add the target that defines it to `deps`; \
             that target needs `rdc = True` and the same archs."
        )
    } else if output.contains("Unresolved extern") || output.contains("lld: error: undefined") {
        format!("device code that uses another source's symbols needs `rdc = True` on {label}.")
    } else if output.contains("poisoned") && output.contains("ARCH_LIST") {
        "macros of the toolkit spell `__CUDA_ARCH_LIST__` here. Name it in a comment of the source."
            .to_owned()
    } else if output.contains("undefined reference to `hip") {
        "the pinned HIP runtime may be older than the headers that declare this function. \
         `gpu.rocm(source = \"apt\")` with AMD's `url` pins both from one release."
            .to_owned()
    } else if output.contains("clang++: error: unknown argument") {
        "clang compiles this source, and gets `--copt` and `--cxxopt` too. Give an option that only \
         GCC knows in the `copts` of C++ targets."
            .to_owned()
    } else {
        return text;
    };
    format!("{text}note: {cure}\n")
}

fn missing_header(line: &str) -> Option<&str> {
    let (_, message) = line.split_once("fatal error: ")?;
    let gcc = message.strip_suffix(": No such file or directory");
    gcc.or_else(|| message.strip_suffix("' file not found")?.strip_prefix('\''))
}
