//! Holds GPU resources until freeing them can neither block the caller nor deadlock with an exchange.
//!
//! A free waits for the device while holding a driver lock. If an exchange were in flight, the application's
//! next launch would then wait for a peer.

use crate::sync::lock;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

#[derive(Clone, Default)]
pub struct DeferredFrees(Arc<Mutex<Vec<Box<dyn Send>>>>);

impl DeferredFrees {
    pub fn wrap<T: Send + 'static>(&self, resource: T) -> Disposable<T> {
        Disposable { resource: Some(resource), frees: self.clone() }
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }

    /// Frees one resource after another for as long as that `is_safe`. Only for the cleanup thread.
    pub fn free_while(&self, is_safe: impl Fn() -> bool) {
        while is_safe() {
            let Some(resource) = lock(&self.0).pop() else { break };
            drop(resource);
        }
    }
}

/// Dropping it defers the free.
pub struct Disposable<T: Send + 'static> {
    resource: Option<T>,
    frees: DeferredFrees,
}

impl<T: Send + 'static> Deref for Disposable<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.resource.as_ref().expect("taken only by drop")
    }
}

impl<T: Send + 'static> Drop for Disposable<T> {
    fn drop(&mut self) {
        lock(&self.frees.0).push(Box::new(self.resource.take()));
    }
}
