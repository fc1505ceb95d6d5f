//! What `toolchains/components.toml` says about how a component is put together.

use std::{collections::BTreeMap, fmt, path::PathBuf, sync::LazyLock};

use serde::{Deserialize, Serialize};

use super::cpu::Cpu;
use crate::text;

static RECIPES: LazyLock<BTreeMap<String, Recipe>> = LazyLock::new(|| {
    toml::from_str(include_str!("../../toolchains/components.toml"))
        .expect("the built-in recipes are valid")
});

/// Where an SDK's files come from.
#[derive(Debug, Default, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Supplier {
    #[default]
    CondaForge,
    /// The label of a manifest, such as 12.9.1, and whether Arm means Jetson.
    Nvidia {
        label: String,
        is_jetson: bool,
    },
    /// With no URL, Debian.
    Apt {
        url: String,
        suite: String,
    },
    /// The SHA-256 of each URL, and what to take off the names of their members.
    Archives {
        sums: BTreeMap<String, String>,
        strip_prefix: String,
    },
    Local(PathBuf),
}

/// One tree of files that is pinned, fetched and cached as a whole, such as `gcc-13.4`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ComponentId {
    pub recipe: String,
    pub version: String,
    pub supplier: Supplier,
    /// What its programs and libraries run on.
    pub cpu: Cpu,
}

pub fn is_known(recipe: &str) -> bool {
    RECIPES.contains_key(recipe)
}

fn with_bases(name: &str) -> Recipe {
    let mut recipe = RECIPES.get(name).unwrap_or(&RECIPES["rocm_package"]).clone();
    if let Some(base) = recipe.extends.take() {
        let base = with_bases(&base);
        recipe.solve.extend(base.solve);
        recipe.keep.extend(base.keep);
        recipe.debian_suite = recipe.debian_suite.or(base.debian_suite);
        recipe.in_sdk |= base.in_sdk;
        recipe.optional |= base.optional;
        recipe.layout.renames.extend(base.layout.renames);
        recipe.layout.rules.extend(base.layout.rules);
        recipe.layout.link_targets.extend(base.layout.link_targets);
        recipe.layout.files.extend(base.layout.files);
        recipe.layout.nonshared = recipe.layout.nonshared.or(base.layout.nonshared);
    }
    recipe
}

impl ComponentId {
    pub fn new(recipe: &str, version: &str) -> Self {
        Self::from(recipe, version, &Supplier::CondaForge)
    }

    /// The component as `supplier` gives it or, if it cannot, as conda-forge does.
    pub fn from(name: &str, version: &str, supplier: &Supplier) -> Self {
        let recipe = with_bases(name);
        let is_supplied = match supplier {
            Supplier::CondaForge => true,
            Supplier::Nvidia { .. } => !recipe.nvidia.is_empty(),
            Supplier::Apt { .. } => !recipe.apt.is_empty(),
            Supplier::Archives { .. } | Supplier::Local(_) => recipe.in_sdk && is_known(name),
        };
        let supplier = if is_supplied { supplier.clone() } else { Supplier::CondaForge };
        Self { recipe: name.to_owned(), version: version.to_owned(), supplier, cpu: Cpu::MACHINE }
    }

    #[must_use]
    pub fn on(self, cpu: Cpu) -> Self {
        Self { cpu, ..self }
    }

    /// What it compiles for, if it is a compiler.
    pub fn target(&self) -> Cpu {
        with_bases(&self.recipe).target.unwrap_or(self.cpu)
    }

    /// Its name in a lock, which changes with everything that the choice of archives depends on.
    pub fn key(&self) -> String {
        let hash = |value: serde_json::Value| text::short_hash(value.to_string());
        let supplier = match &self.supplier {
            Supplier::CondaForge => String::new(),
            Supplier::Nvidia { label, is_jetson: false } => format!("-nvidia-{label}"),
            Supplier::Nvidia { label, is_jetson: true } => format!("-jetson-{label}"),
            Supplier::Apt { url, suite } => {
                format!("-apt-{:.8}", hash(serde_json::json!([url, suite])))
            }
            Supplier::Archives { sums, .. } => {
                format!("-archives-{:.8}", hash(serde_json::json!(sums)))
            }
            Supplier::Local(_) => "-local".to_owned(),
        };
        format!("{}-{}{supplier}", self.recipe, self.version)
    }

    pub fn recipe(&self) -> Recipe {
        let template =
            serde_json::to_string(&with_bases(&self.recipe)).expect("a recipe is plain data");
        let major = self.version.split('.').next().unwrap_or_default();
        let text = template
            .replace("{version}", &self.version)
            .replace("{major}", major)
            .replace("{name}", &self.recipe)
            .replace("{cpu}", self.cpu.name())
            .replace("{platform}", self.cpu.platform())
            .replace("{nvidia}", self.cpu.nvidia())
            .replace("{target_cpu}", self.target().name())
            .replace("{target_platform}", self.target().platform());
        let mut recipe: Recipe =
            serde_json::from_str(&text).expect("versions and names are plain text");
        let top_folder = match &self.supplier {
            Supplier::Nvidia { .. } => "*",
            Supplier::Archives { strip_prefix, .. } => strip_prefix.trim_matches('/'),
            _ => "",
        };
        if !top_folder.is_empty() {
            let pattern = regex::escape(top_folder).replace("\\*", "[^/]*");
            recipe.layout.renames.insert(0, (format!("^{pattern}/"), String::new()));
        }
        if recipe.optional
            && self.cpu == Cpu::MACHINE
            && matches!(self.supplier, Supplier::Archives { .. } | Supplier::Local(_))
        {
            // The toolkit has a whole SDK's headers already.
            recipe.layout.rules.retain(|rule| rule.from != "include/");
            recipe.layout.files.insert("include/.keep".to_owned(), String::new());
        }
        recipe
    }
}

impl fmt::Display for ComponentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.key(), self.cpu.suffix())
    }
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct Recipe {
    pub extends: Option<String>,
    pub target: Option<Cpu>,
    pub solve: Vec<String>,
    pub keep: Vec<String>,
    pub debian: Vec<String>,
    pub debian_suite: Option<String>,
    pub nvidia: Vec<String>,
    pub nvidia_manifest: Option<String>,
    pub apt: Vec<String>,
    pub apt_closure: bool,
    pub in_sdk: bool,
    pub optional: bool,
    #[serde(flatten)]
    pub layout: Layout,
}

/// Where the files of a component's archives go.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct Layout {
    pub renames: Vec<(String, String)>,
    #[serde(rename = "layout")]
    pub rules: Vec<LayoutRule>,
    pub link_targets: Vec<String>,
    pub files: BTreeMap<String, String>,
    /// libstdc++ as an archive and as a shared library, and the archive to derive from them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nonshared: Option<[String; 3]>,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LayoutRule {
    pub from: String,
    pub to: String,
    #[serde(default)]
    pub only: Vec<String>,
    #[serde(default, rename = "flat", skip_serializing_if = "std::ops::Not::not")]
    pub is_flat: bool,
}
