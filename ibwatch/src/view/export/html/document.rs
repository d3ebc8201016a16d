//! What every page has around its body. A page has no script, and its policy forbids it to fetch anything.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::printable::printable_lines;

/// It loads itself again every `refresh` seconds.
pub fn document(title: &str, refresh: Option<u32>, body: &Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if let Some(seconds) = refresh { meta http-equiv="refresh" content=(seconds); }
                // Without an icon, a browser asks the server for one.
                link rel="icon" href="data:,";
                title { (title) " · ibwatch" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                (body)
                footer.muted { "Written by ibwatch " (env!("CARGO_PKG_VERSION")) ". Times are in UTC." }
            }
        }
    };
    printable_lines(&page.into_string())
}
