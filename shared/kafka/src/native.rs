//! Owning and borrowing what librdkafka allocates.

use std::ffi::{CStr, CString, c_char};

/// Frees a librdkafka object when dropped.
pub struct Owned<T> {
    pointer: *mut T,
    destroy: unsafe extern "C" fn(*mut T),
}

// SAFETY: librdkafka's objects belong to no thread, and those that we share lock themselves.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    /// `pointer` is null, or an object that nothing else frees and that `destroy` is made for.
    pub unsafe fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Owned<T>> {
        (!pointer.is_null()).then(|| Owned { pointer, destroy })
    }

    /// For constructors that cannot fail.
    ///
    /// # Safety
    /// As for [`Owned::new`].
    pub unsafe fn made(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Owned<T> {
        assert!(!pointer.is_null(), "librdkafka refused valid arguments");
        Owned { pointer, destroy }
    }

    pub fn ptr(&self) -> *mut T {
        self.pointer
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: promised to the constructor.
        unsafe { (self.destroy)(self.pointer) }
    }
}

/// No Kafka name holds a NUL, so replacing one leaves a name that the broker refuses.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "?")).unwrap_or_default()
}

/// # Safety
/// `text` is null or ends with a NUL.
pub unsafe fn string(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: promised by the caller.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// # Safety
/// `start` is null, or points to `length` items that live for `'a`.
pub unsafe fn nullable_slice<'a, T>(start: *const T, length: usize) -> Option<&'a [T]> {
    // SAFETY: promised by the caller.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, length) })
}

/// The array that an accessor returns, given somewhere to put its length.
///
/// # Safety
/// The array lives for `'a`.
pub unsafe fn array<'a, T>(accessor: impl FnOnce(*mut usize) -> *mut T) -> &'a [T] {
    let mut length = 0;
    let start = accessor(&mut length);
    // SAFETY: promised by the caller.
    unsafe { nullable_slice(start, length) }.unwrap_or_default()
}
