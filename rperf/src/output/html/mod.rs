//! One page that works offline. It is whole without its script, which only sorts and zooms.

pub mod chart;
pub mod flame;
pub mod grid;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::schema::Header;
use crate::text::printable;
use crate::text::units::{counted, duration, losses};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

pub struct Page {
    pub title: String,
    pub body: Markup,
}

/// Other people's text. maud escapes its markup, and this its control characters.
pub struct Text<'a>(pub &'a str);

impl maud::Render for Text<'_> {
    fn render_to(&self, buffer: &mut String) {
        printable(self.0).as_ref().render_to(buffer);
    }
}

impl Page {
    pub fn text(self, header: &Header) -> String {
        let host = &header.host;
        let facts = [
            Some(duration(header.duration_ns)).filter(|_| header.duration_ns > 0),
            host.name.clone(),
            host.cpus.map(|cpus| counted(cpus.into(), "CPU")),
            host.kernel.as_ref().map(|release| format!("Linux {release}")),
            host.arch.clone(),
        ];
        let facts: Vec<_> = facts.into_iter().flatten().collect();
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (Text(&self.title)) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    header {
                        h1 { (Text(&self.title)) }
                        p.quiet { (Text(&facts.join(" · "))) }
                        @for warning in &header.warnings { p.warning { (Text(warning)) } }
                    }
                    main { (self.body) }
                    footer { p.warning[!header.lost.is_empty()] { (Text(&losses(&header.lost))) } }
                    script { (PreEscaped(include_str!("page.js"))) }
                }
            }
        };
        page.into_string() + "\n"
    }
}
