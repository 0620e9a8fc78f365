//! A thread's tasks, out of line. Operators that seldom run use these to keep the kernel small.

use crate::{Channel, Local, NotifyIndex, Remote, Result, Thread};

/// A thread whose tasks are each a call.
#[derive(Clone, Copy)]
pub struct Compact<'l, 'a>(pub Thread<'l, 'a>);

macro_rules! out_of_line {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)*) => {
        impl Compact<'_, '_> {$(
            #[inline(never)]
            #[cfg_attr(feature = "traced", track_caller)]
            pub fn $name(self, $($argument: $type),*) -> Result {
                self.0.$name($($argument),*)
            }
        )*}
    };
}

out_of_line! {
    fn copy(destination: Local, source: Local);
    fn write(channel: Channel, destination: Remote, source: Local);
    fn read(channel: Channel, destination: Local, source: Remote);
    fn record_peer(channel: Channel, index: NotifyIndex);
    fn wait_peer(channel: Channel, index: NotifyIndex);
}
