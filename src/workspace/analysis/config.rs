//! The options of one build.

use crate::{
    pipeline::Compiler,
    sdk::{catalog::Vendor, cpu::Cpu},
    step::host::MODES,
};

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Configuration")]
pub struct Config {
    /// How to compile
    #[arg(short = 'c', long = "compilation-mode", alias = "compilation_mode", default_value = MODES[0], value_parser = MODES)]
    pub mode: String,
    /// The processor of the machines that will run the programs
    #[arg(long, value_enum, default_value_t = Cpu::MACHINE)]
    pub cpu: Cpu,
    /// Archs for CUDA targets with no `archs`, as in `sm_80;sm_90`
    #[arg(long, value_name = "ARCHS")]
    pub cuda_archs: Option<String>,
    /// Archs for HIP targets with no `archs`, as in `gfx942;gfx1100`
    #[arg(long, value_name = "ARCHS")]
    pub hip_archs: Option<String>,
    /// Archs for OpenMP targets with no `archs`, as in `sm_90;gfx90a`
    #[arg(long, value_name = "ARCHS")]
    pub openmp_archs: Option<String>,
    /// The compiler for CUDA targets with no `compiler` [default: nvcc]
    #[arg(long, value_name = "COMPILER")]
    pub cuda_compiler: Option<Compiler>,
    /// Which of the pinned CUDA versions to use [default: the first]
    #[arg(long, value_name = "VERSION")]
    pub cuda_version: Option<String>,
    /// Which of the pinned ROCm versions to use [default: the first]
    #[arg(long, value_name = "VERSION")]
    pub rocm_version: Option<String>,
    /// An option for C, C++, CUDA and HIP sources
    #[arg(long, allow_hyphen_values = true, value_name = "OPTION")]
    pub copt: Vec<String>,
    /// An option for C++, CUDA and HIP sources
    #[arg(long, allow_hyphen_values = true, value_name = "OPTION")]
    pub cxxopt: Vec<String>,
    /// An option for linking programs
    #[arg(long, allow_hyphen_values = true, value_name = "OPTION")]
    pub linkopt: Vec<String>,
    /// A feature for all targets, such as `gpu_line_info`
    #[arg(long, allow_hyphen_values = true, value_name = "FEATURE")]
    pub features: Vec<String>,
    /// A value for `config_setting` to test
    #[arg(long, value_name = "NAME=VALUE")]
    pub define: Vec<String>,
}

impl Config {
    pub fn version(&self, vendor: Vendor) -> Option<&str> {
        self.flag(&format!("{}_version", vendor.name()))
    }

    /// The value given for the flag `@rules_gpu//:<name>`.
    pub fn flag(&self, name: &str) -> Option<&str> {
        match name {
            "cuda_archs" => self.cuda_archs.as_deref(),
            "hip_archs" => self.hip_archs.as_deref(),
            "openmp_archs" => self.openmp_archs.as_deref(),
            "cuda_compiler" => self.cuda_compiler.map(Compiler::name),
            "cuda_version" => self.cuda_version.as_deref(),
            "rocm_version" => self.rocm_version.as_deref(),
            _ => None,
        }
    }
}
