#[flat::probe]
struct NotAFunction;

#[flat::probe(nmae = "x")]
fn unknown_option() {}

#[flat::probe(name = "a", name = "b")]
fn repeated_option() {}

#[flat::probe(name = "not-plain")]
fn bad_name() {}

#[flat::probe]
fn größe() {}

#[flat::probe(args(missing))]
fn no_such_parameter(_present: u8) {}

#[flat::probe(args(text.len()))]
fn expression(_text: &str) {}

#[flat::probe(ret)]
fn nothing_to_return() {}

#[flat::probe]
const fn constant() {}

#[flat::probe]
#[flat::probe]
fn twice() {}

#[flat::probe(err)]
fn cannot_fail() {}

#[flat::probe(err, ret)]
fn both() -> Result<u8, ()> {
    Ok(1)
}

#[flat::probe(err)]
#[track_caller]
fn tracks_its_caller() -> Result<u8, ()> {
    Ok(1)
}

#[flat::probe(args(length = text.len()), semaphore = false)]
fn always_evaluated(text: &str) -> &str {
    text
}

trait Declared {
    #[flat::probe]
    fn no_body(&self);
}

#[flat::probe(ret)]
impl NotAFunction {
    fn method(&self) {}
}

// Each item is still there, so using it is no further error.
fn main() {
    NotAFunction.method();
    (unknown_option(), repeated_option(), bad_name(), größe(), no_such_parameter(1));
    (expression(""), nothing_to_return(), constant(), twice());
}
