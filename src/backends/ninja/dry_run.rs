//! Asks Ninja whether the last build's manifest has work left, while the next one is being planned.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

use super::{MANIFEST, OutputTree};
use crate::{
    sdk::{recipe::ComponentId, request::NINJA_VERSION},
    workspace::analysis::SDK_FOLDER,
};

/// The default has not asked, and so never says that there is no work.
#[derive(Default)]
pub struct DryRun(Option<Child>);

impl DryRun {
    pub fn start(tree: &OutputTree) -> Self {
        let ninja = ComponentId::new("ninja", NINJA_VERSION);
        // A workspace that has never been built has no Ninja to start.
        let child = Command::new(tree.root.join(format!("{SDK_FOLDER}/{ninja}/bin/ninja")))
            .args(["-n", "-f", MANIFEST])
            .current_dir(&tree.root)
            .env_clear()
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn();
        Self(child.ok())
    }

    /// The answer holds for the new manifest if that is the same text: sources are no inputs of
    /// Ninja's, and their states are in the manifest.
    pub fn finds_no_work(&mut self) -> bool {
        let output = self.0.as_mut().and_then(|child| child.stdout.take());
        let first_line = output.and_then(|output| BufReader::new(output).lines().next()?.ok());
        first_line.as_deref() == Some("ninja: no work to do.")
    }
}

impl Drop for DryRun {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            // It writes response files, so it must be gone before the real run starts.
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
