//! Random damage to JSON. Most of it changes values, so that the text still parses.

use fastrand::Rng;
use serde_json::{Value, json};

use super::cases::odd_number;

/// Picks a random value in the tree, most often a leaf.
fn some_value<'a>(value: &'a mut Value, random: &mut Rng) -> &'a mut Value {
    let children = value.as_array().map(Vec::len).or(value.as_object().map(|o| o.len()));
    let Some(index) = children.filter(|&n| n > 0 && random.u8(..8) > 0).map(|n| random.usize(..n))
    else {
        return value;
    };
    match value {
        Value::Object(fields) => some_value(fields.values_mut().nth(index).unwrap(), random),
        list => some_value(&mut list[index], random),
    }
}

/// Changes one value, most often to another of the same type. It may replace a string that holds no
/// number, but never edits its text.
pub fn damage_value(whole: &mut Value, random: &mut Rng) {
    let mut source = match random.bool() {
        true => json!([null, true, "", ",", "none", "é", -1, 0.5, 1e-300, 1e300, [], {}]),
        false => whole.clone(),
    };
    let (value, same_type) = (some_value(whole, random), random.u8(..4) > 0);
    let quoted = value.as_str().and_then(|text| text.parse().ok());
    match (value, quoted) {
        (value, Some(usual)) if same_type => *value = odd_number(random, usual).to_string().into(),
        (Value::Number(number), _) if same_type => {
            *number = odd_number(random, number.as_u64().unwrap_or(0)).into()
        }
        (Value::Bool(flag), _) if same_type => *flag ^= true,
        (Value::Array(items), _) if same_type && !items.is_empty() => {
            let index = random.usize(..items.len());
            match random.u8(..3) {
                0 => items.truncate(index),
                1 => items.swap(0, index),
                _ => items.push(items[index].clone()),
            }
        }
        (Value::Object(fields), _) if same_type => fields.retain(|_, _| random.u8(..4) > 0),
        (value, _) => *value = some_value(&mut source, random).take(),
    }
}

pub fn damage_bytes(bytes: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..=bytes.len());
    match random.u8(..4) {
        0 => bytes.truncate(at),
        1 => bytes.insert(at, random.u8(..)),
        2 => drop(bytes.drain(at..bytes.len().min(at + random.usize(1..9)))),
        _ => {
            let byte = random.choice(*b"[{\"\\9\n\0").unwrap();
            bytes.splice(at..at, std::iter::repeat_n(byte, 1 << random.u8(..14)));
        }
    }
}
