//! From one source to one object.
//!
//! A preprocessing stage asks nvcc for its side's commands and hands them on. The stages after it
//! then outlive every change of options that leaves their text and their command as they are.

use super::driver::{Driver, Jobs, UNIT, cubin_name};
use crate::step::{
    base_name,
    dryrun::Job,
    embed,
    error::{At, Result, fail},
    flags::{self, Side},
    host,
    pack::Pack,
    ptxas::with_relative_paths,
    sandbox::{Sandbox, tmp},
    scan::portable,
    words,
};

/// The host side includes the launch stubs that one arch's device pass wrote.
const STUB: &str = "unit.stub.c";
/// Holds the place of the target's own options in ptxas's command.
const PTXAS_OPTIONS: &str = "--options-of-the-target";
/// Where the data starts in the C file that fatbinary writes.
const FATBIN_LABEL: &str = "\"fatbinData:\\n\"";

/// Stands for the archs in passes whose result does not depend on them. Every release has it.
const ANY_ARCH: &str = "compute_80";

/// Preprocesses the source into the output of `role`, as `jobs` would into their file `name`.
fn run_preprocessor(
    sandbox: &Sandbox,
    pack: &Pack,
    jobs: &Jobs,
    name: &str,
    role: &str,
) -> Result<()> {
    let output = tmp(name);
    let mut job = jobs.find("preprocessor", |job| job.value("-o") == Some(&output))?;
    for word in job.0.iter_mut().filter(|word| *word == UNIT) {
        *word = pack.source_argument();
    }
    sandbox.run(&job.0)?;
    sandbox.keep(&output, role)
}

/// Runs the command of `role` with the source's name and its module id, which goes into the names
/// of internal symbols. nvcc derives the id from the absolute path, in a pass that all others await.
fn run_front_end(sandbox: &Sandbox, role: &str) -> Result<()> {
    let source = portable(sandbox.request.one("src_name")?);
    let id = sandbox.request.unit_id(&source)?;
    let name = base_name(&source).replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    sandbox
        .write(&tmp("module_id"), format!("_{}_{}_{name}_{}", &id[..8], name.len(), &id[8..]))?;
    let mut job = Job(sandbox.read_words(role)?);
    job.set("--orig_src_file_name", &source);
    job.set("--orig_src_path_name", &source);
    sandbox.run(&job.0)
}

/// Hands on a front end's command, without what depends on the folder or the arch list.
fn hand_on(sandbox: &Sandbox, role: &str, mut job: Job, stub: &str) -> Result<()> {
    job.0.retain(|word| word != "--gen_module_id_file");
    job.set("--module_id_file_name", &tmp("module_id"));
    job.set("--orig_src_path_name", UNIT);
    job.set("--stub_file_name", stub);
    sandbox.write_words(role, &job.0)
}

pub fn preprocess_host(sandbox: &Sandbox) -> Result<()> {
    let pack = Pack::unpack(sandbox, "sources")?;
    let mut driver = Driver::compile(sandbox, Side::Host, Some(&pack))?;
    if pack.arch_list.is_empty() {
        driver.gencode(ANY_ARCH, ANY_ARCH);
    }
    let jobs = driver.list_archs(&pack.arch_list).jobs()?;
    run_preprocessor(sandbox, &pack, &jobs, "unit.cpp4.ii", "host_preprocessed")?;

    hand_on(sandbox, "front_end", jobs.of("cudafe++")?, STUB)?;
    let mut empty_fatbin = jobs.of("fatbinary")?;
    let is_about_images = |word: &String| word.starts_with("--image") || word.contains("-cmdline=");
    empty_fatbin.0.retain(|word| !is_about_images(word));
    sandbox.write_words("empty_fatbin", &empty_fatbin.0)?;
    sandbox.write_words("host_compile", &jobs.host_compile()?.0)
}

pub fn preprocess_device(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let pack = Pack::unpack(sandbox, "sources")?;
    let arch = request.one("virtual_arch")?;
    let gpu = arch.replace("compute_", "sm_");
    let mut driver = Driver::compile(sandbox, Side::Device, Some(&pack))?;
    driver.gencode(arch, &gpu).forward("-Xptxas", words![PTXAS_OPTIONS]);
    if request.has_feature("lto") {
        driver.gencode(arch, &arch.replace("compute_", "lto_"));
    }
    let jobs = driver.list_archs(&pack.arch_list).jobs()?;
    let text = format!("{arch}.cpp1.ii");
    run_preprocessor(sandbox, &pack, &jobs, &text, "preprocessed")?;

    let mut cicc = jobs.find("cicc", |job| job.tool() == "cicc" && job.has(&tmp(&text)))?;
    cicc.set("--gen_c_file_name", &tmp("unit.c"));
    cicc.set("--gen_device_file_name", &tmp("unit.gpu"));
    hand_on(sandbox, "cicc", cicc, &tmp(STUB))?;
    let ptxas = jobs.find("ptxas", |job| job.tool() == "ptxas" && job.has("-o"))?;
    sandbox.write_words("assembler", &ptxas.0)
}

