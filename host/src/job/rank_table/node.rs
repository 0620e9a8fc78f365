//! Typed access to JSON values. A value that is not as expected becomes a fault at its path.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Display;
use std::hash::Hash;
use std::ops::RangeInclusive;

use aicpu_runtime::RankTableFault;

use super::json::Json;

/// The limit on listed faults: sixteen for each rank of the largest table.
const MAX_FAULTS: usize = 1 << 20;

#[derive(Default)]
pub struct Faults(RefCell<Vec<RankTableFault>>);

impl Faults {
    fn add(&self, path: &str, message: impl Display) {
        let mut list = self.0.borrow_mut();
        if list.len() < MAX_FAULTS {
            list.push(RankTableFault::new(path, message));
        } else if list.len() == MAX_FAULTS {
            let message = format!("only the first {MAX_FAULTS} faults are listed");
            list.push(RankTableFault::new("$", message));
        }
    }

    pub fn into_list(self) -> Vec<RankTableFault> {
        self.0.into_inner()
    }

    fn add_repeated_keys(&self, json: &Json, path: &mut String) {
        let length = path.len();
        match json {
            Json::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    path.push_str(&format!("[{index}]"));
                    self.add_repeated_keys(item, path);
                    path.truncate(length);
                }
            }
            Json::Object(fields) => {
                for same in fields.chunk_by(|a, b| a.0 == b.0) {
                    push_key(path, &same[0].0);
                    match same {
                        [(_, value)] => self.add_repeated_keys(value, path),
                        _ => self.add(path, format!("this key occurs {} times", same.len())),
                    }
                    path.truncate(length);
                }
            }
            _ => {}
        }
    }
}

fn push_key(path: &mut String, key: &str) {
    let plain = key.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_');
    if plain && (1..=64).contains(&key.len()) {
        path.extend([".", key]);
    } else {
        path.extend(["[", &quoted(key), "]"]);
    }
}

/// Quotes text for a message: cut to 64 characters, and with control characters escaped.
fn quoted(text: &str) -> String {
    match text.char_indices().nth(64) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// A JSON value with its path, such as `$.server_list[0]`.
#[derive(Clone)]
pub struct Node<'a> {
    json: &'a Json<'a>,
    path: String,
    faults: &'a Faults,
}

impl<'a> Node<'a> {
    /// Returns the tree's root, after reporting every repeated key in the tree.
    pub fn root(json: &'a Json<'a>, faults: &'a Faults) -> Self {
        let mut path = String::from("$");
        faults.add_repeated_keys(json, &mut path);
        Self { json, path, faults }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn fault(&self, message: impl Display) {
        self.faults.add(&self.path, message);
    }

    pub fn expected(&self, what: impl Display) {
        self.fault(format!("expected {what}, found {}", self.shown()));
    }

    fn shown(&self) -> String {
        match self.json {
            Json::Null => "null".into(),
            Json::Bool(value) => value.to_string(),
            Json::Text(text) => quoted(text),
            Json::List(items) => format!("a list of {}", items.len()),
            Json::Object(_) => "an object".into(),
        }
    }

    fn or_expected<T>(&self, value: Option<T>, what: impl Display) -> Option<T> {
        if value.is_none() {
            self.expected(what);
        }
        value
    }

    pub fn object(&self) -> Option<Self> {
        self.or_expected(matches!(self.json, Json::Object(_)).then(|| self.clone()), "an object")
    }

    fn values(&self, key: &str) -> &'a [(std::borrow::Cow<'a, str>, Json<'a>)] {
        let Json::Object(fields) = self.json else { return &[] };
        let from = &fields[fields.partition_point(|field| &*field.0 < key)..];
        &from[..from.partition_point(|field| field.0 == key)]
    }

    fn path_of(&self, key: &str) -> String {
        [&self.path, ".", key].concat()
    }

    /// Whether the field has a value. `null` and `""` do not count, because the tools that generate
    /// tables write them for what they do not know.
    pub fn has(&self, key: &str) -> bool {
        match self.values(key) {
            [] | [(_, Json::Null)] => false,
            [(_, Json::Text(text))] => !text.is_empty(),
            _ => true,
        }
    }

    pub fn optional(&self, key: &str) -> Option<Self> {
        self.has(key).then(|| self.required(key))?
    }

    pub fn required(&self, key: &str) -> Option<Self> {
        match self.values(key) {
            [] => self.missing(key, "missing"),
            [(_, json)] => {
                return Some(Self { json, path: self.path_of(key), faults: self.faults });
            }
            // A repeated key has been reported already, and none of its values is used.
            _ => {}
        }
        None
    }

    pub fn missing(&self, key: &str, message: &str) {
        self.faults.add(&self.path_of(key), message);
    }

    pub fn list(&self, lengths: RangeInclusive<usize>) -> Option<Vec<Self>> {
        let item = |(index, json)| Self {
            json,
            path: format!("{}[{index}]", self.path),
            faults: self.faults,
        };
        let items = match self.json {
            Json::List(items) if lengths.contains(&items.len()) => {
                Some(items.iter().enumerate().map(item).collect())
            }
            _ => None,
        };
        let (least, most) = lengths.into_inner();
        self.or_expected(items, format_args!("a list of {least} to {most} entries"))
    }

    /// Converts the value with `parse`. If that fails, reports that `what` was expected.
    pub fn parsed<T>(
        &self,
        what: impl Display,
        parse: impl FnOnce(&'a str) -> Option<T>,
    ) -> Option<T> {
        let value = match self.json {
            Json::Text(text) => parse(text),
            _ => None,
        };
        self.or_expected(value, what)
    }

    pub fn text(&self) -> Option<&'a str> {
        self.parsed("a string", Some)
    }

    pub fn name(&self, most_bytes: usize) -> Option<&'a str> {
        self.parsed(format_args!("a string of 1 to {most_bytes} bytes"), |text| {
            (1..=most_bytes).contains(&text.len()).then_some(text)
        })
    }

    pub fn number(&self, range: RangeInclusive<u32>) -> Option<u32> {
        let (least, most) = (range.start(), range.end());
        self.parsed(format_args!("a whole number from {least} to {most}"), |text| {
            let digits = text.trim().strip_suffix(".0").unwrap_or(text.trim());
            digits.parse().ok().filter(|number| range.contains(number))
        })
    }

    pub fn one_of(&self, names: &[&'static str]) -> Option<&'static str> {
        self.parsed(names.join(" or "), |text| {
            names.iter().copied().find(|name| name.eq_ignore_ascii_case(text))
        })
    }

    pub fn check_tcp_ports(&self, keys: &[&str]) {
        for port in keys.iter().filter_map(|key| self.optional(key)) {
            port.number(1..=u16::MAX.into());
        }
    }
}

/// Detects duplicates among values that must be unique. It keeps the path of each one's first use.
pub struct Unique<K>(HashMap<K, String>);

impl<K: Hash + Eq> Unique<K> {
    pub fn new() -> Self {
        Self(HashMap::new())
    }

    /// Adds a value, and returns whether it is new. A duplicate is reported as a fault of `node`.
    pub fn insert(&mut self, value: K, node: &Node) -> bool {
        let first = self.0.get(&value);
        first.inspect(|first| node.fault(format!("{} is already used at {first}", node.shown())));
        first.is_none() && self.0.insert(value, node.path.clone()).is_none()
    }
}
