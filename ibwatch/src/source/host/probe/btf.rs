//! As much of BTF, the kernel's description of its own types, as it takes to find a field's offset.
//!
//! A module's BTF continues the kernel's: its type numbers and string offsets start where those end.

use std::{fs, io, path::Path};

pub const FOLDER: &str = "/sys/kernel/btf";
const MAGIC: u16 = 0xeb9f;

const STRUCT: u32 = 4;
const UNION: u32 = 5;
/// `typedef`, `volatile`, `const`, `restrict`, and a type tag.
const ALIASES: [u32; 5] = [8, 9, 10, 11, 18];
/// How deep aliases and unnamed members may nest.
const DEPTH_LIMIT: usize = 16;

/// One file.
#[derive(Default)]
pub struct Btf {
    words: Vec<u32>,
    /// Where each type starts in `words`.
    starts: Vec<usize>,
    strings: Vec<u8>,
}

/// The types that a module sees.
#[derive(Clone, Copy)]
pub struct Types<'a> {
    pub kernel: &'a Btf,
    pub module: &'a Btf,
}

fn kind(info: u32) -> u32 {
    info >> 24 & 0x1f
}

impl Btf {
    /// `name` is `vmlinux`, or a module's.
    pub fn of(name: &str) -> io::Result<Self> {
        Self::parse(&fs::read(Path::new(FOLDER).join(name))?).ok_or(io::ErrorKind::InvalidData.into())
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let header: [u32; 6] = bytemuck::pod_read_unaligned(bytes.get(..24)?);
        let [_, length, types_at, types_size, strings_at, strings_size] = header.map(|word| word as usize);
        let body = bytes.get(length..).filter(|_| bytes.starts_with(&MAGIC.to_ne_bytes()))?;
        let words: Vec<u32> = bytemuck::pod_collect_to_vec(body.get(types_at..)?.get(..types_size)?);
        let (mut starts, mut at) = (Vec::new(), 0);
        while let Some(&[_, info, _]) = words.get(at..at + 3) {
            starts.push(at);
            let entries = (info & 0xffff) as usize;
            at += 3 + match kind(info) {
                1 | 14 | 17 => 1,
                3 => 3,
                6 | 13 => 2 * entries,
                STRUCT | UNION | 15 | 19 => 3 * entries,
                2 | 7..=12 | 16 | 18 => 0,
                _ => return None,
            };
        }
        Some(Self { words, starts, strings: body.get(strings_at..)?.get(..strings_size)?.to_vec() })
    }

    /// Each type's words, and all that follow.
    fn types(&self) -> impl Iterator<Item = &[u32]> {
        self.starts.iter().map(|&start| &self.words[start..])
    }
}

impl<'a> Types<'a> {
    /// The offset in bytes of a field, written as `structure.member.member`.
    pub fn offset(self, path: &str) -> Option<u32> {
        let (structure, members) = path.split_once('.')?;
        let is_wanted = |words: &&[u32]| kind(words[1]) == STRUCT && self.is_named(words[0], structure);
        let mut current = self.module.types().chain(self.kernel.types()).find(is_wanted)?;
        let mut bits = 0_u32;
        for name in members.split('.') {
            let (offset, member) = self.member(current, name, DEPTH_LIMIT)?;
            (bits, current) = (bits.checked_add(offset)?, member);
        }
        Some(bits / 8)
    }

    /// Its offset in bits, and its type. Looks into unnamed members too.
    fn member(self, outer: &[u32], name: &str, depth: usize) -> Option<(u32, &'a [u32])> {
        let members = outer[3..].as_chunks::<3>().0.get(..(outer[1] & 0xffff) as usize);
        let members = members.filter(|_| matches!(kind(outer[1]), STRUCT | UNION) && depth != 0)?;
        members.iter().find_map(|&[name_at, id, offset]| {
            // The top byte may hold the width of a bit field.
            let (offset, own) = (offset & 0xff_ffff, self.resolve(id)?);
            if name_at != 0 {
                return self.is_named(name_at, name).then_some((offset, own));
            }
            self.member(own, name, depth - 1).map(|(inner, found)| (offset + inner, found))
        })
    }

    fn resolve(self, mut id: u32) -> Option<&'a [u32]> {
        for _ in 0..DEPTH_LIMIT {
            let index = (id as usize).checked_sub(1)?;
            let (btf, index) = index
                .checked_sub(self.kernel.starts.len())
                .map_or((self.kernel, index), |own| (self.module, own));
            let words = &btf.words[*btf.starts.get(index)?..];
            if !ALIASES.contains(&kind(words[1])) {
                return Some(words);
            }
            id = words[2];
        }
        None
    }

    fn is_named(self, at: u32, name: &str) -> bool {
        let at = at as usize;
        let (btf, at) =
            at.checked_sub(self.kernel.strings.len()).map_or((self.kernel, at), |own| (self.module, own));
        let rest = btf.strings.get(at..).and_then(|strings| strings.strip_prefix(name.as_bytes()));
        rest.is_some_and(|rest| rest.starts_with(&[0]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(types: &[&[u32]], strings: &[u8]) -> Vec<u8> {
        let (types, first) = (types.concat(), bytemuck::must_cast([MAGIC, 1]));
        let size = 4 * types.len() as u32;
        let words = [&[first, 24, 0, size, size, strings.len() as u32], &types[..]].concat();
        [bytemuck::must_cast_slice(&words), strings].concat()
    }

    /// `struct in { int a, b; }` in the kernel, and `struct out { int a; union { const struct in c; }; }` in a module.
    fn files() -> [Vec<u8>; 2] {
        let kernel =
            file(&[&[0, 1 << 24, 4, 32], &[1, STRUCT << 24 | 2, 8, 4, 1, 0, 6, 1, 32]], b"\0in\0a\0b\0");
        let types: [&[u32]; 3] = [
            &[0, 10 << 24, 2],
            &[0, UNION << 24 | 1, 8, 12, 3, 0],
            &[8, STRUCT << 24 | 2, 16, 4, 1, 0, 0, 4, 64],
        ];
        [kernel, file(&types, b"out\0c\0")]
    }

    #[test]
    fn a_path_leads_through_unions_and_qualifiers_into_the_kernels_types() {
        let [kernel, module] = files().map(|bytes| Btf::parse(&bytes).unwrap());
        let offset = |path| Types { kernel: &kernel, module: &module }.offset(path);
        assert_eq!(["in.b", "out.a", "out.c", "out.c.b"].map(offset), [4, 0, 8, 12].map(Some));
        assert_eq!(["out.b", "ou.a", "out.a.a"].map(offset), [None; 3]);
    }

    #[test]
    fn a_cut_file_is_refused() {
        let [whole, _] = files();
        assert!((0..whole.len()).all(|length| Btf::parse(&whole[..length]).is_none()));
    }
}
