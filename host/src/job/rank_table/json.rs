//! A JSON tree that, unlike `serde_json::Value`, keeps a key that occurs twice.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;

use aicpu_runtime::{Error, RankTableFault, Result};
use serde::Deserialize;
use serde::de::value::MapDeserializer;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

/// The limit on a table's values. It bounds the tree's memory, which can be many times the file's
/// size.
const MAX_VALUES: usize = 1 << 24;

pub enum Json<'a> {
    Null,
    Bool(bool),
    /// A string or a number. Real tables use them interchangeably.
    Text(Cow<'a, str>),
    List(Box<[Json<'a>]>),
    /// The fields, sorted by key.
    Object(Box<[(Cow<'a, str>, Json<'a>)]>),
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let line = before.split('\n').count();
        let column = before.rsplit('\n').next().unwrap_or_default().len() + 1;
        return Err(syntax(format!("not {} at line {line} column {column}", encoding.name())));
    }
    Ok(text)
}

pub fn parse(text: &str) -> Result<Json<'_>> {
    let mut parser = serde_json::Deserializer::from_str(text);
    let values = Cell::new(0);
    let json = Builder { values: &values }.deserialize(&mut parser);
    json.and_then(|json| parser.end().map(|()| json)).map_err(|error| {
        if values.get() > MAX_VALUES {
            Error::Invalid(format!("the rank table is over the limit of {MAX_VALUES} JSON values"))
        } else {
            syntax(format!("not JSON: {error}"))
        }
    })
}

fn syntax(message: String) -> Error {
    Error::rank_table(vec![RankTableFault::new("$", message)])
}

/// Builds the tree, and counts its values.
#[derive(Clone, Copy)]
struct Builder<'b> {
    values: &'b Cell<usize>,
}

impl<'a> DeserializeSeed<'a> for Builder<'_> {
    type Value = Json<'a>;

    fn deserialize<D: de::Deserializer<'a>>(self, parser: D) -> Built<'a, D::Error> {
        self.values.set(self.values.get() + 1);
        if self.values.get() > MAX_VALUES {
            return Err(de::Error::custom("too many values"));
        }
        parser.deserialize_any(self)
    }
}

type Built<'a, E> = std::result::Result<Json<'a>, E>;

impl<'a> Visitor<'a> for Builder<'_> {
    type Value = Json<'a>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Built<'a, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Built<'a, E> {
        Ok(Json::Bool(value))
    }

    fn visit_u64<E>(self, value: u64) -> Built<'a, E> {
        Ok(Json::Text(value.to_string().into()))
    }

    fn visit_i64<E>(self, value: i64) -> Built<'a, E> {
        Ok(Json::Text(value.to_string().into()))
    }

    fn visit_f64<E>(self, value: f64) -> Built<'a, E> {
        Ok(Json::Text(format!("{value:?}").into()))
    }

    fn visit_borrowed_str<E>(self, value: &'a str) -> Built<'a, E> {
        Ok(Json::Text(value.into()))
    }

    fn visit_str<E>(self, value: &str) -> Built<'a, E> {
        Ok(Json::Text(value.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> Built<'a, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Json::List(items.into()))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Built<'a, A::Error> {
        let mut fields = Vec::new();
        let keys = Builder { values: &Cell::new(0) };
        while let Some(Json::Text(key)) = object.next_key_seed(keys)? {
            fields.push((key, object.next_value_seed(self)?));
        }
        if let [(key, Json::Text(text))] = &fields[..]
            && is_wrapped_number(key, text)
        {
            return Ok(Json::Text(text.clone()));
        }
        fields.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Json::Object(fields.into()))
    }
}

/// Whether an object's only field is really a number. `defmt-decoder` turns on the feature
/// `arbitrary_precision`, with which `serde_json` presents a fraction as such an object.
fn is_wrapped_number(key: &str, text: &str) -> bool {
    let object = MapDeserializer::<_, de::value::Error>::new(std::iter::once((key, text)));
    serde_json::Number::deserialize(object).is_ok()
}
