//! What one cell or word of the file holds.

use std::net::SocketAddr;

use ibwatch_common::wire::Address;

/// What a header, or the key of a `key=value`, says of a cell. Among titles of names, the lowest is the surest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Title {
    HostName,
    Host,
    Name,
    Alias,
    Address,
    /// An address that is not the host's.
    Gateway,
    /// Words that are not the host's name.
    Remark,
    Other,
}

const REMARKS: [&str; 13] = [
    "rack",
    "site",
    "location",
    "note",
    "comment",
    "model",
    "type",
    "serial",
    "status",
    "state",
    "role",
    "owner",
    "interface",
];

impl Title {
    pub fn of(text: &str) -> Self {
        let letters: String = text.to_lowercase().chars().filter(char::is_ascii_alphanumeric).collect();
        let has = |parts: &[&str]| parts.iter().any(|part| letters.contains(part));
        let is_host =
            |word: &str| ["host", "node", "machine", "server", "computer", "system"].contains(&word);
        match letters.as_str() {
            word if word.strip_suffix("name").is_some_and(is_host) => Self::HostName,
            word if is_host(word.trim_end_matches('s')) => Self::Host,
            "name" | "names" | "devicename" => Self::Name,
            "alias" | "aliases" | "fqdn" | "dnsname" | "shortname" => Self::Alias,
            "gw" | "network" | "subnet" | "prefix" | "dns" => Self::Gateway,
            _ if has(&[
                "gateway",
                "mask",
                "router",
                "broadcast",
                "nameserver",
                "dnsserver",
                "switch",
                "peer",
            ]) =>
            {
                Self::Gateway
            }
            "description" => Self::Remark,
            _ if has(&["ip", "addr", "gid", "ansiblehost"]) => Self::Address,
            _ if has(&REMARKS) => Self::Remark,
            _ => Self::Other,
        }
    }

    pub fn is_of_names(self) -> bool {
        self <= Self::Alias
    }
}

/// With or without a prefix length, a zone, brackets or a port.
fn address(word: &str) -> Option<Address> {
    let bare = word.split(['/', '%']).next()?.trim_matches(['[', ']', '\'']).to_ascii_lowercase();
    bare.parse().ok().or_else(|| Some(word.parse::<SocketAddr>().ok()?.ip().into()))
}

/// Empty unless the cell holds addresses and nothing else.
pub fn addresses(cell: &str) -> Vec<Address> {
    let value = match cell.split_once('=') {
        Some((key, value)) if !key.contains(char::is_whitespace) && Title::of(key) <= Title::Address => value,
        _ => cell,
    };
    let words = value.split(|letter: char| letter.is_whitespace() || ",;".contains(letter));
    words.filter(|word| !word.is_empty()).map(address).collect::<Option<_>>().unwrap_or_default()
}

/// Whether it looks meant as an address, valid or not, or is a MAC, a GUID or a date.
pub fn is_like_an_address(cell: &str) -> bool {
    let groups = || cell.split([':', '-', '.', '/']);
    let is_hex = |group: &str| group.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_even = |length| groups().all(|group| group.len() == length);
    cell.starts_with("0x")
        || groups().count() >= 3
            && (groups().all(is_hex) && (cell.contains(':') || is_even(2) || is_even(4))
                || groups().take(3).all(|group| group.parse::<u32>().is_ok())
                    && !cell.contains(char::is_alphabetic))
}

/// None for a number, an address, a MAC, or a setting such as `slots=8`.
pub fn name(cell: &str) -> Option<&str> {
    let value = match cell.split_once('=') {
        Some((key, value)) => Title::of(key).is_of_names().then_some(value)?,
        None => cell,
    };
    // pdsh puts a colon after a host's name, and YAML after a key.
    let value = match value.strip_suffix(':') {
        Some(key) if Title::of(key) != Title::Other && !key.contains(char::is_numeric) => return None,
        stripped => stripped.unwrap_or(value),
    };
    // MPICH puts the slots after a colon.
    let value = value
        .rsplit_once(':')
        .filter(|(host, slots)| !host.contains(':') && slots.parse::<u16>().is_ok())
        .map_or(value, |(host, _)| host);
    let is_bare_mac = [12, 16].contains(&value.len()) && value.bytes().all(|byte| byte.is_ascii_hexdigit());
    (value.contains(char::is_alphabetic)
        && !is_bare_mac
        && !is_like_an_address(value)
        && addresses(cell).is_empty())
    .then_some(value)
}

/// Whether it names a place or an interface, such as `rack 3`, `R12` or `mlx5_0`.
pub fn is_place(name: &str) -> bool {
    const PLACES: [&str; 18] = [
        "r", "u", "rack", "row", "pod", "room", "rail", "slot", "port", "eth", "ib", "ibp", "mlx", "bond",
        "eno", "enp", "ens", "nic",
    ];
    let stem = name.split(|letter: char| !letter.is_alphabetic()).next().unwrap_or_default().to_lowercase();
    // A host may be named after its place, as r12-gpu03 is.
    let has_more = name[name.find(|letter: char| !letter.is_alphabetic()).unwrap_or(name.len())..]
        .split(|letter: char| !letter.is_alphabetic())
        .any(|word| word.len() > 2 || word == "n" && stem == "r");
    PLACES.contains(&stem.as_str()) && !has_more
}
