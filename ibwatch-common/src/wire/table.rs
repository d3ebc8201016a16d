//! Headers as tables of fields. Unpacking, packing and printing all come from the one table.
//!
//! Bit offsets count from the most significant bit of the first byte, as the specifications draw them.

use super::Address;

/// The bytes of one frame, wherever they lie: in a packet buffer of the kernel, or in a slice.
pub trait Frame: Copy {
    /// How many bytes can be read.
    fn captured(self) -> u32;

    /// `N` bytes from offset `at`, if the frame has them all.
    fn bytes<const N: usize>(self, at: u32) -> Option<[u8; N]>;

    /// Copies up to `wanted` bytes from offset `at`, and returns how many. `N` is a power of two.
    fn copy<const N: usize>(self, at: u32, wanted: u32, into: &mut [u8; N]) -> u32;

    /// `N` bytes from offset `at` as a frame of their own, if they can be read in place. Headers at
    /// fixed offsets in it need no further check.
    #[inline(always)]
    fn window<const N: usize>(self, _at: u32) -> Option<impl Frame> {
        None::<Self>
    }

    /// Hides what the compiler knows of an offset.
    #[inline(always)]
    fn opaque(self, at: u32) -> u32 {
        at
    }

    /// Told of every header that is read, so that a dissector can follow the parser.
    #[inline(always)]
    fn note(self, _table: &'static Table, _at: u32) {}
}

impl Frame for &[u8] {
    #[inline(always)]
    fn captured(self) -> u32 {
        self.len() as u32
    }

    #[inline(always)]
    fn bytes<const N: usize>(self, at: u32) -> Option<[u8; N]> {
        self.get(at as usize..)?.first_chunk().copied()
    }

    fn copy<const N: usize>(self, at: u32, wanted: u32, into: &mut [u8; N]) -> u32 {
        let rest = self.get(at as usize..).unwrap_or_default();
        let length = rest.len().min(wanted as usize).min(N);
        into[..length].copy_from_slice(&rest[..length]);
        length as u32
    }

    #[inline(always)]
    fn window<const N: usize>(self, at: u32) -> Option<impl Frame> {
        self.get(at as usize..)?.get(..N)
    }
}

/// A header declared with `headers!`.
pub trait Header: Sized {
    const TABLE: &'static Table;
    const SIZE: u32 = Self::TABLE.size as u32;
    type Bytes: AsRef<[u8]>;

    /// The header at offset `at`, if the frame holds all of it.
    fn read(frame: impl Frame, at: u32) -> Option<Self>;
    fn pack(&self) -> Self::Bytes;
}

#[derive(Debug, PartialEq, Eq)]
pub struct Table {
    pub name: &'static str,
    pub size: usize,
    pub fields: &'static [Field],
}

#[derive(Debug, PartialEq, Eq)]
pub struct Field {
    pub name: &'static str,
    pub offset: usize,
    pub width: usize,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Flag,
    Number,
    /// A number of whole bytes, the least significant first.
    LittleEndian,
    Address,
    Bytes,
}

impl Field {
    /// The field's value in `header`, for flags and numbers.
    pub fn number(&self, header: &[u8]) -> u64 {
        let bits = get_bits(header, self.offset, self.width);
        if self.kind == Kind::LittleEndian { swap_bytes(bits, self.width) } else { bits }
    }

    /// The field's bytes in `header`, for addresses and byte strings.
    pub fn bytes<'a>(&self, header: &'a [u8]) -> &'a [u8] {
        header.get(self.offset / 8..(self.offset + self.width) / 8).unwrap_or_default()
    }

    /// Numbers are read as one or two 32-bit words; all else as whole bytes.
    pub const fn fits(&self, header_size: usize) -> bool {
        let placed = match self.kind {
            Kind::Flag | Kind::Number => self.offset % 32 + self.width <= 64,
            Kind::LittleEndian => {
                self.offset % 32 + self.width <= 64 && (self.offset | self.width).is_multiple_of(8)
            }
            Kind::Address => self.offset.is_multiple_of(32) && self.width == 128,
            Kind::Bytes => self.offset.is_multiple_of(8) && self.width.is_multiple_of(8),
        };
        placed && self.width > 0 && self.offset + self.width <= header_size * 8
    }
}

/// A type that a field can have.
pub trait Value {
    const KIND: Kind;
    fn get(header: &[u8], offset: usize, width: usize) -> Self;
    fn put(&self, header: &mut [u8], offset: usize, width: usize);
}

/// Word `index` of a header, padded with zeros where the header ends inside it.
#[inline(always)]
fn word(header: &[u8], index: usize) -> u64 {
    u64::from(match header.get(index * 4..) {
        Some(&[a, b, c, d, ..]) => u32::from_be_bytes([a, b, c, d]),
        Some(&[a, b, ..]) => u32::from(u16::from_be_bytes([a, b])) << 16,
        _ => 0,
    })
}

#[inline(always)]
fn get_bits(header: &[u8], offset: usize, width: usize) -> u64 {
    let (index, end) = (offset / 32, offset % 32 + width);
    let bits = if end <= 32 {
        word(header, index) >> (32 - end)
    } else {
        (word(header, index) << 32 | word(header, index + 1)) >> (64 - end)
    };
    bits & u64::MAX >> (64 - width)
}

