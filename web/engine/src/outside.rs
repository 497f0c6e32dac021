//! A model's file, held by JavaScript. Wasm's memory never shrinks, so a weight comes in only while it is packed.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use js_sys::Uint8Array;
use tensorweft_graph::{Bytes, RemoteFile};
use wasm_bindgen::prelude::*;

struct Page {
    range: Range<usize>,
    content: Content,
}

enum Content {
    Outside(Uint8Array),
    /// Part of a weight that kernels read as the file has it, such as an embedding table.
    Inside(Bytes),
}

// JavaScript's objects cannot leave their thread. Helper threads only read weights that are already inside.
thread_local!(static FILES: RefCell<Vec<Option<Vec<Page>>>> = const { RefCell::new(Vec::new()) });

/// The bytes of all files that JavaScript holds for models.
#[wasm_bindgen]
pub fn file_bytes() -> f64 {
    let mut total = 0.0;
    FILES.with_borrow(|files| {
        for page in files.iter().flatten().flatten() {
            if let Content::Outside(_) = page.content {
                total += page.range.len() as f64;
            }
        }
    });
    total
}

pub struct OutsideFile {
    /// Its place in `FILES`.
    index: usize,
    len: usize,
}

impl OutsideFile {
    pub fn new() -> Self {
        FILES.with_borrow_mut(|files| {
            let index = files.iter().position(Option::is_none).unwrap_or(files.len());
            if index == files.len() {
                files.push(None);
            }
            files[index] = Some(Vec::new());
            Self { index, len: 0 }
        })
    }

    /// Nothing else may change `page`.
    pub fn append(&mut self, page: Uint8Array) {
        let range = self.len..self.len + page.length() as usize;
        self.len = range.end;
        self.with_pages(|pages| pages.push(Page { range, content: Content::Outside(page) }));
    }

    pub fn into_bytes(self) -> Bytes {
        let len = self.len;
        Bytes::remote(Arc::new(self), len)
    }

    fn with_pages(&self, work: impl FnOnce(&mut Vec<Page>)) {
        FILES.with_borrow_mut(|files| work(files[self.index].as_mut().expect("the file is open")));
    }
}

/// The pages that have a part of `range`.
fn overlapping<'a>(pages: &'a mut [Page], range: &Range<usize>) -> &'a mut [Page] {
    let first = pages.partition_point(|page| page.range.end <= range.start);
    let count = pages[first..].iter().take_while(|page| page.range.start < range.end).count();
    &mut pages[first..][..count]
}

impl RemoteFile for OutsideFile {
    fn read(&self, range: Range<usize>, copy: &mut Vec<u8>) {
        self.with_pages(|pages| {
            for page in overlapping(pages, &range) {
                let start = range.start.max(page.range.start) - page.range.start;
                let end = range.end.min(page.range.end) - page.range.start;
                match &page.content {
                    Content::Outside(array) => append(copy, &array.subarray(start as u32, end as u32)),
                    Content::Inside(bytes) => copy.extend_from_slice(&bytes[start..end]),
                }
            }
        });
    }

    fn adopt(&self, start: usize, copy: &Bytes) {
        self.with_pages(|pages| {
            for page in overlapping(pages, &(start..start + copy.len())) {
                let Some(offset) = page.range.start.checked_sub(start) else { continue };
                if let Some(bytes) = copy.slice(offset..offset + page.range.len()) {
                    page.content = Content::Inside(bytes);
                }
            }
        });
    }
}

impl Drop for OutsideFile {
    fn drop(&mut self) {
        FILES.with_borrow_mut(|files| files.get_mut(self.index).map(Option::take));
    }
}

pub fn append(bytes: &mut Vec<u8>, array: &Uint8Array) {
    let start = bytes.len();
    bytes.resize(start + array.length() as usize, 0);
    array.copy_to(&mut bytes[start..]);
}
