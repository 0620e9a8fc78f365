//! A user's entry point and its arguments.

use core::any::Any;
use core::marker::PhantomData;
use core::ops::Range;

use aicpu_shared::arguments::{Resource, Writer};
use aicpu_shared::launch::{self, Stamp, hash};

use crate::{
    Algorithm, DataType, Element, Fault, Launch, Local, Mc2Handler, Pacing, ReduceOp, Result,
    Thread, ThreadId,
};

/// Declares an entry point: the struct of arguments that the host fills, and after `=>` the
/// function that gets them on the device.
///
/// ```
/// use aicpu_kernel::{Buffer, Launch, Result};
///
/// aicpu_kernel::entry! {
///     /// Copies the first `count` elements.
///     pub struct CopySome<'a> {
///         pub input: Buffer<'a, f32>,
///         pub output: Buffer<'a, f32>,
///         pub count: u64,
///     } => copy_some
/// }
///
/// fn copy_some(launch: &Launch, args: &CopySome) -> Result {
///     launch.main().copy(args.output.slice(0..args.count)?, args.input.slice(0..args.count)?)
/// }
/// ```
///
/// A field is an integer, `f32`, `f64`, `bool`, [`DataType`], [`ReduceOp`], [`Algorithm`],
/// [`ThreadId`], [`Buffer`], [`Mc2`], or an array of one of these. If host and kernel were built
/// from structs that differ in a field's name, type or place, the launch fails before any task.
///
/// The function starts inside a batch, after the earlier work of the host's stream. Its error or
/// panic fails the communicator, and discards the tasks that have not left.
#[macro_export]
macro_rules! entry {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident $(<$lifetime:lifetime>)? {
            $($(#[$field_attribute:meta])* $field_visibility:vis $field:ident: $type:ty),* $(,)?
        } => $function:path
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy)]
        $visibility struct $name $(<$lifetime>)? {
            $($(#[$field_attribute])* $field_visibility $field: $type),*
        }

        const _: () = {
            use $crate::macro_support::{self as __support, shared as __shared};

            impl $(<$lifetime>)? __shared::arguments::Arguments for $name $(<$lifetime>)? {
                const NAME: &'static str = stringify!($name);
                const ENTRY: &'static str = concat!("aicpu_op_", stringify!($name));
                const STAMP: __shared::launch::Stamp = __support::stamp(
                    stringify!($name $($field)*),
                    &[$(<$type as __support::Field>::LAYOUT),*],
                );

                fn write(&self, _writer: &mut dyn __shared::arguments::Writer) {
                    $(__support::Field::write(&self.$field, _writer);)*
                }
            }

            fn __run(launch: &$crate::Launch) -> $crate::Result {
                let stamp = <$name as __shared::arguments::Arguments>::STAMP;
                let _reader = &mut __support::Reader::new(launch, stamp)?;
                $function(launch, &$name { $($field: __support::Field::read(_reader)?),* })
            }
            let _ = __run;

            $crate::when_linked! {
                #[unsafe(export_name = concat!("aicpu_op_", stringify!($name)))]
                unsafe extern "C" fn __entry(block: *const u8) -> u32 {
                    // SAFETY: only the scheduler calls this, with a block from the host.
                    unsafe { __support::operate_guarded(block, __run) }
                }
            }
        };
    };
}

/// A field that stands for a buffer of the host's, which fills it with `buffer.arg()`.
#[derive(Clone, Copy)]
pub struct Buffer<'a, T>(Held<'a>, PhantomData<T>);

/// A field that stands for the host's `Mc2`, which fills it with `mc2.arg()`.
#[derive(Clone, Copy)]
pub struct Mc2<'a>(Held<'a>, Pacing);

/// On the host this has only the handle, and on the device only the memory.
#[derive(Clone, Copy)]
struct Held<'a> {
    handle: &'a dyn Any,
    memory: Local<'a>,
}

impl<'a, T: Element> Buffer<'a, T> {
    /// All of it.
    pub fn bytes(self) -> Local<'a> {
        self.0.memory
    }

    /// The number of elements.
    pub fn len(self) -> u64 {
        self.bytes().len() / T::DATA_TYPE.size()
    }

    /// Whether it has none.
    pub fn is_empty(self) -> bool {
        self.bytes().is_empty()
    }

    /// The bytes of some elements.
    pub fn slice(self, Range { start, end }: Range<u64>) -> Result<Local<'a>> {
        let bytes = |elements: u64| elements.saturating_mul(T::DATA_TYPE.size());
        self.bytes().slice(bytes(start), bytes(end.wrapping_sub(start)))
    }

    /// The elements' type.
    pub fn data_type(self) -> DataType {
        T::DATA_TYPE
    }
}

impl Mc2<'_> {
    /// How the host has cut the operation into turns.
    pub fn pacing(self) -> Pacing {
        self.1
    }

    /// What queues the waits for commits, and the finishes, on `thread`.
    pub fn handler<'l, 'a>(self, thread: Thread<'l, 'a>) -> Result<Mc2Handler<'l, 'a>> {
        Mc2Handler::new(thread, self.0.memory, self.1)
    }
}

impl<'a> Held<'a> {
    fn on_host(handle: &'a dyn Any) -> Self {
        Self { handle, memory: Local::new(launch::Range { address: 0, len: 0 }) }
    }

    fn on_device(reader: &mut Reader<'_, 'a>) -> Result<Self> {
        Ok(Self { handle: &(), memory: reader.launch.local(reader.word()? as usize)? })
    }
}

impl<'a, T: Element, R: Resource<T>> From<&'a R> for Buffer<'a, T> {
    fn from(buffer: &'a R) -> Self {
        Self(Held::on_host(buffer.handle()), PhantomData)
    }
}

impl<'a, R: Resource<Pacing>> From<&'a R> for Mc2<'a> {
    fn from(counters: &'a R) -> Self {
        Self(Held::on_host(counters.handle()), zerocopy::FromZeros::new_zeroed())
    }
}

/// Goes through the words of a launch's arguments.
pub struct Reader<'l, 'a> {
    launch: &'l Launch<'a>,
    next: usize,
}

impl<'l, 'a> Reader<'l, 'a> {
    /// Refuses arguments of any other layout than `stamp`'s.
    pub fn new(launch: &'l Launch<'a>, stamp: Stamp) -> Result<Self> {
        crate::raw::twin::expect_stamp(launch.block.header.args_stamp, stamp)?;
        Ok(Self { launch, next: 0 })
    }

    fn word(&mut self) -> Result<u64> {
        self.next += 1;
        self.launch.block.argument(self.next - 1)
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
    /// What its words mean.
    const LAYOUT: Layout;
    /// On the host.
    fn write(&self, writer: &mut dyn Writer);
    /// On the device.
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

impl<'a> Field<'a> for Mc2<'a> {
    const LAYOUT: Layout = Layout(hash(b"Mc2"), 3);

    fn write(&self, writer: &mut dyn Writer) {
        writer.resource(self.0.handle);
    }

    fn read(reader: &mut Reader<'_, 'a>) -> Result<Self> {
        Ok(Self(Held::on_device(reader)?, zerocopy::transmute!(<[u64; 2]>::read(reader)?)))
    }
}
