//! One line of the report.

#[derive(PartialEq, Eq, Hash)]
pub struct Check {
    pub mark: Mark,
    pub text: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Mark {
    Ok,
    No,
    Note,
    /// A plain fact.
    #[strum(to_string = "")]
    None,
}

impl Mark {
    pub fn says(self, text: impl Into<String>) -> Check {
        Check { mark: self, text: text.into() }
    }
}
