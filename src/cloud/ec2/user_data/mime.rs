//! Multi-part MIME documents. A part is its headers, a blank line and its body.

use std::iter;

use super::UserDataError;

pub fn is_document(text: &str) -> bool {
    let header = text.split_once(':').map_or("", |(name, _)| name);
    header.eq_ignore_ascii_case("MIME-Version") || header.eq_ignore_ascii_case("Content-Type")
}

pub fn part(content_type: &str, body: &str) -> String {
    format!("Content-Type: {content_type}\n\n{body}")
}

/// The parts as they were written. Nested ones are brought to the top, where nodeadm looks for them.
pub fn split(document: &str) -> Result<Vec<String>, UserDataError> {
    let invalid = |cause: String| UserDataError::Invalid { format: "MIME", cause };
    let parsed = mailparse::parse_mail(document.as_bytes()).map_err(|error| invalid(error.to_string()))?;
    let mut parts = Vec::new();
    for part in parsed.parts().filter(|part| part.subparts.is_empty()) {
        if part.ctype.mimetype.starts_with("multipart/") {
            return Err(invalid("no part starts with the boundary that its Content-Type gives".to_owned()));
        }
        parts.push(String::from_utf8_lossy(part.raw_bytes).into_owned());
    }
    parts.retain(|part| !part.trim().is_empty());
    Ok(parts)
}

pub fn join(parts: &[String]) -> String {
    let is_free = |boundary: &String| !parts.iter().any(|part| part.contains(&format!("--{boundary}")));
    let mut boundaries = iter::once("//".to_owned()).chain((1..usize::MAX).map(|number| format!("//{number}//")));
    let boundary = boundaries.find(is_free).unwrap_or_default();
    let parts = parts.join(&format!("\n--{boundary}\n"));
    let headers = format!("MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"{boundary}\"");
    format!("{headers}\n\n--{boundary}\n{parts}\n--{boundary}--\n")
}
