//! The actions and SDKs that the requested targets need, and no others.

use std::{
    collections::{BTreeSet, HashSet},
    rc::Rc,
};

use anyhow::{Result, bail};

use crate::{
    sdk::{lock::Component, recipe::ComponentId, request::NINJA_VERSION},
    workspace::{
        Workspace,
        analysis::{
            Analyzer, Config, Graph,
            info::{Info, Origin},
        },
        label::Label,
    },
};

pub struct Plan {
    pub targets: Vec<(Label, Rc<Info>)>,
    /// Its actions are in an order in which they can run.
    pub graph: Graph,
    pub components: Vec<Component>,
    /// What Bazel would fetch besides.
    pub optional_components: Vec<Component>,
    pub ninja: ComponentId,
    pub output_root: String,
}

impl Plan {
    pub fn new(workspace: &Workspace, config: &Config, patterns: &[String]) -> Result<Self> {
        let analyzer = Analyzer::new(workspace, config)?;
        let mut targets = Vec::new();
        for (label, is_named) in workspace.targets(patterns)? {
            let info = analyzer.analyze(&label)?;
            match &info.incompatible {
                Some(reason) if is_named => bail!("cannot build {label} here: {reason}"),
                Some(_) => {}
                None => targets.push((label, info)),
            }
        }

        let ninja = ComponentId::new("ninja", NINJA_VERSION);
        let mut components = BTreeSet::from([Rc::new(ninja.clone())]);
        let mut needed: HashSet<Rc<str>> = HashSet::new();
        for (_, info) in &targets {
            let runfiles = if info.program.is_some() { info.runfiles.to_vec() } else { Vec::new() };
            for file in info.files.iter().chain(runfiles) {
                needed.insert(file.path.as_str().into());
                if let Origin::Sdk(component, _) = &file.origin {
                    components.insert(Rc::new(component.clone()));
                }
            }
        }
        let mut graph = analyzer.take_graph();
        graph.actions.reverse();
        graph.actions.retain(|action| {
            let is_needed = action.outputs.iter().any(|output| needed.contains(output));
            if is_needed {
                needed.extend(action.inputs.iter().cloned());
                components.extend(action.components.iter().cloned());
            }
            is_needed
        });
        graph.actions.reverse();

        let pinned = |id: &ComponentId| analyzer.pins.component(id);
        Ok(Self {
            targets,
            graph,
            components: components.iter().map(|id| pinned(id)).collect::<Result<_>>()?,
            optional_components: analyzer
                .optional_components()
                .iter()
                .map(pinned)
                .collect::<Result<_>>()?,
            ninja,
            output_root: analyzer.output_root.clone(),
        })
    }
}
