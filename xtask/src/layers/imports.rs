//! Finds out which files of a crate use items of which others.
//!
//! It reads tokens instead of a syntax tree, so that it also sees the paths inside macros. A use is
//! a private `use` line or a path in code. `mod` lines, re-exports, comments and `#[cfg(test)]`
//! items are not uses. Method calls are not seen, since resolving them takes types.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A path's segments. The crate root is the empty path.
pub type Segments = Vec<String>;

/// A place where the file of module `from` names an item that the file of module `to` defines.
pub struct Import {
    pub from: Segments,
    pub to: Segments,
    /// `file:line: path`, for the report.
    pub place: String,
}

/// Lists the imports between the files of the crate whose `lib.rs` or `main.rs` is `root`.
pub fn of_crate(root: &Path) -> Result<Vec<Import>> {
    let mut tree = Tree { folder: root.with_file_name(""), ..Tree::default() };
    tree.read(&[], root.into())?;
    // With `#[cfg]`, a name may be imported from several places. Using it uses each of them.
    for (module, path, line) in tree.uses.clone() {
        let sources = path.first().and_then(|name| tree.modules[&module].aliases.get(name));
        for source in sources.into_iter().flatten().skip(1) {
            tree.uses.push((module.clone(), [source, &path[1..]].concat(), line));
        }
    }
    let imports = tree.uses.iter().filter_map(|(module, path, line)| {
        let home = match tree.resolve(module, path, false, 0) {
            Some(Target::Item(home)) => home,
            Some(Target::Module(_)) => return None,
            None => tree.macros.get(&path.join("::"))?.clone(),
        };
        let (from, file) = tree.modules[module].file.clone();
        let place = format!("{}:{line}: {}", file.display(), path.join("::"));
        Some(Import { from, to: tree.modules[&home].file.0.clone(), place })
    });
    Ok(imports.filter(|import| import.from != import.to).collect())
}

#[derive(Default)]
struct Tree {
    folder: PathBuf,
    modules: BTreeMap<Segments, Module>,
    /// The module of each `macro_rules!`. A macro can be in scope without any `use`.
    macros: BTreeMap<String, Segments>,
    /// Each use: the module that it is in, its path as written, and its line.
    uses: Vec<(Segments, Segments, usize)>,
}

#[derive(Default)]
struct Module {
    /// The file that holds this module, and that file's own module. They differ for `mod x { .. }`.
    file: (Segments, PathBuf),
    items: BTreeSet<String>,
    /// The paths behind each name that a `use` brings in. Globs are under the name `*`.
    aliases: BTreeMap<String, Vec<Segments>>,
}

enum Target {
    Module(Segments),
    /// An item, given by the module that defines it.
    Item(Segments),
}

impl Tree {
    fn read(&mut self, module: &[String], file: PathBuf) -> Result<()> {
        let text = std::fs::read_to_string(&file).with_context(|| file.display().to_string())?;
        let tokens = text.parse().map_err(|error| anyhow!("{}: {error}", file.display()))?;
        self.module(module).file = (module.to_vec(), file);
        self.scan(module, tokens, true)
    }

    fn module(&mut self, path: &[String]) -> &mut Module {
        self.modules.entry(path.to_vec()).or_default()
    }

