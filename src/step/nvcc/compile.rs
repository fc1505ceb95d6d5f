//! From one source to one object.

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
};

/// The host side includes the launch stubs that one arch's device pass wrote.
const STUB: &str = "unit.stub.c";
const STUB_OPTION: &str = "--stub_file_name";
/// Where the data starts in the C file that fatbinary writes.
const FATBIN_LABEL: &str = "\"fatbinData:\\n\"";

/// Stands for the archs in passes whose result does not depend on them. Every release has it.
const ANY_ARCH: &str = "compute_80";

/// The jobs for `arch`, among the archs that the source sees in `__CUDA_ARCH_LIST__`.
fn source_jobs(sandbox: &Sandbox, side: Side, pack: &Pack, arch: &str) -> Result<Jobs> {
    let mut driver = Driver::compile(sandbox, side, Some(pack))?;
    if pack.arch_list.is_empty() {
        driver.gencode(arch, arch);
    }
    for arch in &pack.arch_list {
        driver.gencode(arch, arch);
    }
    driver.jobs()
}

/// Tells a front end the source's name and its module id, which goes into the names of internal
/// symbols. nvcc derives the id from the absolute path, and in a pass that all others wait for.
fn identify(sandbox: &Sandbox, job: &mut Job, source: &str) -> Result<()> {
    let id = sandbox.request.unit_id(source)?;
    let name = base_name(source).replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    sandbox
        .write(&tmp("module_id"), format!("_{}_{}_{name}_{}", &id[..8], name.len(), &id[8..]))?;
    job.0.retain(|word| word != "--gen_module_id_file");
    job.set("--module_id_file_name", &tmp("module_id"));
    job.set("--orig_src_file_name", source);
    job.set("--orig_src_path_name", source);
    Ok(())
}

/// Preprocesses the source for the action's arch or, with none, for the host.
pub fn preprocess(sandbox: &Sandbox) -> Result<()> {
    let pack = Pack::unpack(sandbox, "sources")?;
    let arch = sandbox.request.optional("virtual_arch");
    let (side, role, output) = match arch {
        Some(arch) => (Side::Device, "preprocessed", tmp(&format!("{arch}.cpp1.ii"))),
        None => (Side::Host, "host_preprocessed", tmp("unit.cpp4.ii")),
    };
    let jobs = source_jobs(sandbox, side, &pack, arch.unwrap_or(ANY_ARCH))?;
    let mut job = jobs.find("preprocessor", |job| job.value("-o") == Some(&output))?;
    for word in job.0.iter_mut().filter(|word| *word == UNIT) {
        *word = pack.source_argument();
    }
    sandbox.run(&job.0)?;
    sandbox.keep(&output, role)
}

/// Turns the host side into plain C++. The result is the same for every arch list.
pub fn cudafe(sandbox: &Sandbox) -> Result<()> {
    let mut driver = Driver::compile(sandbox, Side::Host, None)?;
    let mut job = driver.gencode(ANY_ARCH, ANY_ARCH).jobs()?.of("cudafe++")?;
    job.set(STUB_OPTION, STUB);
    sandbox.link_input("host_preprocessed", "unit.cpp4.ii")?;
    identify(sandbox, &mut job, &portable(sandbox.request.one("src_name")?))?;
    sandbox.run(&job.0)?;
    sandbox.keep(&tmp("host.cpp"), "host_source")
}

pub fn cicc(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let arch = request.one("virtual_arch")?;
    let mut driver = Driver::compile(sandbox, Side::Device, None)?;
    driver.gencode(arch, arch);
    if request.output("ltoir").is_some() {
        driver.gencode(arch, &arch.replace("compute_", "lto_"));
    }
    let mut job = driver.jobs()?.of("cicc")?;
    // The stub holds its own name, and must be the same for archs that do not change it.
    job.set(STUB_OPTION, &tmp(STUB));
    sandbox.link_input("preprocessed", &format!("{arch}.cpp1.ii"))?;
    identify(sandbox, &mut job, &portable(request.one("src_name")?))?;
    sandbox.run(&job.0)?;
    let ptx = sandbox.read(&tmp(&format!("{arch}.ptx")))?;
    sandbox.write(&tmp("ptx"), with_relative_paths(&ptx))?;
    if request.output("ltoir").is_some() {
        sandbox.keep(&tmp(&format!("{arch}.ltoir")), "ltoir")?;
    }
    sandbox.keep(&tmp(STUB), "stub")
}

pub fn ptxas(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let (virtual_arch, real_arch) = (request.one("virtual_arch")?, request.one("real_arch")?);
    let mut driver = Driver::compile(sandbox, Side::Device, None)?;
    driver.gencode(virtual_arch, real_arch).forward("-Xptxas", flags::ptxas_options(request));
    sandbox.link_input("ptx", &format!("{virtual_arch}.ptx"))?;
    sandbox.run(&driver.jobs()?.of("ptxas")?.0)?;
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
fn write_placeholder(sandbox: &Sandbox, jobs: &Jobs) -> Result<()> {
    let mut job = jobs.of("fatbinary")?;
    job.0.retain(|word| !word.starts_with("--image"));
    sandbox.run(&job.0)?;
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
    let jobs = source_jobs(sandbox, Side::Host, &pack, ANY_ARCH)?;
    sandbox.link_input("host_source", "host.cpp")?;
    sandbox.link_input("host_stub", STUB)?;
    match request.output("object") {
        Some(_) => drop(sandbox.link_input("fatbin_source", "unit.fatbin.c")?),
        None => write_placeholder(sandbox, &jobs)?,
    }
    let mut job = jobs.host_compile()?;
    job.0.push(format!("-frandom-seed={}", request.unit_id(&pack.source)?));
    host::compile_object(sandbox, job.0)
}
