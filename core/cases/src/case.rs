//! A test graph with its inputs, and the means to draw one at random.

use fastrand::Rng;
use tensorweft_graph::{Array, DType, Dim, Graph, Result, Scalar, TensorType, Value, dims};

/// Cases of one kind, each made from its number alone.
#[derive(Clone, Copy)]
pub struct Family {
    pub name: &'static str,
    /// How many cases an ordinary run takes. `WEFT_TEST_SCALE` multiplies it.
    pub count: usize,
    /// Builds case number `Builder::number`, and returns its outputs.
    pub build: fn(&mut Builder) -> Result<Vec<Value>>,
}

pub struct Case {
    pub name: String,
    pub graph: Graph,
    pub inputs: Vec<Array>,
    /// The size of the values that the outputs are computed from. Errors of rounding are relative to this, or to the
    /// output itself if that is larger.
    pub magnitude: f64,
}

impl Family {
    pub fn case(&self, number: usize) -> Case {
        let seed = self.name.bytes().fold(number as u64, |seed, byte| seed.wrapping_mul(1_000_003) ^ u64::from(byte));
        let mut builder =
            Builder { graph: Graph::new(), rng: Rng::with_seed(seed), number, magnitude: 1.0, inputs: Vec::new() };
        let name = format!("{} #{number}", self.name);
        builder.graph.outputs = (self.build)(&mut builder).unwrap_or_else(|error| panic!("{name}: {error}"));
        Case { name, graph: builder.graph, inputs: builder.inputs, magnitude: builder.magnitude }
    }

    pub fn cases(&self) -> impl Iterator<Item = Case> {
        let scale =
            std::env::var("WEFT_TEST_SCALE").map_or(1, |text| text.parse().expect("WEFT_TEST_SCALE is a number"));
        (0..self.count * scale).map(|number| self.case(number))
    }
}

pub struct Builder {
    pub graph: Graph,
    pub rng: Rng,
    pub number: usize,
    /// See [`Case::magnitude`].
    pub magnitude: f64,
    inputs: Vec<Array>,
}

impl Builder {
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    pub fn one_in(&mut self, chances: usize) -> bool {
        self.rng.usize(..chances) == 0
    }

    /// A size up to `most`: now and then 0 or 1, often at or beside a multiple of a vector's width.
    pub fn size(&mut self, most: usize) -> usize {
        match self.rng.usize(..24) {
            0 => 0,
            1..=3 => 1,
            4..=10 => (self.rng.usize(1..=most).next_multiple_of(8) + self.pick(&[0, 1, 1, 1, 2]) - 1).min(most),
            _ => self.rng.usize(1..=most),
        }
    }

    pub fn shape(&mut self, ranks: std::ops::RangeInclusive<usize>, most: usize) -> Vec<usize> {
        (0..self.rng.usize(ranks)).map(|_| self.size(most)).collect()
    }

    /// Mostly f32.
    pub fn float(&mut self) -> DType {
        if self.one_in(6) { self.pick(&[DType::F16, DType::BF16, DType::F64]) } else { DType::F32 }
    }

    /// Floats within ±1, small integers, or bools.
    pub fn array(&mut self, dtype: DType, shape: &[usize]) -> Array {
        let draw = |_| match dtype {
            DType::Bool => self.rng.bool().into(),
            _ if dtype.is_float() => Scalar::from(self.rng.f64() * 2.0 - 1.0),
            _ => self.rng.i64(if dtype.is_signed() { -9 } else { 0 }..10).into(),
        };
        Array::from_scalars(dtype, shape, (0..shape.iter().product()).map(draw)).expect("the shape is small")
    }

    /// An input of the graph whose every dim is known.
    pub fn input(&mut self, array: Array) -> Value {
        self.input_as(&dims(array.shape()), array)
    }

    /// An input of the graph with these dims, each known or a bare symbol.
    pub fn input_as(&mut self, shape: &[Dim], array: Array) -> Value {
        let ty = TensorType::new(array.dtype(), shape.to_vec());
        self.inputs.push(array);
        self.graph.input(ty)
    }

    /// A size as a dim. In odd-numbered cases, where `may_vary`, it is a symbol that stands for that size.
    pub fn dim(&self, size: usize, may_vary: bool) -> Dim {
        if may_vary && self.number % 2 == 1 && size != 1 { Dim::symbol(&format!("n{size}")) } else { size.into() }
    }

    /// The size that a dim has in this case.
    pub fn size_of(dim: &Dim) -> usize {
        let symbol = || dim.as_symbol().and_then(|name| name[1..].parse().ok());
        dim.as_usize().or_else(symbol).expect("the dim came from `Builder::dim`")
    }

    /// Dims of which the first `varying` may be symbols.
    pub fn dims(&self, shape: &[usize], varying: usize) -> Vec<Dim> {
        shape.iter().enumerate().map(|(axis, &size)| self.dim(size, axis < varying)).collect()
    }

    /// A dense input of random values.
    pub fn dense(&mut self, dtype: DType, shape: &[Dim]) -> Value {
        let array = self.array(dtype, &shape.iter().map(Self::size_of).collect::<Vec<_>>());
        self.input_as(shape, array)
    }

    /// Random values of `shape`, often through a permuted, strided, reversed or broadcast view.
    pub fn operand(&mut self, dtype: DType, shape: &[Dim]) -> Result<Value> {
        self.viewed(shape, |builder, stored| builder.dense(dtype, stored))
    }

    /// Like [`Builder::operand`], but mostly a constant, as weights are.
    pub fn weights(&mut self, dtype: DType, shape: &[Dim]) -> Result<Value> {
        self.viewed(shape, |builder, stored| match stored.iter().map(Dim::as_usize).collect::<Option<Vec<_>>>() {
            Some(known) if !builder.one_in(3) => {
                let array = builder.array(dtype, &known);
                builder.graph.constant(array)
            }
            _ => builder.dense(dtype, stored),
        })
    }

    fn viewed(&mut self, shape: &[Dim], source: impl FnOnce(&mut Self, &[Dim]) -> Value) -> Result<Value> {
        let (mut stored, axis) = (shape.to_vec(), self.rng.usize(..shape.len().max(1)));
        match (self.rng.usize(..8), shape.get(axis).map(Dim::as_usize)) {
            (0 | 1, Some(_)) => {
                let mut order: Vec<usize> = (0..shape.len()).collect();
                self.rng.shuffle(&mut order);
                order.iter().zip(shape).for_each(|(&axis, dim)| stored[axis] = dim.clone());
                let x = source(self, &stored);
                self.graph.permute(x, &order)
            }
            (2, Some(Some(len @ 1..))) => {
                let (step, margin) = (self.pick(&[1i64, 2, -1]), self.rng.usize(..3));
                stored[axis] = (len * step.unsigned_abs() as usize + margin).into();
                let x = source(self, &stored);
                self.graph.slice(x, axis, if step < 0 { len - 1 } else { margin }.into(), step, len.into())
            }
            // A symbol must appear in some input, so only a known axis can be left out of this one.
            (3, Some(Some(_))) => {
                stored[axis] = Dim::ONE;
                let x = source(self, &stored);
                self.graph.broadcast(x, shape)
            }
            _ => Ok(source(self, shape)),
        }
    }
}
