fn main() {
    flat::mark!(db);
    flat::mark!("db", "flush");
    flat::mark_lazy!(db, flush, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13);
    let _ = flat::enabled!(db, flush, 1);
}
