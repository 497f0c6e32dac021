//! Resizing, cropping and padding, with sizes rounded as transformers and torchvision round them.

use std::fmt;

use tensorweft_formats::image::{Filter, Pixels};
use tensorweft_graph::{Error, Result};

/// Height and width.
pub type Size = [u32; 2];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resize {
    Exact(Size),
    Unchanged,
    /// This and the rest keep the aspect ratio.
    Shortest {
        edge: u32,
        longest: Option<u32>,
    },
    /// Like `Shortest`, to the nearest pixel.
    ShortestRounded {
        edge: u32,
        longest: u32,
    },
    Longest(u32),
    Within(Size),
    /// Makes the longer side no more than that side of this size.
    Thumbnail(Size),
    /// Scales as little as makes one side that of this size.
    Closest(Size),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rounding {
    Down,
    Up,
    Nearest,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// To a multiple of the number.
    Resize(Resize, u32, Rounding),
    /// As transformers does: half of an odd margin is rounded down, and a small picture is padded with black.
    CentreWindow(Size),
    /// Where the margin is odd, torchvision rounds its half to even. The picture must be large enough.
    CentreCrop {
        size: Size,
        even_margin: bool,
    },
    /// A crop whose sides are these fractions of the shorter side.
    CropFraction([f64; 2]),
    PadToSquare([u8; 3]),
}

impl Resize {
    fn apply(self, size: Size) -> [f64; 2] {
        let sides @ [height, width] = size.map(f64::from);
        let (short, long) = (height.min(width), height.max(width));
        let upright = |short, long| if height <= width { [short, long] } else { [long, short] };
        match self {
            Self::Exact(size) => size.map(f64::from),
            Self::Unchanged => sides,
            Self::Shortest { edge, longest } => {
                let limit = longest.map(f64::from).filter(|&longest| long / short * f64::from(edge) > longest);
                let edge = limit.map_or(f64::from(edge), |longest| longest * short / long);
                match edge.round_ties_even() {
                    rounded if rounded == short => sides,
                    rounded => upright(rounded, (edge * long / short).floor()),
                }
            }
            Self::ShortestRounded { edge, longest } => {
                let scaled = long * (f64::from(edge) / short);
                let shrink = (f64::from(longest) / scaled).min(1.0);
                upright(f64::from(edge), scaled).map(|side| (side * shrink).round())
            }
            Self::Longest(edge) => sides.map(|side| (side * (f64::from(edge) / long)).round()),
            Self::Within([rows, columns]) => {
                let scale = (f64::from(rows) / height).min(f64::from(columns) / width);
                sides.map(|side| (side * scale).floor())
            }
            Self::Thumbnail([rows, columns]) => match [height.min(rows.into()), width.min(columns.into())] {
                [rows, _] if height > width => [rows, (width * rows / height).floor()],
                [_, columns] if width > height => [(height * columns / width).floor(), columns],
                square => square,
            },
            Self::Closest([rows, columns]) => {
                let (down, across) = (f64::from(rows) / height, f64::from(columns) / width);
                let scale = if (1.0 - across).abs() < (1.0 - down).abs() { across } else { down };
                sides.map(|side| side * scale)
            }
        }
    }

    pub fn shortest(edge: u32) -> Self {
        Self::Shortest { edge, longest: None }
    }

    /// The resize after which `crop` is the given fraction of the picture.
    pub fn around(crop: Size, fraction: f64) -> Self {
        match crop.map(|side| (f64::from(side) / fraction) as u32) {
            [height, width] if height == width => Self::shortest(height),
            size => Self::Exact(size),
        }
    }
}

impl From<Resize> for Step {
    fn from(resize: Resize) -> Self {
        Self::Resize(resize, 1, Rounding::Nearest)
    }
}

impl Step {
    pub fn apply(self, image: &Pixels, filter: Filter) -> Result<Pixels> {
        let size @ [rows, columns] = image.size();
        let centred = |kept: Size, fill| {
            image.window([0, 1].map(|axis| (i64::from(size[axis]) - i64::from(kept[axis])) / 2), kept, fill)
        };
        match self {
            Self::Resize(resize, multiple, rounding) => {
                let round = match rounding {
                    Rounding::Down => f64::floor,
                    Rounding::Up => f64::ceil,
                    Rounding::Nearest => f64::round_ties_even,
                };
                let side = |side: f64| (round(side / f64::from(multiple)).max(1.0) * f64::from(multiple)) as u32;
                image.resize(resize.apply(size).map(side), filter)
            }
            Self::CentreWindow(kept) => centred(kept, [0; 3]),
            Self::CentreCrop { size: kept @ [height, width], even_margin } => {
                let offset = |side: u32, kept: u32| {
                    let half = f64::from(side.checked_sub(kept)?) / 2.0;
                    Some(if even_margin { half.round_ties_even() } else { half } as u32)
                };
                let (top, left) = offset(rows, height).zip(offset(columns, width)).ok_or_else(|| {
                    Error::invalid(format!("a crop of {height}x{width} does not fit in {rows}x{columns}"))
                        .with_help("resize to more, or crop to less")
                })?;
                image.crop([top, left], kept)
            }
            Self::CropFraction(fractions) => {
                centred(fractions.map(|fraction| (fraction * f64::from(rows.min(columns))) as u32), [0; 3])
            }
            Self::PadToSquare(fill) => centred([rows.max(columns); 2], fill),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Resize(resize, multiple, _) => {
                match resize {
                    Resize::Exact([height, width]) => write!(f, "resize to {height}x{width}"),
                    Resize::Unchanged => write!(f, "resize"),
                    Resize::Shortest { edge, .. } | Resize::ShortestRounded { edge, .. } => {
                        write!(f, "resize the shortest edge to {edge}")
                    }
                    Resize::Longest(edge) => write!(f, "resize the longest edge to {edge}"),
                    Resize::Within([height, width]) | Resize::Thumbnail([height, width]) => {
                        write!(f, "resize to fit {height}x{width}")
                    }
                    Resize::Closest([height, width]) => write!(f, "resize to about {height}x{width}"),
                }?;
                if multiple > 1 { write!(f, " in steps of {multiple}") } else { Ok(()) }
            }
            Self::CentreWindow([height, width]) | Self::CentreCrop { size: [height, width], .. } => {
                write!(f, "crop to {height}x{width}")
            }
            Self::CropFraction([fraction, _]) => write!(f, "crop to {fraction} of the shortest edge"),
            Self::PadToSquare(_) => write!(f, "pad to a square"),
        }
    }
}

#[cfg(test)]
mod tests {
    use tensorweft_formats::image::Samples;

    use super::*;

    #[test]
    fn an_odd_margin_is_split_as_each_library_does() {
        let row = |levels: &[u8]| {
            let samples = levels.iter().flat_map(|&level| [level; 3]).collect();
            Pixels::new(Samples::Bytes(samples), [1, levels.len() as u32]).unwrap()
        };
        for (step, kept) in [
            (Step::CentreWindow([1, 2]), &[2, 3][..]),
            (Step::CentreCrop { size: [1, 2], even_margin: true }, &[3, 4]),
            (Step::CentreWindow([1, 8]), &[0, 1, 2, 3, 4, 5, 0, 0]),
        ] {
            assert_eq!(step.apply(&row(&[1, 2, 3, 4, 5]), Filter::Nearest).unwrap(), row(kept), "{step}");
        }
    }
}
