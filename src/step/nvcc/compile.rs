//! From one source to its fatbin, and to the C++ of its host side.
//!
//! A preprocessing stage asks nvcc for its side's commands and hands them on. The stages after it
//! then outlive every change of options that leaves their text and their command as they are.

use super::driver::{Driver, Jobs, UNIT, cubin_name};
use crate::step::{
    arch_list,
    dryrun::Job,
    error::Result,
    flags::{self, Side},
    identity, outside,
    pack::Pack,
    ptxas::with_relative_paths,
    sandbox::{Sandbox, tmp},
    scan::portable,
    words,
};

/// The host side includes the launch stubs that one arch's device pass wrote.
pub const STUB: &str = "unit.stub.c";
/// Holds the place of the target's own options in ptxas's command.
const PTXAS_OPTIONS: &str = "--options-of-the-target";
const MODULE_ID_FILE: &str = "--module_id_file_name";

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
    if pack.arch_list.is_empty() {
        job.0.retain(|word| !word.starts_with(&format!("-D{}=", arch_list::MACRO)));
        job.0.splice(1..1, words!["-include", arch_list::write_poison(sandbox)?]);
    }
    sandbox.run(&[job.0, outside::gcc_options(sandbox.request)].concat())?;
    outside::refuse_files_read(sandbox)?;
    sandbox.keep(&output, role)
}

/// Runs the command of `role` with the source's name and its module id.
fn run_front_end(sandbox: &Sandbox, role: &str) -> Result<()> {
    let source = portable(sandbox.request.one("src_name")?);
    let mut job = Job(sandbox.read_words(role)?);
    sandbox.write(&tmp("module_id"), job.value(MODULE_ID_FILE).unwrap_or_default())?;
    job.set(MODULE_ID_FILE, &tmp("module_id"))?;
    job.set("--orig_src_file_name", &source)?;
    job.set("--orig_src_path_name", &source)?;
    sandbox.run(&job.0)
}

/// Hands on a front end's command, without what depends on the folder or the arch list.
///
/// nvcc derives the module id in a pass that all others await. Ours takes the place of its file's name.
fn hand_on(sandbox: &Sandbox, pack: &Pack, role: &str, mut job: Job, stub: &str) -> Result<()> {
    job.0.retain(|word| word != "--gen_module_id_file");
    job.set(MODULE_ID_FILE, &identity::module_id(&pack.id, &pack.source))?;
    job.set("--orig_src_path_name", UNIT)?;
    job.set("--stub_file_name", stub)?;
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

    hand_on(sandbox, &pack, "front_end", jobs.of("cudafe++")?, STUB)?;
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
    cicc.set("--gen_c_file_name", &tmp("unit.c"))?;
    cicc.set("--gen_device_file_name", &tmp("unit.gpu"))?;
    hand_on(sandbox, &pack, "cicc", cicc, &tmp(STUB))?;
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
    job.set("-o", &tmp(&cubin_name(virtual_arch, real_arch)))?;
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
    // The host compile has a C file of its own.
    job.0.retain(|word| !word.starts_with("--embedded-fatbin"));
    let source = portable(request.one("src_name")?);
    for word in job.0.iter_mut().filter(|word| word.strip_prefix("--ident=") == Some(UNIT)) {
        *word = format!("--ident={source}");
    }
    sandbox.run(&job.0)?;
    sandbox.keep(&tmp("unit.fatbin"), "fatbin")
}

/// Takes the launch stubs of the last arch, as nvcc does, under a name that has no arch in it.
pub fn stub(sandbox: &Sandbox) -> Result<()> {
    sandbox.write(&tmp("host_stub"), sandbox.read_input("stub")?)
}
