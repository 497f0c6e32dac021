//! The options of a built-in op, which note the fields that have been read.

use std::cell::Cell;

use tensorweft_graph::Result;

use super::flatbuffer::{Number, Table};
use crate::tensorflow::call::refuse_unread;
use crate::tensorflow::harmless;

pub struct Options<'f> {
    table: Table<'f>,
    /// A bit for each field.
    read: Cell<u64>,
}

impl<'f> Options<'f> {
    pub fn new(table: Table<'f>) -> Self {
        Self { table, read: Cell::new(0) }
    }

    fn reading(&self, field: usize) -> Table<'f> {
        self.read.set(self.read.get() | 1 << field);
        self.table
    }

    pub fn number_or<T: Number>(&self, field: usize, default: T) -> Result<T> {
        self.reading(field).number_or(field, default)
    }

    pub fn number<T: Number>(&self, field: usize) -> Result<T> {
        self.reading(field).number(field)
    }

    pub fn numbers<T: Number>(&self, field: usize) -> Result<Vec<T>> {
        self.reading(field).numbers(field)
    }

    pub fn int(&self, field: usize) -> Result<i64> {
        self.reading(field).int(field)
    }

    pub fn byte(&self, field: usize) -> Result<u8> {
        self.reading(field).byte(field)
    }

    pub fn text(&self, field: usize) -> Result<String> {
        self.reading(field).text(field)
    }

    /// Refuses those that the translation of `op` has not read, unless they are zero or harmless.
    pub fn finish(&self, op: &str) -> Result<()> {
        let unread = self.table.set_fields()?.into_iter().filter(|field| self.read.get() >> field & 1 == 0);
        let numbers = unread.map(|field| field.to_string()).filter(|number| !harmless::OPTIONS.has(op, number));
        refuse_unread("option", numbers.collect(), op)
    }
}
