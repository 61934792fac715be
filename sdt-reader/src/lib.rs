//! Reads the SDT (USDT) markers and the functions of any ELF file, on any host.
//!
//! ```no_run
//! let elf = sdt_reader::Elf::open("/usr/bin/python3")?;
//! for marker in elf.markers()? {
//!     println!("{}:{} at {:#x}", marker.provider, marker.name, marker.address);
//! }
//! # Ok::<(), sdt_reader::Error>(())
//! ```
//!
//! Only the parts that a question needs are read from the file. Names come from the file as they
//! are: escape them before showing them.

#![forbid(unsafe_code)]

mod elf;
mod error;
mod import;
mod marker;
mod operand;
mod problem;
mod site;
mod source;
mod symbol;
mod unwind;

pub use elf::{Architecture, Elf};
pub use error::Error;
pub use import::Import;
pub use marker::Marker;
pub use operand::{Argument, Location, Memory, Register, parse_arguments};
pub use problem::Problem;
pub use site::{Role, Site, ValueType};
pub use symbol::{Function, Variable};
