//! Images as inputs. The models give their input back, which shows what was made of the file.

use std::io::Cursor;

use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, GrayImage, ImageBuffer, ImageEncoder, ImageFormat, Luma, RgbImage, RgbaImage};

use crate::onnx::{F32, U8, echo};
use crate::support::{Folder, assert_close};

fn png(image: impl Into<DynamicImage>) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    image.into().write_to(&mut file, ImageFormat::Png).unwrap();
    file.into_inner()
}

/// One row of two pixels.
fn pair() -> Vec<u8> {
    png(RgbImage::from_raw(2, 1, vec![255, 0, 51, 102, 153, 204]).unwrap())
}

/// 32 wide and 16 high, black on the left and white on the right, to be shown rotated a quarter clockwise.
fn rotated_jpeg() -> Vec<u8> {
    let image = GrayImage::from_fn(32, 16, |x, _| Luma([if x < 16 { 0 } else { 255 }]));
    let mut file = Vec::new();
    let mut encoder = JpegEncoder::new_with_quality(&mut file, 100);
    encoder.set_exif_metadata(b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0".to_vec()).unwrap();
    image.write_with_encoder(encoder).unwrap();
    file
}

fn folder(dtype: u64, shape: &str) -> Folder {
    let folder = Folder::with_model(echo(&[("x", dtype, shape)]));
    folder.write("pair.PNG", pair());
    folder
}

#[track_caller]
fn seen(folder: &Folder, flags: &str) -> (Vec<usize>, Vec<f32>) {
    folder.weft(&format!("run . --output out.npz {flags}")).exits(0);
    folder.saved("out_x")
}

#[test]
fn the_config_normalises_and_the_shape_orders() {
    for (shape, expected) in
        [("n 3 1 2", [1.0, -0.2, -1.0, 0.2, -0.6, 0.6]), ("n 1 2 3", [1.0, -1.0, -0.6, -0.2, 0.2, 0.6])]
    {
        let folder = folder(F32, shape);
        folder.write("preprocessor_config.json", "\u{feff}{\"image_mean\": [0.5, 0.5, 0.5],\r\n\"image_std\": 0.5}");
        assert_close(&seen(&folder, "--input pair.PNG").1, &expected);
    }
}

#[test]
fn flags_override_the_config() {
    let folder = folder(F32, "n 3 h w");
    folder.write("preprocessor_config.json", r#"{"size": 224, "image_mean": 0.5, "image_std": 0.5}"#);
    let (shape, values) = seen(&folder, "--input pair.PNG --crop 1 --rescale 1 --mean -5,2,1 --std 2");
    assert_eq!((shape, values), (vec![1, 3, 1, 1], vec![130.0, -1.0, 25.0]));
}

#[test]
fn timm_config_is_read() {
    let folder = folder(F32, "n 3 h w");
    folder.write("row.png", png(GrayImage::from_raw(3, 1, vec![0, 51, 255]).unwrap()));
    let config =
        r#"{"pretrained_cfg": {"input_size": [3, 1, 1], "crop_pct": 1.0, "mean": [0, 0.1, 0.2], "std": [1, 1, 1]}}"#;
    folder.write("config.json", config);
    assert_close(&seen(&folder, "--input row.png").1, &[0.2, 0.1, 0.0]);
}

#[test]
fn the_default_is_stated() {
    let folder = folder(F32, "n 3 7 7");
    folder.write("white.png", png(GrayImage::from_pixel(20, 10, Luma([255]))));
    let outcome = folder.weft("run . --input white.png --output out.npz").exits(0);
    outcome.logs(&["default", "shortest edge to 8", "crop to 7x7", "0.485"]);
    assert_close(
        &folder.saved::<f32>("out_x").1,
        &[[0.515 / 0.229; 49], [0.544 / 0.224; 49], [0.594 / 0.225; 49]].concat(),
    );
}

#[test]
fn grey_alpha_and_16_bit_images_form_a_batch() {
    let folder = folder(F32, "n 3 1 1");
    folder.write("preprocessor_config.json", "{}");
    folder.write("grey.png", png(GrayImage::from_pixel(1, 1, Luma([51]))));
    folder.write("alpha.png", png(RgbaImage::from_raw(1, 1, vec![255, 102, 0, 9]).unwrap()));
    folder.write("deep.png", png(ImageBuffer::from_pixel(1, 1, Luma([100u16]))));
    let (shape, values) = seen(&folder, "--input grey.png --input alpha.png --input deep.png");
    assert_eq!(shape, [3, 3, 1, 1]);
    assert_close(&values, &[[0.2; 3], [1.0, 0.4, 0.0], [100.0 / 65535.0; 3]].concat());
}

#[test]
fn exif_rotates_a_jpeg_upright() {
    let folder = folder(F32, "n 1 h w");
    folder.write("photo.JPG", rotated_jpeg());
    let (shape, values) = seen(&folder, "--input photo.JPG");
    assert_eq!(shape, [1, 1, 32, 16]);
    assert!(values[..256].iter().all(|&top| top < 0.02) && values[256..].iter().all(|&bottom| bottom > 0.98));
}

#[test]
fn a_u8_model_gets_the_bytes_and_a_grey_one_the_luma() {
    let bytes = folder(U8, "1 1 2 3");
    bytes.weft("run . --input pair.PNG --output out.npz").exits(0);
    assert_eq!(bytes.saved::<u8>("out_x").1, [255, 0, 51, 102, 153, 204]);
    assert_close(&seen(&folder(F32, "1 1 1 2"), "--input pair.PNG").1, &[0.3218, 0.563]);
}

#[test]
fn bad_images_and_settings_are_refused() {
    folder(F32, "n 784").weft("run . --input pair.PNG").refuses(&["is an image", "f32[n, 784]"]);
    let folder = folder(F32, "1 3 4 4");
    folder.write("cut.png", &pair()[..45]);
    folder.write("cut.jpg", &rotated_jpeg()[..rotated_jpeg().len() - 6]);
    folder.write("cat.gif", "GIF89a....");
    for (flags, cause) in [
        ("cut.png", "cut.png"),
        ("cut.jpg", "ends before"),
        ("cat.gif", "PNG or JPEG"),
        ("pair.PNG --input pair.PNG", "not 2"),
        ("pair.PNG --resize 5x5", "--resize 4x4"),
        ("pair.PNG --crop 4", "does not fit"),
        ("pair.PNG --resize 100000", "limits"),
        ("pair.PNG --std 0", "zero"),
        ("pair.PNG --mean 1,2", "2 values"),
    ] {
        folder.weft(&format!("run . --input {flags}")).refuses(&[cause]);
    }
    folder.write("preprocessor_config.json", r#"{"size": "large"}"#);
    folder.weft("run . --input pair.PNG").refuses(&["preprocessor_config.json"]);
}
