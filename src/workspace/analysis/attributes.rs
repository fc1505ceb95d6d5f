//! A rule's attributes in one configuration: `select` resolved, types checked.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use anyhow::{Result, bail, ensure};
use regex::Regex;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::{Analyzer, info::File};
use crate::pipeline::FILE_FACTS;
use crate::workspace::{
    label::Label,
    rule::{Kind, Rule},
    select::Part,
};

pub struct Attributes<'a> {
    pub rule: &'a Rule,
    values: BTreeMap<&'a str, Json>,
    analyzer: &'a Analyzer<'a>,
}

/// What a matching condition demands. The one that demands most wins a `select`.
type Demands = BTreeSet<String>;

impl<'a> Attributes<'a> {
    pub fn new(rule: &'a Rule, analyzer: &'a Analyzer<'a>) -> Result<Self> {
        let mut attributes = Self { rule, values: BTreeMap::new(), analyzer };
        for (name, parts) in &rule.attributes {
            let mut sum = Json::Null;
            for part in parts {
                sum = match (sum, attributes.choose(name, part)?.clone()) {
                    (Json::Null, value) | (value, Json::Null) => value,
                    (Json::Array(left), Json::Array(right)) => Json::Array([left, right].concat()),
                    (Json::String(left), Json::String(right)) => Json::String(left + &right),
                    (left, right) => {
                        bail!("`{name}` adds {left} and {right}, which have different types")
                    }
                };
            }
            attributes.values.insert(name, sum);
        }
        Ok(attributes)
    }

    fn choose<'p>(&self, name: &str, part: &'p Part) -> Result<&'p Json> {
        let (branches, no_match_error) = match part {
            Part::Plain(value) => return Ok(value),
            Part::Choice { branches, no_match_error } => (branches, no_match_error),
        };
        let mut default = None;
        let mut matches = Vec::new();
        for (key, value) in branches {
            if key.ends_with("//conditions:default") {
                default = Some(value);
            } else if let Some(demands) = self.analyzer.condition(&self.parse_label(key)?)? {
                matches.push((key, demands, value));
            }
        }
        let is_outdone = |demands: &Demands| {
            matches.iter().any(|(_, other, _)| other.is_superset(demands) && other != demands)
        };
        let best: Vec<_> = matches.iter().filter(|(_, demands, _)| !is_outdone(demands)).collect();
        match (best.first(), best.iter().find(|other| other.2 != best[0].2), default) {
            (Some(a), Some(b), _) => bail!(
                "in the select of `{name}`, both {} and {} match. Make one of them more specific.",
                a.0,
                b.0
            ),
            (Some(only), None, _) => Ok(only.2),
            (None, _, Some(default)) => Ok(default),
            _ if no_match_error.is_empty() => bail!(
                "no branch of the select of `{name}` matches. Add a \"//conditions:default\"."
            ),
            _ => bail!("`{name}`: {no_match_error}"),
        }
    }

    pub fn parse_label(&self, text: &str) -> Result<Label> {
        Label::parse(text, &self.rule.label, self.analyzer.workspace.loader.repos())
    }

    fn typed<T: DeserializeOwned + Default>(&self, name: &str, expected: &str) -> Result<T> {
        match self.values.get(name) {
            None | Some(Json::Null) => Ok(T::default()),
            Some(value) => {
                T::deserialize(value).or_else(|_| bail!("`{name}` must be {expected}, not {value}"))
            }
        }
    }

    pub fn strings(&self, name: &str) -> Result<Vec<String>> {
        let strings: Vec<String> = self.typed(name, "a list of strings")?;
        let broken =
            strings.iter().find(|text| text.contains(|c: char| c.is_control() && c != '\t'));
        ensure!(
            broken.is_none(),
            "`{name}` holds {broken:?}; remove its line break or control character",
            broken = broken.map_or("", String::as_str)
        );
        Ok(strings)
    }

    /// A list of options, in which `$(location)` and Bazel's other such functions give files' paths.
    pub fn with_locations(&self, name: &str) -> Result<Vec<String>> {
        static CALL: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\$\((location|execpath|rootpath|rlocationpath)(s?) ([^)]*)\)")
                .expect("it is valid")
        });
        let expand = |option: String| {
            let (mut text, mut done) = (String::new(), 0);
            for call in CALL.captures_iter(&option) {
                let files = &self.analyzer.analyze(&self.parse_label(call[3].trim())?)?.files;
                ensure!(
                    files.len() == 1 || &call[2] == "s",
                    "in `{option}`, {} must be one file",
                    &call[3]
                );
                let path = |file: &File| match &call[1] {
                    "rootpath" => file.short_path.clone(),
                    "rlocationpath" => format!("_main/{}", file.short_path),
                    _ => file.path.clone(),
                };
                let paths: BTreeSet<String> = files.iter().map(path).collect();
                let range = call.get_match().range();
                text.extend([&option[done..range.start], &Vec::from_iter(paths).join(" ")]);
                done = range.end;
            }
            Ok(text + &option[done..])
        };
        self.strings(name)?.into_iter().map(expand).collect()
    }

    pub fn string(&self, name: &str) -> Result<String> {
        self.typed(name, "a string")
    }

    pub fn number(&self, name: &str) -> Result<u32> {
        self.typed(name, "a positive number")
    }

    pub fn dict(&self, name: &str) -> Result<BTreeMap<String, String>> {
        self.typed(name, "a dict of strings")
    }

    pub fn is_true(&self, name: &str) -> Result<bool> {
        match self.values.get(name).and_then(Json::as_u64) {
            Some(number @ 0..=1) => Ok(number == 1),
            _ => self.typed(name, "True or False"),
        }
    }

    /// The labels of an attribute that holds a list of them, or one.
    pub fn labels(&self, name: &str) -> Result<Vec<Label>> {
        let is_single = ["actual", "static_library", "pic_static_library"].contains(&name)
            || FILE_FACTS.contains(&name);
        let texts = if is_single {
            Vec::from_iter(self.typed::<Option<String>>(name, "a label")?)
        } else {
            self.strings(name)?
        };
        texts.iter().map(|text| self.parse_label(text)).collect()
    }

    /// The first constraint of `target_compatible_with` that does not hold.
    pub fn unmet_constraint(&self) -> Result<Option<Label>> {
        for label in self.labels("target_compatible_with")? {
            if self.analyzer.condition(&label)?.is_none() {
                return Ok(Some(label));
            }
        }
        Ok(None)
    }

    /// What this `config_setting` demands, if all of it holds.
    fn demands(&self) -> Result<Option<Demands>> {
        let config = self.analyzer.config;
        let is_defined = |wanted: &str| {
            let name = |define: &str| define.split('=').next().map(str::to_owned);
            config
                .define
                .iter()
                .rfind(|define| name(define) == name(wanted))
                .is_some_and(|define| define == wanted)
        };
        let mut checks = Vec::new();
        for (key, value) in self.dict("values")? {
            let holds = match key.as_str() {
                "compilation_mode" => config.mode == value,
                "cpu" => value == config.cpu.bazel(),
                "define" => is_defined(&value),
                "copt" => config.copt.contains(&value),
                "cxxopt" => config.cxxopt.contains(&value),
                "features" => config.features.contains(&value),
                _ => bail!("a config_setting on `{key}` needs Bazel"),
            };
            checks.push((format!("{key}={value}"), holds));
        }
        for (name, value) in self.dict("define_values")? {
            checks.push((format!("define={name}={value}"), is_defined(&format!("{name}={value}"))));
        }
        for (flag, value) in self.dict("flag_values")? {
            let flag = self.parse_label(&flag)?;
            checks.push((
                format!("{flag}={value}"),
                self.analyzer.flag(&flag)?.eq_ignore_ascii_case(&value),
            ));
        }
        for constraint in self.labels("constraint_values")? {
            checks.push((constraint.to_string(), self.analyzer.condition(&constraint)?.is_some()));
        }
        Ok(checks
            .iter()
            .all(|(_, holds)| *holds)
            .then(|| checks.into_iter().map(|(demand, _)| demand).collect()))
    }
}