    /// Records the modules, items and uses in `stream`. `top` is false inside an item's body.
    fn scan(&mut self, module: &[String], stream: TokenStream, top: bool) -> Result<()> {
        let tokens: Vec<_> = stream.into_iter().collect();
        let word = |at: usize| word(tokens.get(at));
        let find =
            |from, ends: &[&str]| (from..tokens.len()).find(|&at| ends.contains(&&*word(at)));
        let mut next = 0;
        while let Some(token) = tokens.get(next) {
            let (at, line, before) = (next, token.span().start().line, word(next.wrapping_sub(1)));
            let is_member = before == "." && word(at.wrapping_sub(2)) != ".";
            // A macro that is called outside any item may define items.
            let holds_items = top && before == "!";
            next += 1;
            match (token, word(at).as_str()) {
                // `#[cfg(test)]` hides the next item, and `#![cfg(test)]` all the rest.
                (TokenTree::Group(group), "[") if is_test_only(group.stream()) => {
                    next =
                        find(at, &[";", "{"]).filter(|_| before == "#").unwrap_or(tokens.len()) + 1;
                }
                (TokenTree::Group(group), _) => self.scan(module, group.stream(), holds_items)?,
                (_, "mod") if top => {
                    self.add_child(module, word(next), tokens.get(next + 1))?;
                    next += 2;
                }
                (_, "use") if word(next) != "<" => {
                    next = find(at, &[";"]).unwrap_or(next);
                    for (path, name) in expand(&tokens[at + 1..next], &[]) {
                        // `pub` or `pub(..)` makes it a re-export.
                        if name != "*" && !matches!(&*before, "pub" | "(") {
                            self.uses.push((module.to_vec(), path.clone(), line));
                        }
                        self.module(module).aliases.entry(name).or_default().push(path);
                    }
                }
                (_, "macro_rules") => {
                    self.macros.insert(word(at + 2), module.to_vec());
                    // `#[macro_export]` also puts it at the crate root.
                    self.macros.insert(format!("crate::{}", word(at + 2)), module.to_vec());
                    self.module(module).items.insert(word(at + 2));
                }
                (_, "const" | "enum" | "fn" | "static" | "struct" | "trait" | "type") if top => {
                    self.module(module).items.extend((before != "'").then(|| word(next)));
                }
                (TokenTree::Ident(_), first) if before != "fn" && !is_member => {
                    let mut path = vec![first.to_string()];
                    while word(next) + &word(next + 1) == "::" && word(next + 2) != "<" {
                        path.push(word(next + 2));
                        next += 3;
                    }
                    // A lower-case word alone is taken for a variable, unless it is called.
                    let is_called = matches!(&*word(next), "(" | "!");
                    if path.len() > 1 || first.starts_with(char::is_uppercase) || is_called {
                        self.uses.push((module.to_vec(), path, line));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Reads the module of `mod name`, which `body` follows if it is inline.
    fn add_child(&mut self, of: &[String], name: String, body: Option<&TokenTree>) -> Result<()> {
        let child = [of, &[name]].concat();
        if let Some(TokenTree::Group(body)) = body {
            self.module(&child).file = self.module(of).file.clone();
            return self.scan(&child, body.stream(), true);
        }
        let stem = self.folder.join(child.join("/"));
        let flat = Some(stem.with_extension("rs")).filter(|file| file.exists());
        self.read(&child, flat.unwrap_or(stem.join("mod.rs")))
    }

    /// Follows `path` from the module `from`. Returns `None` for anything outside the crate.
    ///
    /// A module and a function may share a name, so `is_mod` says which the last segment is. `hops`
    /// counts the `use` lines followed, to end the search among globs that import each other.
    fn resolve(&self, from: &[String], path: &[String], is_mod: bool, hops: u8) -> Option<Target> {
        let mut at = from.to_vec();
        for (index, name) in path.iter().enumerate() {
            match name.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ => match self.look_up(&at, name, is_mod || index + 1 < path.len(), hops) {
                    Some(Target::Module(inner)) => at = inner,
                    None if self.macros.contains_key(name) => return None,
                    // A name that we cannot find in its module was defined there by a macro.
                    None if index > 0 && !self.modules[&at].aliases.contains_key(name) => {
                        return Some(Target::Item(at));
                    }
                    found => return found,
                },
            }
        }
        Some(Target::Module(at))
    }

    /// Looks one name up in a module: among its children, its items, its imports and its globs.
    fn look_up(&self, module: &[String], name: &str, is_mod: bool, hops: u8) -> Option<Target> {
        let scope = self.modules.get(module).filter(|_| hops < 8)?;
        let child = [module, &[name.into()]].concat();
        let (is_item, alias) = (scope.items.contains(name), scope.aliases.get(name));
        if self.modules.contains_key(&child) && (is_mod || !is_item && alias.is_none()) {
            Some(Target::Module(child))
        } else if is_item {
            Some(Target::Item(module.to_vec()))
        } else if let Some(paths) = alias {
            paths.iter().find_map(|path| self.resolve(module, path, is_mod, hops + 1))
        } else {
            let mut globs = scope.aliases.get("*")?.iter();
            globs.find_map(|glob| match self.resolve(module, glob, true, hops + 2)? {
                Target::Module(source) => self.look_up(&source, name, is_mod, hops + 1),
                Target::Item(_) => None,
            })
        }
    }
}

/// A token's text, or only the opening bracket of a group.
fn word(token: Option<&TokenTree>) -> String {
    match token {
        Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Brace => "{".into(),
        Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Bracket => "[".into(),
        Some(TokenTree::Group(_)) => "(".into(),
        other => other.map(ToString::to_string).unwrap_or_default(),
    }
}

fn is_test_only(attribute: TokenStream) -> bool {
    let text = attribute.to_string().replace(' ', "");
    text == "cfg(test)" || text.starts_with("cfg(all(test,")
}

/// Flattens the tree of a `use` into paths, each with the name that it binds, or `*`.
fn expand(tokens: &[TokenTree], prefix: &[String]) -> Vec<(Segments, String)> {
    let branches =
        tokens.split(|token| word(Some(token)) == ",").filter(|branch| !branch.is_empty());
    let flattened = branches.flat_map(|branch| {
        let words = branch.iter().map(|token| word(Some(token))).take_while(|word| word != "as");
        let names = words.filter(|word| !matches!(&**word, ":" | "$" | "*" | "{" | "self"));
        let path: Segments = prefix.iter().cloned().chain(names).collect();
        match branch.last() {
            Some(TokenTree::Group(group)) => expand(&Vec::from_iter(group.stream()), &path),
            last if word(last) == "self" => {
                vec![(path.clone(), path.last().cloned().unwrap_or_default())]
            }
            last => vec![(path, word(last))],
        }
    });
    flattened.collect()
}
