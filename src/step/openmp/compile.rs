//! From one source to one object, which holds relocatable code for each arch.

use super::{Device, file_ids, write_package};
use crate::step::{
    clang,
    dryrun::{self, Job},
    embed,
    error::{Result, fail},
    flags::Side,
    host, outside,
    pack::Pack,
    sandbox::{SDK, Sandbox, tmp},
    words,
};

/// The host side needs to know only that there is some device.
const ANY_ARCH: &str = "x86_64";

/// The driver, without a phase and files, for one side of a source that is offloaded to `arch`.
fn driver(sandbox: &Sandbox, pack: &Pack, side: Side, arch: &str) -> Result<Vec<String>> {
    let request = sandbox.request;
    let is_c = pack.source.rsplit('.').next() == Some("c");
    let mut command = clang::start(request)?;
    command.extend(pack.preprocessor_options());
    command.extend(words![
        if is_c { "-xc" } else { "-xc++" },
        "-fopenmp",
        format!("-isystem{SDK}/openmp/include")
    ]);
    command.extend(match Device::of(arch) {
        Device::Nvidia => words![
            format!("--offload-arch={arch}"),
            format!("--cuda-path={SDK}/cuda"),
            "-Wno-unknown-cuda-version",
            // Otherwise each source would get a copy of the device runtime, and of its state.
            "-foffload-lto",
        ],
        Device::Amd => words![
            format!("--offload-arch={arch}"),
            format!("--rocm-device-lib-path={SDK}/openmp/amdgcn/bitcode")
        ],
        Device::Cpu => words![format!("-fopenmp-targets={}", Device::Cpu.triple())],
    });
    let mut options = clang::options(sandbox, side)?;
    // `--cxxopt` and `--copt` arrive as one list.
    options.retain(|option| !(is_c && option.starts_with("-std=") && option.contains("++")));
    Ok([command, options].concat())
}

/// The jobs of the driver for a whole compile of the source, in order.
fn jobs(sandbox: &Sandbox, pack: &Pack, side: Side, arch: &str) -> Result<Vec<Job>> {
    let files = words!["-c", pack.source_argument(), "-o", tmp("planned.o"), "-###"];
    Ok(dryrun::clang_jobs(&sandbox.capture(&[driver(sandbox, pack, side, arch)?, files].concat())?))
}

fn find(jobs: Vec<Job>, option: &str) -> Result<Job> {
    match jobs.into_iter().find(|job| job.has(option)) {
        Some(job) => Ok(job),
        None => {
            fail!("with these `copts` clang does not offload; remove options that choose a phase")
        }
    }
}

fn unpack(sandbox: &Sandbox) -> Result<Pack> {
    let pack = Pack::unpack(sandbox, "sources")?;
    file_ids::apply(sandbox, &pack).map(|()| pack)
}

fn run_pass(sandbox: &Sandbox, job: Job) -> Result<()> {
    sandbox.run(&[job.0, outside::cc1_options(sandbox.request)].concat())?;
    outside::refuse_files_read(sandbox)
}

/// The host side before optimisation. Device passes read from it which regions there are.
pub fn host_ir(sandbox: &Sandbox) -> Result<()> {
    let pack = unpack(sandbox)?;
    let mut job = find(jobs(sandbox, &pack, Side::Host, ANY_ARCH)?, "-emit-llvm-bc")?;
    job.set("-o", &tmp("host_ir"))?;
    run_pass(sandbox, job)
}

pub fn device(sandbox: &Sandbox) -> Result<()> {
    let arch = sandbox.request.one("virtual_arch")?;
    let pack = unpack(sandbox)?;
    let mut job = find(jobs(sandbox, &pack, Side::Device, arch)?, "-fopenmp-is-target-device")?;
    job.set("-fopenmp-host-ir-file-path", &sandbox.link_input("host_ir", "host.bc")?)?;
    job.set("-o", &tmp("device_code"))?;
    run_pass(sandbox, job)
}

pub fn package(sandbox: &Sandbox) -> Result<()> {
    let images =
        sandbox.request.inputs("device_code").map(|input| (input.virtual_arch, input.path));
    write_package(sandbox, &images.collect::<Vec<_>>(), false, &tmp("fatbin"))
}

pub fn host(sandbox: &Sandbox) -> Result<()> {
    let pack = unpack(sandbox)?;
    let mut command = driver(sandbox, &pack, Side::Host, ANY_ARCH)?;
    let fatbin = embed::fatbin_or_placeholder(sandbox)?;
    command.extend(words![
        "--offload-host-only",
        "-c",
        "-Xclang",
        format!("-fembed-offload-object={fatbin}")
    ]);
    command.extend(match sandbox.request.output("object") {
        // Instrumentation needs the source, and the object's name.
        Some(_) => words![pack.source_argument()],
        None => words!["-xir", sandbox.link_input("host_ir", "host.bc")?],
    });
    command.extend(clang::profile_options(sandbox, &command)?);
    host::compile_object(sandbox, command, |command| sandbox.run(command))
}
