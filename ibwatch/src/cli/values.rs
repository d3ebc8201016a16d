//! The values of flags: times, addresses and QPs.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use ibwatch_common::{
    layout::{PEER_LIMIT, Prefix},
    wire::{Address, sflow::SFLOW_PORT},
};
use ipnet::IpNet;

use crate::model::{QpFilter, names::Names};

/// A bare number is in seconds.
pub fn time(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.map_or_else(
        || humantime::parse_duration(&text.to_lowercase()).map_err(|error| error.to_string()),
        Ok,
    )?;
    Ok(time.min(Duration::from_secs(u32::MAX.into())))
}

pub fn interval(text: &str) -> Result<Duration, String> {
    Some(time(text)?)
        .filter(|interval| interval.as_millis() >= 1)
        .ok_or("an interval is at least 1ms".to_owned())
}

/// A bare port is on the loopback address, and `:PORT` on all.
pub fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let full = match text.split_once(':') {
        None => format!("127.0.0.1:{text}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(_) => text.to_owned(),
    };
    full.parse().map_err(|_| "expected an address and a port, such as 127.0.0.1:9791 or [::]:9791".to_owned())
}

pub fn label(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("expected a label and its value, such as rack=a3")?;
    Ok((name.trim().to_owned(), value.trim().trim_matches('"').to_owned()))
}

/// As for `--listen`, and a bare address has sFlow's own port.
pub fn sflow_address(text: &str) -> Result<SocketAddr, String> {
    let bare =
        if text == "localhost" { "127.0.0.1" } else { text.trim_start_matches('[').trim_end_matches(']') };
    let address =
        bare.parse().map(|address| SocketAddr::new(address, SFLOW_PORT)).or_else(|_| listen_address(text));
    address.map_err(|_| "expected an address of this host, such as 192.0.2.9 or [::]:6343".to_owned())
}

fn address(text: &str) -> Result<Address, String> {
    if let Some(lid) = text.to_ascii_lowercase().strip_prefix("lid:") {
        return number(lid)
            .and_then(|lid| lid.try_into().ok())
            .map(Address::from_lid)
            .ok_or("a LID is a number below 65536".to_owned());
    }
    let address = text.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    address.map(Address::from).map_err(|_| "expected an IP address, a GID, or lid:N".to_owned())
}

/// A name stands for all its addresses.
pub fn peers(text: &str, names: Option<&Names>) -> Result<Vec<Prefix>, String> {
    match (prefix(text), names.map(|names| names.addresses(text))) {
        (Ok(prefix), _) => Ok(vec![prefix]),
        (Err(cause), _) if text.contains('/') => Err(cause),
        (Err(cause), None) => {
            Err(format!("{cause}; a name needs --names FILE, since ibwatch does not ask DNS"))
        }
        (Err(_), Some(found)) if found.is_empty() => {
            Err("it is no address, and no name in the file of --names".into())
        }
        (Err(_), Some(found)) if found.len() > PEER_LIMIT => Err(format!(
            "it has {} addresses, and at most {PEER_LIMIT} can be kept; give a prefix",
            found.len()
        )),
        (Err(_), Some(found)) => Ok(found.into_iter().map(|address| Prefix::new(address, 0)).collect()),
    }
}

pub fn prefix(text: &str) -> Result<Prefix, String> {
    let text = text.trim();
    if !text.contains('/') {
        return address(text).map(|address| Prefix::new(address, 0));
    }
    let network: IpNet = text.parse().map_err(|_| "expected a network such as 192.0.2.0/24".to_owned())?;
    Ok(Prefix::new(network.addr().into(), (network.max_prefix_len() - network.prefix_len()).into()))
}

pub fn qp(text: &str) -> Result<QpFilter, String> {
    let text = text.trim();
    let (host, qp) = text.rsplit_once(':').map_or((None, text), |(host, qp)| (Some(host), qp));
    let qp = number(qp).filter(|qp| *qp < 1 << 24).ok_or("a QP is a 24-bit number, such as 17 or 0x11")?;
    Ok(QpFilter { address: host.map(address).transpose()?, qp })
}

fn number(text: &str) -> Option<u32> {
    match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_qp_may_follow_any_kind_of_address() {
        let host = |text: &str| Some(Address::from(text.parse::<IpAddr>().unwrap()));
        assert_eq!(qp("0x11"), Ok(QpFilter { address: None, qp: 17 }));
        assert_eq!(qp("192.0.2.1:17"), Ok(QpFilter { address: host("192.0.2.1"), qp: 17 }));
        assert_eq!(qp("[2001:db8::1]:17"), Ok(QpFilter { address: host("2001:db8::1"), qp: 17 }));
        assert_eq!(qp("2001:db8::1:17"), qp("[2001:db8::1]:17"));
        assert_eq!(qp("lid:5:17"), Ok(QpFilter { address: Some(Address::from_lid(5)), qp: 17 }));
        assert!(qp("0x1000000").is_err());
    }

    #[test]
    fn sflow_takes_an_address_a_port_or_both() {
        for (text, expected) in [
            ("192.0.2.9", "192.0.2.9:6343"),
            ("localhost", "127.0.0.1:6343"),
            ("7000", "127.0.0.1:7000"),
            (":7000", "0.0.0.0:7000"),
            ("::", "[::]:6343"),
            ("[2001:db8::1]", "[2001:db8::1]:6343"),
            ("[::1]:7000", "[::1]:7000"),
        ] {
            assert_eq!(sflow_address(text), Ok(expected.parse().unwrap()));
        }
    }

    #[test]
    fn a_prefix_covers_its_own_family_only() {
        let everywhere = prefix("0.0.0.0/0").unwrap();
        assert!(everywhere.contains(address("192.0.2.1").unwrap()));
        assert!(!everywhere.contains(address("2001:db8::1").unwrap()));
        assert!(prefix("2001:db8::/32").unwrap().contains(address("2001:db8:1::1").unwrap()));
        assert!(!prefix("192.0.2.0/25").unwrap().contains(address("192.0.2.128").unwrap()));
    }
}
