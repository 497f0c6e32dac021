//! Frozen graphs and SavedModels.

use std::fs;
use std::path::Path;

use tensorweft::{Device, LoadOptions, Model};
use tensorweft_formats::protobuf::{Writer, message};

use crate::{assert_refused, bytes_of, floats, run, survives_damage};

const FLOAT: i64 = 1;
const INT: i64 = 3;

/// Written as `"name = Op inputs"`.
fn node(line: &str, attrs: &[(&str, Writer)]) -> Writer {
    let (name, call) = line.split_once(" = ").unwrap();
    let mut words = call.split(' ');
    let attrs = attrs.iter().map(|(key, value)| message().bytes(1, key).bytes(2, value));
    message().bytes(1, name).bytes(2, words.next().unwrap()).each(3, words).each(5, attrs)
}

fn plain(lines: &str) -> Vec<Writer> {
    lines.split(", ").map(|line| node(line, &[])).collect()
}

fn shape(sizes: &[i64]) -> Writer {
    message().each(2, sizes.iter().map(|&size| message().int(1, size)))
}

fn constant(name: &str, tensor: Writer) -> Writer {
    node(&format!("{name} = Const"), &[("value", message().bytes(8, tensor))])
}

fn weights(name: &str, sizes: &[i64], values: &[f32]) -> Writer {
    constant(name, message().int(1, FLOAT).bytes(2, shape(sizes)).bytes(5, bytes_of(values)))
}

fn ints(name: &str, values: &[i64]) -> Writer {
    constant(name, message().int(1, INT).bytes(2, shape(&[values.len() as i64])).ints(7, values.iter().copied()))
}

fn placeholder(sizes: &[i64]) -> Writer {
    node("x = Placeholder", &[("dtype", message().int(6, FLOAT)), ("shape", message().bytes(7, shape(sizes)))])
}

fn graph(nodes: &[Writer]) -> Writer {
    message().each(1, nodes).bytes(4, message().int(1, 1000))
}

fn load(graph: &Writer) -> tensorweft::Result<Model> {
    Model::from_bytes(graph.0.clone())
}

fn conv() -> Writer {
    let strides = message().bytes(1, message().ints(3, [1, 1, 2, 1]));
    let attrs = [("strides", strides), ("padding", message().bytes(2, "SAME")), ("T", message().int(6, FLOAT))];
    // A list that is too short goes on with its last value.
    let filter = weights("w", &[1, 3, 1, 1], &[1.0, 10.0]);
    graph(&[node("y = Neg sums", &[]), node("sums = Conv2D x w", &attrs), placeholder(&[-1, 1, -1, 1]), filter])
}

#[test]
fn same_padding_puts_the_odd_element_last() {
    let model = load(&conv()).unwrap();
    let even = run(&model, ("x", floats(&[1.0, 2.0, 3.0, 4.0], &[1, 1, 4, 1])), "y");
    let odd = run(&model, ("x", floats(&[1.0, 2.0, 3.0], &[1, 1, 3, 1])), "y");
    assert_eq!([even, odd].map(|y| y.to_vec::<f32>().unwrap()), [[-51.0, -43.0], [-30.0, -32.0]]);
}

#[test]
fn a_graph_is_cut_at_the_tensors_that_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("frozen.pb");
    fs::write(&path, conv()).unwrap();
    let front = Model::load_with(&path, &LoadOptions::default().outputs(["sums:0"])).unwrap();
    assert_eq!(run(&front, ("x", floats(&[2.0], &[1; 4])), "sums").to_vec::<f32>().unwrap(), [20.0]);
    let back = Model::load_with(&path, &LoadOptions::default().inputs(["sums"])).unwrap();
    assert_eq!(run(&back, ("sums", floats(&[2.0], &[1])), "y").to_vec::<f32>().unwrap(), [-2.0]);
    assert_refused(Model::load_with(&path, &LoadOptions::default().outputs(["z"])), &["no tensor \"z\"", "\"y\""]);
    assert_refused(Model::load_with(&path, &LoadOptions::default().signature("a")), &["a frozen graph has none"]);
}

