//! What must be equal in two results, whose internal names have different ids.

use std::{collections::BTreeSet, fs, path::Path, sync::LazyLock};

use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind, SymbolKind};
use regex::{Regex, bytes};

use super::plain::Compiler;
use crate::support::{Outcome, device_code, run};

/// `text` without nvcc's and clang's module ids, and without the lengths of the names that hold them.
pub fn without_ids(text: &[u8]) -> String {
    static NAMESPACE: LazyLock<bytes::Regex> = LazyLock::new(|| {
        bytes::Regex::new(r"(?-u)(\d\d)(?:_GLOBAL__N_|_INTERNAL)_[0-9a-f]{8}_").unwrap()
    });
    static ID: LazyLock<bytes::Regex> = LazyLock::new(|| {
        // After its own hashes, nvcc's has the first external name, or the process id.
        let nvcc = r"(?:__nv_static_\d+_)?_[0-9a-f]{8}_\d+_\w+?_cu_(?:[0-9a-f]{8}(?:_\d+)?|_Z\d\w{1,5}|main)";
        let others = r"__nv_[0-9a-f]{12,16}|\d+__device_stub_|_GLOBAL__sub_I_.*";
        bytes::Regex::new(&format!("(?-u){nvcc}|{others}")).unwrap()
    });
    let (mut masked, mut rest) = (Vec::new(), text);
    while let Some(found) = NAMESPACE.captures(rest) {
        let digits = found.get(1).unwrap();
        let length: usize = str::from_utf8(digits.as_bytes()).unwrap().parse().unwrap();
        masked.extend([&rest[..digits.start()], b"ID"].concat());
        rest = rest.get(digits.end() + length..).unwrap_or_default();
    }
    masked.extend(rest);
    ID.replace_all(&masked, &b"ID"[..]).escape_ascii().to_string()
}

/// The symbols, code, relocations and data of a host object, a line for each.
fn host_side(path: &Path) -> Vec<String> {
    let bytes = fs::read(path).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let name_of = |symbol: &object::Symbol| match symbol.kind() {
        SymbolKind::Section => {
            let section = file.section_by_index(symbol.section_index().unwrap()).unwrap();
            without_ids(section.name_bytes().unwrap())
        }
        _ => without_ids(symbol.name_bytes().unwrap()),
    };
    let mut lines = Vec::new();
    // Labels are numbered, and the marker of a HIP source is weak in ours.
    let is_ours_to_choose =
        |name: &str| [".L", "__hip_cuid_"].iter().any(|start| name.starts_with(start));
    for symbol in file.symbols().filter(|symbol| symbol.kind() != SymbolKind::File) {
        let name = name_of(&symbol);
        if symbol.kind() != SymbolKind::Section && !is_ours_to_choose(&name) {
            lines.push(format!(
                "symbol {name} {:?} {:?} {}",
                symbol.kind(),
                symbol.scope(),
                symbol.is_weak()
            ));
        }
    }
    for section in file.sections() {
        let name = without_ids(section.name_bytes().unwrap());
        let data = section.data().unwrap();
        match section.kind() {
            // These hold device code, or ids as numbers.
            _ if name.contains("fatbin")
                || name.contains("BUNDLE")
                || name.starts_with(".nvHR") => {}
            SectionKind::Text => {
                let targets =
                    section.relocations().map(|(at, relocation)| match relocation.target() {
                        RelocationTarget::Symbol(index) => {
                            (at, name_of(&file.symbol_by_index(index).unwrap()))
                        }
                        _ => (at, String::new()),
                    });
                let targets = Vec::from_iter(targets.filter(|(_, name)| !name.starts_with(".L")));
                lines.push(format!("code {name} {} {targets:?}", hex::encode(data)));
            }
            SectionKind::Data | SectionKind::ReadOnlyData | SectionKind::ReadOnlyString
                if name != ".eh_frame" =>
            {
                // The padding after a name depends on its length.
                let parts = data.split(|byte| *byte == 0).filter(|part| !part.is_empty());
                lines.push(format!("data {name} {:?}", Vec::from_iter(parts.map(without_ids))));
            }
            _ => {}
        }
    }
    lines.sort();
    lines
}

