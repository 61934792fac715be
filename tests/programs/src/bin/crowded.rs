//! Under seccomp, calls each of 1,000 annotated functions once for each line of its input.

macro_rules! ten_modules {
    ($body:tt) => { ten_modules!(@each $body a b c d e f g h i j); };
    (@each $body:tt $($name:ident)*) => {
        $(mod $name $body)*
        pub fn call() { $($name::call();)* }
    };
}

ten_modules!({
    ten_modules!({
        ten_modules!({
            #[flat::probe]
            pub fn call() {}
        });
    });
});

fn main() {
    let lines = std::io::stdin().lines();
    programs::sandbox(&[]);
    println!("ready");
    lines.for_each(|_| call());
}
