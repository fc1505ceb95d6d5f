//! Writes actions as a Ninja file.

use std::collections::HashMap;

use crate::{
    pipeline::Action, sdk::cache::runner_hash, step::request::SEPARATOR, text,
    workspace::analysis::OUT,
};

pub const RUNNER: &str = "gpubuild-out/gpustep";

fn push_path(manifest: &mut String, path: &str) {
    manifest.push(' ');
    for c in path.chars() {
        if matches!(c, '$' | ' ' | ':') {
            manifest.push('$');
        }
        manifest.push(c);
    }
}

/// What the user sees while `action` runs.
pub fn describe(action: &Action) -> String {
    let parts = [action.mnemonic, &action.label, &action.source, &action.arch];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Arguments go through a response file, so that no text of the user's meets a shell.
pub fn render(actions: &[Action]) -> String {
    let mut manifest = format!(
        "builddir = {OUT}\n\
         rule step\n  command = exec {RUNNER} runner={} @$rspfile\n  rspfile = {OUT}/$id.arguments\n  \
         rspfile_content = $arguments\n  description = $title\n  restat = 1\n",
        runner_hash()
    );
    let made_first: HashMap<&String, &String> = actions
        .iter()
        .flat_map(|action| action.before.iter().map(|later| (later, &action.outputs[0])))
        .collect();
    for action in actions {
        manifest.push_str("build");
        action.outputs.iter().for_each(|path| push_path(&mut manifest, path));
        manifest.push_str(": step");
        action.inputs.iter().for_each(|path| push_path(&mut manifest, path));
        if let Some(path) = made_first.get(&action.outputs[0]) {
            manifest.push_str(" ||");
            push_path(&mut manifest, path);
        }
        let arguments = action.args.join(SEPARATOR.encode_utf8(&mut [0; 4]));
        for (name, value) in [
            ("id", text::short_hash(&action.outputs[0])),
            ("title", describe(action)),
            ("arguments", arguments),
        ] {
            manifest.extend(["\n  ", name, " = ", &value.replace('$', "$$")]);
        }
        manifest.push('\n');
    }
    manifest
}