fn put_bits(header: &mut [u8], offset: usize, width: usize, value: u64) {
    let end = offset + width;
    let spare = end.next_multiple_of(8) - end;
    let mut bits = u128::from(value & u64::MAX >> (64 - width)) << spare;
    for byte in header[offset / 8..end.div_ceil(8)].iter_mut().rev() {
        *byte |= bits as u8;
        bits >>= 8;
    }
}

macro_rules! number_values {
    ($($type:ty),*) => {$(
        impl Value for $type {
            const KIND: Kind = Kind::Number;

            #[inline(always)]
            fn get(header: &[u8], offset: usize, width: usize) -> Self {
                get_bits(header, offset, width) as Self
            }

            fn put(&self, header: &mut [u8], offset: usize, width: usize) {
                put_bits(header, offset, width, u64::from(*self));
            }
        }
    )*};
}
number_values!(u8, u16, u32, u64);

/// A little-endian number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Le<T>(pub T);

#[inline(always)]
fn swap_bytes(bits: u64, width: usize) -> u64 {
    bits.swap_bytes() >> (64 - width)
}

macro_rules! little_endian_values {
    ($($type:ty),*) => {$(
        impl Value for Le<$type> {
            const KIND: Kind = Kind::LittleEndian;

            #[inline(always)]
            fn get(header: &[u8], offset: usize, width: usize) -> Self {
                Self(swap_bytes(get_bits(header, offset, width), width) as $type)
            }

            fn put(&self, header: &mut [u8], offset: usize, width: usize) {
                put_bits(header, offset, width, swap_bytes(self.0.into(), width));
            }
        }
    )*};
}
little_endian_values!(u16, u32, u64);

impl Value for bool {
    const KIND: Kind = Kind::Flag;

    #[inline(always)]
    fn get(header: &[u8], offset: usize, width: usize) -> Self {
        get_bits(header, offset, width) != 0
    }

    fn put(&self, header: &mut [u8], offset: usize, width: usize) {
        put_bits(header, offset, width, u64::from(*self));
    }
}

impl Value for Address {
    const KIND: Kind = Kind::Address;

    #[inline(always)]
    fn get(header: &[u8], offset: usize, _width: usize) -> Self {
        Self { high: get_bits(header, offset, 64), low: get_bits(header, offset + 64, 64) }
    }

    fn put(&self, header: &mut [u8], offset: usize, _width: usize) {
        put_bits(header, offset, 64, self.high);
        put_bits(header, offset + 64, 64, self.low);
    }
}

/// An opaque field. (A bare array longer than 32 has no `Default`.)
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes<const N: usize>(pub [u8; N]);

impl<const N: usize> Default for Bytes<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> Bytes<N> {
    /// As much of `start` as fits, then zeros.
    pub fn padded(start: &[u8]) -> Self {
        Self(core::array::from_fn(|i| start.get(i).copied().unwrap_or(0)))
    }
}

impl<const N: usize> Value for Bytes<N> {
    const KIND: Kind = Kind::Bytes;

    #[inline(always)]
    fn get(header: &[u8], offset: usize, _width: usize) -> Self {
        Self(header[offset / 8..].first_chunk().copied().unwrap_or([0; N]))
    }

    fn put(&self, header: &mut [u8], offset: usize, _width: usize) {
        header[offset / 8..][..N].copy_from_slice(&self.0);
    }
}

/// Declares headers: `Type("name", size in bytes) { field: type = bit offset, bit width; ... }`.
///
/// Each gets a struct, its [`Table`], and `unpack` and `pack`. The module gets `TABLES`, which lists them.
macro_rules! headers {
    ($(
        $(#[$doc:meta])*
        $header:ident($name:literal, $size:literal) {
            $($(#[$field_doc:meta])* $field:ident: $type:ty = $offset:expr, $width:expr;)*
        }
    )*) => {
        /// Every header of this module, with a function that unpacks and packs it again.
        pub const TABLES: &[(&$crate::wire::table::Table, fn(&mut [u8]))] = &[$((
            <$header as $crate::wire::Header>::TABLE,
            |bytes| {
                if let Some(header) = <$header as $crate::wire::Header>::read(&*bytes, 0) {
                    bytes[..$size].copy_from_slice(&$crate::wire::Header::pack(&header));
                }
            },
        )),*];

        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            pub struct $header {
                $($(#[$field_doc])* pub $field: $type,)*
            }

            impl $header {
                #[inline(always)]
                pub fn unpack(bytes: &[u8; $size]) -> Self {
                    Self { $($field: $crate::wire::table::Value::get(bytes, $offset, $width),)* }
                }
            }

            impl $crate::wire::Header for $header {
                const TABLE: &'static $crate::wire::table::Table = &$crate::wire::table::Table {
                    name: $name,
                    size: $size,
                    fields: &[$({
                        let field = $crate::wire::table::Field {
                            name: stringify!($field),
                            offset: $offset,
                            width: $width,
                            kind: <$type as $crate::wire::table::Value>::KIND,
                        };
                        assert!(field.fits($size) && $width <= 8 * size_of::<$type>());
                        field
                    }),*],
                };
                type Bytes = [u8; $size];

                #[inline(always)]
                fn read(frame: impl $crate::wire::Frame, at: u32) -> Option<Self> {
                    let bytes = frame.bytes(at)?;
                    frame.note(Self::TABLE, at);
                    Some(Self::unpack(&bytes))
                }

                fn pack(&self) -> [u8; $size] {
                    let mut bytes = [0; $size];
                    $($crate::wire::table::Value::put(&self.$field, &mut bytes, $offset, $width);)*
                    bytes
                }
            }
        )*
    };
}