/// The instructions of each arch in an object, or for relocatable HIP its bitcode.
fn device_side(path: &Path, compiler: Compiler) -> Vec<String> {
    if compiler != Compiler::Hip {
        let output = run(device_code::cuobjdump("12.9").args(["-sass", "-res-usage"]).arg(path));
        let (_, text) = output.finished();
        let lines = text
            .lines()
            .filter(|line| !line.starts_with("identifier") && !line.starts_with("cuobjdump"));
        return lines.map(|line| without_ids(line.as_bytes())).collect();
    }
    let bytes = fs::read(path).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let mut lines = Vec::new();
    for section in file.sections() {
        let (name, data) = (section.name().unwrap(), section.data().unwrap());
        if name == ".hip_fatbin" {
            let objects = device_code::code_objects(data).into_iter();
            lines.extend(objects.map(|(arch, code)| format!("{arch} {}", hex::encode(code))));
        } else if let Some((_, arch)) = name.split_once("amdhsa-") {
            lines.push(format!("{} {}", arch.trim_start_matches('-'), hex::encode(data)));
        }
    }
    lines.sort();
    lines
}

/// The warnings and errors about the sources, each once.
fn diagnostics(output: &str) -> BTreeSet<String> {
    static LINE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^(?:\./)?(\S+(?::\d+:\d+|\(\d+\)): (?:fatal |catastrophic )?(?:warning|error).*)$").unwrap()
    });
    let lines = LINE
        .captures_iter(output)
        .map(|found| without_ids(found[1].replace("/bin/../", "/").as_bytes()));
    // We leave out those about nvcc's launch stubs.
    lines.filter(|line| !line.contains(".stub.c:")).collect()
}

fn first_difference(what: &str, ours: &[String], theirs: &[String]) -> Result<(), String> {
    let Some(at) = (0..ours.len().max(theirs.len())).find(|at| ours.get(*at) != theirs.get(*at))
    else {
        return Ok(());
    };
    let [ours, theirs] = [ours, theirs].map(|lines| lines.get(at).map_or("", String::as_str));
    let same =
        ours.bytes().zip(theirs.bytes()).take_while(|(a, b)| a == b).count().saturating_sub(60);
    Err(format!(
        "{what} differs:\n ours: {:.50} … {:.200}\nplain: {:.50} … {:.200}",
        ours,
        &ours[same..],
        theirs,
        &theirs[same..]
    ))
}

/// Compares the exit status and the messages of two compiles, and returns whether they succeeded.
pub fn outcomes(ours: Outcome, plain: Vec<Outcome>) -> Result<bool, String> {
    let (is_built, our_output) = ours.finished();
    let (successes, outputs): (Vec<bool>, String) =
        plain.into_iter().map(Outcome::finished).unzip();
    let (ours, theirs) = (diagnostics(&our_output), diagnostics(&outputs));
    let errors = |all: &BTreeSet<String>| {
        BTreeSet::from_iter(all.iter().filter(|line| line.contains("error")).cloned())
    };
    // The driver stops at the first pass that fails, and ours run side by side.
    let is_equal =
        if is_built { ours == theirs } else { errors(&ours).is_superset(&errors(&theirs)) };
    match is_built == successes.iter().all(|is_success| *is_success) && is_equal {
        true => Ok(is_built),
        false => Err(format!(
            "the messages or the status differ:\n-- ours:\n{our_output}\n-- plain:\n{outputs}"
        )),
    }
}

pub fn objects(ours: &Path, plain: &Path, compiler: Compiler) -> Result<(), String> {
    first_difference("the host side", &host_side(ours), &host_side(plain))?;
    first_difference("the device side", &device_side(ours, compiler), &device_side(plain, compiler))
}

/// Compares what two programs register, launch and print, in whatever order their objects start.
pub fn programs(ours: &str, plain: &str) -> Result<(), String> {
    static BINARY: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"binary\d+").unwrap());
    let [ours, plain] = [ours, plain].map(|output| {
        let output = BINARY.replace_all(output, "binary");
        let mut lines: Vec<String> =
            output.lines().map(|line| without_ids(line.as_bytes())).collect();
        lines.sort();
        lines
    });
    first_difference("the program's output", &ours, &plain)
}
