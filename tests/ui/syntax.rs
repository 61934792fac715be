#[flat::probe]
fn broken(bytes: Vec<u8>) -> u8 {
    let first = bytes.;
    1
}

struct Table;

#[flat::probe]
impl Table {
    fn broken(&self) {
        let = 1;
    }

    fn sound(&self) {}
}

// Each function is still there, so calling it is no further error.
fn main() {
    broken(Vec::new());
    (Table.broken(), Table.sound());
}
