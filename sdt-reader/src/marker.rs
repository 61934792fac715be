//! The notes of `.note.stapsdt`.

use crate::source::{lossy, take_string};
use crate::{Argument, Elf, Error, Problem, Site, parse_arguments, problem, site};

const NOTE_VERSION: u32 = 3;

/// One site of a marker. Sites of one name may differ in operands and semaphore.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Marker {
    /// The provider, such as `postgresql`.
    pub provider: String,
    /// The name, such as `query__start`.
    pub name: String,
    /// The NOP's address in the file's own address space.
    pub address: u64,
    /// The address of the 16-bit counter that says whether anyone listens.
    pub semaphore: Option<u64>,
    /// The operands, as the note spells them.
    pub arguments: String,
    /// The operands, parsed, one for each in `arguments`.
    pub args: Vec<Argument>,
    /// What a `flat` macro recorded about this site.
    pub site: Option<Site>,
    /// What keeps this site from firing or from being read.
    pub problems: Vec<Problem>,
}

impl Elf {
    /// Every marker site, in the order of the notes.
    pub fn markers(&self) -> Result<Vec<Marker>, Error> {
        let mut markers = Vec::new();
        let mut foreign_note = false;
        for data in self.each_contents(|section| section.name == ".note.stapsdt")? {
            let mut notes = self.notes(data);
            while let Some(note) = notes.next().map_err(|cause| corrupt(markers.len(), cause))? {
                if note.name() != b"stapsdt" || note.n_type(self.endian).0 != NOTE_VERSION {
                    foreign_note = true;
                    continue;
                }
                let marker = self.marker(note.desc());
                markers.push(marker.ok_or_else(|| corrupt(markers.len(), "it is cut short"))?);
            }
        }
        site::attach(self, &mut markers)?;
        problem::diagnose(self, &mut markers, foreign_note);
        Ok(markers)
    }

    fn marker(&self, mut note: &[u8]) -> Option<Marker> {
        let address = self.take_address(&mut note)?;
        let base = self.take_address(&mut note)?;
        let semaphore = self.take_address(&mut note)?;
        let provider = lossy(take_string(&mut note)?);
        let name = lossy(take_string(&mut note)?);
        let arguments = lossy(take_string(&mut note)?);

        // Prelinking moves the sections and leaves the notes; the base section shows how far.
        let shift = match self.section(".stapsdt.base") {
            Some(section) if section.address != 0 && base != 0 => {
                section.address.wrapping_sub(base)
            }
            _ => 0,
        };
        let mask = u64::MAX >> (64 - 8 * self.address_size());
        let shifted = |address: u64| address.wrapping_add(shift) & mask;
        Some(Marker {
            provider,
            name,
            address: shifted(address),
            semaphore: (semaphore != 0).then(|| shifted(semaphore)),
            args: parse_arguments(&arguments, self.architecture(), self.address_size()),
            arguments,
            site: None,
            problems: Vec::new(),
        })
    }
}

fn corrupt(index: usize, cause: impl std::fmt::Display) -> Error {
    Error::corrupt(format!("note {} of .note.stapsdt: {cause}", index + 1))
}
