//! Writes MessagePack.

use jiff::Timestamp;
use rmp::encode::{self, ByteBuf};
use sealpipe_json::{Kind, Value};

/// A buffer that values are appended to. Each `let Ok(_)` below is of a write that cannot fail.
#[derive(Default)]
pub struct Packer(ByteBuf);

impl Packer {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(ByteBuf::with_capacity(bytes))
    }

    pub fn bytes(&mut self) -> &mut Vec<u8> {
        self.0.as_mut_vec()
    }

    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(self.bytes())
    }

    /// Appends what is MessagePack already.
    pub fn raw(&mut self, msgpack: &[u8]) -> &mut Self {
        self.bytes().extend_from_slice(msgpack);
        self
    }

    pub fn array(&mut self, elements: usize) -> &mut Self {
        let Ok(_) = encode::write_array_len(&mut self.0, elements as u32);
        self
    }

    pub fn map(&mut self, pairs: usize) -> &mut Self {
        let Ok(_) = encode::write_map_len(&mut self.0, pairs as u32);
        self
    }

    pub fn str(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        let Ok(_) = encode::write_str_len(&mut self.0, text.as_ref().len() as u32);
        self.raw(text.as_ref())
    }

    pub fn bin(&mut self, bytes: &[u8]) -> &mut Self {
        let Ok(_) = encode::write_bin(&mut self.0, bytes);
        self
    }

    pub fn bool(&mut self, truth: bool) -> &mut Self {
        let Ok(_) = encode::write_bool(&mut self.0, truth);
        self
    }

    pub fn unsigned(&mut self, number: u64) -> &mut Self {
        let Ok(_) = encode::write_uint(&mut self.0, number);
        self
    }

    /// An EventTime, or `None` and nothing for a time before 1970 or after 2105.
    pub fn event_time(&mut self, time: Timestamp) -> Option<&mut Self> {
        // The last two seconds are Fluent Bit's group markers.
        let seconds =
            u32::try_from(time.as_second()).ok().filter(|seconds| *seconds < u32::MAX - 1)?;
        let nanoseconds = u32::try_from(time.subsec_nanosecond()).ok()?;
        let Ok(_) = encode::write_ext_meta(&mut self.0, 8, 0);
        Some(self.raw(&seconds.to_be_bytes()).raw(&nanoseconds.to_be_bytes()))
    }

    /// The answer to a message that had this chunk.
    pub fn acknowledgement(&mut self, chunk: &[u8]) -> &mut Self {
        self.map(1).str("ack").str(chunk)
    }

    /// An indexed JSON value. The index is in the very order that MessagePack is written in.
    pub fn json(&mut self, value: Value<'_>) -> &mut Self {
        for node in value.walk() {
            match node.kind() {
                Kind::Null => self.raw(&[rmp::Marker::Null.to_u8()]),
                Kind::False | Kind::True => self.bool(node.kind() == Kind::True),
                Kind::Number => self.number(node),
                Kind::String | Kind::Key if !node.is_escaped() => self.str(node.unquoted()),
                Kind::String | Kind::Key => self.str(&*node.as_str().unwrap_or_default()),
                Kind::Array => self.array(node.elements().count()),
                Kind::Object => self.map(node.members().count()),
            };
        }
        self
    }

    /// An integer beyond 64 bits, or a float beyond its range, keeps its digits as a string.
    fn number(&mut self, number: Value<'_>) -> &mut Self {
        let text = number.raw();
        if text == b"-0" || text.iter().any(|byte| b".eE".contains(byte)) {
            if let Some(float) = number.as_number::<f64>().filter(|float| float.is_finite()) {
                let Ok(_) = encode::write_f64(&mut self.0, float);
                return self;
            }
        } else if let Some(unsigned) = number.as_number() {
            return self.unsigned(unsigned);
        } else if let Some(signed) = number.as_number() {
            let Ok(_) = encode::write_sint(&mut self.0, signed);
            return self;
        }
        self.str(text)
    }
}
