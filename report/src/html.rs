//! Builds markup in which only the program's own literals can be tags.

use std::fmt::{Display, Write};

/// Longer text is cut, so that one event cannot take over the page.
const MAX_CHARS: usize = 300;

#[derive(Default)]
pub struct Html(pub String);

impl Html {
    pub fn markup(&mut self, markup: &'static str) -> &mut Self {
        self.0.push_str(markup);
        self
    }

    /// Safe between tags and inside a quoted attribute.
    pub fn text(&mut self, text: impl Display) -> &mut Self {
        for (index, letter) in text.to_string().chars().take(MAX_CHARS + 1).enumerate() {
            // Controls that reorder or hide text would let one id pass for another.
            let is_invisible = letter.is_control()
                || matches!(letter, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            let _ = match letter {
                _ if index == MAX_CHARS => write!(self.0, "…"),
                '&' | '<' | '>' | '"' | '\'' => write!(self.0, "&#{};", u32::from(letter)),
                _ if is_invisible => write!(self.0, "{}", letter.escape_unicode()),
                _ => self.0.write_char(letter),
            };
        }
        self
    }

    pub fn element(
        &mut self,
        tag: &'static str,
        class: &'static str,
        text: impl Display,
    ) -> &mut Self {
        self.markup("<").markup(tag).markup(" class=\"").markup(class).markup("\">");
        self.text(text).markup("</").markup(tag).markup(">")
    }

    /// Each column has a heading and a class. With no rows it says `if_empty`.
    pub fn table<const N: usize>(
        &mut self,
        columns: [(&'static str, &'static str); N],
        rows: impl IntoIterator<Item = [String; N]>,
        if_empty: &'static str,
    ) {
        let mut rows = rows.into_iter().peekable();
        if rows.peek().is_none() {
            self.element("p", "note", if_empty);
            return;
        }
        self.markup("<div class=\"wide\"><table><thead><tr>");
        for (heading, class) in columns {
            self.element("th", class, heading);
        }
        self.markup("</tr></thead><tbody>\n");
        for row in rows {
            self.markup("<tr>");
            for ((_, class), cell) in columns.iter().zip(row) {
                self.element("td", class, cell);
            }
            self.markup("</tr>\n");
        }
        self.markup("</tbody></table></div>\n");
    }
}

/// With a comma between thousands.
pub fn count(number: u64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", count(number / 1000), number % 1000)
    }
}

#[test]
fn text_cannot_become_markup_or_hide_itself() {
    let mut html = Html::default();
    html.element("td", "", "<b a=\"1\">&\u{202e}\n");
    assert_eq!(html.0, r#"<td class="">&#60;b a=&#34;1&#34;&#62;&#38;\u{202e}\u{a}</td>"#);
    assert_eq!(Html::default().text("é".repeat(999)).0.chars().count(), MAX_CHARS + 1);
    assert_eq!(count(1_002_030), "1,002,030");
}
