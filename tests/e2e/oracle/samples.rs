//! NVIDIA's samples, each source under both CUDA compilers.

use std::{fs, path::Path};

use walkdir::WalkDir;

use super::{
    compare,
    plain::{self, Compiler, Plain, words},
};
use crate::support::{Engine, Project, tools};

/// Copies the samples' sources and headers, and returns the paths of the CUDA sources.
fn copy_samples(project: &Project) -> Vec<String> {
    let root = tools::cuda_samples();
    let mut sources = Vec::new();
    for entry in WalkDir::new(&root).sort_by_file_name().into_iter().map(Result::unwrap) {
        let suffix =
            entry.path().extension().and_then(|suffix| suffix.to_str()).unwrap_or_default();
        if entry.file_type().is_file() && ["cu", "cuh", "h", "hpp"].contains(&suffix) {
            let path = entry.path().strip_prefix(&root).unwrap();
            project.write(path, fs::read(entry.path()).unwrap());
            sources.extend((suffix == "cu").then(|| path.display().to_string()));
        }
    }
    sources
}

fn check(project: &Project, compiler: Compiler, source: &str) -> Result<bool, String> {
    let folder = Path::new(source).parent().unwrap().to_str().unwrap();
    let rules = format!(
        "{}, name = 'k', srcs = ['{source}'], archs = ['sm_80'], copts = ['-ICommon'], \
         textual_hdrs = glob(['Common/**', '{folder}/**']))",
        compiler.rule("library")
    );
    let ours = project.package("", &rules, &[]).build(&["-k", "-c", "opt"]);
    let stem = format!("_objs/k/{source}");
    let options = match compiler {
        Compiler::Nvcc => "-Xcompiler=-O2,-DNDEBUG".to_owned(),
        _ => format!("-O2 -DNDEBUG -Xarch_device -O3 -cuid={}", plain::id_of(project, &stem)),
    };
    let options = words(&format!("{options} -ICommon -c {source} -o plain.o"));
    let plain = Plain::new(project, compiler, &["Common", folder]);
    let theirs = plain.drive(&[compiler.arch_options(&["sm_80"]), options].concat());
    if !compare::outcomes(ours, vec![theirs])? {
        return Ok(false);
    }
    compare::objects(&project.bin(&format!("{stem}.o")), &plain.path("plain.o"), compiler)
        .map(|()| true)
}

fn samples_match(compiler: Compiler) {
    let project = Project::new(&format!("oracle-samples-{compiler:?}"), Engine::Gpubuild);
    let sources = copy_samples(&project);
    let (mut built, mut differences) = (0, Vec::new());
    for source in &sources {
        match check(&project, compiler, source) {
            Ok(is_built) => built += usize::from(is_built),
            Err(difference) => differences.push(format!("{source}: {difference}")),
        }
    }
    println!("{compiler:?} builds {built} of {} sources", sources.len());
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
    assert!(built * 2 > sources.len());
}

#[test]
#[ignore = "takes 15 minutes; docs/testing.md has the command"]
fn nvcc_matches_its_driver_on_nvidias_samples() {
    samples_match(Compiler::Nvcc);
}

#[test]
#[ignore = "takes 15 minutes; docs/testing.md has the command"]
fn clang_matches_its_driver_on_nvidias_samples() {
    samples_match(Compiler::Clang);
}
