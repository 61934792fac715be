//! An SQL statement without its literals, so that those which differ only in them are one group.

/// Each string and number becomes `?`, and so does a whole list after `IN`. Comments and a last
/// semicolon go, and white space shrinks to one space. It follows the standard and PostgreSQL.
pub(crate) fn without_literals(statement: &[u8]) -> Vec<u8> {
    let (mut plain, mut rest) = (Vec::with_capacity(statement.len()), statement);
    while !rest.is_empty() {
        let (token, length) = next_token(rest, &plain);
        match token {
            Token::Literal => plain.push(b'?'),
            Token::Space if plain.last().is_none_or(|last| *last == b' ') => {}
            Token::Space => plain.push(b' '),
            Token::Other => plain.extend(&rest[..length]),
        }
        if plain.ends_with(b")") {
            shorten_list(&mut plain);
        }
        rest = &rest[length..];
    }
    while plain.pop_if(|last| b" ;".contains(last)).is_some() {}
    plain
}

enum Token {
    Literal,
    Space,
    Other,
}

/// The token that `text` starts with, and its length. `before` is the output so far.
fn next_token(text: &[u8], before: &[u8]) -> (Token, usize) {
    let through = |start: usize, end: &[u8]| {
        memchr::memmem::find(&text[start..], end).map_or(text.len(), |at| start + at + end.len())
    };
    match text {
        [b'-', b'-', ..] => (Token::Space, through(2, b"\n")),
        [b'/', b'*', ..] => (Token::Space, through(2, b"*/")),
        [first, ..] if first.is_ascii_whitespace() => (Token::Space, 1),
        [b'\'', ..] => (Token::Literal, string_length(text, false)),
        [b'e' | b'E', b'\'', ..] => (Token::Literal, 1 + string_length(&text[1..], true)),
        [b'b' | b'B' | b'n' | b'N' | b'x' | b'X', b'\'', ..] => {
            (Token::Literal, 1 + string_length(&text[1..], false))
        }
        [quote @ (b'"' | b'`'), ..] => (Token::Other, through(1, &[*quote])),
        [b'$', rest @ ..] => {
            let tag = rest.iter().take_while(|byte| is_in_word(**byte) && **byte != b'$').count();
            match rest.get(tag) {
                Some(b'$') => (Token::Literal, through(tag + 2, &text[..tag + 2])),
                _ => (Token::Other, tag + 1),
            }
        }
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (Token::Literal, number_length(text)),
        [b'-', b'0'..=b'9', ..] if expects_operand(before) => {
            (Token::Literal, 1 + number_length(&text[1..]))
        }
        _ => (Token::Other, text.iter().take_while(|byte| is_in_word(**byte)).count().max(1)),
    }
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_$".contains(&byte) || !byte.is_ascii()
}

/// Whether a minus after this is a sign.
fn expects_operand(before: &[u8]) -> bool {
    const KEYWORDS: [&str; 8] = ["and", "between", "else", "or", "select", "then", "when", "where"];
    let before = before.trim_ascii_end();
    before.last().is_none_or(|last| b"(,=<>+-*/[".contains(last))
        || KEYWORDS.iter().any(|keyword| ends_with_word(before, keyword))
}

fn ends_with_word(text: &[u8], word: &str) -> bool {
    text.rsplit(|byte| !is_in_word(*byte))
        .next()
        .is_some_and(|last| last.eq_ignore_ascii_case(word.as_bytes()))
}

fn string_length(text: &[u8], has_escapes: bool) -> usize {
    let mut at = 1;
    loop {
        at += match text.get(at..) {
            None | Some([]) => return text.len(),
            Some([b'\'', b'\'', ..]) => 2,
            Some([b'\'', ..]) => return at + 1,
            Some([b'\\', ..]) if has_escapes => 2,
            Some(_) => 1,
        };
    }
}

fn number_length(text: &[u8]) -> usize {
    let is_in_number = |at: &usize| match text[*at] {
        b'+' | b'-' => text[*at - 1].eq_ignore_ascii_case(&b'e'),
        byte => byte == b'.' || is_in_word(byte),
    };
    1 + (1..text.len()).take_while(is_in_number).count()
}

/// Turns a closing `IN (?, ?)` into `IN (?)`.
fn shorten_list(plain: &mut Vec<u8>) {
    let inside = plain.iter().rev().skip(1).take_while(|byte| b"?, ".contains(byte)).count();
    let start = plain.len() - 1 - inside;
    if let Some(before) = plain[..start].strip_suffix(b"(")
        && inside > 0
        && ends_with_word(before.trim_ascii_end(), "in")
    {
        plain.truncate(start);
        plain.extend(b"?)");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_literals_go() {
        for (statement, plain) in [
            (
                "SELECT a1,  \"b 2\" FROM t3\n WHERE x = 'it''s';",
                "SELECT a1, \"b 2\" FROM t3 WHERE x = ?",
            ),
            (
                "update t set a = a + -12, b = b-1.5e-3 where id=$1",
                "update t set a = a + ?, b = b-? where id=$1",
            ),
            ("/* id 7 */ select -1, E'a\\'b', $x$ '; $x$, x'ff' -- why", "select ?, ?, ?, ?"),
            (
                "select f(1, 2) where a IN (1, 2, 'c') and b in (c)",
                "select f(?, ?) where a IN (?) and b in (c)",
            ),
            ("insert into t values ('cut sho", "insert into t values (?"),
        ] {
            assert_eq!(String::from_utf8(without_literals(statement.as_bytes())).unwrap(), plain);
        }
    }
}
