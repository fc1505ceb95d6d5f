//! One kind of action: how often it runs, what it is told, and what it reads and writes.

use serde::Serialize;

/// What a stage runs once for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Per {
    /// Each distinct value of its facts; targets that agree on them share the action.
    Flags,
    Target,
    Source,
}

/// Which archs a stage runs once for, within its [`Per`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ArchScope {
    None,
    /// Each arch that device code is compiled for.
    Virtual,
    /// Each pair of such an arch and a GPU that its code is assembled for.
    Real,
    /// Once; of the files that are made per arch, it reads only the last arch's.
    Last,
    /// Each GPU that a device link makes code for.
    Link,
}

#[derive(Debug, Clone, Serialize)]
pub struct Stage {
    /// The runner's name for it.
    pub name: &'static str,
    pub mnemonic: &'static str,
    pub per: Per,
    pub arch: ArchScope,
    /// Conditions that the target must meet, and must not.
    pub when: Vec<&'static str>,
    pub unless: Vec<&'static str>,
    /// The facts that reach it. A change to any other leaves its key as it is.
    pub facts: Vec<&'static str>,
    pub sdks: Vec<&'static str>,
    /// Roles. It gets every file of the role that agrees with it on source and arch.
    pub inputs: Vec<&'static str>,
    /// A role that Ninja is to make later, though not from this stage's outputs. Ninja starts with the
    /// longest chain of actions, counted and not timed, so this brings a few slow ones forward.
    #[serde(skip)]
    pub before: Option<&'static str>,
    /// Roles and paths, in which `{stem}`, `{library}` and `{name}` stand for the target's.
    pub outputs: Vec<(&'static str, &'static str)>,
}

impl Stage {
    pub fn new(name: &'static str, mnemonic: &'static str, per: Per, arch: ArchScope) -> Self {
        let (when, unless, facts, sdks, inputs, before, outputs) = Default::default();
        Self { name, mnemonic, per, arch, when, unless, facts, sdks, inputs, before, outputs }
    }

    #[must_use]
    pub fn when(mut self, condition: &'static str) -> Self {
        self.when.push(condition);
        self
    }

    #[must_use]
    pub fn unless(mut self, condition: &'static str) -> Self {
        self.unless.push(condition);
        self
    }

    #[must_use]
    pub fn facts(mut self, facts: &[&'static str]) -> Self {
        self.facts.extend(facts);
        self
    }

    #[must_use]
    pub fn sdks(mut self, sdks: &[&'static str]) -> Self {
        self.sdks.extend(sdks);
        self
    }

    #[must_use]
    pub fn reads(mut self, roles: &[&'static str]) -> Self {
        self.inputs.extend(roles);
        self
    }

    #[must_use]
    pub fn before(mut self, role: &'static str) -> Self {
        self.before = Some(role);
        self
    }

    #[must_use]
    pub fn writes(mut self, role: &'static str, path: &'static str) -> Self {
        self.outputs.push((role, path));
        self
    }
}
