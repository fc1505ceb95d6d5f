//! The stages of OpenMP target offload. They are the jobs of clang's driver and linker wrapper.

mod compile;
mod file_ids;
mod link;
mod stub;

pub use compile::{device, host, host_ir, package};
pub use file_ids::library as file_id_library;
pub use link::device_link;
pub use stub::link_stub;

use super::{
    error::Result,
    sandbox::{SDK, Sandbox, tmp},
    words,
};

/// Where objects and programs hold device code.
pub const SECTION: &str = ".llvm.offloading";

/// Starts the symbol of each region's and variable's entry in a host object.
const ENTRY: &str = ".offloading.entry.";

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

    /// That of a source's code. A GPU's stays bitcode until the device link.
    fn suffix(self) -> &'static str {
        if self == Self::Cpu { "o" } else { "bc" }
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
fn write_package(
    sandbox: &Sandbox,
    images: &[(&str, &str)],
    is_linked: bool,
    output: &str,
) -> Result<()> {
    let mut command = words![packager(), "-o", output];
    for (arch, path) in images {
        // The packager takes an image's kind from its suffix.
        let name =
            tmp(&format!("{arch}.{}", if is_linked { "o" } else { Device::of(arch).suffix() }));
        sandbox.link(path, &name)?;
        let triple = Device::of(arch).triple();
        command.push(format!("--image=file={name},triple={triple},arch={arch},kind=openmp"));
    }
    sandbox.run(&command)
}
