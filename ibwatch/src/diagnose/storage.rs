//! Which finding about a client and its storage server accounts for which other.

use crate::model::finding::Kind;

/// Several instances may each raise these about one server.
pub const ABOUT_A_SERVER: [Kind; 3] = [Kind::CommandsStuck, Kind::CommandErrors, Kind::SlowServer];

/// After these, a connection carries nothing more.
const FAILURES: [Kind; 6] = [
    Kind::WentSilent,
    Kind::NeverAnswered,
    Kind::LargePacketsLost,
    Kind::ResponsesLost,
    Kind::NakLoop,
    Kind::RetryExceeded,
];

/// Each before those that it can bring about.
pub const EFFECTS: [Kind; 3] = [Kind::CommandsStuck, Kind::SlowServer, Kind::ConnectionFlapping];

pub fn takes_part(kind: Kind) -> bool {
    ABOUT_A_SERVER.contains(&kind) || EFFECTS.iter().any(|&effect| kind == effect || leads_to(kind, effect))
}

/// Whether a finding accounts for another between the same hosts, at the same time.
pub fn leads_to(cause: Kind, effect: Kind) -> bool {
    let has_failed = FAILURES.contains(&cause);
    match effect {
        Kind::CommandsStuck => has_failed,
        // A completion that is lost before the point of capture looks like one that the server sent late.
        Kind::SlowServer | Kind::ConnectionFlapping => {
            has_failed || matches!(cause, Kind::CommandsStuck | Kind::PacketLoss)
        }
        _ => false,
    }
}
