//! This machine's names, for `%[localhost]`, `%[ip]` and `%[fqdn]`.

use std::ffi::{CStr, CString};
use std::net::ToSocketAddrs;
use std::{mem, ptr};

pub(crate) fn name() -> Option<String> {
    let mut name = [0u8; 256];
    // SAFETY: the length given is the buffer's own.
    let status = unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) };
    let name = CStr::from_bytes_until_nul(&name).ok().filter(|_| status == 0)?;
    Some(name.to_string_lossy().into_owned())
}

pub(crate) fn address() -> Option<String> {
    let addresses = (name()?, 0).to_socket_addrs().ok()?;
    addresses.min_by_key(|address| address.is_ipv6()).map(|address| address.ip().to_string())
}

pub(crate) fn canonical_name() -> Option<String> {
    let name = CString::new(name()?).ok()?;
    let mut found = ptr::null_mut();
    // SAFETY: zeroes are valid hints. On success `found` heads a list, which is read and then freed once.
    unsafe {
        let hints = libc::addrinfo { ai_flags: libc::AI_CANONNAME, ..mem::zeroed() };
        if libc::getaddrinfo(name.as_ptr(), ptr::null(), &hints, &mut found) != 0 {
            return name.into_string().ok();
        }
        let canonical = (*found).ai_canonname;
        let canonical = if canonical.is_null() { name } else { CStr::from_ptr(canonical).to_owned() };
        libc::freeaddrinfo(found);
        canonical.into_string().ok()
    }
}
