//! Exports the host's replacements of libc's functions to the libraries that it loads.

fn main() {
    println!("cargo::rustc-link-arg-bins=-rdynamic");
}
