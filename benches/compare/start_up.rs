//! What a build costs before any compiler runs: analysis of large workspaces, and the first fetch.

use std::{fs, process::Command, time::Instant};

use crate::support::{Engine, Project, run, tools};

const SIZES: [usize; 2] = [500, 5000];
const PER_PACKAGE: usize = 20;

fn timed(command: &mut Command) -> (f64, String) {
    let start = Instant::now();
    let output = run(command).ok();
    (start.elapsed().as_secs_f64(), output)
}

/// Libraries that each depend on two earlier ones, so that the graph is deep.
fn generate(engine: Engine, targets: usize, archs: &str) -> Project {
    let project = Project::new(&format!("bench-scale-{engine:?}"), engine);
    let label = |index: usize| format!("//p{}:k{index}", index / PER_PACKAGE);
    for package in 0..targets / PER_PACKAGE {
        let mut rules = Vec::new();
        for index in package * PER_PACKAGE..(package + 1) * PER_PACKAGE {
            let deps: Vec<String> = [index / 2, index.saturating_sub(PER_PACKAGE)]
                .into_iter()
                .filter(|dep| *dep < index)
                .map(label)
                .collect::<std::collections::BTreeSet<_>>()
                .into_iter()
                .collect();
            rules.push(format!("cuda_library(name = 'k{index}', srcs = ['k{index}.cu'], hdrs = ['k{index}.h'], archs = ['{archs}'], compiler = 'clang', deps = {deps:?})"));
            project
                .write(
                    format!("p{package}/k{index}.cu"),
                    format!("__global__ void k{index}() {{}}\n"),
                )
                .write(format!("p{package}/k{index}.h"), "");
        }
        project.package(&format!("p{package}"), &rules.join("\n"), &[]);
    }
    project
}

pub fn scale() {
    println!(
        "\n### Analysis of generated workspaces, four archs\n\n| Targets | gpubuild | Bazel |\n|---|---|---|"
    );
    let archs = "sm_80;sm_86;sm_89;sm_90";
    for targets in SIZES {
        let project = generate(Engine::Gpubuild, targets, archs);
        let mut time = Command::new(tools::conda_program("time", "time"));
        let (ours, output) = timed(
            time.args(["-f", "%M", crate::support::GPUBUILD, "plan"]).current_dir(&project.root),
        );
        let memory = output.lines().last().unwrap().parse::<u32>().unwrap() / 1024;

        let project = generate(Engine::Bazel, targets, archs);
        project.build(&["--nobuild", "//p0:k0"]).ok();
        let bazel = timed(&mut project.command(&["build", "--nobuild", "//..."])).0;
        let heap = run(project.bazel().args(["info", "used-heap-size-after-gc"])).stdout();
        println!(
            "| {targets} | {ours:.2} s, {memory} MB | {bazel:.1} s, {} of heap |",
            heap.trim()
        );
    }
}

pub fn no_op() {
    println!(
        "\n### A build with nothing to do, one arch, best of 5\n\n| Targets | gpubuild | Bazel |\n|---|---|---|"
    );
    for targets in SIZES {
        let [ours, bazel] = [Engine::Gpubuild, Engine::Bazel].map(|engine| {
            let project = generate(engine, targets, "sm_80");
            project.build(&["//..."]).ok();
            (0..5)
                .map(|_| timed(&mut project.command(&["build", "//..."])).0)
                .fold(f64::MAX, f64::min)
        });
        println!("| {targets} | {ours:.2} s | {bazel:.2} s |");
    }
}

pub fn fetch() {
    let project = Project::new("bench-fetch", Engine::Gpubuild);
    project.package("", "cuda_library(name = 'k', srcs = ['k.cu'])", &[("k.cu", "")]);
    let mirror = project.root.join("mirror");
    run(project.gpubuild().args(["fetch", "--to"]).arg(&mirror)).ok();
    let ours = timed(
        project
            .gpubuild()
            .args(["fetch", "--offline"])
            .env("GPUBUILD_MIRROR", &mirror)
            .env("GPUBUILD_CACHE", project.root.join("cache")),
    )
    .0;

    let urls = fs::read_dir(&mirror)
        .unwrap()
        .map(|entry| format!("file://{}\n", entry.unwrap().path().display()));
    project.write("explicit.txt", format!("@EXPLICIT\n{}", urls.collect::<String>()));
    let mut micromamba = tools::micromamba();
    micromamba
        .args(["create", "-y", "-q", "--offline", "-f", "explicit.txt", "-p", "./environment"])
        .current_dir(&project.root);
    let theirs = timed(
        micromamba
            .env("MAMBA_ROOT_PREFIX", project.root.join("mamba"))
            .env("CONDA_PKGS_DIRS", project.root.join("packages")),
    )
    .0;
    println!(
        "\nFirst fetch of CUDA 12.9, GCC and Ninja from a folder: gpubuild {ours:.1} s, micromamba {theirs:.1} s."
    );
}
