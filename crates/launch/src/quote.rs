//! A command line as one line of text. Different commands never give the same text, and a shell
//! reads it back to the same bytes, so it serves both to recognise a job and to show it.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

pub fn quote(words: &[impl AsRef<OsStr>]) -> String {
    words.iter().map(|word| quote_word(word.as_ref().as_bytes())).collect::<Vec<_>>().join(" ")
}

fn quote_word(word: &[u8]) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./=:,+@%".contains(c);
    match str::from_utf8(word) {
        Ok(text) if !text.is_empty() && text.chars().all(is_plain) => text.to_owned(),
        Ok(text) if !text.chars().any(char::is_control) => format!("'{}'", text.replace('\'', r"'\''")),
        _ => {
            let mut text = String::from("$'");
            for byte in word {
                let _ = write!(text, "{}", byte.escape_ascii());
            }
            text + "'"
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_shell_reads_back_the_same_bytes() {
        let words: [&[u8]; 8] =
            [b"./solver", b"", b"a b", b"it's", b"$HOME `id`", b"line\nbreak\\'\"", b"\xff\xfe0", "größe".as_bytes()];
        let line = quote(&words.map(OsStr::from_bytes));
        assert!(line.starts_with("./solver '' 'a b' ") && !line.contains('\n'), "{line}");
        let printed = Command::new("bash").arg("-c").arg(format!(r"printf '%s\0' {line}")).output().unwrap().stdout;
        assert_eq!(printed, [words.join(&0), vec![0]].concat());
    }
}
