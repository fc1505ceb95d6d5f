//! Joins the device links of one program that hold the same code.
//!
//! Each library links its own device code, not knowing of its siblings. Two that share a dependency
//! would give it two sets of variables, and only the program's link can see that.

use std::{collections::BTreeSet, fs, path::Path};

use super::{
    elf::{self, Object},
    error::{At, Result, fail},
    request::Request,
};

/// Ends the name of a device link's archive. Its recipe lies beside it.
const ARCHIVE_SUFFIX: &str = ".dlink.a";
const RECIPE_SUFFIX: &str = ".dlink.recipe";
/// Starts the paths of outputs in an action with Bazel's path mapping, which links do not have.
const MAPPED_ROOT: &str = "bazel-out/cfg/";

/// One device link on the line, or several that must become one.
struct Group {
    /// Their places on the line.
    places: Vec<usize>,
    recipes: Vec<Request>,
    /// The stubs define a symbol for each object that they register.
    symbols: BTreeSet<String>,
}

fn read(place: usize, archive: &str) -> Result<Option<Group>> {
    let recipe = archive.strip_suffix(ARCHIVE_SUFFIX).map(|stem| format!("{stem}{RECIPE_SUFFIX}"));
    // A prebuilt device link has none.
    let Some(recipe) = recipe.filter(|recipe| Path::new(recipe).exists()) else {
        return Ok(None);
    };
    let root: String = archive.split_inclusive('/').take(2).collect();
    let text = fs::read_to_string(&recipe).at(&recipe)?.replace(MAPPED_ROOT, &root);
    let bytes = fs::read(archive).at(archive)?;
    let members = elf::members(archive, &bytes)?;
    let stubs = members.iter().filter_map(|(_, member)| Object::parse(member));
    let symbols = stubs.flat_map(|stub| Vec::from_iter(stub.strong_symbols().map(str::to_owned)));
    Ok(Some(Group {
        places: vec![place],
        recipes: vec![Request::from_args(text.lines().map(str::to_owned))?],
        symbols: symbols.collect(),
    }))
}

/// The device links on `line` that no outer one replaces, in groups that do not overlap.
fn groups(line: &[String]) -> Result<Vec<Group>> {
    let mut groups: Vec<Group> = Vec::new();
    for (place, word) in line.iter().enumerate() {
        let Some(mut group) = read(place, word)? else { continue };
        // An outer link comes first on the line.
        if groups.iter().any(|outer| outer.symbols.is_superset(&group.symbols)) {
            continue;
        }
        let others = groups.extract_if(.., |other| !other.symbols.is_disjoint(&group.symbols));
        for mut other in Vec::from_iter(others) {
            group.places.append(&mut other.places);
            group.recipes.append(&mut other.recipes);
            group.symbols.append(&mut other.symbols);
        }
        groups.push(group);
    }
    Ok(groups)
}

/// The request for one device link over all that `recipes` link.
fn joined(recipes: &[Request]) -> Result<Request> {
    let archs = |recipe: &Request| BTreeSet::from_iter(recipe.all("link_archs").iter().cloned());
    let labels: Vec<&str> = recipes.iter().filter_map(|recipe| recipe.optional("label")).collect();
    let labels = labels.join(" and ");
    if recipes.iter().any(|recipe| archs(recipe) != archs(&recipes[0])) {
        return fail!(
            "{labels} share device code, so a program links theirs together. Give them the same `archs`."
        );
    }
    let mut request = recipes[0].without(&[]);
    request.set("label", [labels]);
    for key in ["dep_archives", "features", "link_markers"] {
        let mut seen = BTreeSet::new();
        let values = recipes.iter().flat_map(|recipe| recipe.all(key));
        request.set(key, values.filter(|value| seen.insert(*value)).cloned());
    }
    for key in ["linkopts", "ptxasopts"] {
        let mut seen = BTreeSet::new();
        let lists = recipes.iter().map(|recipe| recipe.all(key));
        request.set(key, lists.filter(|list| seen.insert(*list)).flatten().cloned());
    }
    Ok(request)
}

/// Runs the stages of the device link `stub`, and returns the path of its archive in `folder`.
fn link(mut stub: Request, folder: &str) -> Result<String> {
    fs::create_dir_all(folder).at(folder)?;
    let (stage, roles): (&str, &[&str]) = match stub.one("language")? {
        "cuda" => ("nvlink", &["linked_cubin", "registrations"]),
        "hip" => ("hip_link", &["linked_hsaco"]),
        _ => ("openmp_link", &["linked_image"]),
    };
    let mut inputs = Vec::new();
    for arch in stub.all("link_archs") {
        let mut request = stub.without(&[]);
        request.set("stage", [stage.to_owned()]);
        request.set("real_arch", [arch.clone()]);
        request.set("out", roles.iter().map(|role| format!("{role},{folder}/{arch}.{role}")));
        super::run(&request)?;
        inputs.extend(roles.iter().map(|role| format!("{role},,{arch},{folder}/{arch}.{role}")));
    }
    let archive = format!("{folder}/libjoined.a");
    stub.set("in", inputs);
    stub.set("out", [format!("link_archive,{archive}")]);
    super::run(&stub).map(|()| archive)
}

/// Puts one device link, made in `folder`, in the place of those on `line` that overlap. Returns a
/// symbol of each stub that the program needs: two builds of one target have the same marker.
pub fn join_device_links(line: &mut [String], folder: &str) -> Result<Vec<String>> {
    let groups = groups(line)?;
    for (index, group) in groups.iter().enumerate().filter(|(_, group)| group.places.len() > 1) {
        let archive = link(joined(&group.recipes)?, &format!("{folder}/{index}"))?;
        group.places.iter().for_each(|place| line[*place].clone_from(&archive));
    }
    Ok(groups.into_iter().filter_map(|mut group| group.symbols.pop_first()).collect())
}
