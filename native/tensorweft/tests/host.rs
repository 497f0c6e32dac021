//! Tensors and images on their way between files and a model.

use std::io::Cursor;

use image::{ImageFormat, RgbImage};
use tensorweft::{
    DType, Device, ErrorKind, Image, Scalar, Tensor, decode_tensors, jit, read_file, save_tensors, sizes,
};

fn scalars(tensor: &Tensor) -> Vec<Scalar> {
    tensor.scalars().unwrap().collect()
}

#[test]
fn scalars_are_values_in_every_kind_of_dtype() {
    let through = |values: [f64; 2], dtype| {
        let tensor = Tensor::from_scalars(values, dtype, &[2]).unwrap();
        assert_eq!(tensor.dtype().unwrap(), dtype);
        scalars(&tensor)
    };
    assert_eq!(through([1.5, -2.0], DType::F16), [Scalar::Float(1.5), Scalar::Float(-2.0)]);
    assert_eq!(through([1.5, -2.0], DType::F8E4M3Fn), [Scalar::Float(1.5), Scalar::Float(-2.0)]);
    assert_eq!(through([3.0, -2.0], DType::I4), [Scalar::Int(3), Scalar::Int(-2)]);
    assert_eq!(through([300.0, 1.9], DType::U8), [Scalar::Int(255), Scalar::Int(1)]);
    assert_eq!(scalars(&Tensor::full(u64::MAX, &[])), [Scalar::Int(u64::MAX.into())]);
    assert!(Tensor::from_scalars([1.0], DType::F32, &[2]).is_err());
}

#[test]
fn outputs_go_through_the_host_to_a_file_and_back() {
    let model = jit(|trace| {
        trace.output("y", &(trace.input("x", DType::I32, &sizes!["batch", "tokens"]) * 2));
        Ok(())
    })
    .unwrap();
    let port = &model.inputs()[0];
    assert_eq!(port.sizes().unwrap(), sizes!["batch", "tokens"]);
    assert_eq!(port.usual_shape().unwrap(), [1, 128]);
    assert_eq!([0, 1, 2].map(|axis| port.is_batch_axis(axis)), [true, false, false]);

    let session = model.compile(&Device::cpu().unwrap()).unwrap();
    let outputs = session.run([("x", Tensor::full(3, &[1, 2]))]).unwrap().into_host().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.npz");
    save_tensors(&path, outputs.iter()).unwrap();
    let (name, y) = decode_tensors("out", read_file(&path).unwrap()).unwrap().remove(0);
    assert_eq!((&name[..], y.to_vec::<i32>().unwrap()), ("y", vec![6, 6]));
    assert_eq!(read_file(folder.path().join("absent")).unwrap_err().kind(), ErrorKind::Io);
}

#[test]
fn a_png_becomes_planes_and_bad_sizes_are_refused() {
    let mut png = Cursor::new(Vec::new());
    RgbImage::from_raw(2, 1, vec![255, 0, 51, 0, 255, 102]).unwrap().write_to(&mut png, ImageFormat::Png).unwrap();
    let image = Image::decode(png.get_ref()).unwrap();
    assert_eq!(image.size(), [1, 2]);
    assert_eq!(image.to_tensor().unwrap().to_vec::<f32>().unwrap(), [1.0, 0.0, 0.0, 1.0, 0.2, 0.4]);
    assert_eq!(image.crop([0, 1], [1, 1]).unwrap().samples(), [0, 65535, 102 * 257]);

    assert!(image.crop([0, 1], [1, 2]).is_err());
    assert!(image.crop([u32::MAX, 0], [1, 1]).is_err());
    assert!(Image::from_samples(vec![0; 4], [1, 1]).is_err());
    assert_eq!(Image::decode(b"GIF89a").unwrap_err().kind(), ErrorKind::InvalidFile);
}
