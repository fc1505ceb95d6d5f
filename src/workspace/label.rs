//! Labels, and the target patterns of the command line.

use std::{collections::BTreeMap, fmt};

use anyhow::{Result, ensure};

/// The repository that each name in labels stands for; the workspace's own is the empty one.
pub type Repos = BTreeMap<String, String>;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Label {
    pub repo: String,
    pub package: String,
    pub name: String,
}

fn check_path(path: &str, label: &str) -> Result<()> {
    let is_plain = path.split('/').all(|part| !matches!(part, "" | "." | ".."));
    ensure!(is_plain, "`{label}` is not a label: a path in one has no empty, `.` or `..` parts");
    let odd = path.chars().find(|&c| c.is_control() || ":\\|".contains(c));
    ensure!(
        odd.is_none(),
        "`{label}` is not a label: it cannot hold {:?}; rename the file or target",
        odd.unwrap_or_default()
    );
    Ok(())
}

impl Label {
    /// Reads a label that was written in the package of `context`.
    pub fn parse(text: &str, context: &Self, repos: &Repos) -> Result<Self> {
        let (repo, rest) = match text.strip_prefix('@').map(|rest| rest.trim_start_matches('@')) {
            Some(rest) => {
                let (name, rest) = rest
                    .split_once("//")
                    .map_or((rest, format!(":{rest}")), |(name, rest)| (name, rest.to_owned()));
                (repos.get(name).map_or(name, String::as_str), Some(rest))
            }
            None => (context.repo.as_str(), text.strip_prefix("//").map(str::to_owned)),
        };
        let (package, name) = match &rest {
            Some(rest) => {
                rest.split_once(':').unwrap_or((rest, rest.rsplit('/').next().unwrap_or(rest)))
            }
            None => (context.package.as_str(), text.strip_prefix(':').unwrap_or(text)),
        };
        if !package.is_empty() {
            check_path(package, text)?;
        }
        check_path(name, text)?;
        Ok(Self { repo: repo.to_owned(), package: package.to_owned(), name: name.to_owned() })
    }

    /// `name` as a path in its package, relative to the repository.
    pub fn in_package(&self, name: &str) -> String {
        if self.package.is_empty() { name.to_owned() } else { format!("{}/{name}", self.package) }
    }

    pub fn path(&self) -> String {
        self.in_package(&self.name)
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at = if self.repo.is_empty() { "" } else { "@" };
        write!(f, "{at}{}//{}:{}", self.repo, self.package, self.name)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Pattern {
    Target(Label),
    Package(String),
    Below(String),
}

impl Pattern {
    pub fn parse(text: &str, current_package: &str, repos: &Repos) -> Result<Self> {
        let context = Label { package: current_package.to_owned(), ..Label::default() };
        let absolute = match text.starts_with("//") || text.starts_with('@') {
            true => text.to_owned(),
            false if text.starts_with(':') => format!("//{current_package}{text}"),
            false if text.contains([':', '/']) || text == "..." => {
                format!("//{}", context.in_package(text))
            }
            false => format!("//{current_package}:{text}"),
        };
        let package = [":all", ":*"].iter().find_map(|suffix| absolute.strip_suffix(suffix));
        let folder = package.unwrap_or(&absolute).strip_suffix("/...");
        let checked = |path: &str| {
            Label::parse(&format!("//{}:all", path.trim_start_matches('/')), &context, repos)
        };
        ensure!(
            folder.or(package).is_none() || !text.starts_with('@'),
            "`{text}`: patterns in other repositories need Bazel"
        );
        Ok(match (folder, package) {
            (Some(folder), _) => Self::Below(checked(folder)?.package),
            (None, Some(package)) => Self::Package(checked(package)?.package),
            (None, None) => Self::Target(Label::parse(&absolute, &context, repos)?),
        })
    }

    pub fn matches(&self, label: &Label) -> bool {
        match self {
            Self::Target(target) => target == label,
            Self::Package(package) => *package == label.package,
            Self::Below(folder) => std::path::Path::new(&label.package).starts_with(folder),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> Result<Label> {
        let context = Label { package: "here".to_owned(), ..Label::default() };
        Label::parse(text, &context, &Repos::from([("local_cuda".to_owned(), "cuda".to_owned())]))
    }

    #[test]
    fn reads_each_short_form() {
        let forms = [
            ("a.cu", "//here:a.cu"),
            (":a", "//here:a"),
            ("//x/y", "//x/y:y"),
            ("@local_cuda", "@cuda//:local_cuda"),
            ("@//:a", "//:a"),
        ];
        for (short, long) in forms {
            assert_eq!(parse(short).unwrap().to_string(), long);
        }
    }

    #[test]
    fn reads_patterns_from_the_working_folder() {
        let pattern = |text| Pattern::parse(text, "k", &Repos::new()).unwrap();
        assert_eq!(pattern("//..."), Pattern::Below(String::new()));
        assert_eq!(pattern("sub/...:all"), Pattern::Below("k/sub".to_owned()));
        assert_eq!(pattern(":all"), Pattern::Package("k".to_owned()));
        assert_eq!(pattern("a"), Pattern::Target(parse("//k:a").unwrap()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_label_stays_inside_its_repository_and_reads_back(text in "(@|//|/|:|\\.|\\.\\.|a|é| ){0,7}") {
            if let Ok(label) = parse(&text) {
                prop_assert!(label.path().split('/').all(|part| !matches!(part, "" | "..")));
                prop_assert_eq!(parse(&label.to_string()).unwrap(), label);
            }
        }
    }
}
