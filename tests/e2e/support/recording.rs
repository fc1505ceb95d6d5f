//! Runs a program that is linked with the recording stand-in for the GPU runtimes.

use std::{collections::BTreeSet, fs, process::Command};

use super::{Project, device_code, run};

pub struct Recording {
    pub binaries: usize,
    pub kernels: Vec<String>,
    pub variables: Vec<String>,
    pub launches: Vec<String>,
    pub output: String,
}

impl Recording {
    /// The last word of each line `<kind> - <word>`.
    pub fn printed(&self, kind: &str) -> Vec<&str> {
        let start = format!("{kind} - ");
        self.output.lines().filter_map(|line| line.strip_prefix(&start)).collect()
    }
}

/// Adds `//recording:runtime` to the workspace.
pub fn add_runtime(project: &Project) {
    let rule =
        r#"cc_library(name = "runtime", srcs = ["runtime.cc"], copts = ["-w"], alwayslink = True)"#;
    project.package(
        "recording",
        rule,
        &[("runtime.cc", include_str!("../../fixtures/recording_runtime.cc"))],
    );
}

/// Runs `program`, and checks that each name it registers is in all `arch_count` images of its binary.
#[track_caller]
pub fn record(project: &Project, program: &str, arch_count: usize) -> Recording {
    let folder = tempfile::tempdir().unwrap();
    let output = run(Command::new(project.bin(program)).current_dir(&folder)).stdout();
    let lines: Vec<Vec<&str>> = output.lines().map(|line| line.split(' ').collect()).collect();
    let binaries: BTreeSet<&str> =
        lines.iter().map(|line| line[1]).filter(|binary| *binary != "-").collect();
    for binary in &binaries {
        let path = folder.path().join(format!("{binary}.fatbin"));
        fs::rename(folder.path().join(binary), &path).unwrap();
        let bytes = fs::read(&path).unwrap();
        let images = if bytes.starts_with(b"__CLANG") {
            device_code::code_objects(&bytes)
        } else {
            device_code::cubins(&path)
        };
        assert_eq!(images.len(), arch_count, "{program}");
        for (arch, image) in images {
            let symbols = device_code::defined_symbols(&image);
            for line in lines.iter().filter(|line| line[1] == *binary) {
                assert!(
                    symbols.contains(line[2]),
                    "{program} registers {}, and {arch} has only {symbols:#?}",
                    line[2]
                );
            }
        }
    }
    let names = |kind: &str| {
        lines.iter().filter(|line| line[0] == kind).map(|line| line[2].to_owned()).collect()
    };
    Recording {
        binaries: binaries.len(),
        kernels: names("kernel"),
        variables: names("variable"),
        launches: names("launch"),
        output: output.clone(),
    }
}
