//! Transformers' image processors: what each does where its file is silent, and which models have it.

use super::geometry::Resize::{self, Exact};
use super::geometry::Size;
use super::recipe::{IMAGENET_MEAN, IMAGENET_STD};

/// How a class departs from resizing, cropping, normalising and padding as its settings say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Plain,
    /// Crops by `crop_pct`, below a size of 384.
    ConvNext,
    /// Resizes first to the longest edge, and pads to a square of the mean colour.
    DeepseekVl,
    /// Resizes without rounding to bytes.
    DinoV3,
    /// Fits within its size, and pads all round.
    Donut,
    /// May keep the aspect ratio, and pads all round.
    Dpt,
    /// Divides by the std twice.
    EfficientNet,
    /// Only rounds the sides down.
    Glpn,
    /// Resizes to 8/7 of its size.
    Levit,
    /// Pads to a square first.
    Llava,
    /// Flips the channels, and never normalises.
    MobileVit,
    /// Crops before it resizes.
    Perceiver,
    /// Resizes to its size over `crop_pct`.
    PoolFormer,
    /// Rounds the sides up.
    RoundsUp,
    /// Bounds the longest edge at 1333/800 of the shortest.
    Vilt,
    /// Rounds the sides down to a multiple of 16.
    Yolos,
}

#[derive(Clone, Copy, Debug)]
pub struct Class {
    pub style: Style,
    pub size: Option<Resize>,
    /// Whether a size of one number is the shortest edge, not a square.
    pub keeps_aspect: bool,
    pub resample: u32,
    pub crop: Option<Size>,
    pub crops: bool,
    pub rescale: f64,
    pub normalises: bool,
    pub statistics: ([f64; 3], [f64; 3]),
    pub pads: bool,
    pub pad_size: Option<Size>,
}

const IMAGENET: ([f64; 3], [f64; 3]) = (IMAGENET_MEAN, IMAGENET_STD);
const OPENAI: ([f64; 3], [f64; 3]) =
    ([0.481_454_66, 0.457_827_5, 0.408_210_73], [0.268_629_54, 0.261_302_58, 0.275_777_11]);
/// Pillow's numbers.
const LANCZOS: u32 = 1;
const BILINEAR: u32 = 2;
const BICUBIC: u32 = 3;

const VIT: Class = Class {
    style: Style::Plain,
    size: square(224),
    keeps_aspect: false,
    resample: BILINEAR,
    crop: None,
    crops: false,
    rescale: 1.0 / 255.0,
    normalises: true,
    statistics: ([0.5; 3], [0.5; 3]),
    pads: false,
    pad_size: None,
};
const CUBIC: Class = Class { resample: BICUBIC, ..VIT };
const CROPPED: Class = Class { size: shortest(224), keeps_aspect: true, crop: Some([224; 2]), crops: true, ..CUBIC };
const CLIP: Class = Class { statistics: OPENAI, ..CROPPED };
const DETR: Class = Class {
    size: Some(Resize::Shortest { edge: 800, longest: Some(1333) }),
    keeps_aspect: true,
    statistics: IMAGENET,
    pads: true,
    ..VIT
};
/// For a file that names no class: only what it says is done.
pub const UNNAMED: Class = Class { size: None, normalises: false, ..VIT };

const fn square(side: u32) -> Option<Resize> {
    Some(Exact([side; 2]))
}

const fn shortest(edge: u32) -> Option<Resize> {
    Some(Resize::Shortest { edge, longest: None })
}

