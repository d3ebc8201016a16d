//! What an instance says of itself. Field names are JSON keys.

use ibwatch_common::wire::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{PortFigures, is_assigned};

/// The host on which ibwatch runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Instance {
    pub host_name: String,
    /// Those of the watched devices and interfaces. A mirror port has none.
    pub addresses: Vec<Address>,
}

impl Instance {
    pub const ADDRESS_LIMIT: usize = 256;

    #[must_use]
    pub fn with(mut self, addresses: impl IntoIterator<Item = Address>) -> Self {
        self.addresses.extend(addresses);
        // A log may have `lid:65535` for an uncabled port, as those of all other machines do.
        self.addresses.retain(|&address| is_assigned(address));
        self.addresses.sort_unstable();
        self.addresses.dedup();
        self.addresses.truncate(Self::ADDRESS_LIMIT);
        self
    }

    #[must_use]
    pub fn with_ports(&self, ports: &[PortFigures]) -> Self {
        self.clone().with(ports.iter().flat_map(|port| &port.info.addresses).copied())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lid_of_an_uncabled_port_in_a_log_is_not_the_hosts() {
        let logged = r#"{"host_name": "gpu01", "addresses": ["lid:26", "lid:65535"]}"#;
        assert_eq!(
            serde_json::from_str::<Instance>(logged).unwrap().with([]).addresses,
            [Address::from_lid(26)]
        );
    }
}
