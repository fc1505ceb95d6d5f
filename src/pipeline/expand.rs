//! Walks a table for one target.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
};

use serde::Serialize;

use super::{ArchScope, Per, Stage, Table, arch::Code, arguments::Arguments, toolchain::Mount};
use crate::{sdk::recipe::ComponentId, text};

/// What a stage is told under one name.
#[derive(Debug, Clone, Default)]
pub struct Fact {
    /// Whole arguments for the runner.
    pub args: Vec<String>,
    /// The outputs of other actions that they name.
    pub inputs: Vec<String>,
}

/// A target, as far as its actions depend on it.
#[derive(Debug, Default)]
pub struct Target {
    pub label: String,
    /// The root of all outputs.
    pub output_root: String,
    /// The values of `{name}` and `{library}` in output paths.
    pub name: String,
    pub library: String,
    /// The folder of its intermediates.
    pub folder: String,
    /// Each source's path in its package, and the facts that are its own.
    pub sources: Vec<(String, BTreeMap<&'static str, Fact>)>,
    pub codes: Vec<Code>,
    pub conditions: BTreeSet<&'static str>,
    pub facts: BTreeMap<&'static str, Fact>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Action {
    pub mnemonic: &'static str,
    /// Empty if targets share the action.
    pub label: String,
    pub source: String,
    pub arch: String,
    pub args: Arguments,
    pub inputs: Vec<Rc<str>>,
    pub outputs: Vec<Rc<str>>,
    /// Outputs of other actions, which are better made after this one.
    #[serde(skip)]
    pub before: Vec<Rc<str>>,
    #[serde(skip)]
    pub components: Vec<Rc<ComponentId>>,
}

#[derive(Debug, Default)]
pub struct Expansion {
    pub actions: Vec<Action>,
    /// The paths of the outputs of each role.
    pub files: BTreeMap<&'static str, Vec<Rc<str>>>,
}

/// The virtual and the real arch of an action; either may be empty.
type ArchPair<'a> = (&'a str, &'a str);

impl Fact {
    pub fn new(name: &str, values: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let args = values.into_iter().map(|value| format!("{name}={}", value.as_ref()));
        Self { args: args.collect(), inputs: Vec::new() }
    }
}

fn arch_pairs<'a>(scope: ArchScope, table: &'a Table, codes: &'a [Code]) -> Vec<ArchPair<'a>> {
    if matches!(scope, ArchScope::None | ArchScope::Last) {
        return vec![("", "")];
    }
    let mut pairs = Vec::new();
    for code in codes {
        let arch = &table.archs.known[&code.name];
        let pair = match scope {
            ArchScope::Real if arch.is_assembled => {
                (code.virtual_arch.as_str(), code.name.as_str())
            }
            ArchScope::Link if !arch.link.is_empty() => ("", arch.link.as_str()),
            ArchScope::Virtual => (code.virtual_arch.as_str(), ""),
            _ => continue,
        };
        if !pairs.contains(&pair) {
            pairs.push(pair);
        }
    }
    pairs
}

fn agree(a: ArchPair, b: ArchPair) -> bool {
    let agree = |a: &str, b: &str| a.is_empty() || b.is_empty() || a == b;
    agree(a.0, b.0) && agree(a.1, b.1)
}

/// The files made so far, by role and by the index of their source.
type Made<'a> = HashMap<(&'static str, Option<usize>), Vec<(ArchPair<'a>, Rc<str>)>>;

struct Walk<'a> {
    table: &'a Table,
    target: &'a Target,
    /// Each SDK's folder and component, by its name.
    sdks: BTreeMap<&'static str, (String, Rc<ComponentId>)>,
    arch_facts: BTreeMap<&'static str, Fact>,
    made: Made<'a>,
}

