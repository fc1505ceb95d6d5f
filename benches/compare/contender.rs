//! One way to build the samples, and the edits after which it is timed.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs,
    process::Command,
    time::Instant,
};

use crate::{
    samples::{self, Sample},
    support::{Engine, Project, device_code, run, tools},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rules {
    Ours,
    /// The baseline: our minimal rule under Bazel, and CMake otherwise.
    OneCall,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compiler {
    Nvcc,
    Clang,
    Hip,
}

/// Seconds, by case.
#[derive(Default)]
pub struct Measurement {
    pub cases: Vec<(&'static str, f64)>,
    /// The time of the cold build's actions, by source. Only Ninja's log has it.
    pub by_source: BTreeMap<String, f64>,
    /// The stages that ran, by case.
    pub stages: Vec<(&'static str, BTreeSet<String>)>,
}

impl Measurement {
    /// Other work on the machine only ever adds time.
    pub fn keep_fastest(&mut self, other: &Self) {
        let cases =
            self.cases.iter_mut().zip(&other.cases).map(|(own, other)| (&mut own.1, &other.1));
        let sources = self.by_source.values_mut().zip(other.by_source.values());
        cases.chain(sources).for_each(|(own, other)| *own = own.min(*other));
    }
}

const HOST_EDITS: usize = 3;

pub struct Contender {
    project: Project,
    rules: Rules,
    compiler: Compiler,
    samples: Vec<Sample>,
}

impl Contender {
    pub fn new(engine: Engine, rules: Rules, compiler: Compiler) -> Self {
        let project = Project::new(&format!("bench-{engine:?}-{rules:?}-{compiler:?}"), engine);
        let samples = samples::write(&project, compiler == Compiler::Hip);
        Self { project, rules, compiler, samples }
    }

    fn is_cmake(&self) -> bool {
        self.rules == Rules::OneCall && self.project.engine == Engine::Gpubuild
    }

    fn archs(&self, count: usize) -> &'static [&'static str] {
        match self.compiler {
            Compiler::Hip => &["gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx908"][..count],
            _ => &["sm_80", "sm_86", "sm_89", "sm_90", "sm_75"][..count],
        }
    }

    /// The baseline's command, with `{cuda}` and the like for the SDKs' folders.
    fn one_call(&self, arch_count: usize) -> Vec<String> {
        let driver = if self.compiler == Compiler::Hip {
            "{clang}/bin/clang++ --no-default-config --target=x86_64-conda-linux-gnu --sysroot={gcc}/sysroot --gcc-toolchain={gcc} --rocm-path={rocm} -xhip -fPIC"
        } else {
            "{cuda}/bin/nvcc -ccbin={gcc}/bin/g++ -Xcompiler=--sysroot={gcc}/sysroot,-B{gcc}/bin,-fPIC,-static-libgcc --expt-extended-lambda --expt-relaxed-constexpr"
        };
        let arch = |arch: &&str| match arch.strip_prefix("sm_") {
            Some(number) => format!("-gencode=arch=compute_{number},code={arch}"),
            None => format!("--offload-arch={arch}"),
        };
        let words = driver.split(' ').chain(["-O2", "-DNDEBUG", "-w"]).map(str::to_owned);
        words.chain(self.archs(arch_count).iter().map(arch)).collect()
    }

    fn configure_cmake(&self, arch_count: usize) {
        let mut command = self.one_call(arch_count).join(" ");
        for (name, recipe, version) in [
            ("cuda", "cuda", "12.9"),
            ("gcc", "gcc", "13.4"),
            ("clang", "hip_clang", "21"),
            ("rocm", "rocm", "6.4"),
        ] {
            command = command.replace(
                &format!("{{{name}}}"),
                &tools::component(recipe, version).to_string_lossy(),
            );
        }
        let (program, flags) = command.split_once(' ').unwrap();
        // CMake's own HIP language needs ROCm's CMake package; as C++ it runs the same command.
        let language = if self.compiler == Compiler::Hip { "CXX" } else { "CUDA" };
        let library = |sample: &Sample| {
            format!(
                "add_library({0} STATIC {1})\nset_source_files_properties({1} PROPERTIES LANGUAGE {language})\n",
                sample.name, sample.source
            )
        };
        let libraries: String = self.samples.iter().map(library).collect();
        let start = format!(
            "cmake_minimum_required(VERSION 3.25)\nset(CMAKE_{language}_COMPILER {program})\nset(CMAKE_{language}_FLAGS \"{flags}\")\n\
             set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)\nset(CMAKE_CUDA_ARCHITECTURES OFF)\nproject(samples {language})\ninclude_directories(Common)\n"
        );
        self.project.write("CMakeLists.txt", start + &libraries);
        let ninja = format!(
            "-DCMAKE_MAKE_PROGRAM={}",
            tools::component("ninja", "1.13").join("bin/ninja").display()
        );
        let mut cmake = Command::new(tools::conda_program("cmake", "cmake"));
        run(self.in_project(cmake.args(["-GNinja", "-Bbuild", &ninja]))).ok();
    }

    fn in_project<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let tools = [
            tools::component("cuda", "12.9").join("bin"),
            device_code::bundler_path().to_owned(),
            "/usr/bin".into(),
        ];
        command.current_dir(&self.project.root).env("PATH", std::env::join_paths(tools).unwrap())
    }

    fn configure(&self, arch_count: usize, more: &str) {
        if self.is_cmake() {
            return self.configure_cmake(arch_count);
        }
        let archs = self.archs(arch_count);
        let rule = |sample: &Sample| {
            let common = format!(
                "name = '{}', hdrs = {:?}, deps = [':common']",
                sample.name, sample.headers
            );
            let ours = format!("{common}, srcs = ['{}'], archs = {archs:?}{more}", sample.source);
            match (self.rules, self.compiler) {
                (Rules::Ours, Compiler::Nvcc) => format!("cuda_library({ours})"),
                (Rules::Ours, Compiler::Clang) => {
                    format!("cuda_library({ours}, compiler = 'clang')")
                }
                (Rules::Ours, Compiler::Hip) => format!("hip_library({ours})"),
                (Rules::OneCall, compiler) => format!(
                    "one_call({common}, src = '{}', command = {:?} + ['-ICommon'], sdks = '@rules_gpu//rules/private:{}', path = {:?})",
                    sample.source,
                    self.one_call(arch_count),
                    if compiler == Compiler::Hip { "hip" } else { "nvcc" },
                    device_code::bundler_path().to_string_lossy(),
                ),
            }
        };
        let load =
            if self.rules == Rules::OneCall { "load(':one_call.bzl', 'one_call')" } else { "" };
        let rules: Vec<String> = self.samples.iter().map(rule).collect();
        let common =
            "cc_library(name = 'common', hdrs = glob(['Common/*.h']), includes = ['Common'])";
        self.project.package(
            "",
            &format!("{load}\n{common}\n{}", rules.join("\n")),
            &[("one_call.bzl", include_str!("one_call.bzl"))],
        );
    }

    /// Builds, and returns the seconds that it took and what was printed.
    fn build(&self, more: &[&str]) -> (f64, String) {
        let mut command = if self.is_cmake() {
            let mut ninja = Command::new(tools::component("ninja", "1.13").join("bin/ninja"));
            self.in_project(ninja.args([
                "-Cbuild",
                &format!("-j{}", std::thread::available_parallelism().unwrap()),
            ]));
            ninja
        } else {
            self.project.command(&[&["build", "-c", "opt", "//:all"], more].concat())
        };
        let start = Instant::now();
        let output = run(&mut command).ok();
        (start.elapsed().as_secs_f64(), output)
    }

    /// The critical path and the time per source, from Ninja's log.
    fn read_ninja_log(&self, measurement: &mut Measurement) -> f64 {
        let folder = if self.is_cmake() { "build" } else { "gpubuild-out" };
        let log = fs::read_to_string(self.project.root.join(folder).join(".ninja_log")).unwrap();
        let entries = log.lines().skip(1).map(|line| line.split('\t').collect::<Vec<_>>());
        let seconds: HashMap<&str, f64> = entries
            .map(|fields| {
                (
                    fields[3],
                    (fields[1].parse::<f64>().unwrap() - fields[0].parse::<f64>().unwrap())
                        / 1000.0,
                )
            })
            .collect();
        if self.is_cmake() {
            for sample in &self.samples {
                measurement.by_source.insert(
                    sample.source.clone(),
                    seconds[format!("CMakeFiles/{}.dir/{}.o", sample.name, sample.source).as_str()],
                );
            }
            return measurement.by_source.values().copied().fold(0.0, f64::max);
        }
        let plan: serde_json::Value = serde_json::from_str(
            &run(self.project.gpubuild().args(["plan", "--json", "-c", "opt"])).stdout(),
        )
        .unwrap();
        let mut ends: HashMap<&str, f64> = HashMap::new();
        for action in plan.as_array().unwrap() {
            let paths = |key: &str| {
                action[key].as_array().unwrap().iter().map(|path| path.as_str().unwrap())
            };
            let own = seconds[paths("outputs").next().unwrap()];
            let end = own + paths("inputs").map(|input| ends[input]).fold(0.0, f64::max);
            ends.extend(paths("outputs").map(|output| (output, end)));
            *measurement
                .by_source
                .entry(action["source"].as_str().unwrap().to_owned())
                .or_default() += own;
        }
        ends.into_values().fold(0.0, f64::max)
    }

    pub fn measure(&self) -> Measurement {
        eprintln!("Timing {}", self.project.root.file_name().unwrap().display());
        let mut measurement = Measurement::default();
        self.configure(4, "");
        // Starting Bazel and fetching SDKs are timed for nobody.
        if self.project.engine == Engine::Bazel {
            self.build(&["--nobuild"]);
        } else if !self.is_cmake() {
            run(self.project.gpubuild().arg("fetch")).ok();
        }
        let (cold, output) = self.build(&[]);
        let critical_path = match output.split_once("Critical Path: ") {
            Some((_, rest)) => rest.split('s').next().unwrap().parse().unwrap(),
            None => self.read_ninja_log(&mut measurement),
        };
        samples::edit_header(&self.project, 1);
        let header = self.build(&[]).0;
        let edit = |index: usize| {
            samples::edit_host_code(
                &self.project,
                &self.samples[index * self.samples.len() / HOST_EDITS],
                index,
            );
            self.build(&[]).0
        };
        let host =
            (0..HOST_EDITS).map(edit).sum::<f64>() / f64::from(u8::try_from(HOST_EDITS).unwrap());
        self.configure(5, "");
        let fifth_arch = self.build(&[]).0;
        measurement.cases = vec![
            ("Cold", cold),
            ("Critical path", critical_path),
            ("Header edit", header),
            ("Host-only edit", host),
            ("Fifth arch", fifth_arch),
        ];
        if self.rules == Rules::Ours && self.compiler != Compiler::Hip {
            let stages =
                || self.project.actions_run(&["-c", "opt", "//:all"]).into_iter().collect();
            samples::edit_host_code(&self.project, &self.samples[0], HOST_EDITS);
            measurement.stages.push(("Host-only edit", stages()));
            self.configure(5, ", ptxasopts = ['-O1']");
            measurement.stages.push(("New `ptxasopts`", stages()));
        }
        measurement
    }
}
