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
    /// The path behind each name that a `use` brings in.
    aliases: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
}

enum Target {
    Module(Segments),
    /// An item, given by the module that defines it.
    Item(Segments),
}

const ITEM_KEYWORDS: [&str; 8] =
    ["const", "enum", "fn", "static", "struct", "trait", "type", "union"];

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
        let mut next = 0;
        while let Some(token) = tokens.get(next) {
            let (at, line, before) = (next, token.span().start().line, word(next.wrapping_sub(1)));
            next += 1;
            match (token, word(at).as_str()) {
                (TokenTree::Group(group), "[") if is_test_only(group.stream()) => {
                    let end = (at..tokens.len()).find(|&at| matches!(&*word(at), ";" | "{"));
                    next = end.filter(|_| before == "#").map_or(tokens.len(), |end| end + 1);
                }
                // A macro that is called outside any item may define items.
                (TokenTree::Group(group), _) => {
                    self.scan(module, group.stream(), top && before == "!")?
                }
                (_, "mod") if top => {
                    let child = [module, &[word(next)]].concat();
                    if let Some(TokenTree::Group(body)) = tokens.get(next + 1) {
                        self.module(&child).file = self.module(module).file.clone();
                        self.scan(&child, body.stream(), true)?;
                    } else {
                        let stem = self.folder.join(child.join("/"));
                        let flat = Some(stem.with_extension("rs")).filter(|file| file.exists());
                        self.read(&child, flat.unwrap_or(stem.join("mod.rs")))?;
                    }
                    next += 2;
                }
                (_, "use") => {
                    let end = (at..tokens.len())
                        .find(|&at| word(at) == ";")
                        .filter(|_| word(next) != "<");
                    let Some(end) = end else { continue };
                    for (path, name) in expand(&tokens[next..end], &[]) {
                        if name == "*" {
                            self.module(module).globs.push(path);
                            continue;
                        }
                        self.module(module).aliases.insert(name, path.clone());
                        if !matches!(&*before, "pub" | "(") {
                            self.uses.push((module.to_vec(), path, line));
                        }
                    }
                    next = end;
                }
                (_, "macro_rules") => {
                    self.macros.insert(word(at + 2), module.to_vec());
                    // `#[macro_export]` also puts it at the crate root.
                    self.macros.insert(format!("crate::{}", word(at + 2)), module.to_vec());
                    self.module(module).items.insert(word(at + 2));
                }
                (_, keyword) if ITEM_KEYWORDS.contains(&keyword) && before != "'" && top => {
                    self.module(module).items.insert(word(next));
                }
                (TokenTree::Ident(_), first)
                    if before != "fn" && (before != "." || word(at.wrapping_sub(2)) == ".") =>
                {
                    let mut path = vec![first.to_string()];
                    while word(next) + &word(next + 1) == "::"
                        && matches!(tokens.get(next + 2), Some(TokenTree::Ident(_)))
                    {
                        path.push(word(next + 2));
                        next += 3;
                    }
                    // A lower-case word alone is taken for a variable, unless it is called.
                    if path.len() > 1
                        || first.starts_with(char::is_uppercase)
                        || matches!(&*word(next), "(" | "!")
                    {
                        self.uses.push((module.to_vec(), path, line));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Follows `path` from `module`. Returns `None` for anything outside the crate.
    ///
    /// A module and a function may share a name, so `want_module` says which the last segment is.
    /// `depth` ends the search among globs that import each other.
    fn resolve(
        &self,
        module: &[String],
        path: &[String],
        want_module: bool,
        depth: u32,
    ) -> Option<Target> {
        let mut at = module.to_vec();
        for (index, name) in path.iter().enumerate() {
            match name.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ => match self.look_up(&at, name, want_module || index + 1 < path.len(), depth) {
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

    fn look_up(
        &self,
        module: &[String],
        name: &str,
        want_module: bool,
        depth: u32,
    ) -> Option<Target> {
        let scope = self.modules.get(module).filter(|_| depth < 8)?;
        let child = [module, &[name.into()]].concat();
        let is_item = scope.items.contains(name);
        let alias = scope.aliases.get(name);
        if self.modules.contains_key(&child) && (want_module || !is_item && alias.is_none()) {
            Some(Target::Module(child))
        } else if is_item {
            Some(Target::Item(module.to_vec()))
        } else if let Some(path) = alias {
            self.resolve(module, path, want_module, depth + 1)
        } else {
            scope.globs.iter().find_map(|glob| {
                match self.resolve(module, glob, true, depth + 2)? {
                    Target::Module(source) => self.look_up(&source, name, want_module, depth + 1),
                    Target::Item(_) => None,
                }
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
