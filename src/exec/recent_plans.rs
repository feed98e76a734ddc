//! Remembers the plans of uncommitted groups. Most codes rebuild theirs at each step, from the same few sets of messages.

use super::messages::{Messages, MessagesKey};
use super::planning::Plan;
use crate::error::Result;

const REMEMBERED_PLANS: usize = 32;
/// Enough for a time step's groups to come round again.
const REMEMBERED_FINGERPRINTS: usize = 64;

pub struct RecentPlans {
    /// The most recently used is last.
    plans: Vec<(u64, MessagesKey, Plan)>,
    /// Of groups seen only once, whose plans are not kept: messages that change at each step would crowd out the rest.
    seen: [u64; REMEMBERED_FINGERPRINTS],
    next_seen: usize,
}

impl RecentPlans {
    pub fn new() -> RecentPlans {
        RecentPlans { plans: Vec::new(), seen: [0; REMEMBERED_FINGERPRINTS], next_seen: 0 }
    }

    /// `changes` is as `Backends::plan_changes`.
    pub fn find_or_plan(
        &mut self,
        messages: &Messages,
        changes: u64,
        plan: impl FnOnce() -> Result<Plan>,
    ) -> Result<Plan> {
        let Some(fingerprint) = messages.fingerprint() else { return plan() };
        if self.plans.first().is_some_and(|(.., plan)| plan.changes != changes) {
            self.plans.clear();
        }
        if let Some(index) =
            self.plans.iter().rposition(|(known, key, _)| *known == fingerprint && messages.has_key(key))
        {
            let plan = self.plans[index].2.clone();
            self.plans[index..].rotate_left(1);
            return Ok(plan);
        }
        let plan = plan()?;
        if self.seen.contains(&fingerprint) {
            self.plans.drain(..(self.plans.len() + 1).saturating_sub(REMEMBERED_PLANS));
            self.plans.push((fingerprint, messages.key(), plan.clone()));
        } else {
            self.seen[self.next_seen] = fingerprint;
            self.next_seen = (self.next_seen + 1) % REMEMBERED_FINGERPRINTS;
        }
        Ok(plan)
    }
}