/// Turns the host side into plain C++.
pub fn cudafe(sandbox: &Sandbox) -> Result<()> {
    sandbox.link_input("host_preprocessed", "unit.cpp4.ii")?;
    run_front_end(sandbox, "front_end")?;
    sandbox.keep(&tmp("host.cpp"), "host_source")
}

pub fn cicc(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let arch = request.one("virtual_arch")?;
    sandbox.link_input("preprocessed", &format!("{arch}.cpp1.ii"))?;
    if request.inputs("sources").next().is_some() {
        Pack::unpack(sandbox, "sources")?;
    }
    run_front_end(sandbox, "cicc")?;
    let ptx = sandbox.read(&tmp(&format!("{arch}.ptx")))?;
    sandbox.write(&tmp("ptx"), with_relative_paths(&ptx))?;
    if request.output("ltoir").is_some() {
        sandbox.keep(&tmp(&format!("{arch}.ltoir")), "ltoir")?;
    }
    sandbox.keep(&tmp(STUB), "stub")
}

/// The arch that nvcc tells ptxas. Code is for a family if its PTX is, whatever the GPU is called.
fn assembled_arch(virtual_arch: &str, real_arch: &str) -> String {
    let is_family = virtual_arch.ends_with('f') && !real_arch.ends_with('a');
    [real_arch.trim_end_matches('f'), if is_family { "f" } else { "" }].concat()
}

pub fn ptxas(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let (virtual_arch, real_arch) = (request.one("virtual_arch")?, request.one("real_arch")?);
    let complete = |word: String| match word.as_str() {
        PTXAS_OPTIONS => flags::ptxas_options(request),
        _ if word.starts_with("-arch=") => {
            words![format!("-arch={}", assembled_arch(virtual_arch, real_arch))]
        }
        _ => vec![word],
    };
    let mut job = Job(sandbox.read_words("assembler")?.into_iter().flat_map(complete).collect());
    job.set("-o", &tmp(&cubin_name(virtual_arch, real_arch)));
    sandbox.link_input("ptx", &format!("{virtual_arch}.ptx"))?;
    sandbox.run(&job.0)?;
    sandbox.keep(&tmp(&cubin_name(virtual_arch, real_arch)), "cubin")
}

pub fn fatbinary(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let mut driver = Driver::compile(sandbox, Side::Device, None)?;
    for (virtual_arch, code) in request.pairs("codes") {
        driver.gencode(virtual_arch, code);
    }
    // The fatbin records ptxas's options for the driver's just-in-time compiler.
    driver.forward("-Xptxas", flags::ptxas_options(request));
    driver.forward("-Xfatbin", flags::fatbinary_options(request));
    for role in ["ptx", "ltoir"] {
        for input in request.inputs(role) {
            sandbox.link(input.path, &tmp(&format!("{}.{role}", input.virtual_arch)))?;
        }
    }
    for cubin in request.inputs("cubin") {
        sandbox.link(cubin.path, &tmp(&cubin_name(cubin.virtual_arch, cubin.real_arch)))?;
    }
    let jobs = driver.jobs()?;
    jobs.checks("ptxas").try_for_each(|job| sandbox.run(&job.0))?;
    let mut job = jobs.of("fatbinary")?;
    let source = portable(request.one("src_name")?);
    for word in job.0.iter_mut().filter(|word| word.strip_prefix("--ident=") == Some(UNIT)) {
        *word = format!("--ident={source}");
    }
    sandbox.run(&job.0)?;
    sandbox.keep(&tmp("unit.fatbin"), "fatbin")?;
    sandbox.keep(&tmp("unit.fatbin.c"), "fatbin_source")
}

/// Takes the launch stubs of the last arch, as nvcc does, under a name that has no arch in it.
pub fn stub(sandbox: &Sandbox) -> Result<()> {
    let path = sandbox.request.input("stub")?;
    sandbox.write(&tmp("host_stub"), std::fs::read(path).at(path)?)
}

/// Writes the C file that would hold the fatbin, with the placeholder in its place.
fn write_placeholder(sandbox: &Sandbox) -> Result<()> {
    sandbox.run(&sandbox.read_words("empty_fatbin")?)?;
    let data = format!("\"fatbinData:\\n.ascii \\\"{}\\\"\\n\"", embed::PLACEHOLDER);
    let text = sandbox.read_text(&tmp("unit.fatbin.c"))?;
    if !text.contains(FATBIN_LABEL) {
        return fail!("this CUDA release's fatbinary writes a C file that rules_gpu does not know");
    }
    sandbox.write(&tmp("unit.fatbin.c"), text.replace(FATBIN_LABEL, &data))
}

pub fn host(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let pack = Pack::unpack(sandbox, "sources")?;
    sandbox.link_input("host_source", "host.cpp")?;
    sandbox.link_input("host_stub", STUB)?;
    match request.output("object") {
        Some(_) => drop(sandbox.link_input("fatbin_source", "unit.fatbin.c")?),
        None => write_placeholder(sandbox)?,
    }
    let seed = words![format!("-frandom-seed={}", request.unit_id(&pack.source)?)];
    host::compile_object(sandbox, [sandbox.read_words("host_compile")?, seed].concat())
}
