//! Runs the pinned compilers by hand, where SDKs and sources have the paths that our actions see.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;
use walkdir::WalkDir;

use crate::support::{Outcome, Project, device_code, run, tools};

const SYSROOT: &str = "--sysroot=_gpu_sdk/gcc/sysroot";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compiler {
    Nvcc,
    Clang,
    Hip,
}

impl Compiler {
    pub const ALL: [Self; 3] = [Self::Nvcc, Self::Clang, Self::Hip];

    /// The start of a call of `<language>_<kind>` that uses it.
    pub fn rule(self, kind: &str) -> String {
        match self {
            Self::Nvcc => format!("cuda_{kind}(compiler = 'nvcc'"),
            Self::Clang => format!("cuda_{kind}(compiler = 'clang'"),
            Self::Hip => format!("hip_{kind}(testonly = False"),
        }
    }

    /// Its driver, with what the manual says that the rules always give it.
    fn driver(self) -> String {
        let clang = format!(
            "_gpu_sdk/clang/bin/clang++ --no-default-config -no-canonical-prefixes --target=x86_64-conda-linux-gnu \
             {SYSROOT} --gcc-toolchain=_gpu_sdk/gcc -fPIC -fno-addrsig -ffile-prefix-map=/proc/self/cwd=. \
             -ffile-prefix-map=/proc/self/cwd/= -Wno-unknown-warning-option -Wno-unused-command-line-argument \
             --no-offload-new-driver"
        );
        match self {
            Self::Nvcc => format!(
                "_gpu_sdk/cuda/bin/nvcc -ccbin _gpu_sdk/gcc/bin/g++ -Wno-deprecated-gpu-targets -Xcompiler \
                 {SYSROOT},-no-canonical-prefixes,-fno-canonical-system-headers,-fPIC -isystem _gpu_sdk/cuda/include \
                 --expt-extended-lambda --expt-relaxed-constexpr"
            ),
            Self::Clang => format!("{clang} --cuda-path=_gpu_sdk/cuda -Wno-unknown-cuda-version"),
            Self::Hip => format!("{clang} --rocm-path=_gpu_sdk/rocm"),
        }
    }

    /// The options that compile a source for exactly `archs`.
    pub fn arch_options(self, archs: &[&str]) -> Vec<String> {
        let each = archs.iter().map(|arch| match self {
            Self::Nvcc => format!("-gencode=arch={},code={arch}", arch.replace("sm_", "compute_")),
            Self::Clang | Self::Hip => format!("--offload-arch={arch}"),
        });
        let mut options: Vec<String> = each.collect();
        match self {
            Self::Nvcc => options.push("-x=cu".to_owned()),
            Self::Clang => {
                // The rules define the list for every compiler.
                let numbers: Vec<String> =
                    archs.iter().map(|arch| format!("{}0", &arch[3..])).collect();
                let list = format!("-D__CUDA_ARCH_LIST__={}", numbers.join(","));
                options.extend(["-xcuda".to_owned(), "--no-cuda-include-ptx=all".to_owned(), list]);
            }
            Self::Hip => options.push("-xhip".to_owned()),
        }
        options
    }
}

pub fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

/// The id that our build gave the source whose intermediates start with `stem`.
pub fn id_of(project: &Project, stem: &str) -> String {
    // The first record holds the source's name, and then its id.
    let pack = project.read(&format!("{stem}.sources"));
    let (header, rest) = pack.split_at(pack.iter().position(|byte| *byte == b'\n').unwrap() + 1);
    let name_length: usize =
        str::from_utf8(header).unwrap().split(' ').nth(1).unwrap().parse().unwrap();
    String::from_utf8(rest[name_length..][..16].to_vec()).unwrap()
}

pub struct Plain {
    folder: TempDir,
    compiler: Compiler,
}

impl Plain {
    /// Copies the files and folders `sources` of `project`.
    pub fn new(project: &Project, compiler: Compiler, sources: &[&str]) -> Self {
        let plain = Self { folder: tempfile::tempdir().unwrap(), compiler };
        let clang = if compiler == Compiler::Hip { "hip_clang" } else { "clang" };
        fs::create_dir(plain.path("_gpu_sdk")).unwrap();
        for (name, recipe, version) in [
            ("gcc", "gcc", "13.4"),
            ("cuda", "cuda", "12.9"),
            ("rocm", "rocm", "6.4"),
            ("clang", clang, "21"),
        ] {
            symlink(tools::component(recipe, version), plain.path("_gpu_sdk").join(name)).unwrap();
        }
        let entries = sources.iter().flat_map(|source| WalkDir::new(project.root.join(source)));
        for entry in entries.map(Result::unwrap).filter(|entry| entry.file_type().is_file()) {
            let copy = plain.folder.path().join(entry.path().strip_prefix(&project.root).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(entry.path(), copy).unwrap();
        }
        plain
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    fn run(&self, start: &str, options: &[String]) -> Outcome {
        let path =
            format!("_gpu_sdk/gcc/bin:_gpu_sdk/cuda/bin:{}", device_code::bundler_path().display());
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", &format!("PWD=/proc/self/cwd exec {start} \"$@\""), "sh"])
            .args(options);
        command.current_dir(&self.folder).env_clear().env("PATH", path);
        run(command.envs([("LC_ALL", "C"), ("SOURCE_DATE_EPOCH", "0")]))
    }

    pub fn drive(&self, options: &[String]) -> Outcome {
        self.run(&self.compiler.driver(), options)
    }

    /// Links `inputs` into the file `program`, with a device link for `archs` if there are any.
    pub fn link(&self, inputs: &[String], archs: &[&str]) -> Outcome {
        let gcc = format!("_gpu_sdk/gcc/bin/g++ {SYSROOT} -static-libgcc -static-libstdc++");
        let mut inputs = inputs.to_vec();
        let objects =
            Vec::from_iter(inputs.iter().filter(|input| input.ends_with(".cu.o")).cloned());
        let archs_for = |compiler: Compiler| {
            Vec::from_iter(
                compiler.arch_options(archs).into_iter().filter(|option| !option.starts_with("-x")),
            )
        };
        let mut device_link = None;
        if self.compiler == Compiler::Hip && !archs.is_empty() {
            // With `-r`, it stops before the host's link, which needs libraries that it lacks.
            let options = words("--hip-link -fgpu-rdc -no-hip-rt -nostdlib -r -o linked.o");
            device_link =
                Some(self.drive(&[options, archs_for(Compiler::Hip), objects.clone()].concat()));
            inputs.retain(|input| !objects.contains(input));
            inputs.insert(0, "linked.o".to_owned());
        } else if !archs.is_empty() {
            let options =
                [words("-dlink -o linked.o"), archs_for(Compiler::Nvcc), objects].concat();
            device_link = Some(self.run(&Compiler::Nvcc.driver(), &options));
            inputs.push("linked.o".to_owned());
        }
        let failure = device_link.filter(|outcome| !outcome.is_success);
        failure.unwrap_or_else(|| self.run(&gcc, &[inputs, words("-o program -lpthread")].concat()))
    }

    /// Compiles C++ with the pinned GCC.
    pub fn compile_cxx(&self, source: &str) -> String {
        let object = format!("{source}.o");
        self.run(
            &format!("_gpu_sdk/gcc/bin/g++ {SYSROOT}"),
            &words(&format!("-c {source} -o {object}")),
        )
        .ok();
        object
    }
}
