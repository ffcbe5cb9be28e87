//! The `WWW-Authenticate` header with which a registry asks for credentials.

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Challenge<'a> {
    Basic,
    /// Exchange the login for a token at `realm`.
    Bearer {
        realm: &'a str,
        service: Option<&'a str>,
    },
}

impl<'a> Challenge<'a> {
    pub fn parse(header: &'a str) -> Option<Self> {
        let (scheme, parameters) = header.split_once(' ').unwrap_or((header, ""));
        let parameter = |wanted: &str| {
            let mut quoted = false;
            let is_separator = move |c| {
                quoted ^= c == '"';
                c == ',' && !quoted
            };
            let mut pairs = parameters.split(is_separator).filter_map(|pair| pair.split_once('='));
            let (_, value) = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted))?;
            Some(value.trim().trim_matches('"'))
        };
        match scheme.to_ascii_lowercase().as_str() {
            "basic" => Some(Self::Basic),
            "bearer" => {
                Some(Self::Bearer { realm: parameter("realm")?, service: parameter("service") })
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_found_in_any_order_and_quoting() {
        let bearer = |realm, service| Some(Challenge::Bearer { realm, service });
        for (header, want) in [
            (r#"Basic realm="x""#, Some(Challenge::Basic)),
            (
                r#"Bearer scope="a:pull,realm=no", Realm="r?a=b",service=s"#,
                bearer("r?a=b", Some("s")),
            ),
            (r#"bearer realm="r""#, bearer("r", None)),
            (r#"Bearer service="s""#, None),
            ("Negotiate", None),
        ] {
            assert_eq!(Challenge::parse(header), want, "{header}");
        }
    }
}
