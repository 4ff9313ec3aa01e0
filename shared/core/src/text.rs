//! Shortens text that comes from outside. A limit is in bytes, and excludes the added `…`.

pub fn truncate(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(max_bytes)])
}

/// Keeps the start and the end.
pub fn truncate_middle(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let end = &text[text.ceil_char_boundary(text.len() - max_bytes / 2)..];
    truncate(text, max_bytes / 2) + end
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_text_is_shortened_and_never_inside_a_character() {
        assert_eq!([6, 5].map(|max| truncate("ééé", max)), ["ééé", "éé…"]);
        assert_eq!(
            [8, 7].map(|max| truncate_middle("éééü", max)),
            ["éééü", "é…ü"]
        );
    }
}
