//! Complex numbers, as a formula for each part. Branch cuts and special values are those of C's Annex G, and the inverse
//! functions follow Kahan's "Branch Cuts for Complex Elementary Functions".

use std::f64::consts::FRAC_PI_2;

use tensorweft_graph::formula::*;
use tensorweft_graph::{Graph, Result, Value};

use crate::math::{HUGE, Math, finite_log1p, is_finite, is_inf, magnitude, with_sign_of};

const INFINITY: f64 = f64::INFINITY;

#[derive(Clone)]
pub struct Complex {
    pub re: Formula,
    pub im: Formula,
}

/// A product in which a zero beats an infinity or a NaN.
fn vanishing(x: &Formula, y: &Formula) -> Formula {
    let product = x * y;
    select(is_nan(&product), select(equal(x, 0.0), x, select(equal(y, 0.0), y, &product)), &product)
}

impl Complex {
    pub fn new(re: impl Into<Formula>, im: impl Into<Formula>) -> Self {
        Self { re: re.into(), im: im.into() }
    }

    /// From a value whose last axis holds the parts.
    pub fn of(graph: &mut Graph, pairs: Value) -> Result<Self> {
        let last = graph.axis(pairs, -1)?;
        Ok(Self::new(graph.entry(pairs, last, 0)?, graph.entry(pairs, last, 1)?))
    }

    /// The inverse of [`Complex::of`].
    pub fn build(&self, graph: &mut Graph) -> Result<Value> {
        let parts = [self.re.build(graph)?, self.im.build(graph)?];
        let [re_shape, im_shape] = parts.map(|part| graph.shape(part).to_vec());
        let shape = graph.broadcast_shape(&re_shape, &im_shape)?;
        let parts = [graph.broadcast(parts[0], &shape)?, graph.broadcast(parts[1], &shape)?];
        graph.stack(&parts, shape.len())
    }

    pub fn select(condition: &Formula, yes: &Self, no: &Self) -> Self {
        Self::new(select(condition, &yes.re, &no.re), select(condition, &yes.im, &no.im))
    }

    pub fn each_part(&self, change: impl Fn(&Formula) -> Formula) -> Self {
        Self::new(change(&self.re), change(&self.im))
    }

    pub fn either_part(&self, holds: impl Fn(&Formula) -> Formula) -> Formula {
        holds(&self.re) | holds(&self.im)
    }

    pub fn equal(&self, other: &Self) -> Formula {
        equal(&self.re, &other.re) & equal(&self.im, &other.im)
    }

    pub fn is_zero(&self) -> Formula {
        equal(&self.re, 0.0) & equal(&self.im, 0.0)
    }

    pub fn plus(&self, other: &Self) -> Self {
        Self::new(&self.re + &other.re, &self.im + &other.im)
    }

    pub fn minus(&self, other: &Self) -> Self {
        Self::new(&self.re - &other.re, &self.im - &other.im)
    }

    pub fn times(&self, other: &Self) -> Self {
        Self::new(&self.re * &other.re - &self.im * &other.im, &self.re * &other.im + &self.im * &other.re)
    }

    /// Smith's method, which squares nothing.
    pub fn over(&self, other: &Self) -> Self {
        let is_steep = less(abs(&other.re), abs(&other.im));
        let [top, bottom] = [self, other].map(|z| Self::select(&is_steep, &z.times_minus_i(), z));
        let slope = select(equal(&bottom.re, 0.0), 0.0, &bottom.im / &bottom.re);
        let length = &bottom.re + &bottom.im * &slope;
        Self::new((&top.re + &top.im * &slope) / &length, (&top.im - &top.re * &slope) / &length)
    }

    fn times_i(&self) -> Self {
        Self::new(-&self.im, &self.re)
    }

    fn times_minus_i(&self) -> Self {
        Self::new(&self.im, -&self.re)
    }

    pub fn abs(&self, math: &Math) -> Formula {
        math.hypot(&self.re, &self.im)
    }

    pub fn angle(&self, math: &Math) -> Formula {
        math.atan2(&self.im, &self.re)
    }

    pub fn sign(&self, math: &Math) -> Self {
        let length = self.abs(math);
        let has_nan = self.either_part(|part| is_nan(part));
        self.each_part(|part| select(&has_nan, f64::NAN, select(self.is_zero(), 0.0, part / &length)))
    }

    /// The imaginary part, or zero where an infinite real part leaves it no meaning.
    fn definite_angle(&self) -> Formula {
        select(is_inf(&self.re) & !is_finite(&self.im), 0.0, &self.im)
    }

    pub fn exp(&self, _: &Math) -> Self {
        let length = exp(&self.re);
        let angle = self.definite_angle();
        let sine = sin(select(less(&self.re, 0.0), &angle, &self.im));
        Self::new(&length * cos(angle), select(is_nan(&sine), &sine, vanishing(&length, &sine)))
    }

    pub fn expm1(&self, math: &Math) -> Self {
        let angle = self.definite_angle();
        let half_sine = sin(&angle * 0.5);
        let re = math.expm1(&self.re) * cos(angle) - &half_sine * &half_sine * 2.0 + 0.0;
        Self::new(select(equal(&self.re, -INFINITY), -1.0, re), self.exp(math).im)
    }

    pub fn log(&self, math: &Math) -> Self {
        Self::new(log(self.abs(math)), self.angle(math))
    }

    pub fn log1p(&self, math: &Math) -> Self {
        let Self { re, im } = self;
        let plain = Self::new(re + 1.0, im).log(math);
        let near_zero = finite_log1p(&(re * (re + 2.0) + im * im)) * 0.5;
        Self::new(select(less(abs(re) + abs(im), 0.5), near_zero, plain.re), plain.im)
    }

