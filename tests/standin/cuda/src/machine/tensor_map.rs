//! A `CUtensorMap`, and the boxes that it describes. Its encoding is opaque in the API, so this one is made up.

pub type Encoded = [u64; 16];

const MAGIC: u64 = u64::from_le_bytes(*b"tensor\0\0");

#[derive(Clone)]
pub struct TensorMap {
    pub address: u64,
    pub element_bytes: u64,
    /// The span in bytes within which chunks of 16 bytes are swizzled; 16 for no swizzle.
    pub swizzle: u64,
    /// The innermost first.
    pub axes: Vec<Axis>,
    /// Set in im2col mode: how many pixels a box has. The `box_len` of all axes but the first is then a traversal stride.
    pub pixels: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Axis {
    pub len: u64,
    pub stride_bytes: u64,
    pub box_len: u64,
}

/// Where the byte that would be at a shared address lies: bits from 7 on flip those from 4 on.
pub fn swizzled(address: u64, span: u64) -> u64 {
    address ^ (address >> 3 & (span - 16))
}

impl TensorMap {
    /// The first of the rules in `cuda.h` that it breaks.
    pub fn fault(&self) -> Option<&'static str> {
        let line = self.axes[0].box_len * self.element_bytes;
        let rules = [
            (self.address.is_multiple_of(16), "the address is a multiple of 16"),
            (self.axes.iter().all(|axis| (1..=1 << 32).contains(&axis.len)), "sizes are from 1 to 2^32"),
            (
                self.axes[1..]
                    .iter()
                    .all(|axis| axis.stride_bytes % 16 == 0 && (16..1 << 40).contains(&axis.stride_bytes)),
                "strides are multiples of 16 below 2^40",
            ),
            (self.axes.iter().all(|axis| (1..=256).contains(&axis.box_len)), "a box's sizes are from 1 to 256"),
            (
                self.pixels.is_none_or(|pixels| {
                    (1..=1024).contains(&pixels)
                        && self.axes.len() >= 3
                        && self.axes[1..].iter().all(|axis| axis.box_len <= 8)
                }),
                "im2col has up to 1024 pixels, a rank of 3 or more, and strides up to 8",
            ),
            (line.is_multiple_of(16), "a box's line is a multiple of 16 bytes"),
            (self.swizzle == 16 || line == self.swizzle, "a box's line fills the swizzle's span"),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map(|(_, rule)| rule)
    }

    pub fn encode(&self) -> Encoded {
        let mut words = [0; 16];
        // A caller may clear a high bit of the second word, as it must with some real drivers.
        let rank_and_pixels = self.pixels.unwrap_or(0) << 8 | self.axes.len() as u64;
        words[..5].copy_from_slice(&[MAGIC, self.element_bytes, self.address, self.swizzle, rank_and_pixels]);
        for (pair, axis) in words[5..].chunks_mut(2).zip(&self.axes) {
            pair.copy_from_slice(&[axis.len << 16 | axis.box_len, axis.stride_bytes]);
        }
        words
    }

    pub fn decode(words: &Encoded) -> Option<Self> {
        let &[MAGIC, element_bytes, address, swizzle, rank_and_pixels, ref axes @ ..] = words else { return None };
        let axis = |pair: &[u64]| Axis { len: pair[0] >> 16, box_len: pair[0] & 0xffff, stride_bytes: pair[1] };
        Some(Self {
            address,
            element_bytes,
            swizzle,
            axes: axes.chunks_exact(2).take(rank_and_pixels as u8 as usize).map(axis).collect(),
            pixels: Some(rank_and_pixels >> 8).filter(|&pixels| pixels > 0),
        })
    }

    pub fn box_elements(&self) -> u64 {
        match self.pixels {
            Some(pixels) => pixels * self.axes[0].box_len,
            None => self.axes.iter().map(|axis| axis.box_len).product(),
        }
    }

    /// The global address of an element of the box at `corner`, unless it is outside the tensor.
    pub fn locate(&self, corner: &[i32], mut element: u64) -> Option<u64> {
        if self.pixels.is_some() {
            return self.locate_in_images(corner, element);
        }
        self.axes.iter().zip(corner).try_fold(self.address, |address, (axis, &first)| {
            let at = (element % axis.box_len).checked_add_signed(first.into()).filter(|&at| at < axis.len)?;
            element /= axis.box_len;
            Some(address + at * axis.stride_bytes)
        })
    }

    /// Pixels run on from the corner, by each axis's stride. Past an image's edge they start its next line, or the next image.
    fn locate_in_images(&self, corner: &[i32], element: u64) -> Option<u64> {
        let channels = self.axes[0];
        let channel =
            (element % channels.box_len).checked_add_signed(corner[0].into()).filter(|&at| at < channels.len)?;
        let mut address = self.address + channel * channels.stride_bytes;
        let mut carried = element / channels.box_len;
        for (axis, &first) in self.axes.iter().zip(corner).skip(1) {
            let first = u64::try_from(first).ok().filter(|first| first % axis.box_len == 0)?;
            let (position, positions) = (first / axis.box_len + carried, axis.len.div_ceil(axis.box_len));
            address += position % positions * axis.box_len * axis.stride_bytes;
            carried = position / positions;
        }
        (carried == 0).then_some(address)
    }
}
