//! How the host takes apart the argument struct of a user's entry point, which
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
    /// Covers the name of the struct, and the name, type and place of each field.
    #[doc(hidden)]
    const STAMP: Stamp;

    /// Passes on each field, in order.
    #[doc(hidden)]
    fn write(&self, writer: &mut dyn Writer);
}

/// Takes the fields of an [`Arguments`].
pub trait Writer {
    /// A plain value.
    fn word(&mut self, word: u64);
    /// What [`Resource::handle`] gave.
    fn resource(&mut self, handle: &dyn Any);
}

/// Something on the host that a field can stand for: a buffer if `Kind` is its element type, or
/// MC2 counters if it is [`Pacing`](crate::mc2::Pacing).
pub trait Resource<Kind> {
    /// Only the host can look inside, so no safe code can forge an address.
    fn handle(&self) -> &dyn Any;
}
