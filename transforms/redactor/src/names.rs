//! Splits a name into words, so that one rule fits every case style.

/// Lower-case words joined by `_`, in segments joined by `.`. Segments that are indices are dropped.
/// So `HTTPHeaders[0].X-Api-Key` gives `http_headers.x_api_key`.
pub fn words(name: &str) -> String {
    let mut out = String::with_capacity(name.len() + 4);
    for segment in name.split(['.', '[', ']']) {
        if segment.bytes().all(|byte| byte.is_ascii_digit()) {
            continue;
        }
        let mut separator = Some('.');
        let (mut letters, mut previous) = (segment.chars().peekable(), ' ');
        while let Some(letter) = letters.next() {
            let starts_word = letter.is_ascii_uppercase()
                && (!previous.is_ascii_uppercase()
                    || letters
                        .peek()
                        .is_some_and(|next| next.is_ascii_lowercase() && *next != 's'));
            if starts_word || !letter.is_alphanumeric() {
                separator.get_or_insert('_');
            }
            if letter.is_alphanumeric() {
                out.extend(separator.take().filter(|_| !out.is_empty()));
                out.extend(letter.to_lowercase());
            }
            previous = letter;
        }
    }
    out
}

/// A regular expression for [`words`] that end in one of these names. `*` stands for any run of
/// words. None if there is no name, or one of them fits everything.
pub fn regex<'a>(names: impl Iterator<Item = &'a str>) -> Option<String> {
    let one = |name: &str| {
        // A letter that survives `words` stands in for the wildcard.
        const WILDCARD: &str = "ʔ";
        let words = words(&name.replace('*', WILDCARD));
        let regex = words.replace('.', r"\.").replace('_', "[._]?").replace(WILDCARD, "[^.]*");
        name.contains(|letter| letter != '*').then_some(regex)
    };
    let choices = names.map(one).collect::<Option<Vec<_>>>()?;
    (!choices.is_empty()).then(|| format!(r"(?:^|\.)(?:{})$", choices.join("|")))
}
