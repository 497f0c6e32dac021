//! A model's file, held by JavaScript. Wasm's memory never shrinks, so a weight comes in only while it is packed.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use js_sys::Uint8Array;
use tensorweft::bindings::memory::{Bytes, RemoteFile, Unpack};
use wasm_bindgen::prelude::*;

struct Page {
    range: Range<usize>,
    content: Content,
}

enum Content {
    Outside(Uint8Array),
    /// Part of a weight that kernels read as the file has it, such as an embedding table.
    Inside(Bytes),
    /// A whole weight, which the form that kernels read can give back.
    Packed(Arc<dyn Unpack>),
}

impl Page {
    /// A page of its own for a part, so that the rest can be freed.
    fn part(&self, range: Range<usize>) -> Option<Self> {
        let (start, end) = (range.start - self.range.start, range.end - self.range.start);
        let content = match &self.content {
            Content::Outside(array) => Content::Outside(array.slice(start as u32, end as u32)),
            Content::Inside(bytes) => Content::Inside(bytes.slice(start..end)?),
            Content::Packed(_) => return None,
        };
        Some(Self { range, content })
    }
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

/// The places of the pages that have a part of `range`.
fn overlapping(pages: &[Page], range: &Range<usize>) -> Range<usize> {
    let first = pages.partition_point(|page| page.range.end <= range.start);
    first..pages.partition_point(|page| page.range.start < range.end).max(first)
}

/// Puts `new` in the place of what held its bytes, unless that would cut a packed weight.
fn replace(pages: &mut Vec<Page>, new: Page) -> Option<()> {
    let places = overlapping(pages, &new.range);
    let (first, last) = (pages[places.clone()].first()?, pages[places.clone()].last()?);
    let rest =
        |page: &Page, range: Range<usize>| if range.is_empty() { Some(None) } else { page.part(range).map(Some) };
    let before = rest(first, first.range.start..new.range.start)?;
    let after = rest(last, new.range.end..last.range.end)?;
    pages.splice(places, before.into_iter().chain([new]).chain(after));
    Some(())
}

impl RemoteFile for OutsideFile {
    fn read(&self, range: Range<usize>, copy: &mut Vec<u8>) {
        self.with_pages(|pages| {
            for page in &pages[overlapping(pages, &range)] {
                let start = range.start.max(page.range.start) - page.range.start;
                let end = range.end.min(page.range.end) - page.range.start;
                match &page.content {
                    Content::Outside(array) => append(copy, &array.subarray(start as u32, end as u32)),
                    Content::Inside(bytes) => copy.extend_from_slice(&bytes[start..end]),
                    Content::Packed(packed) => {
                        let base = copy.len();
                        copy.resize(base + page.range.len(), 0);
                        packed.unpack(&mut copy[base..]);
                        copy.truncate(base + end);
                        copy.drain(base..base + start);
                    }
                }
            }
        });
    }

    fn adopt(&self, start: usize, copy: &Bytes) {
        let page = Page { range: start..start + copy.len(), content: Content::Inside(copy.clone()) };
        self.with_pages(|pages| _ = replace(pages, page));
    }

    fn adopt_packed(&self, range: Range<usize>, packed: Arc<dyn Unpack>) {
        self.with_pages(|pages| {
            // What is inside already costs nothing more, and is quicker to read.
            if pages[overlapping(pages, &range)].iter().all(|page| matches!(page.content, Content::Outside(_))) {
                replace(pages, Page { range, content: Content::Packed(packed) });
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
