//! The stages of OpenMP target offload. They are the jobs of clang's driver and linker wrapper.

mod compile;
mod file_ids;
mod link;

pub use compile::{device, host, host_ir, package};
pub use file_ids::library as file_id_library;
pub use link::{device_link, link_stub};

use super::{
    error::{Result, fail},
    request::Request,
    sandbox::{SDK, Sandbox, tmp},
    words,
};

/// Where objects and programs hold device code.
pub const SECTION: &str = ".llvm.offloading";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Device {
    Nvidia,
    Amd,
    /// The processor itself, with memory of its own.
    Cpu,
}

impl Device {
    fn of(arch: &str) -> Self {
        match arch {
            _ if arch.starts_with("sm_") => Self::Nvidia,
            _ if arch.starts_with("gfx") => Self::Amd,
            _ => Self::Cpu,
        }
    }

    fn triple(self) -> &'static str {
        match self {
            Self::Nvidia => "nvptx64-nvidia-cuda",
            Self::Amd => "amdgcn-amd-amdhsa",
            Self::Cpu => "x86_64-conda-linux-gnu",
        }
    }
}

fn packager() -> String {
    format!("{SDK}/clang/bin/clang-offload-packager")
}

/// Writes the `images`, each an arch and an engine's file, to the file `output` in LLVM's format.
fn write_package(sandbox: &Sandbox, images: &[(&str, &str)], output: &str) -> Result<()> {
    let mut command = words![packager(), "-o", output];
    for (arch, path) in images {
        // The packager takes an image's kind from its suffix.
        let is_bitcode =
            Device::of(arch) == Device::Amd && sandbox.request.output("fatbin").is_some();
        let name = tmp(&format!("{arch}.{}", if is_bitcode { "bc" } else { "o" }));
        sandbox.link(path, &name)?;
        let triple = Device::of(arch).triple();
        command.push(format!("--image=file={name},triple={triple},arch={arch},kind=openmp"));
    }
    sandbox.run(&command)
}

/// The target's file that replaces the device runtime of `arch`, if it has one.
fn replacement<'a>(request: &'a Request, arch: &str) -> Result<Option<&'a String>> {
    let arch_of = |file: &'a str| {
        let last = file.strip_suffix(".bc")?.rsplit(['-', '/']).next()?;
        (Device::of(last) != Device::Cpu).then_some(last)
    };
    let files = request.all("device_runtime").iter();
    match files.filter(|file| arch_of(file).is_none_or(|own| own == arch)).collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [file] => Ok(Some(file)),
        [first, second, ..] => fail!(
            "{}: both {first} and {second} of `device_runtime` are for {arch}. End each name with `-<arch>.bc`.",
            request.one("label")?
        ),
    }
}

/// The path in the sandbox of the device runtime's bitcode for `arch`.
fn device_runtime(sandbox: &Sandbox, arch: &str) -> Result<String> {
    if let Some(file) = replacement(sandbox.request, arch)? {
        return sandbox.link(file, &tmp("runtime.bc")).map(|()| tmp("runtime.bc"));
    }
    let family = if Device::of(arch) == Device::Amd { "amdgpu" } else { "nvptx" };
    Ok(format!("{SDK}/openmp/lib/libomptarget-{family}-{arch}.bc"))
}
