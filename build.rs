fn main() {
    if let Err(error) = stillpoint_generator::build() {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
