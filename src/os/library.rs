//! Shared libraries loaded at run time. None is ever unloaded: their threads and exit handlers outlive us.

use std::ffi::{CStr, CString, c_char, c_int, c_void};

pub struct Library(*mut c_void);

impl Library {
    pub fn open(name: &str) -> Result<Library, String> {
        Library::dlopen(name, 0)
    }

    pub fn already_loaded(name: &str) -> Option<Library> {
        Library::dlopen(name, libc::RTLD_NOLOAD).ok()
    }

    fn dlopen(name: &str, flags: c_int) -> Result<Library, String> {
        let path = CString::new(name).map_err(|error| error.to_string())?;
        // SAFETY: the path is a C string, and dlerror's text is copied before any other call on this thread.
        unsafe {
            let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW | flags);
            if handle.is_null() { Err(c_text(libc::dlerror())) } else { Ok(Library(handle)) }
        }
    }

    /// If the process already has another definition of one of its symbols: the file with that one, and its own.
    pub fn shadowed_by(&self, symbol: &CStr) -> Option<[String; 2]> {
        // SAFETY: both handles are open, and the name is a C string.
        let addresses = [libc::RTLD_DEFAULT, self.0].map(|scope| unsafe { libc::dlsym(scope, symbol.as_ptr()) });
        (!addresses.iter().any(|address| address.is_null()) && addresses[0] != addresses[1])
            .then(|| addresses.map(file_of))
    }

    /// # Safety
    /// `F` must be the symbol's function pointer type.
    pub unsafe fn function<F>(&self, name: &str) -> Result<F, String> {
        let symbol = CString::new(name).map_err(|error| error.to_string())?;
        // SAFETY: the handle is open, and the caller vouches for the type.
        unsafe {
            let address = libc::dlsym(self.0, symbol.as_ptr());
            if address.is_null() { Err(format!("it lacks {name}")) } else { Ok(std::mem::transmute_copy(&address)) }
        }
    }
}

fn file_of(address: *mut c_void) -> String {
    // SAFETY: the record is all pointers, which stay null if dladdr fails. Otherwise the name is a C string.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address, &mut info);
        c_text(info.dli_fname)
    }
}

/// Keeps the library that holds this code loaded, whoever closes it. The program itself needs no keeping.
pub fn keep_loaded(code: *mut c_void) {
    let _ = Library::dlopen(&file_of(code), libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
}

/// Grows whenever the process loads a library. Far cheaper than asking whether a given one is loaded.
pub fn load_count() -> u64 {
    unsafe extern "C" fn first(info: *mut libc::dl_phdr_info, _: usize, count: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and `count` is the variable below.
        unsafe { *count.cast() = (*info).dlpi_adds };
        1
    }
    let mut count = 0u64;
    // SAFETY: the variable outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut count).cast()) };
    count
}

/// The thread-local data of the program and its libraries, which glibc takes out of each new thread's stack.
pub fn thread_local_bytes() -> usize {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, total: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record with so many headers, and `total` is the variable below.
        unsafe {
            let headers = (0..(*info).dlpi_phnum).map(|index| *(*info).dlpi_phdr.add(index.into()));
            let local = headers.filter(|header| header.p_type == libc::PT_TLS);
            *total.cast::<usize>() += local.map(|header| (header.p_memsz + header.p_align) as usize).sum::<usize>();
        }
        0
    }
    let mut total = 0usize;
    // SAFETY: the variable outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut total).cast()) };
    total
}

/// # Safety
/// `text` must be null or a C string.
pub unsafe fn c_text(text: *const c_char) -> String {
    // SAFETY: the caller vouches for it.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned() }
}

/// Declares a struct of C functions that return a status, and a `load` that finds them all by name.
macro_rules! function_table {
    ($table:ident { $($name:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        #[allow(non_snake_case)]
        pub struct $table {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) -> function_table!(@result $($result)?),)*
        }

        impl $table {
            fn load(library: &$crate::os::library::Library) -> std::result::Result<$table, String> {
                // SAFETY: each field's type is the signature in the library's header.
                unsafe { Ok($table { $($name: library.function(stringify!($name))?,)* }) }
            }
        }
    };
    (@result) => { i32 };
    (@result $result:ty) => { $result };
}
pub(crate) use function_table;
