//! conda-forge: its index, and the solver.

use std::io::BufReader;

use anyhow::{Context, Result};
use rattler_conda_types::{
    GenericVirtualPackage, MatchSpec, ParseStrictness, RepoData, RepoDataRecord,
};
use rattler_solve::{SolveError, SolverImpl, SolverTask, resolvo::Solver};

use crate::sdk::{
    Addresses, Downloader,
    cpu::Cpu,
    lock::{Archive, Source},
    recipe::Recipe,
    unpack::members,
};

/// The oldest system that pinned tools must run on: that of the pinned sysroot.
const SYSTEM: [(&str, &str); 3] = [("__glibc", "2.28"), ("__linux", "4.18"), ("__unix", "0")];

pub struct Index(Vec<RepoDataRecord>);

impl Index {
    pub fn download(cpu: Cpu, addresses: &Addresses, downloader: &Downloader) -> Result<Self> {
        let mut records = Vec::new();
        for platform in [cpu.platform(), "noarch"] {
            let path = format!("{platform}/repodata.json.zst");
            let bytes = downloader.bytes(&path, &addresses.at_source(Source::CondaForge, &path))?;
            let json = BufReader::new(members::decompressed(&path, bytes.as_slice())?);
            let data: RepoData = serde_json::from_reader(json)
                .with_context(|| format!("cannot read conda-forge's {path}"))?;
            records.extend(data.into_repo_data_records(&Addresses::conda_channel()));
        }
        Ok(Self(records))
    }

    pub fn solve(&self, recipe: &Recipe) -> Result<Vec<Archive>> {
        let spec = |spec: &String| MatchSpec::from_str(spec, ParseStrictness::Lenient);
        let system = |(name, version): (&str, &str)| {
            Ok(GenericVirtualPackage {
                name: name.parse()?,
                version: version.parse()?,
                build_string: "0".parse()?,
            })
        };
        let task = SolverTask {
            specs: recipe.solve.iter().map(spec).collect::<Result<_, _>>()?,
            virtual_packages: SYSTEM.into_iter().map(system).collect::<Result<_>>()?,
            ..SolverTask::from_iter([&self.0])
        };
        let is_kept = |record: &RepoDataRecord| {
            recipe.keep.iter().any(|name| name == record.package_record.name.as_normalized())
        };
        match Solver.solve(task) {
            Err(SolveError::Unsolvable(_)) if recipe.optional => Ok(Vec::new()),
            solution => solution?.records.into_iter().filter(is_kept).map(pin).collect(),
        }
    }
}

fn pin(record: RepoDataRecord) -> Result<Archive> {
    let (file_name, package) = (record.identifier.to_file_name(), record.package_record);
    let missing = |what| format!("conda-forge's index gives no {what} for {file_name}");
    Ok(Archive {
        name: package.name.as_normalized().to_owned(),
        version: package.version.to_string(),
        license: package.license.unwrap_or_default(),
        source: Source::CondaForge,
        path: format!("{}/{file_name}", package.subdir),
        size: package.size.with_context(|| missing("size"))?,
        sha256: hex::encode(package.sha256.with_context(|| missing("SHA-256"))?),
    })
}
