//! Puts patches into a process. It is correct after each step, with all its threads running:
//!
//! 1. The home and the stubs are mapped. Nothing leads there yet.
//! 2. Each page that will be patched is replaced by an exact copy, in one step.
//! 3. A thread that is inside a window is sent to the same instruction in the stub.
//! 4. The jumps are written, each by one call.
//! 5. The semaphores of hooked markers are raised.

use super::address_space::{self, AddressSpace, crowded};
use super::ledger::PageCopy;
use super::strays::{Strays, has_preempted_goroutine};
use super::survey::{Instance, changed_by_another};
use super::{Ledger, Setup, Survey, remove};
use crate::engine::patch::code::{PAGE, Patch, Placement};
use crate::engine::patch::home::Home;
use crate::model::error::OrCannot;
use crate::model::mapping::{Mapping, PATCH_CODE, PATCH_HOME};
use crate::os::procfs;
use crate::os::stopping::{Borrowed, Failure, Memory, Scratch, Stopped};
use flat_recorder::patch::layout::PID;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};

const CODE_ACCESS: i32 = libc::PROT_READ | libc::PROT_EXEC;
const DATA_ACCESS: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// What is added to a process for one file.
struct Region {
    instance: Instance,
    ledger: Ledger,
    code_address: u64,
    /// The ledger, the code, the file's path, and a copy of each page where it will be parked.
    bytes: Vec<u8>,
    path_address: u64,
}

/// All that can be worked out before the process is stopped.
pub(super) struct Installation<'a> {
    setup: &'a Setup,
    memory: &'a Memory,
    mappings: Vec<Mapping>,
    /// What runs that have ended have left, and which nothing leads to any more.
    leftovers: Vec<Ledger>,
    scratch: Scratch,
    /// Set if the process has no home yet.
    new_home: Option<u64>,
    regions: Vec<Region>,
}

impl<'a> Installation<'a> {
    pub fn prepare(
        setup: &'a Setup,
        survey: Survey,
        memory: &'a Memory,
        home: Option<u64>,
    ) -> Result<Self, Failure> {
        let Survey { pid, mappings, mut ledgers, work, .. } = survey;
        let mut space = AddressSpace::of(pid, &mappings);
        let mut places = Vec::new();
        for instance in &work {
            let length = Region::bytes_for(setup, instance, &mappings);
            places.push(space.take_near(instance.reach(), length).ok_or_else(crowded)?);
        }
        let address = home
            .or_else(|| space.take_anywhere(Home::bytes(&setup.blueprint.tallies)))
            .ok_or_else(crowded)?;
        let regions = work.into_iter().zip(places).map(|(instance, start)| {
            Region::new(setup, instance, start, address, &mappings).ok_or_else(crowded)
        });
        let regions = regions.collect::<Result<Vec<_>, _>>()?;
        let will_replace = |address: u64| {
            let mut copies = regions.iter().flat_map(|region| &region.ledger.copies);
            copies.any(|copy| address.wrapping_sub(copy.address) < copy.length)
        };

        ledgers
            .retain(|ledger| ledger.is_abandoned(memory) && !ledger.is_in_use(memory, &mappings));
        let scratch = address_space::scratch(
            pid,
            memory,
            &mappings,
            will_replace,
            setup.has_sequences,
            setup.inherited,
        )?;
        let new_home = home.is_none().then_some(address);
        Ok(Self { setup, memory, mappings, leftovers: ledgers, scratch, new_home, regions })
    }

