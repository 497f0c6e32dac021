//! The arguments of an instance's launches, side by side in uniform buffers.

use std::ops::Range;
use std::sync::Arc;

use tensorweft_graph::{Result, Sizes};
use tensorweft_kernels::{Arguments, Dispatch};
use wgpu::BufferUsages;

use crate::buffer::Buffer;
use crate::gpu::Gpu;

/// What one dispatch call is told, or each of several that are alike.
#[derive(PartialEq)]
struct Block {
    arguments: Arc<Arguments>,
    piece: Range<u32>,
    /// The workgroups of all pieces.
    planned: u32,
}

/// A list of blocks, which become one buffer.
#[derive(Default)]
pub(crate) struct Blocks(Vec<Block>);

pub(crate) struct Uniforms {
    blocks: Blocks,
    /// `None` if there are no blocks.
    buffer: Option<Buffer>,
    /// By block, its bytes in the buffer.
    places: Vec<Range<u64>>,
}

impl Blocks {
    /// Returns the block's position. Those that vary are shared, so that a run has few to work out.
    pub(crate) fn add(&mut self, dispatch: &Dispatch, piece: Range<u32>) -> usize {
        let block = Block { arguments: dispatch.arguments.clone(), piece, planned: dispatch.groups() };
        let same = if dispatch.arguments.varies() { self.0.iter().position(|known| *known == block) } else { None };
        same.unwrap_or_else(|| {
            self.0.push(block);
            self.0.len() - 1
        })
    }
}

impl Uniforms {
    pub(crate) fn new(gpu: &Gpu, blocks: Blocks) -> Result<Self> {
        let alignment = u64::from(gpu.device.limits().min_uniform_buffer_offset_alignment);
        let mut places = Vec::new();
        let mut end = 0u64;
        for block in &blocks.0 {
            let start = end.next_multiple_of(alignment);
            end = start + block.arguments.uniform_bytes();
            places.push(start..end);
        }
        let buffer = (end > 0).then(|| gpu.buffer(end, BufferUsages::UNIFORM | BufferUsages::COPY_DST)).transpose()?;
        Ok(Self { blocks, buffer, places })
    }

    /// Fills the buffer for the runs that are submitted from now on, and gives each block's grid.
    pub(crate) fn write(&self, gpu: &Gpu, sizes: &Sizes) -> Result<Vec<[u32; 2]>> {
        let mut bytes = Vec::new();
        let mut grids = Vec::new();
        for (block, place) in self.blocks.0.iter().zip(&self.places) {
            let uniform = block.arguments.uniform(&block.piece, block.planned, sizes)?;
            bytes.resize(place.start as usize, 0);
            bytes.extend_from_slice(bytemuck::cast_slice(&uniform.words));
            grids.push(uniform.grid);
        }
        if let Some(buffer) = &self.buffer {
            gpu.write(buffer, &bytes)?;
        }
        Ok(grids)
    }

    pub(crate) fn binding(&self, block: usize) -> wgpu::BufferBinding<'_> {
        let Range { start, end } = self.places[block];
        let buffer = self.buffer.as_ref().expect("there is a block");
        wgpu::BufferBinding { buffer, offset: start, size: wgpu::BufferSize::new(end - start) }
    }
}
