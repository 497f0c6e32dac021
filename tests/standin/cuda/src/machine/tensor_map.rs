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
            (line.is_multiple_of(16), "a box's line is a multiple of 16 bytes"),
            (self.swizzle == 16 || line == self.swizzle, "a box's line fills the swizzle's span"),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map(|(_, rule)| rule)
    }

    pub fn encode(&self) -> Encoded {
        let mut words = [0; 16];
        words[..5].copy_from_slice(&[MAGIC, self.address, self.element_bytes, self.swizzle, self.axes.len() as u64]);
        for (pair, axis) in words[5..].chunks_mut(2).zip(&self.axes) {
            pair.copy_from_slice(&[axis.len << 16 | axis.box_len, axis.stride_bytes]);
        }
        words
    }

    pub fn decode(words: &Encoded) -> Option<Self> {
        let &[MAGIC, address, element_bytes, swizzle, rank, ref axes @ ..] = words else { return None };
        let axis = |pair: &[u64]| Axis { len: pair[0] >> 16, box_len: pair[0] & 0xffff, stride_bytes: pair[1] };
        Some(Self {
            address,
            element_bytes,
            swizzle,
            axes: axes.chunks_exact(2).take(rank as usize).map(axis).collect(),
        })
    }

    pub fn box_elements(&self) -> u64 {
        self.axes.iter().map(|axis| axis.box_len).product()
    }

    /// The global address of an element of the box at `corner`, unless it is outside the tensor.
    pub fn locate(&self, corner: &[i32], mut element: u64) -> Option<u64> {
        self.axes.iter().zip(corner).try_fold(self.address, |address, (axis, &first)| {
            let at = (element % axis.box_len).checked_add_signed(first.into()).filter(|&at| at < axis.len)?;
            element /= axis.box_len;
            Some(address + at * axis.stride_bytes)
        })
    }
}