    /// Every thread that may be running the code must have stopped. Returns the new home, if any.
    pub fn apply(self, stopped: &mut Stopped) -> Result<Option<Home>, Failure> {
        let Self { setup, memory, .. } = self;
        let strays = Strays::find(stopped, memory, &self.mappings);
        for region in &self.regions {
            region.check(setup, stopped, memory, &strays)?;
        }
        // Only a process's first patches are made with all its threads stopped.
        let may_free = self.new_home.is_some();
        let is_left =
            |ledger: &&Ledger| may_free && !strays.any(stopped, |it| ledger.region.contains(&it));
        let unused = Vec::from_iter(self.leftovers.iter().filter(is_left));

        let pid = stopped.pid;
        let mut thread = Borrowed::from(stopped, memory, self.scratch)?;
        let has_homes = self.mappings.iter().any(Mapping::is_patch_home);
        if may_free && has_homes {
            remove::free(&mut thread, pid, memory, &unused)?;
        }
        let home = self
            .new_home
            .map(|address| map_home(&mut thread, setup, memory, address))
            .transpose()?;
        self.map_regions(&mut thread)?;
        drop(thread);

        strays.redirect(stopped, memory, |address| {
            self.regions.iter().find_map(|region| region.detour(address))
        })?;
        for Region { ledger, .. } in &self.regions {
            let is_ours = setup.blueprint.copies_pages;
            Patch::write_all(memory, &ledger.patches, is_ours, |patch| patch.replacement)
                .or_cannot("write to its code")?;
            ledger.add_to_semaphores(memory, 1);
        }
        Ok(home)
    }

    fn map_regions(&self, thread: &mut Borrowed) -> Result<(), Failure> {
        let (mut placed, mut offset) = (Vec::new(), 0);
        for region in &self.regions {
            placed.push((region, offset));
            // With a gap, the kernel does not merge two regions into one mapping.
            offset += region.bytes.len() as u64 + PAGE;
        }
        let mut descriptor = create_code_file(thread, &placed)?;
        for &(Region { ledger, bytes, .. }, offset) in &placed {
            let (start, length) = (ledger.region.start, bytes.len() as u64);
            map_new(thread, start, length, CODE_ACCESS, libc::MAP_PRIVATE, descriptor, offset)?;
        }
        if !self.park_by_remapping(thread)? {
            for region in &self.regions {
                region.park_by_opening(thread)?;
            }
            // That has closed the first file, and a ledger must be in the same one as its copies.
            descriptor = create_code_file(thread, &placed)?;
            for &(Region { ledger, .. }, offset) in &placed {
                let Range { start, end } = ledger.region;
                let parking = ledger.copies.last().map_or(end - PAGE, |copy| copy.parking);
                map_over(thread, start, parking - start, CODE_ACCESS, descriptor, offset)?;
                map_over(
                    thread,
                    end - PAGE,
                    PAGE,
                    CODE_ACCESS,
                    descriptor,
                    offset + (end - PAGE - start),
                )?;
            }
        }
        for &(Region { ledger, instance, .. }, offset) in &placed {
            for copy in &ledger.copies {
                let offset = offset + (copy.parking - ledger.region.start);
                map_over(
                    thread,
                    copy.address,
                    copy.length,
                    instance.file.code_access,
                    descriptor,
                    offset,
                )?;
            }
        }
        Ok(())
    }

    /// Maps the file's pages a second time, so that they can be put back whatever becomes of the file.
    /// Returns `false` before Linux 5.13, which can do that only for anonymous memory.
    fn park_by_remapping(&self, thread: &mut Borrowed) -> Result<bool, Failure> {
        let flags = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP) as u64;
        let copies = self.regions.iter().flat_map(|region| &region.ledger.copies);
        for &PageCopy { address, length, parking, .. } in copies {
            match thread.call(libc::SYS_mremap, [address, length, length, flags, parking, 0])? {
                Err(Errno::EINVAL) => return Ok(false),
                result => result.or_cannot("have it keep a mapping of its code")?,
            };
        }
        Ok(true)
    }
}

/// `placed` has each region with its offset. Returns the thread's descriptor.
fn create_code_file(thread: &mut Borrowed, placed: &[(&Region, u64)]) -> Result<u64, Failure> {
    let (file, descriptor) = thread.create_file(PATCH_CODE)?;
    for (region, offset) in placed {
        file.write_all_at(&region.bytes, *offset).or_cannot("write the stubs")?;
    }
    // Processes of several users may come to share this file.
    let seals = SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals)).or_cannot("seal the stubs")?;
    Ok(descriptor)
}