impl<'a> Walk<'a> {
    fn action(&mut self, stage: &Stage, source: Option<usize>, archs: ArchPair<'a>) -> Action {
        let (table, target) = (self.table, self.target);
        let source_entry = source.map(|index| &target.sources[index]);
        let mut args = Arguments::new(stage.name);
        let mut inputs = Vec::new();
        for name in &stage.facts {
            let own = source_entry.and_then(|(_, facts)| facts.get(name));
            if let Some(fact) = own.or(self.arch_facts.get(name)).or(target.facts.get(name)) {
                fact.args.iter().for_each(|arg| args.push(&[arg]));
                inputs.extend(fact.inputs.iter().map(|input| Rc::from(input.as_str())));
            }
        }
        for name in &stage.sdks {
            args.push(&["sdk=", name, ",", &self.sdks[name].0]);
            args.push(&["pin=", &table.sdks[name].hash]);
        }

        let mut stem = match (stage.per, source_entry) {
            (Per::Flags, _) => {
                format!(
                    "{}/_gpu_flags/{}/shared",
                    target.output_root,
                    text::short_hash(args.as_str())
                )
            }
            (_, Some((path, _))) => format!("{}/{path}", target.folder),
            (_, None) => format!("{}/_target", target.folder),
        };
        for (key, arch) in [("virtual_arch=", archs.0), ("real_arch=", archs.1)] {
            if !arch.is_empty() {
                args.push(&[key, arch]);
                stem.extend([".", &arch.replace(':', "_")]);
            }
        }

        let owners: Vec<Option<usize>> = match source {
            Some(_) => vec![None, source],
            None => [None].into_iter().chain((0..target.sources.len()).map(Some)).collect(),
        };
        let wanted = match stage.arch {
            ArchScope::Last => {
                arch_pairs(ArchScope::Virtual, table, &target.codes).pop().unwrap_or(archs)
            }
            _ => archs,
        };
        for &role in &stage.inputs {
            let files = owners.iter().filter_map(|owner| self.made.get(&(role, *owner))).flatten();
            for ((virtual_arch, real_arch), path) in
                files.filter(|(made_for, _)| agree(*made_for, wanted))
            {
                args.push(&["in=", role, ",", virtual_arch, ",", real_arch, ",", path]);
                inputs.push(path.clone());
            }
        }

        let later = stage.before.and_then(|role| self.made.get(&(role, source)));
        let before = later.into_iter().flatten().map(|(_, path)| path.clone()).collect();

        let mut outputs = Vec::new();
        for &(role, template) in &stage.outputs {
            let starts =
                [("{stem}", &stem), ("{library}", &target.library), ("{name}", &target.name)];
            let path = starts
                .iter()
                .find_map(|(key, start)| Some([start, template.strip_prefix(key)?].concat()));
            let path: Rc<str> = path.expect("every output starts with a placeholder").into();
            args.push(&["out=", role, ",", &path]);
            self.made.entry((role, source)).or_default().push((archs, path.clone()));
            outputs.push(path);
        }
        Action {
            mnemonic: stage.mnemonic,
            label: if stage.per == Per::Flags { String::new() } else { target.label.clone() },
            source: source_entry.map(|(path, _)| path.clone()).unwrap_or_default(),
            arch: if archs.1.is_empty() { archs.0 } else { archs.1 }.to_owned(),
            args,
            inputs,
            outputs,
            before,
            components: stage.sdks.iter().map(|name| Rc::clone(&self.sdks[name].1)).collect(),
        }
    }
}

/// The actions of `target`. Each SDK is expected in a folder of its name in `sdk_folder`.
pub fn expand(table: &Table, target: &Target, sdk_folder: &str) -> Expansion {
    let virtual_archs =
        arch_pairs(ArchScope::Virtual, table, &target.codes).into_iter().map(|(arch, _)| arch);
    let codes = target.codes.iter().map(|code| format!("{},{}", code.virtual_arch, code.name));
    let link_archs = arch_pairs(ArchScope::Link, table, &target.codes);
    let arch_facts = BTreeMap::from([
        ("virtual_archs", Fact::new("virtual_archs", virtual_archs)),
        ("codes", Fact::new("codes", codes)),
        ("link_archs", Fact::new("link_archs", link_archs.into_iter().map(|(_, arch)| arch))),
    ]);
    let sdks = table.sdks.iter().map(|(name, Mount { component, .. })| {
        (*name, (format!("{sdk_folder}/{component}"), Rc::new(component.clone())))
    });
    let mut walk = Walk { table, target, sdks: sdks.collect(), arch_facts, made: Made::new() };
    let mut expansion = Expansion::default();
    let holds = |condition: &&str| target.conditions.contains(condition);
    let applies = |stage: &&Stage| stage.when.iter().all(holds) && !stage.unless.iter().any(holds);
    for stage in table.stages.iter().filter(applies) {
        let sources: Vec<Option<usize>> = match stage.per {
            Per::Source => (0..target.sources.len()).map(Some).collect(),
            Per::Flags | Per::Target => vec![None],
        };
        for source in sources {
            for archs in arch_pairs(stage.arch, table, &target.codes) {
                let action = walk.action(stage, source, archs);
                for ((role, _), path) in stage.outputs.iter().zip(&action.outputs) {
                    expansion.files.entry(role).or_default().push(path.clone());
                }
                expansion.actions.push(action);
            }
        }
    }
    expansion
}
