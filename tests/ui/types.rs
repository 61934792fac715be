struct Order;

#[flat::probe(args(order))]
fn argument(order: Order) {}

#[flat::probe(ret)]
fn returned(early: bool) -> Option<u8> {
    if early {
        return None;
    }
    Some(1)
}

fn main() {
    flat::mark!(db, flush, 1_u128);
    argument(Order);
    returned(true);
}

#[flat::probe(err)]
fn not_a_result() -> Option<u8> {
    None
}