/// Makes each kind of system call that patching takes, on memory that nothing uses.
pub(super) fn rehearse(thread: &mut Borrowed, mappings: &[Mapping]) -> Result<(), Failure> {
    let start =
        AddressSpace::of(thread.tid(), mappings).take_anywhere(2 * PAGE).ok_or(Failure::Gone)?;
    let (_, descriptor) = thread.create_file(PATCH_CODE)?;
    map_new(thread, start, 2 * PAGE, CODE_ACCESS, libc::MAP_PRIVATE, descriptor, 0)?;
    map_private_page(thread, start)?;
    let flags = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as u64;
    let moved = thread.call(libc::SYS_mremap, [start, PAGE, PAGE, flags, start + PAGE, 0])?;
    Ok(moved.map(drop).or_cannot("have it move memory")?)
}

impl Region {
    fn bytes_for(setup: &Setup, instance: &Instance, mappings: &[Mapping]) -> u64 {
        let (image, copies) = (&instance.file.image, copies_of(setup, instance, mappings));
        let code = (image.code_bytes() + libc::PATH_MAX as usize) as u64;
        Ledger::bytes_for(&instance.file, copies.len())
            + code.next_multiple_of(PAGE)
            + copies.iter().map(|copy| copy.length).sum::<u64>()
            + PAGE
    }

    /// `None` if `start` is too far from the file.
    fn new(
        setup: &Setup,
        instance: Instance,
        start: u64,
        home: u64,
        mappings: &[Mapping],
    ) -> Option<Self> {
        let (image, bias) = (&instance.file.image, instance.bias);
        let mut copies = copies_of(setup, &instance, mappings);
        let end = start + Self::bytes_for(setup, &instance, mappings);
        let code_address = start + Ledger::bytes_for(&instance.file, copies.len());
        let arena_words = setup.blueprint.tallies.arena_words() as u32;
        let linked = image.link(Placement { bias, code: code_address, home, arena_words })?;

        let mut bytes = vec![0; (end - start) as usize];
        let mut put = |address: u64, part: &[u8]| {
            bytes[(address - start) as usize..][..part.len()].copy_from_slice(part)
        };
        put(code_address, &linked.code);
        let path_address = code_address + linked.code.len() as u64;
        let path = mappings.iter().find(|it| it.file.inode == instance.inode)?.path.as_os_str();
        put(
            path_address,
            path.as_encoded_bytes().get(..path.len().min(libc::PATH_MAX as usize - 1))?,
        );
        // The last page stays, to show where the parking places end.
        let mut parking = end - PAGE;
        for copy in &mut copies {
            parking -= copy.length;
            copy.parking = parking;
            let address = copy.address.wrapping_sub(bias);
            put(parking, image.original(address..address + copy.length)?);
        }
        let ledger = Ledger {
            owner: setup.owner,
            region: start..end,
            home,
            inode: instance.inode,
            bias,
            address_less_offset: instance.file.address_less_offset,
            has_sequences: setup.has_sequences,
            patches: linked.patches,
            copies,
            semaphores: instance
                .file
                .semaphores
                .iter()
                .map(|address| address.wrapping_add(bias))
                .collect(),
        };
        put(start, &ledger.to_bytes());
        Some(Self { instance, ledger, code_address, bytes, path_address })
    }

    fn check(
        &self,
        setup: &Setup,
        stopped: &Stopped,
        memory: &Memory,
        strays: &Strays,
    ) -> Result<(), Failure> {
        let Instance { file, bias, .. } = &self.instance;
        if !self.instance.is_intact(setup, memory) {
            return Err(changed_by_another(&file.open.name()));
        }
        let is_inside = |address| self.detour(address).is_some();
        if let Some(list) = file.goroutines
            && (strays.any_saved(is_inside)
                || has_preempted_goroutine(stopped, memory, list.wrapping_add(*bias), is_inside)?)
        {
            return Err(Failure::Busy(
                "a goroutine is preempted in code that would be moved".into(),
            ));
        }
        Ok(())
    }

    /// Where a thread goes on that is at this address, if that is inside a window.
    fn detour(&self, address: u64) -> Option<u64> {
        let offset = self.instance.file.image.way_out(address.wrapping_sub(self.instance.bias))?;
        Some(self.code_address + offset as u64)
    }

