//! Picks a decoder by its magic number.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use liblzma::stream::{CONCATENATED, Stream};

/// What an xz stream may ask for. It is zstd's own limit, and twice the need of `xz -9`.
const WINDOW_LIMIT: u64 = 128 << 20;

/// Also returns whether the input is compressed.
pub fn decompressed(mut input: impl Read + Send + 'static) -> Result<(Box<dyn Read + Send>, bool), String> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic).map_err(|error| error.to_string())?;
    let whole = Cursor::new(magic.clone()).chain(input);
    let decoder: Box<dyn Read + Send> = match magic[..] {
        [] => {
            return Err(
                "it is empty; check that the capture was written, and that tcpdump did not fail".to_owned()
            );
        }
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(whole)),
        // pzstd begins with a skippable frame.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            Box::new(zstd::Decoder::new(whole).map_err(|error| error.to_string())?)
        }
        [0xfd, b'7', b'z', b'X'] => {
            let stream =
                Stream::new_stream_decoder(WINDOW_LIMIT, CONCATENATED).map_err(|error| error.to_string())?;
            Box::new(liblzma::read::XzDecoder::new_stream(whole, stream))
        }
        [b'B', b'Z', b'h', _] => Box::new(bzip2::read::MultiBzDecoder::new(whole)),
        [0x04, 0x22, 0x4d, 0x18] | [0x02, 0x21, 0x4c, 0x18] => {
            Box::new(Lz4(lz4_flex::frame::FrameDecoder::new(BufReader::new(whole))))
        }
        _ => return Ok((Box::new(whole), false)),
    };
    Ok((decoder, true))
}

/// The library stops at the end of each frame, and a file may have several.
struct Lz4<R: BufRead>(lz4_flex::frame::FrameDecoder<R>);

impl<R: BufRead> Read for Lz4<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.0.read(buffer)?;
            if length != 0 || buffer.is_empty() || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(length);
            }
        }
    }
}
