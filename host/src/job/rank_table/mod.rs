//! HCCL's rank tables: the JSON files that say which device of which server each rank has.
//!
//! From lowest to highest: `json` parses the text, `node` reads values and reports faults by their
//! path, and `numbering` checks the rank ids. `server_list` reads versions 1.0 and 1.2, `rank_list`
//! reads 2.0, `version` tells which a table has, and `table` puts them together.
//!
//! The readers report every fault in one pass. Throughout them, `None` means that a fault has been
//! reported, and that the rules which depend on that value are not checked.

mod json;
mod node;
mod numbering;
mod rank_list;
mod server_list;
mod table;
mod version;

pub use table::RankTable;
