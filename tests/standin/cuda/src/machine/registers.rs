//! A warp's registers, as rows of 32 words. A 64-bit register is two rows, the lower half first.

use std::array::from_fn;

pub type Row = usize;
pub type Lanes<T> = [T; 32];

/// What registers and memory hold until they are written: a NaN in every float type, and a wild index.
pub const POISON: u32 = u32::MAX;

/// Arithmetic gives this NaN whatever its operands' bits were.
pub const CANONICAL_NAN: u32 = 0x7fff_ffff;

/// The lanes of a mask, from the lowest.
pub fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

pub trait Lane: Copy + 'static {
    const WIDE: bool;
    fn from_words(low: u32, high: u32) -> Self;
    fn bits(self) -> u64;
}

macro_rules! lane {
    ($($t:ty, $wide:literal, |$low:ident, $high:tt| $from:expr, |$value:ident| $bits:expr;)*) => {$(
        impl Lane for $t {
            const WIDE: bool = $wide;
            fn from_words($low: u32, $high: u32) -> Self {
                $from
            }
            fn bits(self) -> u64 {
                let $value = self;
                $bits
            }
        }
    )*};
}

lane! {
    bool, false, |low, _| low != 0, |value| value.into();
    u32, false, |low, _| low, |value| value.into();
    i32, false, |low, _| low as i32, |value| value as u64;
    f32, false, |low, _| f32::from_bits(low), |value| if value.is_nan() { CANONICAL_NAN } else { value.to_bits() }.into();
    u64, true, |low, high| u64::from(high) << 32 | u64::from(low), |value| value;
    i64, true, |low, high| i64::from(high) << 32 | i64::from(low), |value| value as u64;
}

pub struct Registers(Vec<Lanes<u32>>);

impl Registers {
    pub fn new(rows: usize) -> Self {
        Self(vec![[POISON; 32]; rows])
    }

    pub fn poison(&mut self) {
        self.0.as_flattened_mut().fill(POISON);
    }

    #[inline(always)]
    pub fn read<T: Lane>(&self, row: Row) -> Lanes<T> {
        let (low, high) = (&self.0[row], &self.0[row + usize::from(T::WIDE)]);
        from_fn(|lane| T::from_words(low[lane], high[lane]))
    }

    #[inline(always)]
    pub fn write<T: Lane>(&mut self, row: Row, active: u32, values: Lanes<T>) {
        self.write_row(row, active, from_fn(|lane| values[lane].bits() as u32));
        if T::WIDE {
            self.write_row(row + 1, active, from_fn(|lane| (values[lane].bits() >> 32) as u32));
        }
    }

    #[inline(always)]
    fn write_row(&mut self, row: Row, active: u32, words: Lanes<u32>) {
        #[inline(never)]
        fn blend(row: &mut Lanes<u32>, active: u32, words: &Lanes<u32>) {
            *row = from_fn(|lane| if active & (1 << lane) != 0 { words[lane] } else { row[lane] });
        }
        if active == u32::MAX { self.0[row] = words } else { blend(&mut self.0[row], active, &words) }
    }

    pub fn read_bits(&self, row: Row, bits: usize) -> Lanes<u64> {
        if bits == 64 { self.read(row) } else { self.read::<u32>(row).map(u64::from) }
    }

    /// Keeps as many bits as the register has.
    pub fn write_bits(&mut self, row: Row, bits: usize, active: u32, values: Lanes<u64>) {
        match bits {
            64 => self.write(row, active, values),
            _ => self.write(row, active, values.map(|value| value as u32 & (u32::MAX >> (32 - bits)))),
        }
    }

    #[inline(always)]
    pub fn get(&self, row: Row, bits: usize, lane: usize) -> u64 {
        u64::from_words(self.0[row][lane], if bits == 64 { self.0[row + 1][lane] } else { 0 })
    }

    #[inline(always)]
    pub fn set(&mut self, row: Row, bits: usize, lane: usize, value: u64) {
        self.0[row][lane] = value as u32 & (u32::MAX >> (32 - bits.min(32)));
        if bits == 64 {
            self.0[row + 1][lane] = (value >> 32) as u32;
        }
    }

    /// The lanes in which a predicate is true.
    pub fn mask(&self, row: Row) -> u32 {
        self.0[row].iter().enumerate().fold(0, |mask, (lane, &word)| mask | if word != 0 { 1 << lane } else { 0 })
    }
}
