//! Checks that imports point one way between any two files, also within a folder.
//!
//! A file depends on the file that defines a name that it uses. A `pub use` only passes a name on.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree, Visibility};

/// A module or an item, as the words of its path from the top of the crate.
type Words = Vec<String>;

#[derive(Default)]
struct Names {
    /// Each name that a `use` brings in, and its path as written.
    imports: BTreeMap<String, Words>,
    /// The paths in the code and in private imports, as written.
    used: Vec<Words>,
}

impl Names {
    fn of(code: &str) -> Self {
        let mut names = Self::default();
        names.visit_file(&syn::parse_file(code).unwrap());
        names
    }

    fn add_import(&mut self, mut path: Words, tree: &UseTree, is_private: bool) {
        let (item, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_import(path, &step.tree, is_private);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_import(path.clone(), tree, is_private);
                }
                return;
            }
            UseTree::Glob(_) => return self.used.push(path),
            UseTree::Name(leaf) => (leaf.ident.to_string(), leaf.ident.to_string()),
            UseTree::Rename(leaf) => (leaf.ident.to_string(), leaf.rename.to_string()),
        };
        if item != "self" {
            path.push(item);
        }
        let name = if name == "self" { path.last().unwrap().clone() } else { name };
        if is_private {
            self.used.push(path.clone());
        }
        self.imports.insert(name, path);
    }
}

impl Visit<'_> for Names {
    fn visit_item_use(&mut self, import: &ItemUse) {
        self.add_import(Vec::new(), &import.tree, matches!(import.vis, Visibility::Inherited));
    }

    /// A module within a file holds that file's tests or tables, and is left out.
    fn visit_item_mod(&mut self, _: &ItemMod) {}

    /// `pub(super)` names a module without using it.
    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.used.push(path.segments.iter().map(|step| step.ident.to_string()).collect());
        visit::visit_path(self, path);
    }
}

struct Modules(BTreeMap<Words, Names>);

impl Modules {
    fn read(&mut self, folder: &Path, module: &[String]) {
        for entry in folder.read_dir().unwrap() {
            let path = entry.unwrap().path();
            let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
            let mut words = module.to_vec();
            match &*name {
                "tests" | "bin" | "main" => continue,
                "mod" | "lib" => {}
                _ => words.push(name),
            }
            if path.is_dir() {
                self.read(&path, &words);
            } else if path.extension() == Some("rs".as_ref()) {
                self.0.insert(words, Names::of(&std::fs::read_to_string(path).unwrap()));
            }
        }
    }

    /// The module that defines what `path` names in `from`. For a local name that is `from` itself.
    fn definer(&self, from: &[String], path: &[String]) -> Words {
        let Some((first, rest)) = path.split_first() else { return from.to_vec() };
        let child = [from, std::slice::from_ref(first)].concat();
        match (first.as_str(), self.0[from].imports.get(first)) {
            ("tests", _) => vec![first.clone()],
            ("crate", _) => self.definer(&[], rest),
            ("super", _) => self.definer(&from[..from.len() - 1], rest),
            _ if self.0.contains_key(&child) => self.definer(&child, rest),
            (_, Some(import)) if import[0] != *first => {
                self.definer(from, &[import, rest].concat())
            }
            _ => from.to_vec(),
        }
    }

    fn dependencies(&self, module: &[String]) -> BTreeSet<Words> {
        let mut found = BTreeSet::new();
        for path in &self.0[module].used {
            let definer = self.definer(module, path);
            // Naming a module uses nothing in it yet, and a variable may have the same name.
            let is_item = definer.last() != path.last();
            if is_item && definer != module && self.0.contains_key(&definer) {
                found.insert(definer);
            }
        }
        found
    }

    /// Each import that is part of a circle, as "a -> b".
    fn circular_imports(&self) -> Vec<String> {
        let edges: BTreeMap<_, _> =
            self.0.keys().map(|module| (module, self.dependencies(module))).collect();
        let leads_to = |start: &Words, goal: &Words| {
            let (mut pending, mut seen) = (vec![start], BTreeSet::new());
            while let Some(module) = pending.pop() {
                if seen.insert(module) {
                    pending.extend(&edges[module]);
                }
            }
            seen.contains(goal)
        };
        let mut found = Vec::new();
        for (module, dependencies) in &edges {
            for other in dependencies.iter().filter(|other| leads_to(other, module)) {
                found.push(format!("{} -> {}", module.join("::"), other.join("::")));
            }
        }
        found
    }
}

#[test]
fn no_imports_form_a_circle() {
    let mut modules = Modules(BTreeMap::new());
    modules.read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[]);
    assert!(modules.0.len() > 100);
    let found = modules.circular_imports();
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn a_circle_is_seen_through_a_name_that_is_passed_on() {
    let with_second = |second: &str| {
        let files = [
            (vec![], "mod a; mod b; pub use a::A;"),
            (vec!["a".to_owned()], "use super::b; pub struct A(b::B);"),
            (vec!["b".to_owned()], second),
        ];
        Modules(files.map(|(module, code)| (module, Names::of(code))).into()).circular_imports()
    };
    assert_eq!(with_second("pub struct B;"), [""; 0]);
    assert_eq!(with_second("pub struct B(Box<crate::A>);"), ["a -> b", "b -> a"]);
}
