//! Byte strings from the wire, as JSON and people get to see them.

use serde::{Serialize, Serializer};

/// Plain hex in JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Data(pub Vec<u8>);

impl Data {
    /// Private data has a fixed size, and is padded with zeros.
    pub fn unpadded(bytes: &[u8]) -> Self {
        let length = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        Self(bytes[..length].to_vec())
    }

    /// In quotes and escaped, if it is ASCII text. A lone byte is more likely a status than a letter.
    pub fn quoted(&self) -> Option<String> {
        let is_text = self.0.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
        (is_text && self.0.len() > 1).then(|| format!("\"{}\"", self.0.escape_ascii()))
    }
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&hex::encode(&self.0))
    }
}