#[test]
fn a_strided_slice_follows_its_masks() {
    // x[..., None, 2:0:-1, -1]
    let masks = [("ellipsis_mask", 1), ("new_axis_mask", 2), ("shrink_axis_mask", 8)];
    let slice = node("y = StridedSlice x starts ends steps", &masks.map(|(name, bits)| (name, message().int(3, bits))));
    let bounds = [ints("starts", &[0, 0, 2, -1]), ints("ends", &[0; 4]), ints("steps", &[1, 1, -1, 1])];
    let model = load(&graph(&[&[placeholder(&[-1, 3, 2]), slice], &bounds[..]].concat())).unwrap();
    let y = run(&model, ("x", floats(&[0.0, 1.0, 2.0, 3.0, 4.0, 5.0], &[1, 3, 2])), "y");
    assert_eq!((y.shape().unwrap(), y.to_vec::<f32>().unwrap()), (&[1, 1, 2][..], vec![5.0, 3.0]));
}

#[test]
fn only_a_seeded_op_repeats_its_numbers() {
    let draw = |op: &str, seed: i64| {
        let attrs = [("dtype", message().int(6, FLOAT)), ("seed2", message().int(3, seed))];
        let nodes = [placeholder(&[]), ints("size", &[8]), node(&format!("noise = {op} size"), &attrs)];
        let model = load(&graph(&[&nodes[..], &plain("y = Add x noise")].concat())).unwrap();
        run(&model, ("x", floats(&[0.0], &[])), "y").to_vec::<f32>().unwrap()
    };
    for op in ["RandomUniform", "RandomStandardNormal", "TruncatedNormal"] {
        assert_eq!(draw(op, 7), draw(op, 7));
        assert_ne!(draw(op, 7), draw(op, 8));
        assert_ne!(draw(op, 0), draw(op, 0));
    }
}

/// `while x < 20: x = x * x if x > 2 else x + 2`, as TensorFlow 1 writes it.
fn control_flow() -> Writer {
    let enter = |line| node(line, &[("frame_name", message().bytes(2, "loop"))]);
    let nodes = plain(
        "now = Merge first next, small = Less now limit, going = LoopCond small, turn = Switch now going, \
         y = Exit turn, large = Greater turn:1 two, side = Switch turn:1 large, square = Mul side:1 side:1, \
         sum = Add side two, either = Merge square sum, next = NextIteration either",
    );
    let entering = [enter("first = Enter x"), enter("limit = Enter twenty"), enter("two = Enter 2")];
    graph(
        &[&[placeholder(&[]), weights("twenty", &[], &[20.0]), weights("2", &[], &[2.0])], &entering[..], &nodes]
            .concat(),
    )
}

#[test]
fn switch_and_merge_become_a_branch_in_a_loop() {
    let model = load(&control_flow()).unwrap();
    let ends = [-1.0, 5.0, 30.0].map(|x| run(&model, ("x", floats(&[x], &[])), "y").to_vec::<f32>().unwrap()[0]);
    assert_eq!(ends, [81.0, 25.0, 30.0]);
}

#[test]
fn all_that_is_lacking_is_listed_at_once() {
    let nodes = plain("a = Cholesky x, b = Abs a, y = Digamma b ^count, count = AssignAdd x x");
    let words = ["op Cholesky: node \"a\"", "op Digamma: node \"y\"", "AssignAdd, which changes a variable"];
    assert_refused(load(&graph(&[vec![placeholder(&[2])], nodes].concat())), &words);
}

#[test]
fn an_attribute_that_nothing_reads_is_refused() {
    let with = |name| load(&graph(&[placeholder(&[1]), node("y = Abs x", &[(name, message().int(3, 1))])]));
    assert_refused(with("doubled"), &["the attribute doubled of Abs: node \"y\""]);
    assert!(with("_note").is_ok());
}

/// The result of `nodes`, which make `y` from the vector `x`.
fn computed(nodes: Vec<Writer>, x: &[f32]) -> tensorweft::Result<Vec<f32>> {
    let model = load(&graph(&[vec![placeholder(&[-1])], nodes].concat()))?;
    model.compile(&Device::open("cpu")?)?.run([("x", floats(x, &[x.len()]))])?["y"].to_vec()
}

