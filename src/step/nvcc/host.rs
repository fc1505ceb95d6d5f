//! Compiles the C++ that cudafe++ makes of a source's host side.

use super::compile::STUB;
use crate::step::{
    complete,
    dryrun::Job,
    embed,
    error::{Result, fail},
    host,
    pack::Pack,
    sandbox::{Sandbox, tmp},
    words,
};

/// Where the data starts and ends in the C file that fatbinary writes.
const FATBIN_START: &str = r#""fatbinData:\n""#;
const FATBIN_END: &str = r#"".text\n""#;

/// cudafe++ writes the user's code anew, with casts and declarations that these warn of.
const STYLE_WARNINGS: [&str; 3] =
    ["old-style-cast", "redundant-decls", "zero-as-null-pointer-constant"];

/// Writes the C file that fatbinary would, with the content of `file` as its data.
fn write_fatbin_source(sandbox: &Sandbox, file: &str) -> Result<()> {
    let source = tmp("unit.fatbin.c");
    sandbox.run(&sandbox.read_words("empty_fatbin")?)?;
    complete::check("fatbin_source", &sandbox.path(&source))?;
    let text = sandbox.read_text(&source)?;
    let (Some(start), Some(end)) = (text.find(FATBIN_START), text.find(FATBIN_END)) else {
        return fail!("this CUDA release's fatbinary writes a C file that rules_gpu does not know");
    };
    // A later subsection follows any data that the source itself puts into the section.
    let data = format!(r#"".subsection 1\n.balign 8\nfatbinData:\n.incbin \"{file}\"\n""#);
    sandbox.write(&source, [&text[..start], &data, &text[end..]].concat())
}

/// Marks the files whose names start with `start` as system headers, in the line markers of `text`.
fn with_system_headers(text: &[u8], start: &str) -> Vec<u8> {
    let name = format!(" \"{start}");
    let mut result = Vec::with_capacity(text.len());
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        let marker = line.strip_suffix(b"\"\n").filter(|line| line.starts_with(b"# "));
        match marker.filter(|marker| String::from_utf8_lossy(marker).contains(&name)) {
            Some(marker) => result.extend([marker, b"\" 3\n"].concat()),
            None => result.extend(line),
        }
    }
    result
}

/// Whether `option` turns on the warning that nvcc's line markers are an extension.
fn is_pedantic(option: &str) -> bool {
    option.contains("pedantic") && !option.starts_with("-Wno-")
}

pub fn compile(sandbox: &Sandbox) -> Result<()> {
    let pack = Pack::unpack(sandbox, "sources")?;
    // The user's warning options are not meant for the code that nvcc adds.
    let source = tmp("host.cpp");
    sandbox.write(
        &source,
        with_system_headers(&sandbox.read_input("host_source")?, "nvcc_internal"),
    )?;
    let stub = with_system_headers(&sandbox.read_input("host_stub")?, "");
    sandbox
        .write(&tmp(STUB), [b"#pragma GCC system_header\n#line 1\n", stub.as_slice()].concat())?;
    write_fatbin_source(sandbox, &embed::fatbin_or_placeholder(sandbox)?)?;

    let mut job = Job(sandbox.read_words("host_compile")?);
    // Last, so that it also wins over options that we do not see.
    job.0.extend(words![format!("-frandom-seed={}", pack.id), "-fno-lto"]);
    job.0.extend(STYLE_WARNINGS.map(|name| format!("-Wno-error={name}")));
    if job.0.iter().any(|option| is_pedantic(option)) {
        // In a preprocessed file, they are expected.
        let text = tmp("host.ii");
        sandbox.run(&[job.0.clone(), words!["-E", "-w", "-o", text]].concat())?;
        job.set("-x", "c++-cpp-output")?;
        job.0.iter_mut().filter(|word| **word == source).for_each(|word| word.clone_from(&text));
    }
    host::compile_object(sandbox, job.0, |command| sandbox.run(command))?;
    if embed::is_whole(sandbox) { embed::finish(sandbox) } else { Ok(()) }
}
