//! The types that a user's argument struct can hold, and how they travel in a launch block.

use core::any::Any;
use core::marker::PhantomData;
use core::ops::Range;

use aicpu_shared::arguments::{Registered, Resource, Writer};
use aicpu_shared::launch::{Stamp, hash};

use crate::raw::block::Block;
use crate::raw::check::expect_stamp;
use crate::{
    Algorithm, DataType, Element, Fault, Launch, Local, Mc2Handler, Pacing, ReduceOp, Remote,
    Result, Thread, ThreadId,
};

/// A device buffer as an argument of an entry point. The host fills it with `buffer.arg()`.
#[derive(Clone, Copy)]
pub struct Buffer<'a, T>(Held<'a>, PhantomData<T>);

/// The memory that every rank has registered, as an argument of an entry point. The host fills it
/// with `window.arg()`.
#[derive(Clone, Copy)]
pub struct Window<'a, T> {
    local: Buffer<'a, T>,
    /// On the device: the launch's block, the index there of rank 0's part, and the number of ranks.
    parts: Option<(Block<'a>, usize, u32)>,
}

/// The host's `Mc2` counters as an argument of an entry point. The host fills it with `mc2.arg()`.
#[derive(Clone, Copy)]
pub struct Mc2<'a>(Held<'a>, Pacing);

/// A resource of the host's. On the host only `handle` is set, and on the device only `memory`.
#[derive(Clone, Copy)]
struct Held<'a> {
    handle: &'a dyn Any,
    memory: Local<'a>,
}

impl<'a, T: Element> Buffer<'a, T> {
    /// The whole buffer, as bytes.
    pub fn bytes(self) -> Local<'a> {
        self.0.memory
    }

    /// The number of elements.
    pub fn len(self) -> u64 {
        self.bytes().len() / T::DATA_TYPE.size()
    }

    /// Whether the buffer has no elements.
    pub fn is_empty(self) -> bool {
        self.bytes().is_empty()
    }

    /// The bytes of a range of elements.
    pub fn slice(self, Range { start, end }: Range<u64>) -> Result<Local<'a>> {
        let bytes = |elements: u64| elements.saturating_mul(T::DATA_TYPE.size());
        self.bytes().slice(bytes(start), bytes(end.wrapping_sub(start)))
    }

    /// The type of the elements.
    pub fn data_type(self) -> DataType {
        T::DATA_TYPE
    }
}

impl<'a, T: Element> Window<'a, T> {
    /// This rank's part.
    pub fn local(self) -> Buffer<'a, T> {
        self.local
    }

    /// The part of `peer`, as bytes. The parts need not be equally long.
    pub fn remote(self, peer: u32) -> Result<Remote<'a>> {
        let (block, first, ranks) = self.parts.unwrap_or((Block::empty(), 0, 0));
        if peer >= ranks {
            return Err(Fault::NoSuchRank { rank: peer.into(), ranks: ranks.into() });
        }
        block.remote(first + peer as usize, peer)
    }
}

impl Mc2<'_> {
    /// How the host has divided the operation into MC2 turns.
    pub fn pacing(self) -> Pacing {
        self.1
    }

    /// A handler that queues the waits for commits, and the finish signals, on `thread`.
    pub fn handler<'l, 'a>(self, thread: Thread<'l, 'a>) -> Result<Mc2Handler<'l, 'a>> {
        Mc2Handler::new(thread, self.0.memory, self.1)
    }
}

impl<'a> Held<'a> {
    fn on_host(handle: &'a dyn Any) -> Self {
        Self { handle, memory: Local::EMPTY }
    }

    fn on_device(reader: &mut Reader<'_, 'a>) -> Result<Self> {
        let memory = reader.launch.local(reader.word()? as usize)?;
        match reader.element {
            Some(index) => reader.launch.label(memory, ("{name}[{}]", reader.field), index),
            None => reader.launch.name(memory, reader.field),
        }
        reader.element = reader.element.map(|index| index + 1);
        Ok(Self { handle: &(), memory })
    }
}

impl<'a, T: Element, R: Resource<T>> From<&'a R> for Buffer<'a, T> {
    fn from(buffer: &'a R) -> Self {
        Self(Held::on_host(buffer.handle()), PhantomData)
    }
}

impl<'a, T: Element, R: Resource<Registered<T>>> From<&'a R> for Window<'a, T> {
    fn from(window: &'a R) -> Self {
        Self { local: Buffer(Held::on_host(window.handle()), PhantomData), parts: None }
    }
}

impl<'a, R: Resource<Pacing>> From<&'a R> for Mc2<'a> {
    fn from(counters: &'a R) -> Self {
        Self(Held::on_host(counters.handle()), zerocopy::FromZeros::new_zeroed())
    }
}

/// Reads a launch's arguments one word at a time.
pub struct Reader<'l, 'a> {
    launch: &'l Launch<'a>,
    next: usize,
    /// The name of the field that is being read and, in an array, the index of its next buffer.
    field: &'static str,
    element: Option<u64>,
}

impl<'l, 'a> Reader<'l, 'a> {
    /// Starts at the first word. It fails unless the arguments have the layout that `stamp` names.
    pub fn new(launch: &'l Launch<'a>, stamp: Stamp) -> Result<Self> {
        expect_stamp(launch.batch.block.header().args_stamp, stamp)?;
        Ok(Self { launch, next: 0, field: "", element: None })
    }

