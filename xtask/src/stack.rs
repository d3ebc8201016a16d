//! Adds up an eBPF object's stack frames as the verifier of Linux 6.1 does, without booting it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, Symbol, SymbolKind};

const LIMIT: u32 = 512;
/// Each frame is rounded up to this, even an empty one.
const UNIT: u32 = 32;

const INSTRUCTION_SIZE: u64 = 8;
const FRAME_POINTER: u8 = 10;
const ADD_IMMEDIATE: u8 = 0x07;
const LOAD_ADDRESS: u8 = 0x18;
const CALL: u8 = 0x85;
const MOVE: u8 = 0xbf;
/// In a call's source register: the callee is no helper.
const LOCAL_CALL: u8 = 1;

/// A section's index, and an offset in that section.
type Address = (usize, u64);

struct Function<'a> {
    name: &'a str,
    frame: u32,
    callees: Vec<Address>,
}

/// Fails if the deepest chain of calls takes too much stack.
pub fn check(object: &[u8]) -> Result<()> {
    let file = object::File::parse(object)?;
    let functions = file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
    let functions = functions.map(|symbol| read(&file, &symbol)).collect::<Result<BTreeMap<_, _>>>()?;
    let (total, chain) = functions.keys().map(|at| deepest(&functions, at)).max().unwrap_or_default();
    ensure!(
        total <= LIMIT,
        "these calls take {total} bytes of stack on Linux 6.1, which rounds each frame up to {UNIT} \
         and allows {LIMIT}:{chain}"
    );
    Ok(())
}

fn deepest(functions: &BTreeMap<Address, Function>, at: &Address) -> (u32, String) {
    let Some(Function { name, frame, callees }) = functions.get(at) else { return (0, String::new()) };
    let (below, chain) = callees.iter().map(|at| deepest(functions, at)).max().unwrap_or_default();
    (frame.max(&1).next_multiple_of(UNIT) + below, format!("\n{frame:5} {name}{chain}"))
}

fn read<'a>(file: &object::File<'a>, symbol: &Symbol<'a, '_>) -> Result<(Address, Function<'a>)> {
    let section = file.section_by_index(symbol.section_index().context("a function is undefined")?)?;
    let code = section.data_range(symbol.address(), symbol.size())?.context("a function has no code")?;
    let relocations: BTreeMap<_, _> = section.relocations().collect();
    let mut function = Function { name: symbol.name()?, frame: 0, callees: Vec::new() };
    let mut frame_pointer_copy = None;
    for (index, &[opcode, registers, o0, o1, immediate @ ..]) in (0..).zip(code.as_chunks::<8>().0) {
        let (at, destination, source) =
            (symbol.address() + index * INSTRUCTION_SIZE, registers & 15, registers >> 4);
        let (offset, immediate) = (i32::from(i16::from_le_bytes([o0, o1])), i32::from_le_bytes(immediate));
        let target = match relocations.get(&at).map(object::Relocation::target) {
            Some(RelocationTarget::Symbol(index)) => Some(file.symbol_by_index(index)?),
            _ => None,
        };
        let target = target.and_then(|target| Some((target.section_index()?.0, target.address())));
        let mut reach = |offset: i32| function.frame = function.frame.max(offset.min(0).unsigned_abs());
        match (opcode, target) {
            (MOVE, _) if source == FRAME_POINTER => frame_pointer_copy = Some(destination),
            (ADD_IMMEDIATE, _) if frame_pointer_copy.take_if(|copy| *copy == destination).is_some() => {
                reach(immediate);
            }
            (CALL, _) if source == LOCAL_CALL => {
                let (section, base) = target.unwrap_or((section.index().0, at));
                function.callees.push((
                    section,
                    base.wrapping_add_signed(i64::from(immediate + 1) * INSTRUCTION_SIZE as i64),
                ));
            }
            // A function whose address is taken is a helper's callback, and counts as called.
            (LOAD_ADDRESS, Some((section, base))) => {
                function.callees.push((section, base + immediate as u64));
            }
            _ if source == FRAME_POINTER || destination == FRAME_POINTER => reach(offset),
            _ => {}
        }
    }
    Ok(((section.index().0, symbol.address()), function))
}
