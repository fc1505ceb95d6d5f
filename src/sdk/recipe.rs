//! What `toolchains/components.toml` says about how a component is put together.

use std::{collections::BTreeMap, fmt, sync::LazyLock};

use serde::{Deserialize, Serialize};

/// One tree of files that is pinned, fetched and cached as a whole, such as `gcc-13.4`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ComponentId {
    pub recipe: String,
    pub version: String,
}

impl ComponentId {
    pub fn new(recipe: &str, version: &str) -> Self {
        Self { recipe: recipe.to_owned(), version: version.to_owned() }
    }

    pub fn recipe(&self) -> Recipe {
        static RECIPES: LazyLock<BTreeMap<String, Recipe>> = LazyLock::new(|| {
            toml::from_str(include_str!("../../toolchains/components.toml"))
                .expect("the built-in recipes are valid")
        });
        let mut recipe = RECIPES[&self.recipe].clone();
        if let Some(base) = recipe.extends.take() {
            let base = RECIPES[&base].clone();
            recipe.solve.extend(base.solve);
            recipe.keep.extend(base.keep);
            recipe.layout.rules.extend(base.layout.rules);
            recipe.layout.link_targets.extend(base.layout.link_targets);
        }
        let template = serde_json::to_string(&recipe).expect("a recipe is plain data");
        serde_json::from_str(&template.replace("{version}", &self.version))
            .expect("a version is plain text")
    }
}

impl fmt::Display for ComponentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.recipe, self.version)
    }
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct Recipe {
    pub extends: Option<String>,
    pub solve: Vec<String>,
    pub keep: Vec<String>,
    pub debian: Option<DebianPackages>,
    #[serde(flatten)]
    pub layout: Layout,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DebianPackages {
    pub suite: String,
    pub packages: Vec<String>,
}

/// Where the files of a component's archives go.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct Layout {
    #[serde(rename = "layout")]
    pub rules: Vec<LayoutRule>,
    pub link_targets: Vec<String>,
    pub files: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LayoutRule {
    pub from: String,
    pub to: String,
    #[serde(default)]
    pub only: Vec<String>,
}
