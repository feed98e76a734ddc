//! What a process keeps for one MPI library: the hook at its finalize, and the duplicates that are yet to be freed.

use super::callbacks::Callbacks;
use crate::error::{Code, Error, Result, catching};
use crate::os::floating_point::DefaultEnvironment;
use crate::os::fork::PerProcess;
use crate::os::library::keep_loaded;
use crate::sync::lock;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::{Arc, Mutex, Weak};

/// A peer that has not heard of a destroy may still send, and the next communicator to get the freed context, which may
/// be the application's, would receive that. So this many duplicates wait. MPICH has contexts for 2,048.
const RETIRED_DUPLICATES: usize = 16;

static ATTACHMENTS: PerProcess<Vec<Arc<Attachment>>> = PerProcess::new();

pub(super) trait AttachmentUser: Send + Sync {
    /// Makes its last MPI calls.
    fn close(&self);
}

pub(super) struct Attachment {
    /// The address of `attach`, and its context.
    key: [usize; 2],
    pub handle: u64,
    users: Mutex<Vec<Weak<dyn AttachmentUser>>>,
    /// The oldest first.
    retired: Mutex<VecDeque<(Callbacks, u64)>>,
}

unsafe extern "C" fn before_finalize(token: *mut c_void) {
    let _environment = DefaultEnvironment::enter();
    let outcome = catching(|| {
        let is_meant = |attachment: &mut Arc<Attachment>| Arc::as_ptr(attachment).addr() == token.addr();
        let attachment = ATTACHMENTS.lock().extract_if(.., is_meant).next();
        attachment.into_iter().for_each(|attachment| attachment.close());
        Ok(())
    });
    outcome.unwrap_or_else(|bug| log::error!("{}", bug.text));
}

impl Attachment {
    pub fn of(callbacks: &Callbacks) -> Result<Arc<Attachment>> {
        let (mut attachments, key) = (ATTACHMENTS.lock(), [callbacks.attach as usize, callbacks.context]);
        if let Some(known) = attachments.iter().find(|known| known.key == key) {
            return Ok(known.clone());
        }
        // The callbacks may be in a plugin, which the program closes long before MPI calls back into it.
        keep_loaded(callbacks.attach as *mut c_void);
        let mut status = 0;
        let attachment = Arc::new_cyclic(|itself: &Weak<Attachment>| {
            let (context, token, mut handle) = (callbacks.context as *mut c_void, itself.as_ptr().cast_mut(), 0);
            // SAFETY: the table's contract. The library is never unloaded, so the function stays mapped.
            status = unsafe { (callbacks.attach)(context, Some(before_finalize), token.cast(), &mut handle) };
            Attachment { key, handle, users: Mutex::default(), retired: Mutex::default() }
        });
        if status != 0 {
            return Err(Error::new(Code::Callback, format!("attaching to MPI failed: {}", callbacks.explain(status))));
        }
        attachments.push(attachment.clone());
        Ok(attachment)
    }

    pub fn add_user(&self, user: Weak<dyn AttachmentUser>) {
        let mut users = lock(&self.users);
        users.retain(|known| known.strong_count() > 0);
        users.push(user);
    }

    /// Makes no MPI call.
    pub fn retire(&self, callbacks: Callbacks, duplicate: u64) {
        lock(&self.retired).push_back((callbacks, duplicate));
    }

    /// On a thread that may call MPI. A duplicate that a message has reached since its destroy is leaked.
    pub fn release_old_duplicates(&self) {
        let mut retired = lock(&self.retired);
        let old = retired.len().saturating_sub(RETIRED_DUPLICATES);
        for (callbacks, duplicate) in retired.drain(..old) {
            if callbacks.is_unused(duplicate) {
                callbacks.release(duplicate);
            }
        }
    }

    fn close(&self) {
        let users = std::mem::take(&mut *lock(&self.users));
        users.iter().filter_map(Weak::upgrade).for_each(|user| user.close());
        lock(&self.retired).drain(..).for_each(|(callbacks, duplicate)| callbacks.release(duplicate));
    }
}
