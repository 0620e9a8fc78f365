//! How the host serializes the argument struct of a user's entry point, which
//! `aicpu_kernel::entry!` declares. Each field becomes whole words of the launch block.

use core::any::Any;

use crate::launch::Stamp;

/// The arguments of a user's entry point. Only `aicpu_kernel::entry!` implements this.
pub trait Arguments {
    /// The struct's name, as a diagnosis shows it.
    #[doc(hidden)]
    const NAME: &'static str;
    /// The exported symbol.
    #[doc(hidden)]
    const ENTRY: &'static str;
    /// A hash of the struct's name, and of each field's name, type and position.
    #[doc(hidden)]
    const STAMP: Stamp;

    /// Writes each field, in order.
    #[doc(hidden)]
    fn write(&self, writer: &mut dyn Writer);
}

/// Receives the fields of an [`Arguments`].
pub trait Writer {
    /// Adds a plain value.
    fn word(&mut self, word: u64);
    /// Adds a resource, given as its [`Resource::handle`].
    fn resource(&mut self, handle: &dyn Any);
}

/// The kind of [`Resource`] that is a window with elements of type `T`.
pub struct Registered<T>(core::marker::PhantomData<T>);

/// A host object that can be passed as an argument: a buffer if `Kind` is its element type, a window
/// if it is [`Registered`], or MC2 counters if it is [`Pacing`](crate::mc2::Pacing).
pub trait Resource<Kind> {
    /// An opaque handle. Only the host crate can look inside it, so safe code cannot forge an
    /// address.
    fn handle(&self) -> &dyn Any;
}
