//! WAV, FLAC and MP3.

use std::io::{self, Cursor};

use symphonia::core::errors::Error as Fault;
use symphonia::core::formats::TrackType;
use symphonia::core::io::MediaSourceStream;
use tensorweft_graph::{Error, ErrorKind, Result};

/// The mean of the channels, and the sampling rate.
pub fn decode(bytes: &[u8]) -> Result<(Vec<f32>, usize)> {
    read(bytes).map_err(|cause| {
        Error::new(ErrorKind::InvalidFile, format!("it cannot be read as a WAV, FLAC or MP3 recording: {cause}"))
            .with_help("convert it to one of those; if it was cut off, download or save it again")
    })
}

fn read(bytes: &[u8]) -> Result<(Vec<f32>, usize), Fault> {
    let stream = MediaSourceStream::new(Box::new(Cursor::new(bytes)), Default::default());
    let probe = symphonia::default::get_probe();
    let mut format = probe.probe(&Default::default(), stream, Default::default(), Default::default())?;
    let track = format.default_track(TrackType::Audio).ok_or(Fault::Unsupported("it has no sound"))?;
    let codec = track.codec_params.as_ref().and_then(|codec| codec.audio()).ok_or(Fault::Unsupported("its codec"))?;
    let mut decoder = symphonia::default::get_codecs().make_audio_decoder(codec, &Default::default())?;
    let (track_id, promised) = (track.id, track.num_frames);
    // A WAV file that was written to a pipe gives a length of about 2 or 4 GiB.
    let is_streamed = bytes.starts_with(b"RIFF") && bytes.get(7).is_some_and(|&high| high >= 0x7f);

    let (mut samples, mut interleaved, mut rate) = (Vec::new(), Vec::<f32>::new(), None);
    loop {
        let packet = match format.next_packet() {
            Ok(Some(packet)) if packet.track_id != track_id => continue,
            Ok(Some(packet)) => packet,
            Ok(None) => break,
            Err(Fault::IoError(cause)) if cause.kind() == io::ErrorKind::UnexpectedEof => break,
            Err(cause) => return Err(cause),
        };
        let sound = decoder.decode(&packet)?;
        if *rate.get_or_insert(sound.spec().rate()) != sound.spec().rate() {
            return Err(Fault::Unsupported("its sampling rate changes"));
        }
        let channels = sound.spec().channels().count().max(1);
        sound.copy_to_vec_interleaved(&mut interleaved);
        samples.extend(interleaved.chunks(channels).map(|frame| frame.iter().sum::<f32>() / channels as f32));
    }
    // The length of an MP3 file may be a guess.
    let is_exact = bytes.starts_with(b"fLaC") || bytes.starts_with(b"RIFF") && !is_streamed;
    if is_exact && promised.is_some_and(|frames| (samples.len() as u64) < frames) {
        return Err(Fault::DecodeError("it ends before its last sample"));
    }
    Ok((samples, rate.ok_or(Fault::DecodeError("it has no samples"))? as usize))
}
