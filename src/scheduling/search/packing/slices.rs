//! Packs more kinds of item than one linear programme can take: in slices that are each a fair sample of them all.
//!
//! The work of a programme grows with the square of its kinds, so the work that there is decides how thin the slices are.

use super::{Allowance, Filling, columns, filler::Filler, sweep};

/// A thinner slice has too little to choose from, and the sweep over all kinds does better.
const FEWEST_KINDS: usize = 16;
/// Every slice ends on a bin that is partly empty.
const CARRIED_BINS: usize = 2;

pub(super) fn pack(
    filler: &mut Filler<'_>,
    values: &[f64],
    mut allowance: Allowance,
    end: u64,
) -> Option<Vec<Filling>> {
    let (task, kinds) = (filler.task, values.len());
    let is_affordable =
        |count: &usize| *count as u64 * columns::least_work(kinds.div_ceil(*count)) <= end.saturating_sub(filler.work);
    let count = (2..=kinds / FEWEST_KINDS).find(is_affordable)?;
    let mut order: Vec<_> = (0..kinds).collect();
    order.sort_by(|a, b| values[*b].total_cmp(&values[*a]));

    let (mut packing, mut carried) = (Vec::new(), Vec::<Filling>::new());
    for slice in 0..count {
        let mut left = vec![0; kinds];
        order.iter().skip(slice).step_by(count).for_each(|item| left[*item] = task.items[*item].count);
        for filling in carried {
            filling.return_to(&mut left);
            allowance.refund(&task.bins[filling.bin]);
        }
        let swept = sweep::pack(filler, left.clone(), allowance.clone())?;
        let own_end = filler.work + end.saturating_sub(filler.work) / (count - slice) as u64;
        let found = columns::pack(filler, left, swept.iter().cloned(), allowance.clone(), task.cost(&swept), own_end);
        let mut packed = found.packing.unwrap_or(swept);
        packed.iter().for_each(|filling| allowance.spend(&task.bins[filling.bin]));
        let waste = |filling: &Filling| task.bins[filling.bin].cost - filling.value(&found.values);
        packed.sort_by(|a, b| waste(a).total_cmp(&waste(b)));
        carried = packed.split_off(packed.len().saturating_sub(CARRIED_BINS));
        packing.append(&mut packed);
    }
    packing.append(&mut carried);
    Some(packing)
}
