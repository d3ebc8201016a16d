//! The checks themselves, on crates small enough to read.

use crate::{circles, layers, modules::Crate};

/// A file that is not given is empty.
fn source(files: &[(&str, &str)]) -> Crate {
    let read = |wanted: &str| {
        let text = files.iter().find(|(name, _)| *name == wanted).map(|(_, text)| (*text).to_owned());
        let folder = wanted.replace(".rs", "/mod.rs");
        let is_implied = !wanted.ends_with("mod.rs") && files.iter().all(|(name, _)| *name != folder);
        text.or(is_implied.then(String::new))
    };
    Crate::load("lib.rs", &read)
}

/// The faults of a crate in which one file has this text.
fn layer_faults(file: &str, text: &str) -> Vec<String> {
    layers::faults(&source(&[
        (file, text),
        ("lib.rs", "mod measure; mod model; mod services; mod session; mod source; mod units; mod view;"),
        (
            "measure/mod.rs",
            "mod flows; mod roce; mod iwarp; mod totals; mod wiring;
             pub use {crate::model::End, flows::Flows, totals::*, wiring::Wiring as Renamed};
             pub struct Measure;",
        ),
        ("measure/totals.rs", "pub struct Totals;"),
    ]))
}

#[test]
fn a_use_of_a_later_module_is_found_however_it_is_written() {
    for text in [
        "use crate::view::Table;",
        "use super::view;",
        "use crate::{model::End, view::{self as shown, text::{Table}}};",
        "use crate::view::*;",
        "fn f() { use crate::view::Table; }",
        "fn f() -> Vec<crate::view::Table> {}",
        "fn f() { println!(\"{}\", (crate::view::name())); }",
        "macro_rules! m { () => { $crate::view::name() } }",
        "struct S { #[serde(with = \"crate::view\")] field: u8 }",
        "mod inner { use super::super::view::Table; }",
        "#[cfg(any(test, feature = \"fuzzing\"))] use crate::view::Table;",
    ] {
        let faults = layer_faults("source.rs", text);
        assert!(
            !faults.is_empty() && faults.iter().all(|fault| fault.contains(" uses view: ")),
            "{text}: {faults:?}"
        );
    }
}

#[test]
fn tests_comments_and_other_crates_are_no_use() {
    for text in [
        "#[cfg(test)] use crate::view::Table;",
        "#[cfg(test)] mod checks { use crate::view::Table; }",
        "mod tests { use crate::view::Table; }",
        "impl S { #[cfg(test)] fn f() { crate::view::name(); } }",
        "/// See [`crate::view`].\nfn f(view: u8) -> u8 { view }",
        "use other::view::{self, Table}; fn f() { view::name(); }",
    ] {
        assert_eq!(layer_faults("source.rs", text), [""; 0], "{text}");
    }
}

#[test]
fn each_module_may_use_what_its_row_says() {
    for (file, path, forbidden) in [
        ("model", "crate::units::count", None),
        ("model", "crate::measure::flows::Flows", Some("measure/flows")),
        ("units", "crate::model::End", Some("model")),
        ("measure/flows", "super::roce::State", Some("measure/roce")),
        ("measure/roce", "super::Flows", None),
        ("measure/roce", "super::End", None),
        ("measure/roce", "super::iwarp::State", Some("measure/iwarp")),
        ("measure/roce", "super::Totals", Some("measure/totals")),
        ("measure/roce", "super::Measure", Some("measure")),
        ("measure/roce", "super::Renamed", Some("measure")),
        ("measure/wiring", "super::{Measure, Totals}", None),
        ("view", "crate::measure::End", Some("measure")),
        ("view", "crate::source::Source", Some("source")),
        ("services", "crate::view::Exposition", None),
        ("session", "crate::{measure::Measure, source::Source, view::View}", None),
    ] {
        let expected = Vec::from_iter(forbidden.map(|used| format!("{file} uses {used}: {path}")));
        assert_eq!(layer_faults(&format!("{file}.rs"), &format!("use {path};")), expected);
    }
}

#[test]
fn a_module_without_a_row_is_a_fault() {
    let unlisted = source(&[
        ("lib.rs", "mod measure; mod extras;"),
        ("measure/mod.rs", "mod file; mod folder; mod parent;"),
        ("measure/folder/mod.rs", ""),
        ("measure/parent.rs", "mod child;"),
    ]);
    let expected = ["extras", "measure/folder", "measure/parent"];
    assert_eq!(layers::faults(&unlisted), expected.map(|name| format!("{name} is not in the table")));
}

#[test]
fn circles_are_found_through_re_exports_and_folders() {
    for ([a, b, inner], expected) in [
        (["use super::b::B;", "use super::c::C;", ""], &[][..]),
        (["use super::b::B;", "use super::Own;", ""], &[]),
        (["use super::b::B;", "#[cfg(test)] use super::a::A;", ""], &[]),
        (["use super::b::B;", "use crate::a::A;", ""], &["a -> b", "b -> a"]),
        (["use super::{b::B, c};", "use super::A;", ""], &["a -> b", "b -> a"]),
        (["use super::b::B;", "use super::c::C;", "use crate::A;"], &["a -> b", "b -> c", "c -> a"]),
    ] {
        let faults = circles::faults(&source(&[
            ("lib.rs", "mod a; mod b; mod c; pub use a::A; pub struct Own;"),
            ("a.rs", a),
            ("b.rs", b),
            ("c/mod.rs", "mod inner; pub struct C;"),
            ("c/inner.rs", inner),
        ]));
        let imports: Vec<_> = faults.iter().filter_map(|fault| fault.split(" (").next()).collect();
        assert_eq!(imports, expected, "{a} {b} {inner}");
    }
}
