//! Gives a group's index lists, and the contributions that it accumulates, their memory.

use super::device::DeviceExtras;
use super::host::HostExtras;
use crate::clock::Time;
use crate::error::{Error, Result, try_collect};
use crate::model::{Buffer, DeviceBuffer, Layout, Memory, MessageList, Placed};
use crate::os::bytes::HeapBytes;
use crate::route::device::{Device, accumulation};
use crate::route::host_arithmetic::Computation;
use crate::route::host_copy;
use crate::text;
use std::sync::Arc;

const ALIGNMENT: u64 = 256;

pub fn own_memory(bytes: u64, purpose: &str) -> Result<HeapBytes> {
    let refusal =
        || Error::unsupported(format!("there is not enough host memory, {}, for {purpose}", text::bytes(bytes)));
    HeapBytes::new(bytes).ok_or_else(refusal)
}

pub fn on_host(messages: &MessageList<Buffer>) -> Result<(Placed<Buffer>, HostExtras)> {
    let [lists, scratch] = messages.placement_bytes().map(|bytes| bytes.next_multiple_of(ALIGNMENT));
    let memory = own_memory(lists + scratch, "the group's index lists")?;
    let all = host_copy::own_buffer(memory.raw());
    let write = |offset, words: &[u64]| memory.raw().slice(offset, lists - offset).write_words(words);
    let mut placed = messages.place([all.part(0, lists), all.part(lists, scratch)], write)?;
    let after = try_collect(placed.accumulations.drain(..).map(Computation::Accumulate))?;
    Ok((placed, HostExtras { memory: Some(Arc::new(memory)), after, may_have_counts: true, ..HostExtras::default() }))
}

/// It may have to allocate, and so may say BUSY.
pub fn on_device(
    messages: &MessageList<DeviceBuffer>,
    device: &Device,
    deadline: Time,
) -> Result<(Placed<DeviceBuffer>, DeviceExtras)> {
    let [lists, scratch] = messages.placement_bytes().map(|bytes| bytes.next_multiple_of(ALIGNMENT));
    if lists + scratch == 0 {
        return Ok((messages.place(Default::default(), |_, _| {})?, DeviceExtras::default()));
    }
    let uploaded = lists + accumulation::table_bytes(messages.contributions()).next_multiple_of(ALIGNMENT);
    let table = device.tables.take(uploaded + scratch, true, deadline)?;
    let all = DeviceBuffer { layout: Layout::contiguous(table.address(), uploaded + scratch), plain: None };
    let placed = messages
        .place([all.part(0, lists), all.part(uploaded, scratch)], |offset, words| table.write(offset, words))?;
    let (words, last_copies) = accumulation::lay_out(&placed.accumulations, table.address() + lists)?;
    table.write(lists, &words);
    device.upload(|stream| table.upload(0, lists + size_of_val(&words[..]) as u64, table.address(), stream))?;
    Ok((placed, DeviceExtras { last_copies, memory: Some(Box::new(table)) }))
}