    fn park_by_opening(&self, thread: &mut Borrowed) -> Result<(), Failure> {
        if self.ledger.copies.is_empty() {
            return Ok(());
        }
        let file = &self.instance.file.open;
        let action = format!("have it open {} again, as Linux before 5.13 needs", file.name());
        let descriptor = thread.open_file(self.path_address)?.or_cannot(&action)?;
        let opened = std::fs::metadata(format!("/proc/{}/fd/{descriptor}", thread.tid()));
        if opened.ok().map(|it| it.ino()) != file.file.metadata().ok().map(|it| it.ino()) {
            Err(std::io::ErrorKind::NotFound).or_cannot(&action)?;
        }
        for copy in &self.ledger.copies {
            map_over(
                thread,
                copy.parking,
                copy.length,
                self.instance.file.code_access,
                descriptor,
                copy.offset,
            )?;
        }
        Ok(())
    }
}

/// The pages to copy, without their parking places. One call can handle only a part of one mapping.
fn copies_of(setup: &Setup, instance: &Instance, mappings: &[Mapping]) -> Vec<PageCopy> {
    let mut copies = Vec::new();
    for run in instance.file.image.pages.iter().filter(|_| setup.blueprint.copies_pages) {
        let start = run.address.wrapping_add(instance.bias);
        for Mapping { addresses, offset, .. } in mappings {
            let part =
                start.max(addresses.start)..addresses.end.min(start + run.bytes.len() as u64);
            if !part.is_empty() {
                let (length, offset) =
                    (part.end - part.start, offset + (part.start - addresses.start));
                copies.push(PageCopy { address: part.start, length, parking: 0, offset });
            }
        }
    }
    copies
}

fn map_home(
    thread: &mut Borrowed,
    setup: &Setup,
    memory: &Memory,
    address: u64,
) -> Result<Home, Failure> {
    let (file, descriptor) = thread.create_file(PATCH_HOME)?;
    let tallies = &setup.blueprint.tallies;
    let home = Home::create(&setup.settings, tallies, file, address)?;
    map_new(thread, address, Home::bytes(tallies), DATA_ACCESS, libc::MAP_SHARED, descriptor, 0)?;
    map_private_page(thread, address)?;
    memory.write_words(address, &[Home::FIRST_PROCESS]).map_err(|_| Failure::Gone)?;
    if tallies.program.is_some() {
        let pid = procfs::process_of(thread.tid()).map_or(0, procfs::own_id);
        memory.write_words(address + 8 * PID as u64, &[pid.into()]).map_err(|_| Failure::Gone)?;
    }
    Ok(home)
}

/// Maps a page that each fork finds zeroed.
fn map_private_page(thread: &mut Borrowed, address: u64) -> Result<(), Failure> {
    let private = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED) as u64;
    let page =
        thread.call(libc::SYS_mmap, [address, PAGE, DATA_ACCESS as u64, private, u64::MAX, 0])?;
    page.or_cannot("have it map memory")?;
    let wiping =
        thread.call(libc::SYS_madvise, [address, PAGE, libc::MADV_WIPEONFORK as u64, 0, 0, 0])?;
    Ok(wiping.map(drop).or_cannot("have its forks start afresh")?)
}

/// Maps a file where nothing is mapped.
fn map_new(
    thread: &mut Borrowed,
    address: u64,
    length: u64,
    access: i32,
    sharing: i32,
    descriptor: u64,
    offset: u64,
) -> Result<(), Failure> {
    let flags = (sharing | libc::MAP_FIXED_NOREPLACE) as u64;
    match thread
        .call(libc::SYS_mmap, [address, length, access as u64, flags, descriptor, offset])?
    {
        Err(Errno::EEXIST) => {
            Err(Failure::Busy("it keeps mapping memory where the stubs would go".into()))
        }
        result => Ok(result.map(drop).or_cannot("have it map memory")?),
    }
}

/// Maps code in the place of other code, in one step.
fn map_over(
    thread: &mut Borrowed,
    address: u64,
    length: u64,
    access: i32,
    descriptor: u64,
    offset: u64,
) -> Result<(), Failure> {
    let flags = (libc::MAP_PRIVATE | libc::MAP_FIXED) as u64;
    let result =
        thread.call(libc::SYS_mmap, [address, length, access as u64, flags, descriptor, offset])?;
    Ok(result.map(drop).or_cannot("have it map a copy of its code")?)
}