    pub fn pow(&self, math: &Math, exponent: &Self) -> Self {
        let power = self.log(math).times(exponent).exp(math);
        let vanishes = self.is_zero() & less(0.0, &exponent.re);
        let power = Self::select(&vanishes, &Self::new(0.0, 0.0), &power);
        Self::select(&exponent.is_zero(), &Self::new(1.0, 0.0), &power)
    }

    pub fn sqrt(&self, math: &Math) -> Self {
        let Self { re, im } = self;
        let larger = sqrt(abs(re) * 0.5 + self.abs(math) * 0.5);
        let smaller = select(equal(&larger, 0.0), im, im * 0.5 / &larger);
        let on_the_left = Self::new(abs(&smaller), math.copysign(&larger, im));
        let root = Self::select(&less(re, 0.0), &on_the_left, &Self::new(&larger, &smaller));
        Self::select(&is_inf(im), &Self::new(INFINITY, im), &root)
    }

    pub fn sinh(&self, math: &Math) -> Self {
        let re = vanishing(&math.sinh(&self.re), &cos(self.definite_angle()));
        Self::new(re, vanishing(&math.cosh(&self.re), &sin(&self.im)))
    }

    pub fn cosh(&self, math: &Math) -> Self {
        Self::new(math.cosh(&self.re) * cos(self.definite_angle()), vanishing(&math.sinh(&self.re), &sin(&self.im)))
    }

    pub fn tanh(&self, math: &Math) -> Self {
        /// From here on the real part is 1 in any float type.
        const SATURATED: f64 = 20.0;
        let Self { re, im } = self;
        let tangent = math.tan(im);
        let secant_squared = &tangent * &tangent + 1.0;
        let sine = math.sinh(re);
        let reciprocal = div(1.0, &secant_squared * &sine * &sine + 1.0);
        let scale = secant_squared * math.cosh(re) * &reciprocal;
        let moderate = Self::new(vanishing(&sine, &scale), vanishing(&tangent, &reciprocal));
        let remnant = sin(im * 2.0) * exp(abs(re) * -2.0) * 2.0;
        let saturated = Self::new(sign(re), select(is_inf(re), math.copysign(&math.number(0.0), im), remnant));
        Self::select(&(less(SATURATED, abs(re)) & (is_inf(re) | is_finite(im))), &saturated, &moderate)
    }

    pub fn sin(&self, math: &Math) -> Self {
        self.times_i().sinh(math).times_minus_i()
    }

    pub fn cos(&self, math: &Math) -> Self {
        self.times_i().cosh(math)
    }

    pub fn tan(&self, math: &Math) -> Self {
        self.times_i().tanh(math).times_minus_i()
    }

    /// Of `1 - z` and `1 + z`.
    fn roots(&self, math: &Math) -> [Self; 2] {
        [Self::new(sub(1.0, &self.re), -&self.im).sqrt(math), Self::new(&self.re + 1.0, &self.im).sqrt(math)]
    }

    pub fn asin(&self, math: &Math) -> Self {
        let Self { re, im } = self;
        let [below, above] = self.roots(math);
        let is_far = self.either_part(is_inf);
        let run = select(&is_far, abs(im), below.times(&above).re);
        let height = math.asinh(&(&below.re * &above.im - &below.im * &above.re));
        let angle = select(equal(re, 0.0) & is_nan(im), re, math.atan2(re, &run));
        Self::new(angle, select(is_far, with_sign_of_bit(math, INFINITY, im), height))
    }

    pub fn acos(&self, math: &Math) -> Self {
        let Self { re, im } = self;
        let [below, above] = self.roots(math);
        let near = Self::new(
            select(equal(re, 0.0) & is_nan(im), FRAC_PI_2, math.atan2(&below.re, &above.re) * 2.0),
            math.asinh(&(&above.re * &below.im - &above.im * &below.re)),
        );
        let far = Self::new(math.atan2(&abs(im), re), -with_sign_of_bit(math, INFINITY, im));
        Self::select(&self.either_part(is_inf), &far, &near)
    }

    pub fn asinh(&self, math: &Math) -> Self {
        self.times_minus_i().asin(math).times_i()
    }

    pub fn acosh(&self, math: &Math) -> Self {
        let turned = self.acos(math);
        Self::new(abs(&turned.im), math.copysign(&turned.re, &self.im))
    }

    pub fn atanh(&self, math: &Math) -> Self {
        let Self { re, im } = self;
        let size = magnitude(re);
        let distance = math.hypot(&sub(1.0, &size), im);
        let beside_the_pole = (log(math.hypot(&(&size + 1.0), im)) - log(&distance)) * 0.5;
        let elsewhere = finite_log1p(&(&size * 4.0 / &distance / &distance)) * 0.25;
        let stretch = with_sign_of(re, select(less(&distance, 0.5), beside_the_pole, elsewhere));
        let near = Self::new(
            select(equal(re, 0.0) & is_nan(&stretch), re, stretch),
            math.atan2(&(im * 2.0), &(sub(1.0, re) * (re + 1.0) - im * im)) * 0.5,
        );
        let length = self.abs(math);
        let far = Self::new(
            select(is_inf(&length), with_sign_of_bit(math, 0.0, re), re / &length / &length),
            select(is_nan(im), im, with_sign_of_bit(math, FRAC_PI_2, im)),
        );
        Self::select(&less(HUGE, &length), &far, &near)
    }

    pub fn atan(&self, math: &Math) -> Self {
        self.times_i().atanh(math).times_minus_i()
    }
}

fn with_sign_of_bit(math: &Math, size: f64, x: &Formula) -> Formula {
    math.copysign(&math.number(size), x)
}
