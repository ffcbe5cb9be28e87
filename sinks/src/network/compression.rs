//! The `compression` option.

use flate2::{Compress, FlushCompress, Status};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The lowest level that fits its codes to the data, which JSON gains most from.
const LEVEL: flate2::Compression = flate2::Compression::new(2);
const WINDOW_BITS: u8 = 15;

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    #[default]
    None,
    Gzip,
    Zlib,
}

impl Compression {
    pub fn content_encoding(self) -> Option<&'static str> {
        match self {
            Self::None => None,
            Self::Gzip => Some("gzip"),
            Self::Zlib => Some("deflate"),
        }
    }

    /// The most that input of this length can become.
    pub fn bound(self, bytes: usize) -> usize {
        if self == Self::None { bytes } else { bytes + bytes / 1024 + 32 }
    }

    /// Its tables are costly to set up, so one serves all the records of a request.
    pub fn compressor(self) -> Option<Compressor> {
        match self {
            Self::None => None,
            Self::Gzip => Some(Compressor(Compress::new_gzip(LEVEL, WINDOW_BITS))),
            Self::Zlib => Some(Compressor(Compress::new(LEVEL, true))),
        }
    }
}

pub struct Compressor(Compress);

impl Compressor {
    /// Makes a stream that is complete in itself.
    pub fn compress(&mut self, input: &[u8]) -> Vec<u8> {
        self.0.reset();
        let mut output = Vec::new();
        loop {
            output.reserve(input.len() / 2 + 64);
            let rest = &input[self.0.total_in() as usize..];
            let status = self.0.compress_vec(rest, &mut output, FlushCompress::Finish);
            if status.expect("compressing in memory succeeds") == Status::StreamEnd {
                return output;
            }
        }
    }
}

#[test]
fn a_reused_compressor_makes_whole_streams_within_the_bound() {
    let (mut random, mut compressor) =
        (fastrand::Rng::with_seed(1), Compression::Gzip.compressor().unwrap());
    for length in [3, 70_000, 0, 200, 1_024_000] {
        let input: Vec<u8> = (0..length).map(|_| random.u8(..)).collect();
        let (compressed, mut output) = (compressor.compress(&input), Vec::new());
        assert!(compressed.len() <= Compression::Gzip.bound(length), "{length}");
        std::io::copy(&mut flate2::read::GzDecoder::new(&compressed[..]), &mut output).unwrap();
        assert!(output == input, "{length}");
    }
}
