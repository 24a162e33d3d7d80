//! Reads Compose files into one tree, with variables, `include`, `extends` and overrides applied.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::{
    merge::{merge, normalise, settle},
    mounts,
    variables::{Lookup, interpolate, read_env_file},
};
use crate::{
    Location, Result,
    files::Files,
    tree::{self, Node, Value},
};

const MAX_DEPTH: usize = 32;

/// One project, or one that another includes.
#[derive(Clone, Copy)]
pub struct Loader<'a> {
    pub files: &'a Files,
    pub folder: &'a Path,
    pub lookup: Lookup<'a>,
    pub depth: usize,
}

pub fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

/// The variables of a folder's `.env`, if it has one.
pub fn dot_env(folder: &Path, outer: Lookup<'_>, files: &Files) -> Result<IndexMap<String, Node>> {
    let (path, mut variables) = (folder.join(".env"), IndexMap::new());
    if path.is_file() {
        read_env_file(&path, false, outer, &mut variables, files)?;
    }
    Ok(variables)
}

impl Loader<'_> {
    pub fn load(self, paths: &[PathBuf]) -> Result<Node> {
        let mut model = Node::map([], &Location::of(self.folder));
        for path in paths {
            for mut document in self.documents(path)? {
                for include in document.items_at("include") {
                    merge(&mut model, self.include(include)?);
                }
                let services = document.entries_at("services").map(|(name, service)| {
                    Ok((name.to_owned(), self.extended(service, &document)?))
                });
                let services = Node::map(services.collect::<Result<Vec<_>>>()?, &document.place);
                if let Some(entries) = document.as_map_mut() {
                    entries.insert("services".into(), services);
                }
                merge(&mut model, document);
                settle(&mut model);
                self.files.spend(model.size(), &Location::of(path))?;
            }
        }
        Ok(model)
    }

    fn documents(self, path: &Path) -> Result<Vec<Node>> {
        let mut documents = tree::parse(path, self.files)?;
        for document in &mut documents {
            check_shape(document)?;
            interpolate(document, self.lookup, self.files)?;
            let services =
                document.as_map_mut().and_then(|top| top.get_mut("services")?.as_map_mut());
            services.into_iter().flatten().for_each(|(_, service)| normalise(service, self.folder));
            let configs =
                document.as_map_mut().and_then(|top| top.get_mut("configs")?.as_map_mut());
            for file in
                configs.into_iter().flatten().filter_map(|(_, it)| it.as_map_mut()?.get_mut("file"))
            {
                *file =
                    mounts::anchored(file, file.text().unwrap_or_default().as_ref(), self.folder);
            }
        }
        Ok(documents)
    }

    fn deeper(self, key: &str, place: &Location) -> Result<Self> {
        if self.depth == MAX_DEPTH {
            return Err(place.error(format!("`{key}` goes in a circle, or over {MAX_DEPTH} deep")));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }

    fn path(self, node: &Node) -> Result<PathBuf> {
        match node.text() {
            Some(path) if !path.contains("://") && !path.starts_with("git@") => {
                Ok(self.folder.join(path.strip_prefix("./").unwrap_or(path)))
            }
            _ => Err(node.place.error(
                "this is not a local file; import the output of `docker compose config` instead",
            )),
        }
    }

    fn include(self, include: &Node) -> Result<Node> {
        let paths = include.at("path").unwrap_or(include).items().iter().map(|it| self.path(it));
        let paths = paths.collect::<Result<Vec<_>>>()?;
        let folder = match (include.at("project_directory"), paths.first()) {
            (Some(folder), _) => self.path(folder)?,
            (None, Some(first)) => folder_of(first).into(),
            (None, None) => return Err(include.place.error("this `include` names no file")),
        };
        let mut variables = match include.at("env_file") {
            Some(_) => IndexMap::new(),
            None => dot_env(&folder, self.lookup, self.files)?,
        };
        for file in include.items_at("env_file") {
            read_env_file(&self.path(file)?, false, self.lookup, &mut variables, self.files)?;
        }
        let lookup = |name: &str| (self.lookup)(name).or_else(|| variables.get(name).cloned());
        let inner = self.deeper("include", &include.place)?;
        Loader { folder: &folder, lookup: &lookup, ..inner }.load(&paths)
    }

    fn extended(self, service: &Node, document: &Node) -> Result<Node> {
        self.files.spend(service.size(), &service.place)?;
        let Some(extends) = service.at("extends") else { return Ok(service.clone()) };
        let inner = self.deeper("extends", &extends.place)?;
        let name = extends.text().or(extends.text_at("service")).unwrap_or_default();
        let base_in = |loader: Loader<'_>, documents: &[Node]| {
            let found = documents.iter().find_map(|it| Some((it.get("services")?.get(name)?, it)));
            let missing = || extends.place.error(format!("there is no service `{name}` to extend"));
            found.ok_or_else(missing).and_then(|(base, document)| loader.extended(base, document))
        };
        let mut base = match extends.at("file") {
            None => base_in(inner, std::slice::from_ref(document))?,
            Some(file) => {
                let path = self.path(file)?;
                let inner = Loader { folder: folder_of(&path), ..inner };
                base_in(inner, &inner.documents(&path)?)?
            }
        };
        merge(&mut base, service.clone());
        Ok(Node { place: service.place.clone(), ..base })
    }
}

fn check_shape(document: &Node) -> Result<()> {
    let services = document.entries_at("services").map(|(_, service)| service);
    let mut maps = [document].into_iter().chain(document.at("services")).chain(services);
    match maps.find(|node| matches!(node.value, Value::Text(_) | Value::List(_))) {
        Some(odd) => Err(odd.place.error("Compose expects keys and values here")),
        None => Ok(()),
    }
}
