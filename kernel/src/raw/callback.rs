//! A callback that is borrowed for the length of one scope.

use core::cell::Cell;
use core::ptr::NonNull;

type Callback<'a, In, Out> = dyn Fn(&In) -> Out + 'a;
type Pointer<In, Out> = NonNull<Callback<'static, In, Out>>;

pub struct ScopedCallback<In: 'static, Out: 'static>(Cell<Option<Pointer<In, Out>>>);

impl<In, Out> ScopedCallback<In, Out> {
    pub const fn new() -> Self {
        Self(Cell::new(None))
    }

    #[inline(always)]
    pub fn is_set(&self) -> bool {
        self.0.get().is_some()
    }

    pub fn call(&self, input: &In) -> Option<Out> {
        // SAFETY: the pointer is there only while `with` is running, which holds the borrow.
        self.0.get().map(|callback| unsafe { callback.as_ref() }(input))
    }

    /// Runs `scope` with `callback` installed. The callback is also passed the answer of the one
    /// that was installed before it, if there is one.
    pub fn with<T>(
        &self,
        callback: impl Fn(&In, Option<Out>) -> Out,
        scope: impl FnOnce() -> T,
    ) -> T {
        struct Restore<'h, In: 'static, Out: 'static> {
            current: &'h ScopedCallback<In, Out>,
            outer: ScopedCallback<In, Out>,
        }
        impl<In, Out> Drop for Restore<'_, In, Out> {
            fn drop(&mut self) {
                self.current.0.set(self.outer.0.get());
            }
        }
        let restore = Restore { current: self, outer: Self(self.0.clone()) };
        let chained = |input: &In| callback(input, restore.outer.call(input));
        let borrowed: NonNull<Callback<'_, In, Out>> = NonNull::from(&chained);
        // SAFETY: only the lifetime changes, and `restore` takes the pointer away on every way out
        // but a panic, after which the launch calls no callback.
        let erased: Pointer<In, Out> = unsafe { core::mem::transmute(borrowed) };
        self.0.set(Some(erased));
        scope()
    }
}
