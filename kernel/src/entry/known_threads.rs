//! The threads that C kernels have named lately, so that a handle is checked by one comparison.

use core::cell::Cell;
use core::ptr::NonNull;

use aicpu_shared::hcomm::Handle;

use crate::raw::thread_state::ThreadState;

/// The host fills the slots of its thread table in order, so this many threads seldom collide.
const PLACES: usize = 32;

/// A cache, in which a thread's place is its slot modulo [`PLACES`]. It holds only threads that have
/// rings. Only the holder of the communicator's lock touches it.
pub struct KnownThreads {
    handles: [Cell<Handle>; PLACES],
    states: [Cell<NonNull<ThreadState>>; PLACES],
}

#[inline(always)]
const fn place_of(handle: Handle) -> usize {
    handle.0 as usize % PLACES
}

/// What an empty place holds: a handle that belongs in another place, and so matches nothing.
const fn vacant(place: usize) -> Handle {
    Handle((place == 0) as u64)
}

impl KnownThreads {
    pub const fn new() -> Self {
        let mut handles = [const { Cell::new(vacant(1)) }; PLACES];
        handles[0] = Cell::new(vacant(0));
        Self { handles, states: [const { Cell::new(NonNull::dangling()) }; _] }
    }

    #[inline(always)]
    pub fn get(&self, handle: Handle) -> Option<&ThreadState> {
        let place = place_of(handle);
        // SAFETY: `remember` stored the state with this handle, and `clear` is called before any
        // state moves or is removed.
        (self.handles[place].get() == handle).then(|| unsafe { self.states[place].get().as_ref() })
    }

    /// `state` is the one that the communicator's table has for `handle`.
    #[inline(always)]
    pub fn remember(&self, handle: Handle, state: &'static ThreadState) {
        if state.has_queue() {
            self.handles[place_of(handle)].set(handle);
            self.states[place_of(handle)].set(state.into());
        }
    }

    /// Whoever moves or removes a thread must call this.
    pub fn clear(&self) {
        self.handles.iter().enumerate().for_each(|(place, handle)| handle.set(vacant(place)));
    }
}
