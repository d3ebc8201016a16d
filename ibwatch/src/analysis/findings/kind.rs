use serde::{Serialize, Serializer};

/// The gravest sorts first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, strum::IntoStaticStr, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    /// It kills a connection.
    Error,
    /// It costs significant time.
    Warning,
    Note,
}

impl Severity {
    /// For a person scanning a page.
    pub fn label(self) -> &'static str {
        match self {
            Self::Error => "ERROR",
            Self::Warning => "WARNING",
            Self::Note => "note",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum, strum::IntoStaticStr, strum::Display)]
#[clap(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    NeverAnswered,
    WentSilent,
    RetryExceeded,
    LargePacketsLost,
    MtuMismatch,
    PacketLoss,
    RnrStall,
    AccessError,
    RemoteError,
    ConnectRejected,
    ConnectTimeout,
    ConnectionFlapping,
    DscpMismatch,
    Congestion,
    OneSourcePort,
    AtomicContention,
    RmppStalled,
    CaptureLoss,
    DuplicatedCapture,
    OneDirection,
    ClockJump,
    BlindSpot,
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.into())
    }
}
