//! The source keeps its shape: imports point down, no files form a cycle, and one name means one type.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// From the top. Anything else is a single file, and lies below all of these.
const LAYERS: [&str; 12] =
    ["capi", "comm", "exec", "route", "monitor", "control", "matching", "gpu", "mpi", "model", "logging", "os"];

type Module = Vec<String>;

/// Each file's code before its tests, by module path.
fn sources() -> BTreeMap<Module, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut sources, mut pending): (_, Vec<PathBuf>) = (BTreeMap::new(), vec![root.clone()]);
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let relative = path.strip_prefix(&root).unwrap().with_extension("");
            let module: Module =
                relative.iter().map(|part| part.to_str().unwrap().to_owned()).filter(|part| part != "mod").collect();
            let text = fs::read_to_string(&path).unwrap();
            let code = text.split("mod tests {").next().unwrap();
            if !module.iter().any(|part| part.ends_with("tests") || part == "simulation" || part == "lib") {
                sources.insert(
                    module,
                    code.lines().filter(|line| !line.trim().starts_with("//")).collect::<Vec<_>>().join("\n"),
                );
            }
        }
    }
    sources
}

/// Expands `a::{b, c::d}` into `a::b` and `a::c::d`.
fn expand(tree: &str) -> Vec<Module> {
    let (mut paths, mut prefixes, mut path) = (Vec::new(), vec![Vec::new()], Module::new());
    for token in tree
        .replace('{', " { ")
        .replace('}', " , } ")
        .replace(',', " , ")
        .replace("::", " ")
        .split_whitespace()
        .chain([","])
    {
        let full = [prefixes.last().unwrap().clone(), path.clone()].concat();
        match token {
            "{" => prefixes.push(full),
            "}" => drop(prefixes.pop()),
            "," => paths.extend((!path.is_empty()).then_some(full)),
            name => {
                path.push(name.into());
                continue;
            }
        }
        path.clear();
    }
    paths
}

/// Every path into the crate that a file names, in a `use` or in place.
fn paths_in(module: &Module, code: &str, sources: &BTreeMap<Module, String>) -> Vec<Module> {
    let starts_a_word = |&(at, _): &(usize, &str)| code[..at].chars().next_back().is_none_or(char::is_whitespace);
    let after_use = code.match_indices("use ").filter(starts_a_word).map(|(at, word)| &code[at + word.len()..]);
    let imported =
        after_use.filter_map(|rest| rest.split(';').next()).filter(|tree| !tree.contains('"')).flat_map(expand);
    let words = code.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
    let in_place = words.filter(|word| word.starts_with("crate::") && !word.ends_with(':')).flat_map(expand);
    let absolute = |path: Module| match path[0].as_str() {
        "crate" => Some(path[1..].to_vec()),
        "super" => Some([&module[..module.len() - 1], &path[1..]].concat()),
        child => sources.contains_key(&[&module[..], &[child.into()]].concat()).then(|| [&module[..], &path].concat()),
    };
    imported.chain(in_place).filter_map(absolute).collect()
}

/// The files that each file imports from.
fn imports() -> BTreeMap<Module, BTreeSet<Module>> {
    let sources = sources();
    let file_of = |path: Module| {
        (1..=path.len()).rev().map(|length| path[..length].to_vec()).find(|file| sources.contains_key(file))
    };
    let files = |module, code| {
        paths_in(module, code, &sources).into_iter().filter_map(file_of).filter(|file| file != module).collect()
    };
    sources.iter().map(|(module, code)| (module.clone(), files(module, code))).collect()
}

#[test]
fn imports_point_down() {
    let layer = |module: &Module| LAYERS.iter().position(|&layer| layer == module[0]).unwrap_or(LAYERS.len());
    let imports = imports();
    assert!(
        imports[&vec!["exec".into(), "executor".into()]].contains(&vec!["monitor".into()]),
        "imports are not being found"
    );
    for (module, files) in &imports {
        for file in files {
            assert!(layer(module) <= layer(file), "{} imports {}", module.join("::"), file.join("::"));
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_cycle() {
    let mut left = imports();
    loop {
        let remaining: BTreeSet<_> = left.keys().cloned().collect();
        let imported: BTreeSet<_> = left.values().flatten().cloned().collect();
        left.retain(|module, files| imported.contains(module) && !files.is_disjoint(&remaining));
        if left.len() == remaining.len() {
            break;
        }
    }
    assert_eq!(Vec::from_iter(left.keys().map(|module| module.join("::"))), [""; 0], "these are in a cycle");
}

#[test]
fn one_name_means_one_type() {
    let mut files = BTreeMap::new();
    for (module, code) in sources() {
        let words: Vec<_> =
            code.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()).collect();
        for pair in words.windows(2).filter(|pair| ["struct", "enum", "trait"].contains(&pair[0])) {
            let earlier = files.insert(pair[1].to_owned(), module.clone());
            assert!(earlier.is_none(), "{} is in both {earlier:?} and {module:?}", pair[1]);
        }
    }
    assert!(files.contains_key("Machine"), "types are not being found");
}
