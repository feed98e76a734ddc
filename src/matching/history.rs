//! A channel's latest posts, kept so that a mismatch can be described.

use crate::model::{Envelope, Label};
use crate::os::prefetch;
use std::sync::Arc;

/// The unfinished ones, and as many as a route buffers.
pub const KEPT_POSTS: usize = 96;
/// Finished posts with more messages than this are forgotten sooner.
const BULKY_MESSAGES: usize = 1024;
const KEPT_BULKY_POSTS: usize = 4;

pub struct Posted {
    /// 0 for a commit, which has no work to finish.
    pub operation: u64,
    pub envelope: Arc<Envelope>,
    pub label: Label,
    /// How many calls that list peers this rank had made, this one included.
    pub listing: u64,
}

impl Posted {
    fn is_bulky(&self) -> bool {
        self.envelope.messages.len() > BULKY_MESSAGES
    }
}

/// What the posts of one call have in common. The fields are as in `Posted`.
#[derive(Clone, Copy)]
pub struct PostingCall<'a> {
    pub operation: u64,
    pub label: &'a Label,
    pub listing: u64,
}

/// A ring, in which a new post overwrites the oldest. In a time loop the two differ only in their numbers.
#[derive(Default)]
pub struct History {
    posts: Vec<Posted>,
    oldest: usize,
}

impl History {
    /// So that later posts allocate nothing.
    pub fn reserve(&mut self) {
        self.posts.reserve((KEPT_POSTS + 1).saturating_sub(self.posts.len()));
    }

    pub fn newest_first(&self) -> impl Iterator<Item = &Posted> {
        let (newer, older) = self.posts.split_at(self.oldest);
        newer.iter().rev().chain(older.iter().rev())
    }

    /// Operations up to `done` have finished.
    #[inline]
    pub fn add(&mut self, call: PostingCall, envelope: &Arc<Envelope>, done: u64) {
        let length = self.posts.len();
        let expired = self.posts.get_mut(self.oldest).filter(|post| length >= KEPT_POSTS && post.operation <= done);
        let Some(post) = expired else { return self.push(call, envelope, done) };
        if !Arc::ptr_eq(&post.envelope, envelope) {
            if post.is_bulky() {
                return self.push(call, envelope, done);
            }
            post.envelope = envelope.clone();
        }
        (post.operation, post.listing) = (call.operation, call.listing);
        post.label.overwrite(call.label);
        self.oldest = if self.oldest + 1 < length { self.oldest + 1 } else { 0 };
        // By its next turn a post has left the cache.
        let next = self.posts.as_ptr().wrapping_add(self.oldest).addr() as u64;
        prefetch::for_writing(next);
        prefetch::for_writing(next + size_of::<Posted>() as u64 - 1);
    }

    #[cold]
    fn push(&mut self, PostingCall { operation, label, listing }: PostingCall, envelope: &Arc<Envelope>, done: u64) {
        self.posts.rotate_left(std::mem::take(&mut self.oldest));
        let has_expired = |(post, remaining): &(&Posted, usize)| {
            *remaining >= if post.is_bulky() { KEPT_BULKY_POSTS } else { KEPT_POSTS } && post.operation <= done
        };
        let expired = self.posts.iter().zip((1..=self.posts.len()).rev()).take_while(has_expired).count();
        self.posts.drain(..expired);
        self.posts.push(Posted { operation, envelope: envelope.clone(), label: label.clone(), listing });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::Random;
    use crate::model::{GroupLabel, MessageSize, Name, Purpose};

    #[test]
    fn it_keeps_the_latest_posts_in_order_and_few_that_are_bulky() {
        let envelope = |messages| Arc::new(Envelope::new(Purpose::Exchange, vec![MessageSize::fixed(0, 8); messages]));
        let (mut random, mut history, mut all) = (Random(3), History::default(), Vec::new());
        let small = [envelope(1), envelope(2)];
        for operation in 1..=1000u64 {
            let is_bulky = (400..600).contains(&operation);
            let posted = if is_bulky { envelope(BULKY_MESSAGES + 1) } else { small[random.below(2) as usize].clone() };
            let group = GroupLabel { name: Name::new(["", "a", "b"][random.below(3) as usize]), has_grown: is_bulky };
            let label = Label { count: operation, group, ..Label::default() };
            let done = operation.saturating_sub(1 + random.below(3));
            history.add(PostingCall { operation, label: &label, listing: 2 * operation }, &posted, done);
            all.push((operation, Arc::as_ptr(&posted), label, 2 * operation));

            let fields =
                |post: &Posted| (post.operation, Arc::as_ptr(&post.envelope), post.label.clone(), post.listing);
            let kept = Vec::from_iter(history.newest_first().map(fields));
            assert!(kept.iter().eq(all.iter().rev().take(kept.len())));
            match operation {
                96..=400 | 700.. => assert_eq!(kept.len(), KEPT_POSTS),
                500..600 => assert_eq!(kept.len(), KEPT_BULKY_POSTS),
                _ => assert!(kept.len() as u64 >= operation - done),
            }
        }
    }
}
