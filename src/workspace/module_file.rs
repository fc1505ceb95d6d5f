//! Evaluates `MODULE.bazel` for what it says to the `gpu` extension.

#![expect(clippy::unnecessary_wraps, reason = "the interpreter takes only fallible functions")]

use std::{
    cell::RefCell,
    fmt,
    path::{Path, PathBuf},
};

use allocative::Allocative;
use anyhow::{Context, Result, anyhow, bail};
use serde_json::{Map, Value as Json};
use starlark::{
    collections::SmallMap,
    environment::{GlobalsBuilder, Module},
    eval::{Arguments, Evaluator},
    starlark_module, starlark_simple_value,
    values::{
        Heap, NoSerialize, ProvidesStaticType, StarlarkPagable, StarlarkValue, Value,
        none::NoneType, starlark_value, tuple::UnpackTuple,
    },
};

use super::{
    MODULE_FILE, builtins,
    label::{Label, Repos},
    loader,
};
use crate::{sdk::request::Request, text};

const IGNORED: &str = "archive_override flag_alias git_override inject_repo local_path_override \
    multiple_version_override override_repo register_execution_platforms register_toolchains single_version_override";

#[derive(Default)]
pub struct ModuleFile {
    pub request: Request,
    pub repos: Repos,
}

#[derive(Default, ProvidesStaticType)]
struct Evaluation {
    root: PathBuf,
    result: RefCell<ModuleFile>,
    /// The files that `include` has named.
    included: RefCell<Vec<String>>,
}

fn evaluation<'a>(eval: &Evaluator<'_, 'a, '_>) -> Result<&'a Evaluation> {
    eval.extra.and_then(|extra| extra.downcast_ref()).context("this cannot be called here")
}

/// An extension, or one of its tags. Only the tags of ours do anything.
#[derive(Debug, ProvidesStaticType, NoSerialize, StarlarkPagable, Allocative)]
struct Proxy {
    is_gpu: bool,
    tag: String,
}
starlark_simple_value!(Proxy);

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<extension>.{}", self.tag)
    }
}

#[starlark_value(type = "module_extension_proxy")]
impl<'v> StarlarkValue<'v> for Proxy {
    fn get_attr(&self, tag: &str, heap: Heap<'v>) -> Option<Value<'v>> {
        Some(heap.alloc(Self { is_gpu: self.is_gpu, tag: tag.to_owned() }))
    }

    fn invoke(
        &self,
        _: Value<'v>,
        args: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Value<'v>> {
        if self.is_gpu {
            args.no_positional_args(eval.heap())?;
            let given = args
                .names_map()?
                .into_iter()
                .map(|(name, value)| Ok((name.as_str().to_owned(), value.to_json_value()?)));
            record(&self.tag, given.collect::<Result<_>>()?, evaluation(eval)?)?;
        }
        Ok(Value::new_none())
    }
}

fn record(tag: &str, attributes: Map<String, Json>, evaluation: &Evaluation) -> Result<()> {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct LockTag {
        file: String,
    }
    let ModuleFile { request, repos } = &mut *evaluation.result.borrow_mut();
    let attributes = Json::Object(attributes);
    let wrong = |error| anyhow!("gpu.{tag}: {error}");
    match tag {
        "cuda" => request.cuda.push(serde_json::from_value(attributes).map_err(wrong)?),
        "openmp" => request.openmp.push(serde_json::from_value(attributes).map_err(wrong)?),
        "rocm" => request.rocm.push(serde_json::from_value(attributes).map_err(wrong)?),
        "lock" => {
            let LockTag { file } = serde_json::from_value(attributes).map_err(wrong)?;
            request.lock =
                Some(evaluation.root.join(Label::parse(&file, &Label::default(), repos)?.path()));
        }
        _ => {
            bail!("the gpu extension has no tag `{tag}`; its tags are cuda, openmp, rocm and lock")
        }
    }
    // The interpreter shows only the outermost cause.
    request.all_sdks().map(drop).map_err(|error| anyhow!("{error:#}"))
}

fn name_repo(
    settings: &SmallMap<String, Value>,
    repo: Option<&str>,
    eval: &Evaluator,
) -> Result<NoneType> {
    let text = |key: &str| settings.get(key).and_then(|value| value.unpack_str());
    if let Some(name) = text("name") {
        let repos = &mut evaluation(eval)?.result.borrow_mut().repos;
        repos.insert(text("repo_name").unwrap_or(name).to_owned(), repo.unwrap_or(name).to_owned());
    }
    Ok(NoneType)
}

#[starlark_module]
fn functions(builder: &mut GlobalsBuilder) {
    fn module<'v>(
        #[starlark(kwargs)] settings: SmallMap<String, Value<'v>>,
        eval: &mut Evaluator,
    ) -> anyhow::Result<NoneType> {
        name_repo(&settings, Some(""), eval)
    }

    fn bazel_dep<'v>(
        #[starlark(kwargs)] settings: SmallMap<String, Value<'v>>,
        eval: &mut Evaluator,
    ) -> anyhow::Result<NoneType> {
        name_repo(&settings, None, eval)
    }

    fn use_extension<'v>(
        extension_bzl_file: &str,
        extension_name: &str,
        #[starlark(kwargs)] settings: Value<'v>,
    ) -> anyhow::Result<Proxy> {
        let _ = settings;
        Ok(Proxy {
            is_gpu: extension_name == "gpu"
                && extension_bzl_file.ends_with("//rules:extensions.bzl"),
            tag: String::new(),
        })
    }

    fn use_repo_rule<'v>(
        #[starlark(args)] args: UnpackTuple<Value<'v>>,
        #[starlark(kwargs)] settings: Value<'v>,
    ) -> anyhow::Result<Proxy> {
        let _ = (args, settings);
        Ok(Proxy { is_gpu: false, tag: String::new() })
    }

    fn use_repo<'v>(
        #[starlark(args)] args: UnpackTuple<Value<'v>>,
        #[starlark(kwargs)] renames: SmallMap<String, String>,
        eval: &mut Evaluator,
    ) -> anyhow::Result<NoneType> {
        let _ = args;
        evaluation(eval)?.result.borrow_mut().repos.extend(renames);
        Ok(NoneType)
    }

    fn include(label: &str, eval: &mut Evaluator) -> anyhow::Result<NoneType> {
        let evaluation = evaluation(eval)?;
        let file = Label::parse(label, &Label::default(), &Repos::new())?.path();
        if evaluation.included.borrow().contains(&file) {
            bail!("{file} is included twice");
        }
        evaluation.included.borrow_mut().push(file.clone());
        evaluate_file(&file, evaluation).map(|()| NoneType).map_err(|error| anyhow!("{error:#}"))
    }
}

fn evaluate_file(name: &str, evaluation: &Evaluation) -> Result<()> {
    let ast = loader::parse(name, text::read(&evaluation.root.join(name))?)?;
    let globals = builtins::standard()
        .with(functions)
        .with(|builder| builtins::ignore(builder, IGNORED))
        .build();
    Module::with_temp_heap(|module| {
        let mut eval = Evaluator::new(&module);
        eval.extra = Some(evaluation);
        eval.eval_module(ast, &globals).map(drop).map_err(|error| loader::explain(&error))
    })
}

pub fn evaluate(root: &Path) -> Result<ModuleFile> {
    let evaluation = Evaluation { root: root.to_owned(), ..Evaluation::default() };
    evaluation.result.borrow_mut().repos.insert("local_cuda".to_owned(), "cuda".to_owned());
    evaluate_file(MODULE_FILE, &evaluation)?;
    Ok(evaluation.result.into_inner())
}
