//! What a model's declaration says of the pictures that it takes.

use tensorweft_graph::{DType, Dim, Port};

use super::Size;

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub dtype: DType,
    pub channels: usize,
    /// If it is fixed.
    pub size: Option<Size>,
    /// How many pictures a run takes, if that is fixed.
    pub count: Option<usize>,
    pub channels_last: bool,
    pub batched: bool,
}

impl Layout {
    /// `None` if the port cannot take pictures.
    pub fn of(port: &Port) -> Option<Self> {
        Self::declared(port.dtype, port.shape.as_ref().map(|shape| shape.iter().map(Dim::as_usize).collect()))
    }

    fn declared(dtype: DType, shape: Option<Vec<Option<usize>>>) -> Option<Self> {
        (dtype.is_float() || dtype == DType::U8).then_some(())?;
        let declared = shape.unwrap_or(vec![None; 4]);
        let ([_, first, middle, last] | [first, middle, last]) = declared[..] else { return None };
        let batched = declared.len() == 4;
        let (channels, channels_last) = match (first, last) {
            (Some(3), _) => (3, false),
            (_, Some(3)) => (3, true),
            (Some(1), _) => (1, false),
            (_, Some(1)) => (1, true),
            (None, _) if batched => (3, false),
            _ => return None,
        };
        let sides = if channels_last { [first, middle] } else { [middle, last] };
        let [height, width] = sides.map(|side| u32::try_from(side?).ok());
        let count = if batched { declared[0] } else { Some(1) };
        Some(Self { dtype, channels, size: height.zip(width).map(Size::from), count, channels_last, batched })
    }

    /// The model takes bytes, and so does its scaling itself.
    pub fn takes_bytes(&self) -> bool {
        self.dtype == DType::U8
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_declared_shape_tells_the_layout() {
        let read = |shape: &[i64]| {
            let layout = Layout::declared(DType::F32, Some(shape.iter().map(|&size| size.try_into().ok()).collect()));
            layout.map(|layout| (layout.channels, layout.channels_last, layout.size))
        };
        assert_eq!(read(&[-1, 3, 8, 6]), Some((3, false, Some([8, 6]))));
        assert_eq!(read(&[1, 8, 6, 3]), Some((3, true, Some([8, 6]))));
        assert_eq!(read(&[-1, -1, -1, 3]), Some((3, true, None)));
        assert_eq!(read(&[-1, -1, -1, -1]), Some((3, false, None)));
        assert_eq!(read(&[1, 28, 28]), Some((1, false, Some([28, 28]))));
        assert_eq!(read(&[1, 4, 64, 64]), None);
        assert_eq!(read(&[-1, 784]), None);
    }
}