#[test]
fn a_failed_assertion_is_an_error_with_its_message() {
    let nodes = || {
        let text = constant("text", message().int(1, 7).bytes(2, shape(&[])).bytes(8, "x must be positive"));
        let nodes = plain("ok = Greater x zero, all = All ok axes, check = Assert all text x, y = Neg x ^check");
        [vec![text, weights("zero", &[], &[0.0]), ints("axes", &[0])], nodes].concat()
    };
    assert_eq!(computed(nodes(), &[1.0, 2.0]).unwrap(), [-1.0, -2.0]);
    let failure = computed(nodes(), &[1.0, -2.0]).unwrap_err().to_string();
    assert!(failure.contains("node \"check\"") && failure.contains("x must be positive"), "{failure}");
}

#[test]
fn erfc_keeps_its_relative_accuracy() {
    // From Python's `math.erfc`.
    let expected = [1.842_700_8, 3.389_485_4e-2, 2.365_161_7e-2, 1.541_725_8e-8, 1.122_429_7e-29];
    let actual = computed(plain("y = Erfc x"), &[-1.0, 1.5, 1.6, 4.0, 8.0]).unwrap();
    assert!(actual.iter().zip(expected).all(|(actual, expected)| (actual / expected - 1.0).abs() < 2e-5), "{actual:?}");
}

#[test]
fn the_signs_of_zeros_choose_the_side_of_an_angle() {
    use std::f32::consts::PI;
    let nodes = [vec![weights("across", &[4], &[-1.0, -1.0, -0.0, 0.0])], plain("y = Atan2 x across")].concat();
    assert_eq!(computed(nodes, &[0.0, -0.0, -0.0, 0.0]).unwrap(), [PI, -PI, -PI, 0.0]);
}

#[test]
fn truncation_goes_toward_zero() {
    let nodes = [vec![weights("two", &[], &[2.0])], plain("y = TruncateDiv x two")].concat();
    assert_eq!(computed(nodes, &[7.0, -7.0]).unwrap(), [3.0, -3.0]);
    let narrow = node("half = Cast x", &[("DstT", message().int(6, 19)), ("Truncate", message().int(5, 1))]);
    let nodes = vec![narrow, node("y = Cast half", &[("DstT", message().int(6, FLOAT))])];
    // Halves are 2 apart from 2048 on.
    assert_eq!(computed(nodes, &[2049.9, -2051.9]).unwrap(), [2048.0, -2050.0]);
}

#[test]
fn cycles_are_refused() {
    assert_refused(load(&graph(&plain("a = Abs b, b = Abs a, y = Abs b"))), &["cycle"]);
    let port = |name| message().bytes(1, name);
    let signature = message().bytes(1, "again").bytes(2, port("a")).bytes(3, port("b"));
    let returned = message().bytes(1, "b").bytes(2, "inner:b:0");
    let function = message().bytes(1, signature).bytes(3, node("inner = again a", &[])).bytes(4, returned);
    let calls = graph(&[placeholder(&[]), node("y = again x", &[])]).bytes(2, message().bytes(1, function));
    assert_refused(load(&calls), &["nests past"]);
}

#[test]
fn damaged_graphs_do_not_panic() {
    survives_damage(&conv().0);
    survives_damage(&control_flow().0);
}

/// CRC-32C, rotated and offset as a checkpoint keeps it.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    let step = |sum: u32, _| (sum >> 1) ^ (0x82f6_3b78 * (sum & 1));
    let sum = !bytes.iter().fold(!0, |sum, &byte| (0..8).fold(sum ^ u32::from(byte), step));
    sum.rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

/// Appends a block of a sorted table, and returns its offset and size.
fn block(file: &mut Vec<u8>, entries: &[(&str, &[u8])]) -> [u8; 2] {
    let start = file.len();
    for (key, value) in entries {
        file.extend([&[0, key.len() as u8, value.len() as u8], key.as_bytes(), value].concat());
    }
    file.extend([0, 0, 0, 0, 1, 0, 0, 0, 0]);
    let place = [start, file.len() - start - 1].map(|number| number as u8);
    file.extend(checksum(&file[start..]));
    place
}

