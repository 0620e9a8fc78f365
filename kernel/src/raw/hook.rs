//! A callback that is borrowed for the length of one scope.

use core::cell::Cell;
use core::ptr::NonNull;

type Callback<'a, In, Out> = dyn Fn(&In) -> Out + 'a;

pub struct Hook<In: 'static, Out: 'static>(Cell<Option<NonNull<Callback<'static, In, Out>>>>);

impl<In, Out> Hook<In, Out> {
    pub const fn new() -> Self {
        Self(Cell::new(None))
    }

    #[inline(always)]
    pub fn is_set(&self) -> bool {
        self.0.get().is_some()
    }

    /// For when the frame of a `with` has been dropped without its destructors.
    #[cfg(feature = "catch-panics")]
    pub fn forget(&self) {
        self.0.set(None);
    }

    pub fn call(&self, input: &In) -> Option<Out> {
        // SAFETY: the pointer is there only while `with` is running, which holds the borrow.
        self.0.get().map(|callback| unsafe { callback.as_ref() }(input))
    }

    /// Runs `scope` with `callback` in place. It also gets what the callback before it answers.
    pub fn with<T>(
        &self,
        callback: impl Fn(&In, Option<Out>) -> Out,
        scope: impl FnOnce() -> T,
    ) -> T {
        struct Restore<'h, In: 'static, Out: 'static> {
            hook: &'h Hook<In, Out>,
            outer: Hook<In, Out>,
        }
        impl<In, Out> Drop for Restore<'_, In, Out> {
            fn drop(&mut self) {
                self.hook.0.set(self.outer.0.get());
            }
        }
        let restore = Restore { hook: self, outer: Self(self.0.clone()) };
        let chained = |input: &In| callback(input, restore.outer.call(input));
        let borrowed: NonNull<Callback<'_, In, Out>> = NonNull::from(&chained);
        // SAFETY: only the lifetime changes, and `restore` takes the pointer away on every way out.
        self.0.set(Some(unsafe {
            core::mem::transmute::<
                NonNull<Callback<'_, In, Out>>,
                NonNull<Callback<'static, In, Out>>,
            >(borrowed)
        }));
        scope()
    }
}
