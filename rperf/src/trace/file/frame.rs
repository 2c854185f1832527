//! One zstd frame with its size and a checksum, as a stream.

use std::io::{self, BufRead, Chain, Cursor, ErrorKind, Read, Write};

use zstd_safe::{CCtx, CParameter, DCtx, InBuffer, OutBuffer};

const LEVEL: i32 = 3;
/// The longest header that a frame can have. Any trace is longer.
const HEADER_BYTES: usize = 18;

fn invalid(why: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}

fn failure(code: usize) -> io::Error {
    invalid(zstd_safe::get_error_name(code))
}

pub struct Packer {
    context: CCtx<'static>,
    packed: Vec<u8>,
}

impl Packer {
    /// For `size` bytes, whose frame is to follow `start`.
    pub fn after(start: Vec<u8>, size: u64) -> io::Result<Self> {
        let mut context = CCtx::create();
        context.set_parameter(CParameter::CompressionLevel(LEVEL)).map_err(failure)?;
        context.set_parameter(CParameter::ChecksumFlag(true)).map_err(failure)?;
        context.set_pledged_src_size(Some(size)).map_err(failure)?;
        Ok(Self { context, packed: start })
    }

    fn room(packed: &mut Vec<u8>) -> OutBuffer<'_, Vec<u8>> {
        packed.reserve(CCtx::out_size());
        let length = packed.len();
        OutBuffer::around_pos(packed, length)
    }

    pub fn finish(mut self) -> io::Result<Vec<u8>> {
        while self.context.end_stream(&mut Self::room(&mut self.packed)).map_err(failure)? > 0 {}
        Ok(self.packed)
    }
}

impl Write for Packer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut input = InBuffer::around(bytes);
        while input.pos() < bytes.len() {
            let mut room = Self::room(&mut self.packed);
            self.context.compress_stream(&mut room, &mut input).map_err(failure)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A frame that ends early gives `UnexpectedEof`, and a damaged one `InvalidData`, again and again.
pub struct Unpacker<R> {
    /// Unpacked. zstd holds the frame to it.
    pub size: u64,
    context: DCtx<'static>,
    packed: Chain<Cursor<[u8; HEADER_BYTES]>, R>,
    /// What zstd said last: zero at the frame's end.
    state: Result<usize, usize>,
}

impl<R: BufRead> Unpacker<R> {
    pub fn new(mut packed: R) -> io::Result<Self> {
        let mut header = [0; HEADER_BYTES];
        packed.read_exact(&mut header)?;
        let size = zstd_safe::get_frame_content_size(&header).ok().flatten();
        let size = size.ok_or_else(|| invalid("it does not give its size"))?;
        let packed = Cursor::new(header).chain(packed);
        Ok(Self { size, context: DCtx::create(), packed, state: Ok(1) })
    }
}

impl<R: BufRead> Read for Unpacker<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let packed = self.packed.fill_buf()?;
            match self.state.map_err(failure)? {
                0 if packed.is_empty() => return Ok(0),
                0 => return Err(invalid("something follows its end")),
                _ => {}
            }
            let (mut input, mut output) = (InBuffer::around(packed), OutBuffer::around(buffer));
            self.state = self.context.decompress_stream(&mut output, &mut input);
            let (taken, given) = (input.pos(), output.pos());
            self.packed.consume(taken);
            match (self.state.map_err(failure)?, taken, given) {
                (1.., 0, 0) => {
                    // zstd would call further attempts without input a fault of their own.
                    self.context = DCtx::create();
                    return Err(ErrorKind::UnexpectedEof.into());
                }
                (_, _, 1..) => return Ok(given),
                _ => {}
            }
        }
    }
}
