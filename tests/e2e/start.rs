//! What a new user meets first.

use std::{fs, process::Command};

use crate::support::{Engine, GPUBUILD, Project, assert_has, run};

#[test]
fn init_starts_a_workspace_that_builds_and_overwrites_nothing() {
    for args in [&["init"][..], &["init", "--hip"]] {
        let project = Project::new("init", Engine::Gpubuild);
        run(project.gpubuild().args(args)).fails_with(&["MODULE.bazel exists already"]);
        fs::remove_file(project.root.join("MODULE.bazel")).unwrap();
        run(project.gpubuild().args(args)).ok();
        let output = run(project.gpubuild().args(["run", "//:hello"])).stdout();
        assert!(
            output.starts_with("Hello from the GPU") || output.starts_with("No greeting"),
            "{output}"
        );
        assert_has(
            &run(project.gpubuild().args(["plan", "--dot"])).stdout(),
            &["digraph", "[label=\"CppLink //:hello\"]", " -> "],
        );
    }
}

#[test]
fn every_command_has_an_example_and_completes() {
    let gpubuild = |args: &[&str]| run(Command::new(GPUBUILD).args(args)).stdout();
    let (help, completions) = (gpubuild(&["--help"]), gpubuild(&["completions", "bash"]));
    let commands = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    let commands: Vec<&str> = commands.filter(|command| *command != "help").collect();
    assert!(commands.len() > 10);
    for command in commands {
        assert_has(&gpubuild(&[command, "--help"]), &["Example: ", &format!("gpubuild {command}")]);
        assert_has(&completions, &[command]);
    }
}
