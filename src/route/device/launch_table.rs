//! A table that tells a kernel what to copy. Device memory is quicker to read but takes an upload, so the table of a plan
//! that may run only once starts in host memory.

use super::resources::Device;
use super::tables::Table;
use crate::error::Result;

pub struct LaunchTable {
    table: Table,
    used_bytes: u64,
}

impl LaunchTable {
    /// The first `used_bytes` must have been written. They are uploaded if the table has a twin.
    pub fn new(table: Table, used_bytes: u64, device: &Device) -> Result<LaunchTable> {
        let table = LaunchTable { table, used_bytes };
        if table.table.has_twin() { table.upload(device) } else { Ok(()) }.map(|()| table)
    }

    fn upload(&self, device: &Device) -> Result<()> {
        device.upload(|stream| self.table.upload(0, self.used_bytes, self.address(), stream))
    }

    /// For the next operation and all after it. It stays where it is rather than wait for an allocation.
    pub fn move_to_device(&self, device: &Device) -> Result<()> {
        if self.table.add_twin() { self.upload(device) } else { Ok(()) }
    }

    pub fn address(&self) -> u64 {
        self.table.address()
    }
}
