//! Joins a library's C header while it is compiled. It is kept in a section of the library, so that
//! `aicpu package` can read it without running code that may be for another architecture.

/// HCCL's operators. `hccl.h` declares them, so a library that replaces one does not.
const STANDARD: [&str; 14] = [
    "HcclAllGather",
    "HcclAllGatherV",
    "HcclAllReduce",
    "HcclAlltoAll",
    "HcclAlltoAllV",
    "HcclAlltoAllVC",
    "HcclBatchSendRecv",
    "HcclBroadcast",
    "HcclRecv",
    "HcclReduce",
    "HcclReduceScatter",
    "HcclReduceScatterV",
    "HcclScatter",
    "HcclSend",
];

pub const START: &[&str] = &["\
/* Written by aicpu. Each function queues work on the stream, and returns before that work has run.
 * Buffers are in device memory, and must stay allocated until then. */
#pragma once

#include <acl/acl.h>
#include <hccl/hccl_types.h>

#ifdef __cplusplus
extern \"C\" {
#endif
"];

pub const END: &[&str] = &["\n#ifdef __cplusplus\n}\n#endif\n"];

/// Returns the pieces of a function's declaration, or none if it is a standard one.
pub const fn unless_standard<'a>(name: &str, declaration: &'a [&'a str]) -> &'a [&'a str] {
    let mut index = 0;
    while index < STANDARD.len() {
        if equal(name.as_bytes(), STANDARD[index].as_bytes()) {
            return &[];
        }
        index += 1;
    }
    declaration
}

const fn equal(left: &[u8], right: &[u8]) -> bool {
    match (left, right) {
        ([a, left @ ..], [b, right @ ..]) => *a == *b && equal(left, right),
        _ => left.is_empty() && right.is_empty(),
    }
}

/// Concatenates the pieces. It returns their first `N` bytes, and their whole length.
pub const fn join<const N: usize>(mut parts: &[&[&str]]) -> ([u8; N], usize) {
    let (mut text, mut len) = ([0; N], 0);
    while let [part, later_parts @ ..] = parts {
        let mut pieces = *part;
        while let [piece, later_pieces @ ..] = pieces {
            if len + piece.len() <= N {
                let place = text.split_at_mut(len).1.split_at_mut(piece.len()).0;
                place.copy_from_slice(piece.as_bytes());
            }
            (len, pieces) = (len + piece.len(), later_pieces);
        }
        parts = later_parts;
    }
    (text, len)
}
