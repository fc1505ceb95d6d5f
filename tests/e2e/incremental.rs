//! A rebuild runs little, and its result is never stale.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::process::CommandExt,
    process::Stdio,
    thread,
    time::{Duration, SystemTime},
};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::support::{Engine, Project};

both_engines!(
    only_what_an_edit_affects_runs,
    nvcc_reruns_only_the_tools_that_an_option_reaches,
    headers_of_one_side_or_arch_are_tracked
);

const COMPILERS: [&str; 2] = ["nvcc", "clang"];

fn count(actions: &[String], mnemonic: &str) -> usize {
    actions.iter().filter(|action| *action == mnemonic).count()
}

fn only_what_an_edit_affects_runs(project: &Project) {
    // Bazel does not run again what an earlier run of the tests has cached.
    let run = std::process::id();
    let source = |host: u32| {
        format!(
            "#include \"used.h\"\n__global__ void k{run}(int* p) {{ *p = kValue; }}\nint host() {{ return {host}; }}"
        )
    };
    for compiler in COMPILERS {
        let name = format!("cutoff_{compiler}");
        let rules = |more: &str| {
            format!(
                r#"cuda_library(name = "k", srcs = ["k.cu"], hdrs = ["used.h", "unused.h"], compiler = "{compiler}", {more})"#
            )
        };
        let rebuild = |file: &str, text: &str| {
            project.write(format!("{name}/{file}"), text).actions_run(&[&format!("//{name}:k")])
        };
        let reconfigure =
            |more| project.package(&name, &rules(more), &[]).actions_run(&[&format!("//{name}:k")]);
        project.package(
            &name,
            "",
            &[("k.cu", &source(1)), ("used.h", "const int kValue = 1;"), ("unused.h", "")],
        );
        reconfigure(r#"archs = ["sm_80"]"#);

        assert_eq!(rebuild("unused.h", "int edited;"), ["GpuScan"]);
        assert_eq!(count(&rebuild("used.h", "const int kValue = 2;"), "CudaPtxas"), 1);
        let host_edit = rebuild("k.cu", &source(2));
        assert_eq!(
            ["CudaPtxas", "CudaFatbinary", "CudaHostCompile"].map(|stage| count(&host_edit, stage)),
            [0, 0, 1]
        );
        let new_arch = reconfigure(r#"archs = ["sm_80", "sm_90"]"#);
        assert_eq!(
            count(&new_arch, "CudaCicc") + count(&new_arch, "CudaDeviceCompile"),
            1,
            "{new_arch:?}"
        );
        for stage in ["CudaFrontEnd", "CudaHostCompile"] {
            assert_eq!(count(&new_arch, stage), 0, "{new_arch:?}");
        }
        let new_option = reconfigure(r#"archs = ["sm_80", "sm_90"], ptxasopts = ["-O0"]"#);
        assert_eq!(new_option, ["CudaPtxas", "CudaPtxas", "CudaFatbinary", "GpuEmbed"]);
        let object = project.read(&format!("{name}/_objs/k/k.cu.o"));
        assert!(project.read(&format!("{name}/libk.a")).ends_with(&object));
    }
}

fn nvcc_reruns_only_the_tools_that_an_option_reaches(project: &Project) {
    let source = format!("__global__ void k{}(float* p) {{ *p /= p[1]; }}", std::process::id());
    let tools_run = |more: &str| {
        let rules = format!("cuda_library(name = 'k', srcs = ['k.cu'], archs = ['sm_80'], {more})");
        let actions =
            project.package("reach", &rules, &[("k.cu", &source)]).actions_run(&["//reach:k"]);
        ["CudaCicc", "CudaPtxas", "CudaFrontEnd", "CudaHostCompile"]
            .into_iter()
            .filter(|stage| count(&actions, stage) > 0)
            .collect::<Vec<_>>()
    };
    tools_run("");
    assert_eq!(tools_run("copts = ['-DUNUSED']"), [""; 0]);
    assert_eq!(tools_run("copts = ['--prec-div=false']"), ["CudaCicc", "CudaPtxas"]);
    assert_eq!(tools_run("copts = ['--prec-div=false', '-Xptxas', '-O1']"), ["CudaPtxas"]);
    let for_host = "copts = ['--prec-div=false', '-Xptxas', '-O1'], host_copts = ['-Wall']";
    assert_eq!(tools_run(for_host), ["CudaHostCompile"]);
}

fn headers_of_one_side_or_arch_are_tracked(project: &Project) {
    let rules = r#"[cuda_binary(name = c, srcs = ["k.cu"], hdrs = glob(["**/*.h"]), includes = ["first"], archs = ["sm_80", "sm_90"], compiler = c) for c in ["nvcc", "clang"]]"#;
    let source = "#include <cstdio>\n#ifndef __CUDA_ARCH__\n#include \"host.h\"\n#elif __CUDA_ARCH__ == 900\n#include \"hopper.h\"\n#else\n#define VALUE 0\n#endif\n\
        __global__ void k(int* p) { *p = VALUE; }\nint main() { std::printf(\"%d\", VALUE); }";
    let pasted = "#define QUOTE(x) #x\n#define NAME(a, b) QUOTE(a##b.h)\n#include NAME(pas, ted)";
    project.package(
        "sides",
        rules,
        &[
            ("k.cu", source),
            ("host.h", "#define VALUE 1"),
            ("hopper.h", "#define VALUE 71"),
            ("pasted.h", "#define VALUE 3"),
        ],
    );
    let check = |host: &str, hopper: &str| {
        project.build(&["//sides:all"]).ok();
        for compiler in COMPILERS {
            assert_eq!(project.execute(&format!("sides/{compiler}")), host);
            assert!(
                project
                    .read_text(&format!("sides/_objs/{compiler}.lib/k.cu.compute_90.ptx"))
                    .contains(&format!(" {hopper};"))
            );
        }
    };
    check("1", "71");
    project.write("sides/host.h", "#define VALUE 2").write("sides/hopper.h", "#define VALUE 72");
    check("2", "72");

    // A header that only an SDK header names, and that now stands in for the SDK's own.
    project.write("sides/first/stdio.h", "#include_next <stdio.h>\n#define SHADOWED 40");
    project.write("sides/host.h", "#define VALUE SHADOWED");
    check("40", "72");
    project.write("sides/host.h", pasted);
    check("3", "72");
}

/// The state of a small workspace that random edits change.
struct Edited {
    random: fastrand::Rng,
    files: BTreeMap<String, String>,
    attributes: &'static str,
    options: [&'static str; 2],
}

const RULES: &str = r#"FILES = {"srcs": glob(["*.cu"]), "hdrs": glob(["*.h"], allow_empty = True)}
    cuda_binary(name = "cuda", ATTRIBUTES, **FILES)
    hip_binary(name = "hip", archs = ["gfx942"], **FILES)"#;
const EDITS: usize = 9;

impl Edited {
    fn source(&mut self, rest: &str) -> String {
        let value = self.random.u32(..);
        format!(
            "#if __has_include(\"a.h\")\n#include \"a.h\"\n#else\n#define A 0\n#endif\n__attribute__((device, used)) static unsigned value = {value}u + A;\n{rest}"
        )
    }

    fn edit(&mut self, kind: usize) {
        match kind {
            0 | 8 => {
                let text = self.source("int main() {}");
                self.files.insert("main.cu".to_owned(), text);
            }
            1 | 7 => drop(
                self.files.insert("a.h".to_owned(), format!("#define A {}", self.random.u8(..))),
            ),
            2 => drop(self.files.remove("a.h")),
            3 => {
                let text = self.files.remove("one.cu").unwrap_or_else(|| self.source(""));
                let name = if self.files.remove("two.cu").is_some() { "one.cu" } else { "two.cu" };
                self.files.insert(name.to_owned(), text);
            }
            4 => {
                let choices = [
                    r#"archs = ["sm_90"], rdc = True"#,
                    r#"archs = ["sm_80,sm_86"], ptxasopts = ["-O1"]"#,
                    r#"archs = ["sm_80"], compiler = "clang""#,
                ];
                self.attributes = self
                    .random
                    .choice(
                        choices
                            .into_iter()
                            .filter(|choice| *choice != self.attributes)
                            .collect::<Vec<_>>(),
                    )
                    .unwrap();
            }
            5 => {
                self.options[0] = if self.options[0].ends_with("12.9") {
                    "--cuda-version=13.2"
                } else {
                    "--cuda-version=12.9"
                }
            }
            _ => {
                self.options[1] =
                    if self.options[1].ends_with('0') { "--copt=-O1" } else { "--copt=-O0" }
            }
        }
    }

    /// Writes what changed, with an old date, as unpacking an archive or `mv` would.
    fn save(&self, project: &Project) {
        project.package("k", &RULES.replace("ATTRIBUTES", self.attributes), &[]);
        for name in ["main.cu", "one.cu", "two.cu", "a.h"] {
            let path = project.root.join("k").join(name);
            match (self.files.get(name), fs::read_to_string(&path).ok()) {
                (Some(text), present) if present.as_ref() != Some(text) => {
                    fs::write(&path, text).unwrap();
                    File::open(path)
                        .unwrap()
                        .set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1))
                        .unwrap();
                }
                (None, Some(_)) => fs::remove_file(path).unwrap(),
                _ => {}
            }
        }
    }
}

/// Starts a build with other options and kills it, leaving its actions to finish by themselves.
fn build_and_kill(project: &Project, options: &[&str], after: Duration) {
    let mut command = project
        .command(&[&["build", "--copt=-fno-ident", "--features=gpu_compress"], options].concat());
    let mut child = command.process_group(0).stderr(Stdio::null()).spawn().unwrap();
    thread::sleep(after);
    kill_process_group(Pid::from_child(&child), Signal::KILL).unwrap();
    child.wait().unwrap();
}

#[test]
fn random_edits_give_what_a_clean_build_gives() {
    let seed = std::env::var("EDIT_SEED").map_or(1, |seed| seed.parse().unwrap());
    let files = BTreeMap::from([("main.cu".to_owned(), "int main() {}".to_owned())]);
    let mut state = Edited {
        random: fastrand::Rng::with_seed(seed),
        files,
        attributes: r#"archs = ["sm_80"]"#,
        options: ["--cuda-version=12.9", "--copt=-O0"],
    };
    let mut kinds: Vec<usize> = (0..EDITS).chain([3, 4]).collect();
    state.random.shuffle(&mut kinds);
    let project = Project::new("edited", Engine::Gpubuild);
    for (round, kind) in [0, 1].into_iter().chain(kinds).enumerate() {
        state.edit(kind);
        state.save(&project);
        if round % 3 == 2 {
            build_and_kill(
                &project,
                &state.options,
                Duration::from_millis(state.random.u64(200..1800)),
            );
        }
        project.build(&state.options).ok();
        let clean = Project::new("edited-clean", Engine::Gpubuild);
        state.save(&clean);
        clean.build(&state.options).ok();
        for program in ["k/cuda", "k/hip"] {
            assert!(
                project.read(program) == clean.read(program),
                "{program} is stale after edit {kind} in round {round}"
            );
        }
    }
}

#[test]
fn a_killed_build_keeps_only_what_it_finished() {
    let project = Project::new("killed", Engine::Gpubuild);
    let rules = r#"cc_binary(name = "main", srcs = ["a.c", "b.c"])"#;
    project.package("", rules, &[("a.c", "int main() {}"), ("b.c", "int b;")]).build(&[]).ok();
    let object = project.read("_objs/main/b.c.o");

    // What a kill leaves: the mark of a running build, and an output that Ninja has not recorded.
    let mark = project.write("gpubuild-out/running", "").root.join("gpubuild-out/running");
    File::open(mark).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    fs::write(project.bin("_objs/main/b.c.o"), "of other options").unwrap();
    assert_eq!(project.actions_run(&[]), ["CppCompile", "CppLink"]);
    assert!(project.read("_objs/main/b.c.o") == object);
}

#[test]
fn builds_at_once_share_a_workspace_and_an_empty_cache() {
    let [first, second] =
        ["at-once-1", "at-once-2"].map(|name| Project::new(name, Engine::Gpubuild));
    for project in [&first, &second] {
        project.package(
            "",
            r#"cc_binary(name = "main", srcs = ["main.c"])"#,
            &[("main.c", "#include <stdio.h>\nint main() { printf(\"%d\", VALUE); }")],
        );
    }
    let (mirror, cache) = (first.root.join("mirror"), first.root.join("cache"));
    crate::support::run(first.gpubuild().args(["fetch", "--to"]).arg(&mirror)).ok();
    thread::scope(|scope| {
        for (root, value) in [(&first.root, 1), (&first.root, 2), (&second.root, 3)] {
            let mut command = std::process::Command::new(crate::support::GPUBUILD);
            command
                .args(["run", "--offline", &format!("--copt=-DVALUE={value}"), "//:main"])
                .current_dir(root);
            command.env("GPUBUILD_CACHE", &cache).env("GPUBUILD_MIRROR", &mirror);
            scope.spawn(move || {
                assert_eq!(crate::support::run(&mut command).stdout(), value.to_string());
            });
        }
    });
    fs::remove_dir_all(&first.root).unwrap();
}

#[test]
fn an_unchanged_plan_still_makes_what_is_missing() {
    let project = Project::new("unchanged", Engine::Gpubuild);
    let rules = r#"cc_binary(name = "main", srcs = ["a.c"])"#;
    project.package("", rules, &[("a.c", "int main() {}")]).build(&[]).ok();
    assert_eq!(project.actions_run(&[]), [""; 0]);
    fs::remove_file(project.bin("main")).unwrap();
    assert_eq!(project.actions_run(&[]), ["CppLink"]);

    project.write("a.c", "#error broken");
    for _ in 0..2 {
        project.build(&[]).fails_with(&["#error broken"]);
    }
}
