//! The device link of relocatable CUDA code, from nvcc or from clang.

use super::driver::{Driver, Jobs, cubin_name};
use crate::step::{
    error::Result,
    flags, host, rdc,
    sandbox::{SDK, Sandbox, tmp},
};

/// The jobs that link the action's archives for `archs`.
fn link_jobs<'a>(sandbox: &Sandbox, archs: impl Iterator<Item = &'a str>) -> Result<Jobs> {
    let request = sandbox.request;
    let mut driver = Driver::new(sandbox);
    driver.add(["-dlink", "-o", &tmp("unit.o")]);
    // The device runtime that nvcc links must be for the target's processor.
    driver.add(request.sdk("cudart").map(|_| format!("-L{SDK}/cudart/lib")));
    driver.add(rdc::link_archives(sandbox)?).add(request.all("linkopts").iter().cloned());
    driver.forward("-Xfatbin", flags::fatbinary_options(request));
    if request.has_feature("lto") {
        driver.add(["-dlto"]).forward("-Xptxas", flags::ptxas_options(request));
    }
    for arch in archs {
        driver.gencode(&arch.replace("sm_", "compute_"), arch);
    }
    driver.jobs()
}

pub fn device_link(sandbox: &Sandbox) -> Result<()> {
    let arch = sandbox.request.one("real_arch")?;
    sandbox.run(&link_jobs(sandbox, [arch].into_iter())?.of("nvlink")?.0)?;
    sandbox.keep(&tmp("unit.reg.c"), "registrations")?;
    sandbox.keep(&tmp(&cubin_name("", arch)), "linked_cubin")
}

/// Compiles the stub that registers the linked code once all its objects have started.
pub fn link_stub(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let cubins: Vec<_> = request.inputs("linked_cubin").collect();
    let jobs = if cubins.is_empty() {
        // With PTX alone, the driver links when the program starts.
        let jobs = link_jobs(sandbox, request.all("virtual_archs").iter().map(String::as_str))?;
        sandbox.run(&jobs.of("nvlink")?.0)?;
        jobs
    } else {
        sandbox.link_input("registrations", "unit.reg.c")?;
        for cubin in &cubins {
            sandbox.link(cubin.path, &tmp(&cubin_name("", cubin.real_arch)))?;
        }
        link_jobs(sandbox, cubins.iter().map(|cubin| cubin.real_arch))?
    };
    sandbox.run(&jobs.of("fatbinary")?.0)?;
    sandbox.keep(&tmp("unit.fatbin"), "linked_fatbin")?;

    let markers = format!("asm(R\"markers({})markers\");\n", rdc::marker_assembly(request));
    sandbox.write(&tmp("markers.h"), markers)?;
    let mut job = jobs.host_compile()?;
    job.0.extend(["-include".to_owned(), tmp("markers.h"), "-o".to_owned(), tmp("device_link.o")]);
    sandbox.run(&job.0)?;
    host::archive_objects(sandbox, vec![tmp("device_link.o")], "link_archive")
}
