//! Tensor copies to shared memory, and the mbarriers and the fence that go with them.

use super::convert::PARAMETER_WINDOW;
use super::decoder::Decoder;
use super::syntax::{Operand, Parsed, Type};
use crate::machine::{Action, Finding, Intent, Space, lanes};

pub fn fence(d: &mut Decoder) -> Parsed<Action> {
    d.needs((8, 0), 90)?;
    ["proxy", "async", "shared::cta"].into_iter().try_for_each(|modifier| d.require(modifier))?;
    Ok(Action::effect(|_, memory, active| {
        lanes(active).for_each(|lane| memory.proxy.fence(32 * memory.warp + lane));
        Ok(())
    }))
}

pub fn barrier(d: &mut Decoder) -> Parsed<Action> {
    d.needs((8, 0), 90)?;
    ["shared::cta", "b64"].into_iter().try_for_each(|modifier| d.require(modifier))?;
    let operation = d.one_of(&["init", "arrive", "try_wait"])?;
    if operation == "try_wait" {
        return try_wait(d);
    }
    let initialises = operation == "init";
    if !initialises {
        d.require("expect_tx")?;
        let Operand::Name("_") = d.next()? else {
            return Err("the state that an arrival gives is not modelled".into());
        };
    }
    let (address, count) = (d.address(Space::Shared, 8)?, d.source(Type::U32)?);
    Ok(Action::effect(move |registers, memory, active| {
        let (addresses, counts) = (address.of(registers), registers.read::<u32>(count));
        lanes(active).try_for_each(|lane| {
            let (at, thread) = ((lane, addresses[lane]), 32 * memory.warp + lane);
            match counts[lane] {
                count @ 0x10_0000.. => Err(Finding::undefined(format!("an mbarrier cannot count to {count}"))),
                count if initialises => memory.on_barrier(at, Intent::Write, |proxy, offset| {
                    proxy.initialise(offset, count, thread);
                    Ok(())
                }),
                bytes => memory.on_barrier(at, Intent::Read, |proxy, offset| proxy.arrive(offset, bytes)),
            }
        })
    }))
}

fn try_wait(d: &mut Decoder) -> Parsed<Action> {
    d.require("parity")?;
    let (result, address, parity) = (d.destination(Type::PRED)?, d.address(Space::Shared, 8)?, d.source(Type::U32)?);
    Ok(Action::effect(move |registers, memory, active| {
        let (addresses, parities, mut ended) = (address.of(registers), registers.read::<u32>(parity), [false; 32]);
        let is_whole = active == u32::MAX && addresses == [addresses[0]; 32] && parities == [parities[0]; 32];
        let warp = is_whole.then_some(memory.warp);
        for lane in lanes(active) {
            let parity @ (0 | 1) = parities[lane] else { return Err(Finding::undefined("a parity is 0 or 1".into())) };
            ended[lane] = memory
                .on_barrier((lane, addresses[lane]), Intent::Read, |proxy, at| proxy.try_wait(at, parity, warp))?;
        }
        registers.write(result, active, ended);
        Ok(())
    }))
}

/// With no cluster, a block's own shared addresses are those of its cluster.
pub fn copy(d: &mut Decoder) -> Parsed<Action> {
    d.needs((8, 0), 90)?;
    let modifiers = ["async", "tensor", "shared::cluster", "global", "mbarrier::complete_tx::bytes"];
    modifiers.into_iter().try_for_each(|modifier| d.require(modifier))?;
    let rank = usize::from(d.one_of(&["1d", "2d", "3d", "4d", "5d"])?.as_bytes()[0] - b'0');
    let is_im2col = d.has("im2col");
    let to = d.address(Space::Shared, 16)?;
    let (map, corner) = match d.next()? {
        Operand::Tensor(map, corner) if corner.len() == rank => (d.register(&Operand::Name(map), Type::U64)?, corner),
        _ => return Err(format!("expected a tensor map and {rank} coordinates")),
    };
    let corner = corner.iter().map(|operand| d.value(operand, Type::B32)).collect::<Parsed<Vec<_>>>()?;
    let barrier = d.address(Space::Shared, 8)?;
    let tap = if is_im2col { d.sources(rank.saturating_sub(2), Type::B16)? } else { Vec::new() };
    Ok(Action::effect(move |registers, memory, active| {
        let (to, barrier) = (to.of(registers), barrier.of(registers));
        lanes(active).try_for_each(|lane| {
            let map = memory.maps.get((registers.get(map, 64, lane) ^ PARAMETER_WINDOW) as usize);
            let unmapped =
                || Finding::undefined(format!("no tensor map of this mode and rank {rank} is at this generic address"));
            let map =
                map.filter(|map| map.axes.len() == rank && map.pixels.is_some() == is_im2col).ok_or_else(unmapped)?;
            if tap.iter().any(|&row| registers.get(row, 16, lane) != 0) {
                return Err(Finding::undefined("im2col offsets other than zero are not modelled".into()));
            }
            let corner: Vec<i32> = corner.iter().map(|&row| registers.get(row, 32, lane) as i32).collect();
            memory.copy_box(lane, map, &corner, to[lane], barrier[lane])
        })
    }))
}
