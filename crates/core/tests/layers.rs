//! Each layer of the core imports only from those below it, and keeps its types' methods.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

struct Source {
    path: PathBuf,
    layer: String,
    /// Its words and marks, without comments and without the tests at its end.
    tokens: Vec<String>,
}

fn tokens(text: &str) -> Vec<String> {
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = code.lines().map(|line| line.split("//").next().unwrap());
    let spaced = lines.flat_map(|line| line.chars().chain([' '])).flat_map(|c| match c {
        _ if c.is_alphanumeric() || c == '_' => vec![c],
        _ => vec![' ', c, ' '],
    });
    spaced.collect::<String>().split_whitespace().map(String::from).collect()
}

fn sources(root: &Path, dir: &Path) -> Vec<Source> {
    let read = |path: PathBuf| {
        if path.is_dir() {
            return sources(root, &path);
        }
        let path = path.strip_prefix(root).unwrap().to_owned();
        let layer = path.with_extension("").iter().next().unwrap().to_str().unwrap().to_owned();
        vec![Source { tokens: tokens(&fs::read_to_string(root.join(&path)).unwrap()), path, layer }]
    };
    fs::read_dir(dir).unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

/// The first name of each path in what follows a `::`, be it one path or a group.
fn first_names(rest: &[String]) -> Vec<&str> {
    let (mut depth, mut names) = (0, Vec::new());
    for (index, token) in rest.iter().enumerate() {
        match token.as_str() {
            "{" => depth += 1,
            "}" => depth -= 1,
            name if index == 0 || depth == 1 && matches!(&*rest[index - 1], "{" | ",") => {
                names.push(name)
            }
            _ => {}
        }
        if depth == 0 {
            break;
        }
    }
    names
}

/// The height of each layer, and of each name that the crate exports, as `lib.rs` declares them.
fn heights(lib: &[String]) -> BTreeMap<String, usize> {
    let layers = lib.windows(3).filter(|words| words[0] == "mod" && words[2] == ";");
    let mut heights: BTreeMap<_, _> = layers.map(|words| words[1].clone()).zip(0..).collect();
    for statement in
        lib.split(|token| token == ";").filter(|words| words.len() > 2 && words[1] == "use")
    {
        if let Some(&height) = heights.get(&statement[2]) {
            for name in &statement[3..] {
                heights.entry(name.clone()).or_insert(height);
            }
        }
    }
    heights
}

fn faults(sources: &[Source]) -> Vec<String> {
    let heights = heights(&sources.iter().find(|source| source.layer == "lib").unwrap().tokens);
    let defines = |layer: &str, name: &str| {
        let mut words = sources
            .iter()
            .filter(|source| source.layer == layer)
            .flat_map(|source| source.tokens.windows(2));
        // A macro defines the format's records.
        layer == "format"
            || words.any(|words| matches!(&*words[0], "struct" | "enum") && words[1] == name)
    };
    let mut faults = Vec::new();
    for Source { path, layer, tokens } in sources.iter().filter(|source| source.layer != "lib") {
        // So many `super`s lead to the crate's root.
        let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
        let roots = [self::tokens("crate::"), self::tokens(&"super::".repeat(depth))];
        for start in 0..tokens.len() {
            let rest = &tokens[start..];
            for names in
                roots.iter().filter_map(|root| rest.strip_prefix(&root[..])).map(first_names)
            {
                let is_above =
                    |name: &&str| heights.get(*name).is_none_or(|height| *height > heights[layer]);
                let above = names.into_iter().filter(is_above).filter(|_| layer != "pool");
                faults.extend(above.map(|name| format!("{} imports {name}", path.display())));
            }
            let header = rest.split(|token| token == "{").next().unwrap();
            let starts_item = start == 0 || matches!(&*tokens[start - 1], "}" | ";" | "]");
            if rest[0] == "impl" && starts_item && !header.contains(&"for".into()) {
                let after_generics = if header[1] == "<" {
                    header.iter().position(|token| token == ">").unwrap() + 1
                } else {
                    1
                };
                let name = &header[after_generics];
                faults.extend(
                    (!defines(layer, name))
                        .then(|| format!("{} has methods of {name}", path.display())),
                );
            }
        }
    }
    faults
}

fn the_core() -> Vec<Source> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    sources(&root, &root)
}

#[test]
fn no_layer_reaches_up() {
    assert_eq!(faults(&the_core()), [""; 0]);
}

#[test]
fn reaching_up_is_noticed() {
    for (code, fault) in [
        ("use crate::fs::Op;", "imports fs"),
        ("use crate::{format::{Page, Run}, Pool};", "imports Pool"),
        ("fn f() { super::super::service::g() }", "imports service"),
        ("impl<'a> Op<'a> {}", "has methods of Op"),
    ] {
        let mut sources = the_core();
        sources.push(Source {
            path: "log/new.rs".into(),
            layer: "log".into(),
            tokens: tokens(code),
        });
        assert_eq!(faults(&sources), [format!("log/new.rs {fault}")]);
    }
}

#[test]
fn only_the_commit_appends_to_a_live_log() {
    // Appending takes a heading.
    let appends =
        |source: &&Source| source.layer != "log" && source.tokens.contains(&"Heading".into());
    let sources = the_core();
    let mut callers: Vec<_> =
        sources.iter().filter(appends).map(|source| source.path.to_str().unwrap()).collect();
    callers.sort_unstable();
    // The other writes logs that no superblock leads to yet.
    assert_eq!(callers, ["commit/protocol.rs", "pool/mkfs.rs"]);
}
