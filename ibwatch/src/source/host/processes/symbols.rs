//! Finds a variable of libc in another process. Only its memory is read: its files may lie in a
//! container, on a server that hangs, or have been replaced.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read},
};

use ibwatch_common::host::Memory;
use object::{
    NativeEndian, Pod,
    elf::{self, Dyn64, FileHeader64, GnuHashHeader, ProgramHeader64, Sym64},
};

use crate::source::host::memory::ProcessMemory;

const MAPS_LIMIT: u64 = 16 << 20;
/// Of program headers, of dynamic entries, and of symbols with one hash.
const ENTRY_LIMIT: u64 = 256;

/// The program's own definition comes first: where the linker has made one, libc's is unused.
pub fn address_of(pid: u32, name: &str) -> Option<u64> {
    let program = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    let maps = BufReader::new(File::open(format!("/proc/{pid}/maps")).ok()?.take(MAPS_LIMIT));
    let (mut own, mut libc) = (None, None);
    for line in maps.split(b'\n').map_while(Result::ok) {
        match file_start(&String::from_utf8_lossy(&line)) {
            Some((start, path)) if program.as_os_str() == path => own = own.or(Some(start)),
            Some((start, path)) if is_libc(path) => libc = libc.or(Some(start)),
            _ => {}
        }
    }
    [own?].into_iter().chain(libc).find_map(|start| Image::at(ProcessMemory(pid), start)?.find(name))
}

/// The address and path of a mapping that begins at its file's first byte.
fn file_start(line: &str) -> Option<(u64, &str)> {
    let [range, _, "00000000", _, _, path] = *line.splitn(6, ' ').collect::<Vec<_>>() else { return None };
    Some((u64::from_str_radix(range.split('-').next()?, 16).ok()?, path.trim_start()))
}

fn is_libc(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    ["libc.so", "libc-2.", "ld-musl-"].iter().any(|start| name.starts_with(start))
}

/// A loaded ELF file of 64 bits, and the addresses of its dynamic tables.
struct Image {
    memory: ProcessMemory,
    /// What the loader has added to the file's addresses.
    bias: u64,
    symbols: u64,
    strings: u64,
    hashes: u64,
}

impl Image {
    fn at(memory: ProcessMemory, start: u64) -> Option<Self> {
        let header: FileHeader64<NativeEndian> = entry(memory, start, 0)?;
        if header.e_ident.magic != elf::ELFMAG || header.e_ident.class != elf::ELFCLASS64 {
            return None;
        }
        let table = start.wrapping_add(header.e_phoff.get(NativeEndian));
        let segment = |kind| {
            (0..ENTRY_LIMIT.min(header.e_phnum.get(NativeEndian).into()))
                .map_while(|index| entry::<ProgramHeader64<NativeEndian>>(memory, table, index))
                .find(|segment| segment.p_type.get(NativeEndian) == kind)
                .map(|segment| segment.p_vaddr.get(NativeEndian))
        };
        let bias = start.wrapping_sub(segment(elf::PT_LOAD)?);
        let dynamic = bias.wrapping_add(segment(elf::PT_DYNAMIC)?);
        let address = |tag| {
            let mut entries = (0..ENTRY_LIMIT)
                .map_while(|index| entry::<Dyn64<NativeEndian>>(memory, dynamic, index))
                .take_while(|entry| entry.d_tag.get(NativeEndian) != elf::DT_NULL);
            let value = entries.find(|entry| entry.d_tag.get(NativeEndian) == tag)?.d_val.get(NativeEndian);
            // glibc's loader adds the bias to these entries, and musl's does not.
            Some(if value < start { value.wrapping_add(bias) } else { value })
        };
        Some(Self {
            memory,
            bias,
            symbols: address(elf::DT_SYMTAB)?,
            strings: address(elf::DT_STRTAB)?,
            hashes: address(elf::DT_GNU_HASH)?,
        })
    }

    /// The hash table is a header, a Bloom filter, each bucket's first symbol, and each symbol's hash.
    /// A bucket's symbols are consecutive, and the hash of its last is odd.
    fn find(&self, name: &str) -> Option<u64> {
        let header: GnuHashHeader<NativeEndian> = entry(self.memory, self.hashes, 0)?;
        let [buckets, first_hashed, filter_words] =
            [header.bucket_count, header.symbol_base, header.bloom_count]
                .map(|field| u64::from(field.get(NativeEndian)));
        let table = self.hashes.wrapping_add(size_of_val(&header) as u64 + 8 * filter_words);
        let word = |index: u64| u64::from(self.memory.read::<u32>(table.wrapping_add(4 * index)));
        let first = word(u64::from(elf::gnu_hash(name.as_bytes())).checked_rem(buckets)?);
        for index in first..first + ENTRY_LIMIT {
            let is_last = word(buckets + index.checked_sub(first_hashed)?) & 1 == 1;
            let symbol: Sym64<NativeEndian> = entry(self.memory, self.symbols, index)?;
            let own_name = self.strings.wrapping_add(symbol.st_name.get(NativeEndian).into());
            if symbol.st_shndx.get(NativeEndian) != elf::SHN_UNDEF
                && self.memory.string(own_name, name.len() + 1)? == name.as_bytes()
            {
                return Some(self.bias.wrapping_add(symbol.st_value.get(NativeEndian)));
            }
            if is_last {
                break;
            }
        }
        None
    }
}

fn entry<T: Pod>(memory: ProcessMemory, table: u64, index: u64) -> Option<T> {
    // The largest is the file header.
    let mut aligned = [0_u64; 8];
    let bytes = &mut bytemuck::bytes_of_mut(&mut aligned)[..size_of::<T>()];
    memory.fill(table.wrapping_add(index * size_of::<T>() as u64), bytes).then_some(())?;
    Some(*object::from_bytes(bytes).ok()?.0)
}