    /// Reads the next field, which has this name.
    pub fn field<T: Field<'a>>(&mut self, name: &'static str) -> Result<T> {
        (self.field, self.element) = (name, None);
        T::read(self)
    }

    fn word(&mut self) -> Result<u64> {
        self.next += 1;
        self.launch.batch.block.argument(self.next - 1)
    }

    fn member<T>(&mut self, from_code: fn(u8) -> Option<T>) -> Result<T> {
        let (index, value) = (self.next as u64, self.word()?);
        from_code(value as u8).ok_or(Fault::BadArgument { index, value })
    }
}

/// A hash of a field's type, and its number of words.
pub struct Layout(u64, usize);

const fn mix(hash: u64, more: u64) -> u64 {
    (hash.rotate_left(29) ^ more).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

/// The stamp of a struct with these `names` and `fields`.
pub const fn stamp(names: &str, mut fields: &[Layout]) -> Stamp {
    let (mut layout, mut words) = (hash(names.as_bytes()), 0);
    while let [Layout(kind, size), rest @ ..] = fields {
        (layout, words, fields) = (mix(layout, *kind), words + *size, rest);
    }
    Stamp::new(layout, 8 * words)
}

/// A type that an entry point's arguments may hold.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to a kernel",
    note = "the documentation of `aicpu_kernel::entry!` lists the types that can"
)]
pub trait Field<'a>: Sized {
    /// Identifies the type, so that host and kernel can check that they agree.
    const LAYOUT: Layout;
    /// Adds the value to a launch block, on the host.
    fn write(&self, writer: &mut dyn Writer);
    /// Reads the value back, on the device.
    fn read(reader: &mut Reader<'_, 'a>) -> Result<Self>;
}

macro_rules! words {
    ($($($type:ty),* => |$value:ident| $write:expr, |$reader:ident| $read:expr;)*) => {$($(
        impl Field<'_> for $type {
            const LAYOUT: Layout = Layout(hash(stringify!($type).as_bytes()), 1);

            fn write(&self, writer: &mut dyn Writer) {
                let $value = *self;
                writer.word($write);
            }

            fn read($reader: &mut Reader) -> Result<Self> {
                $read
            }
        }
    )*)*};
}
words! {
    u8, u16, u32, usize, i8, i16, i32, i64, isize => |value| value as u64, |reader| Ok(reader.word()? as Self);
    u64 => |value| value, |reader| reader.word();
    f32 => |value| value.to_bits().into(), |reader| Ok(Self::from_bits(reader.word()? as u32));
    f64 => |value| value.to_bits(), |reader| reader.word().map(Self::from_bits);
    bool => |value| value.into(), |reader| Ok(reader.word()? != 0);
    ThreadId => |value| value.0, |reader| reader.word().map(Self);
    DataType, ReduceOp, Algorithm => |value| value as u64, |reader| reader.member(Self::from_code);
}

impl<'a, T: Field<'a> + Copy, const N: usize> Field<'a> for [T; N] {
    const LAYOUT: Layout = Layout(mix(T::LAYOUT.0, N as u64), N * T::LAYOUT.1);

    fn write(&self, writer: &mut dyn Writer) {
        self.iter().for_each(|item| item.write(writer));
    }

    fn read(reader: &mut Reader<'_, 'a>) -> Result<Self> {
        const { assert!(N > 0, "an array of arguments needs at least one item") };
        reader.element.get_or_insert(0);
        let mut items = [T::read(reader)?; N];
        items.iter_mut().skip(1).try_for_each(|item| T::read(reader).map(|read| *item = read))?;
        Ok(items)
    }
}

impl<'a, T: Element> Field<'a> for Buffer<'a, T> {
    const LAYOUT: Layout = Layout(mix(hash(b"Buffer"), T::DATA_TYPE as u64), 1);

    fn write(&self, writer: &mut dyn Writer) {
        writer.resource(self.0.handle);
    }

    fn read(reader: &mut Reader<'_, 'a>) -> Result<Self> {
        Ok(Self(Held::on_device(reader)?, PhantomData))
    }
}

impl<'a, T: Element> Field<'a> for Window<'a, T> {
    const LAYOUT: Layout = Layout(mix(hash(b"Window"), T::DATA_TYPE as u64), 2);

    fn write(&self, writer: &mut dyn Writer) {
        self.local.write(writer);
    }

    fn read(reader: &mut Reader<'_, 'a>) -> Result<Self> {
        let (local, first) = (Buffer::read(reader)?, reader.word()? as usize);
        Ok(Self { local, parts: Some((reader.launch.batch.block, first, reader.launch.ranks())) })
    }
}

impl<'a> Field<'a> for Mc2<'a> {
    const LAYOUT: Layout = Layout(hash(b"Mc2"), 3);

    fn write(&self, writer: &mut dyn Writer) {
        writer.resource(self.0.handle);
    }

    fn read(reader: &mut Reader<'_, 'a>) -> Result<Self> {
        Ok(Self(Held::on_device(reader)?, zerocopy::transmute!(<[u64; 2]>::read(reader)?)))
    }
}
