//! Values from the wire, as JSON and people get to see them.

use std::{borrow::Cow, fmt};

use ibwatch_common::wire::Operation;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// One of a fixed list of names. It is owned only when it has been read back from a log.
pub type Name = Cow<'static, str>;

/// Where the responder had accepted the key of a request that it refuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum KeyUse {
    LowerAddresses,
    HigherAddresses,
    /// In the same range: for the same operation, or only for others.
    SameOperation,
    OtherOperations,
}

/// The same for both directions between two hosts.
pub fn sorted_pair<T: Ord + Copy>([one, other]: [T; 2]) -> [T; 2] {
    [one.min(other), one.max(other)]
}

pub fn mac_text(mac: [u8; 6]) -> String {
    mac.map(|byte| format!("{byte:02x}")).join(":")
}

/// A 64-bit value from the wire, in hex. It is a string, since a JSON number would lose its low bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
pub struct Hex(#[schemars(with = "String")] pub u64);

impl fmt::Display for Hex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Hex {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        u64::from_str_radix(text.trim_start_matches("0x"), 16).map(Self).map_err(D::Error::custom)
    }
}

/// Bytes, as plain hex.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Data(
    #[serde(with = "hex")]
    #[schemars(with = "String")]
    pub Vec<u8>,
);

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

/// The request that a NAK or Terminate refers to, or that goes unanswered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RefusedRequest {
    pub op: Operation,
    pub rkey: Option<u32>,
    pub remote_address: Option<Hex>,
    pub length: Option<u32>,
}

/// A hash that stands for its content.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Fingerprint(
    #[serde(with = "hex")]
    #[schemars(with = "String")]
    [u8; 8],
);

impl Fingerprint {
    /// Numbers and text give the same on any machine of one byte order.
    pub fn of(content: impl std::hash::Hash) -> Self {
        Self(
            std::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::default(), content)
                .to_be_bytes(),
        )
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// The greater of the two in the middle, if their number is even.
pub fn median<T: Ord + Copy>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_unstable();
    values.get(values.len() / 2).copied()
}
