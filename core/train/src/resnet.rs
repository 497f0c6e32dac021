//! ResNet-50, written with the layers.

use tensorweft_runtime::{PoolOptions, Tensor};

use crate::{BatchNorm, Conv, Dense, GlobalAvgPool, Init, Layer, LayerId, Scope};

/// ResNet-50 v1.5, from `[batch, 3, height, width]` to logits. Its weights have the names that they have in torchvision
/// and timm, so it loads `timm/resnet50.a1_in1k`.
#[derive(Clone, Copy, Debug)]
pub struct ResNet50 {
    id: LayerId,
    classes: usize,
}

impl ResNet50 {
    /// ImageNet has 1,000 `classes`.
    pub fn new(classes: usize) -> Self {
        Self { id: LayerId::unique(), classes }
    }
}

impl Layer for ResNet50 {
    fn forward(&self, x: &Tensor, scope: &Scope) -> Tensor {
        let scope = &scope.owned_by(self.id);
        let mut x = normalised(scope, ["conv1", "bn1"], [64, 7, 2], x)
            .relu()
            .max_pool(PoolOptions::new(3).stride(2).padding(1));
        for (stage, blocks) in [3, 4, 6, 3].into_iter().enumerate() {
            for block in 0..blocks {
                let bottleneck = Bottleneck {
                    width: 64 << stage,
                    stride: if block == 0 && stage > 0 { 2 } else { 1 },
                    projects: block == 0,
                };
                x = scope.apply(&format!("layer{}.{block}", stage + 1), &bottleneck, &x);
            }
        }
        scope.apply("fc", &Dense::new(self.classes), &scope.apply("pool", &GlobalAvgPool, &x))
    }
}

struct Bottleneck {
    width: usize,
    stride: usize,
    projects: bool,
}

impl Layer for Bottleneck {
    fn forward(&self, x: &Tensor, scope: &Scope) -> Tensor {
        let y = normalised(scope, ["conv1", "bn1"], [self.width, 1, 1], x).relu();
        let y = normalised(scope, ["conv2", "bn2"], [self.width, 3, self.stride], &y).relu();
        let y = normalised(scope, ["conv3", "bn3"], [4 * self.width, 1, 1], &y);
        let shortcut = if self.projects {
            normalised(scope, ["downsample.0", "downsample.1"], [4 * self.width, 1, self.stride], x)
        } else {
            x.clone()
        };
        (y + shortcut).relu()
    }
}

fn normalised(scope: &Scope, names: [&str; 2], [filters, size, stride]: [usize; 3], x: &Tensor) -> Tensor {
    let conv = Conv::new(filters, size).stride(stride).padding(size / 2).without_bias().init(Init::HeNormal);
    scope.apply(names[1], &BatchNorm::default(), &scope.apply(names[0], &conv, x))
}
