//! The device link of relocatable CUDA code, from nvcc or from clang.

use super::driver::{Driver, Jobs, cubin_name};
use crate::step::{
    complete,
    elf::Object,
    error::Result,
    flags, link_options,
    rdc::{self, Archive},
    sandbox::{SDK, Sandbox, tmp},
};

/// Where the linker finds the member at `index` of `archive`.
fn object_path(archive: &Archive, index: usize) -> String {
    format!("{}.{index}/{}.o", archive.name, rdc::plain_stem(&archive.objects[index].0))
}

/// The jobs that link `archives` for `archs`.
fn link_jobs<'a>(
    sandbox: &Sandbox,
    archives: &[Archive],
    archs: impl Iterator<Item = &'a str>,
) -> Result<Jobs> {
    let request = sandbox.request;
    let mut driver = Driver::new(sandbox);
    driver.add(["-dlink", "-o", &tmp("unit.o")]);
    // The device runtime that nvcc links must be for the target's processor.
    driver.add(request.sdk("cudart").map(|_| format!("-L{SDK}/cudart/lib")));
    for archive in archives {
        driver.add((0..archive.objects.len()).map(|index| object_path(archive, index)));
    }
    if archives.is_empty() {
        // nvcc wants some input.
        sandbox.write(&tmp("empty.a"), "!<arch>\n")?;
        driver.add([tmp("empty.a")]);
    }
    // nvlink would drop each kernel that no object here launches, though all are registered, and the
    // program may launch them.
    driver.add(["-Xnvlink=--ignore-host-info"]).add(link_options::for_device_linker(request)?);
    driver.forward("-Xfatbin", flags::fatbinary_options(request));
    if request.has_feature("lto") {
        driver.add(["-dlto"]).forward("-Xptxas", flags::ptxas_options(request));
    }
    for arch in archs {
        driver.gencode(&arch.replace("sm_", "compute_"), arch);
    }
    driver.jobs()
}

/// Runs nvlink on the archives' members. Only for a lone object does it say that an arch is missing.
fn run_linker(sandbox: &Sandbox, archives: &[Archive], jobs: &Jobs, arch: &str) -> Result<()> {
    let members = || {
        archives.iter().flat_map(|archive| {
            let members = archive.objects.iter().enumerate();
            members.map(move |(index, (_, bytes))| (archive, object_path(archive, index), bytes))
        })
    };
    members().try_for_each(|(_, path, bytes)| sandbox.write(&path, bytes))?;
    let output = sandbox.capture(&jobs.of("nvlink")?.0)?;
    for (archive, path, bytes) in members() {
        let is_missing = output.contains(&format!("not found in '{path}'"));
        if is_missing && Object::parse(bytes).is_some_and(|object| rdc::registers(&object)) {
            return archive.lacks(sandbox.request, arch);
        }
    }
    let warnings = output.lines().filter(|line| !line.contains("SM Arch"));
    sandbox.warn(&Vec::from_iter(warnings).join("\n"));
    complete::check("registrations", &sandbox.path(&tmp("unit.reg.c")))
}

pub fn device_link(sandbox: &Sandbox) -> Result<()> {
    let arch = sandbox.request.one("real_arch")?;
    let archives = rdc::archives(sandbox)?;
    run_linker(sandbox, &archives, &link_jobs(sandbox, &archives, [arch].into_iter())?, arch)?;
    sandbox.keep(&tmp("unit.reg.c"), "registrations")?;
    sandbox.keep(&tmp(&cubin_name("", arch)), "linked_cubin")
}

/// Compiles the stub that registers the linked code once all its objects have started.
pub fn link_stub(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let archives = rdc::archives(sandbox)?;
    let cubins: Vec<_> = request.inputs("linked_cubin").collect();
    let jobs = if cubins.is_empty() {
        // With PTX alone, the driver links when the program starts.
        let archs = request.all("virtual_archs");
        let jobs = link_jobs(sandbox, &archives, archs.iter().map(String::as_str))?;
        run_linker(sandbox, &archives, &jobs, &archs.join(" or "))?;
        jobs
    } else {
        sandbox.link_input("registrations", "unit.reg.c")?;
        for cubin in &cubins {
            sandbox.link(cubin.path, &tmp(&cubin_name("", cubin.real_arch)))?;
        }
        link_jobs(sandbox, &archives, cubins.iter().map(|cubin| cubin.real_arch))?
    };
    sandbox.run(&jobs.of("fatbinary")?.0)?;
    complete::check("fatbin_source", &sandbox.path(&tmp("unit.fatbin.c")))?;
    sandbox.keep(&tmp("unit.fatbin"), "linked_fatbin")?;

    let markers = format!("asm(R\"markers({})markers\");\n", rdc::marker_assembly(request));
    sandbox.write(&tmp("markers.h"), markers)?;
    let mut job = jobs.host_compile()?;
    job.0.extend(["-include".to_owned(), tmp("markers.h"), "-o".to_owned(), tmp("device_link.o")]);
    sandbox.run(&job.0)?;
    rdc::publish_stub(sandbox, &archives)
}
