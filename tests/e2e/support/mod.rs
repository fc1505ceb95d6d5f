//! Workspaces for tests, and the programs that tests drive and judge with.

pub mod archives;
pub mod bazel;
pub mod device_code;
pub mod project;
pub mod recording;
pub mod server;
pub mod tools;

use std::{path::Path, process::Command};

pub use project::{Engine, Project};

pub const GPUBUILD: &str = env!("CARGO_BIN_EXE_gpubuild");

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn scratch() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR"))
}

/// Declares a test for each engine. Both get that engine's shared workspace.
macro_rules! both_engines {
    ($($test:ident),+ $(,)?) => {
        mod gpubuild {
            $(#[test] fn $test() { super::$test(&crate::support::Project::shared(crate::support::Engine::Gpubuild)); })+
        }
        mod bazel {
            $(#[test] fn $test() { super::$test(&crate::support::Project::shared(crate::support::Engine::Bazel)); })+
        }
    };
}

/// A finished command.
pub struct Outcome {
    command: String,
    pub is_success: bool,
    stdout: String,
    stderr: String,
}

pub fn run(command: &mut Command) -> Outcome {
    let output =
        command.output().unwrap_or_else(|error| panic!("{command:?} does not start: {error}"));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Outcome {
        command: format!("{command:?}"),
        is_success: output.status.success(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

impl Outcome {
    /// Whether it succeeded, and both streams.
    pub fn finished(self) -> (bool, String) {
        (self.is_success, self.stdout + &self.stderr)
    }

    /// Asserts success, and returns both streams.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.is_success, "{} failed:\n{}{}", self.command, self.stdout, self.stderr);
        self.stdout + &self.stderr
    }

    /// Asserts success, and returns standard output.
    #[track_caller]
    pub fn stdout(self) -> String {
        let stdout = self.stdout.clone();
        self.ok();
        stdout
    }

    /// Asserts a failure whose message has all of `parts`, and returns both streams.
    #[track_caller]
    pub fn fails_with(self, parts: &[&str]) -> String {
        let text = self.stdout + &self.stderr;
        assert!(
            !self.is_success && !text.contains("panicked"),
            "{} should fail cleanly:\n{text}",
            self.command
        );
        assert_has(&text, parts);
        text
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is missing from:\n{text}");
    }
}

pub fn holds(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}