/// `name` is the class's without `ImageProcessor`, in lower case.
pub fn class(name: &str) -> Option<Class> {
    use Style::*;
    Some(match name {
        "beit" => Class { crop: Some([224; 2]), ..CUBIC },
        "bit" | "chineseclip" | "clip" => CLIP,
        "blip" => Class { size: square(384), statistics: OPENAI, ..CUBIC },
        "chameleon" => Class {
            size: shortest(512),
            resample: LANCZOS,
            crop: Some([512; 2]),
            rescale: 0.0078,
            statistics: ([1.0; 3], [1.0; 3]),
            ..CROPPED
        },
        "conditionaldetr" | "deformabledetr" | "detr" | "groundingdino" => DETR,
        "convnext" => Class { style: ConvNext, size: shortest(384), keeps_aspect: true, ..CUBIC },
        "deepseekvl" | "janus" => {
            Class { style: DeepseekVl, size: square(384), statistics: OPENAI, pads: true, ..CUBIC }
        }
        "deit" => Class { size: square(256), keeps_aspect: false, ..CROPPED },
        "dinov3vit" => Class { style: DinoV3, statistics: IMAGENET, ..VIT },
        "donut" => Class { style: Donut, size: Some(Exact([2560, 1920])), pads: true, ..VIT },
        "dpt" | "promptdepthanything" => Class { style: Dpt, size: square(384), ..CUBIC },
        "efficientnet" => Class { style: EfficientNet, size: square(346), crop: Some([289; 2]), ..CUBIC },
        "eomt" => Class { size: Some(Resize::Shortest { edge: 640, longest: Some(640) }), pads: false, ..DETR },
        "flava" => Class { size: square(224), keeps_aspect: false, ..CLIP },
        "gemma3" | "vit" => VIT,
        "glpn" => Class { style: Glpn, size: Some(Resize::Unchanged), normalises: false, ..VIT },
        "idefics" => Class { statistics: OPENAI, ..CUBIC },
        "levit" => Class { style: Levit, statistics: IMAGENET, ..CROPPED },
        "llava" => Class { style: Llava, ..CLIP },
        "mask2former" | "maskformer" => Class { style: RoundsUp, pads: true, ..DETR },
        "mobilenetv1" | "mobilenetv2" => Class { size: shortest(256), resample: BILINEAR, ..CROPPED },
        "mobilevit" => Class { style: MobileVit, crop: Some([256; 2]), ..CROPPED },
        "owlvit" => Class { size: square(768), crop: Some([768; 2]), statistics: OPENAI, ..CUBIC },
        "perceiver" => Class { style: Perceiver, crop: Some([256; 2]), crops: true, statistics: IMAGENET, ..CUBIC },
        "pi0" => Class {
            size: Some(Resize::Within([224; 2])),
            keeps_aspect: true,
            pads: true,
            pad_size: Some([224; 2]),
            ..CUBIC
        },
        "poolformer" => Class { style: PoolFormer, statistics: IMAGENET, ..CROPPED },
        "ppchart2table" => Class { size: square(1024), statistics: OPENAI, ..CUBIC },
        "pvt" => Class { statistics: IMAGENET, ..CUBIC },
        "rtdetr" => Class { size: square(640), normalises: false, pads: false, ..DETR },
        "sam" => Class { size: Some(Resize::Longest(1024)), keeps_aspect: false, pad_size: Some([1024; 2]), ..DETR },
        "sam2" => Class { size: square(1024), statistics: IMAGENET, ..VIT },
        "sam3" => Class { size: square(1008), ..VIT },
        "segformer" => Class { size: square(512), statistics: IMAGENET, ..VIT },
        "seggpt" => Class { size: square(448), statistics: IMAGENET, ..CUBIC },
        "siglip" => Class { keeps_aspect: true, ..CUBIC },
        "superpoint" => Class { size: Some(Exact([480, 640])), keeps_aspect: true, normalises: false, ..VIT },
        "textnet" => Class { style: RoundsUp, size: shortest(640), crop: Some([224; 2]), pads: false, ..DETR },
        "tipsv2" | "tipsv2dpt" => Class { size: square(448), normalises: false, ..VIT },
        "videomae" => Class { resample: BILINEAR, ..CROPPED },
        "vilt" => Class { style: Vilt, size: shortest(384), keeps_aspect: true, pads: true, ..CUBIC },
        "yolos" => Class { style: Yolos, ..DETR },
        _ => return None,
    })
}

/// The class of a `model_type`.
pub fn of_model_type(model_type: &str) -> String {
    let borrowed = match model_type {
        "aimv2" | "altclip" | "git" | "groupvit" | "metaclip_2" | "mlcd" | "xclip" => "clip",
        "align" => "efficientnet",
        "clipseg" | "dinat" | "ijepa" | "swiftformer" | "swin" | "swinv2" | "trocr" | "vit_mae" | "vit_msn" => "vit",
        "convnextv2" | "cvt" | "regnet" | "resnet" => "convnext",
        "data2vec-vision" => "beit",
        "deimv2" | "d_fine" | "rt_detr_v2" => "rtdetr",
        "depth_anything" => "dpt",
        "dinov2" | "dinov2_with_registers" | "focalnet" | "hiera" => "bit",
        "donut-swin" => "donut",
        "lw_detr" => "deformabledetr",
        "mobilevitv2" => "mobilevit",
        "pvt_v2" => "pvt",
        "table-transformer" => "detr",
        "upernet" => "segformer",
        other => other,
    };
    borrowed.replace(['_', '-'], "")
}