impl Analyzer<'_> {
    /// Calls `read` with the attributes of the rule that `label` stands for, through any aliases.
    fn with_setting<T>(&self, label: &Label, read: impl Fn(&Attributes) -> Result<T>) -> Result<T> {
        let mut label = label.clone();
        loop {
            let Some(rule) = self.rule(&label)? else {
                bail!("there is no target {label}");
            };
            let attributes = self.visiting(&rule, || Attributes::new(&rule, self))?;
            match attributes.labels("actual")?.pop() {
                Some(actual) => {
                    label =
                        self.visiting(&rule, || self.analyze(&actual).map(|_| actual.clone()))?
                }
                None => return self.visiting(&rule, || read(&attributes)),
            }
        }
    }

    fn condition(&self, label: &Label) -> Result<Option<Demands>> {
        if label.repo == "platforms" {
            let name = label.to_string();
            return Ok(self
                .config
                .cpu
                .constraints()
                .contains(&name.replace(":arm64", ":aarch64"))
                .then(|| Demands::from([name])));
        }
        self.with_setting(label, |setting| match setting.rule.kind {
            Kind::ConfigSetting => setting.demands(),
            _ => bail!(
                "a condition must be a config_setting or one of @platforms; others need Bazel"
            ),
        })
    }

    /// The value of a build setting, as text.
    pub(super) fn flag(&self, label: &Label) -> Result<String> {
        self.with_setting(label, |flag| {
            let given = (flag.rule.label.repo == "rules_gpu")
                .then(|| self.config.flag(&flag.rule.label.name));
            Ok(match (given.flatten(), flag.values.get("build_setting_default")) {
                (Some(value), _) => value.to_owned(),
                (None, Some(Json::String(default))) => default.clone(),
                (None, Some(default)) => default.to_string(),
                (None, None) => bail!("this is not a flag"),
            })
        })
    }
}