/// `y = x * scale`, whose variable is `[2, 3]`.
fn save(folder: &Path) {
    let strings = |name, text| constant(name, message().int(1, 7).bytes(2, shape(&[1])).bytes(8, text));
    let nodes = plain(
        "scale = VarHandleOp, value = ReadVariableOp scale, product = Mul x value, \
         stored = RestoreV2 keys keys parts, restore = AssignVariableOp scale stored",
    );
    let nodes = [vec![placeholder(&[2]), strings("keys", "layer/scale"), strings("parts", "")], nodes].concat();
    let entry = |key, value| message().bytes(1, key).bytes(2, value);
    let port = |key, tensor| entry(key, message().bytes(1, tensor).int(2, FLOAT).bytes(3, shape(&[2])));
    let signature = |tensor| message().bytes(1, port("given", "x:0")).bytes(2, port("y", tensor));
    let signatures = [entry("scale", signature("value:0")), entry("serving_default", signature("product:0"))];
    let tags = message().bytes(4, "serve");
    let meta =
        message().bytes(1, tags).bytes(2, graph(&nodes)).bytes(3, message().bytes(3, "restore")).each(5, signatures);
    fs::write(folder.join("saved_model.pb"), message().int(1, 1).bytes(2, meta)).unwrap();

    let (values, mut index) = (bytes_of(&[2.0, 3.0]), Vec::new());
    let stored =
        message().int(1, FLOAT).bytes(2, shape(&[2])).int(5, 8).float(6, f32::from_le_bytes(checksum(&values)));
    let data = block(&mut index, &[("", &message().int(1, 1).0), ("layer/scale", &stored.0)]);
    let pointers = block(&mut index, &[("m", &data)]);
    index.extend([&[0, 0], &pointers[..], &[0; 36], &0xdb47_7524_8b80_fb57_u64.to_le_bytes()].concat());
    fs::create_dir(folder.join("variables")).unwrap();
    fs::write(folder.join("variables/variables.index"), index).unwrap();
    fs::write(folder.join("variables/variables.data-00000-of-00001"), values).unwrap();
}

#[cfg(unix)]
#[test]
fn no_link_leads_out_of_a_saved_model() {
    for name in ["saved_model.pb", "variables", "variables/variables.data-00000-of-00001"] {
        let folder = tempfile::tempdir().unwrap();
        save(folder.path());
        crate::assert_link_out_is_refused(folder.path(), name);
    }
}

#[test]
fn a_saved_model_takes_its_variables_from_the_checkpoint() {
    let folder = tempfile::tempdir().unwrap();
    let (path, x) = (folder.path(), || ("given", floats(&[5.0, 7.0], &[2])));
    save(path);
    let with = |signature| Model::load_with(path, &LoadOptions::default().signature(signature));
    assert_eq!(run(&Model::load(path).unwrap(), x(), "y").to_vec::<f32>().unwrap(), [10.0, 21.0]);
    assert_eq!(run(&with("scale").unwrap(), x(), "y").to_vec::<f32>().unwrap(), [2.0, 3.0]);
    assert_refused(with("other"), &["no signature \"other\"", "scale, serving_default"]);

    let shard = path.join("variables/variables.data-00000-of-00001");
    fs::write(&shard, bytes_of(&[2.0, 4.0])).unwrap();
    assert_refused(Model::load(path), &["node \"scale\"", "fails its checksum"]);
    fs::write(&shard, "version https://git-lfs.github.com/spec/v1\n").unwrap();
    assert_refused(Model::load(path), &["Git LFS pointer"]);
    fs::remove_file(&shard).unwrap();
    assert_refused(Model::load(path), &["a shard of the variables is missing"]);
    assert_refused(Model::load(path.join("variables/variables.index")), &["weights but no model"]);
    fs::remove_dir_all(path.join("variables")).unwrap();
    assert_refused(Model::load(path), &["keep its variables folder"]);
}
