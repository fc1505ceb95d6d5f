//! Writes actions as a Ninja file.

use std::collections::HashMap;

use crate::{pipeline::Action, sdk::cache::runner_hash, text, workspace::analysis::OUT};

pub const RUNNER: &str = "gpubuild-out/gpustep";

fn push_escaped(manifest: &mut String, text: &str, special: &[char]) {
    if !special.iter().any(|c| text.contains(*c)) {
        return manifest.push_str(text);
    }
    for c in text.chars() {
        manifest.extend(special.contains(&c).then_some('$'));
        manifest.push(c);
    }
}

fn push_path(manifest: &mut String, path: &str) {
    manifest.push(' ');
    push_escaped(manifest, path, &['$', ' ', ':']);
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
    let made_first: HashMap<_, _> = actions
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
        for (name, value) in [
            ("id", text::short_hash(&*action.outputs[0]).as_str()),
            ("title", &describe(action)),
            ("arguments", action.args.as_str()),
        ] {
            manifest.extend(["\n  ", name, " = "]);
            push_escaped(&mut manifest, value, &['$']);
        }
        manifest.push('\n');
    }
    manifest
}
