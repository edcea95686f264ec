//! The bill, the nodes, the waiting pods and the evictions over time.

use std::{collections::BTreeMap, sync::Arc};

use super::{World, cloud::Machine};
use crate::{
    convert::{self, Kind, Record},
    explain::cost::reservation_price,
    model::{Bill, Commitment, Timestamp},
    units::Price,
};

/// About one for every other pixel of a chart.
const SAMPLES: u32 = 240;

/// At the end of one of a replay's equal spans.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Sample {
    pub hourly_cost: f64,
    pub nodes: i64,
    /// The most during the span.
    pub waiting: i64,
    /// Since the start.
    pub evictions: usize,
}

/// What changes at one moment.
#[derive(Default)]
struct Moment<'a> {
    machines: Vec<(&'a Machine, bool)>,
    waiting: i64,
    evictions: usize,
    ends_span: bool,
}

impl World {
    /// The dollars spent, and the samples. The commitments that there are now count as having been there throughout.
    pub(super) fn spending(
        &self,
        waits: impl Iterator<Item = (Timestamp, Timestamp)>,
        evictions: &[Timestamp],
    ) -> (f64, Vec<Sample>) {
        let (now, mut moments) = (self.now(), BTreeMap::<_, Moment<'_>>::new());
        for machine in self.fleet.machines.values() {
            moments.entry(machine.instance.launched).or_default().machines.push((machine, true));
            if let Some(end) = machine.ending.filter(|end| *end <= now) {
                moments.entry(end).or_default().machines.push((machine, false));
            }
        }
        for (from, until) in waits {
            moments.entry(from).or_default().waiting += 1;
            moments.entry(until).or_default().waiting -= 1;
        }
        evictions.iter().for_each(|time| moments.entry(*time).or_default().evictions += 1);
        (1..=SAMPLES).for_each(|index| {
            moments.entry(self.start + self.clock.since(self.start) * index / SAMPLES).or_default().ends_span = true
        });

        let commitments = self.commitments();
        let (mut bill, mut sample, mut samples) = (Bill::new(&commitments), Sample::default(), Vec::new());
        let (mut dollars, mut since, mut waiting) = (0.0, self.start, 0);
        for (time, moment) in moments.range(..=now) {
            dollars += bill.total().dollars() * time.duration_since(std::mem::replace(&mut since, *time)).as_secs_f64()
                / 3600.0;
            for (machine, starts) in &moment.machines {
                let Machine { instance, instance_type, price, .. } = machine;
                let price = reservation_price(instance_type, &instance.zone, instance.capacity_type).unwrap_or(*price);
                bill.enter(bill.cover(&machine.labels), if *starts { price } else { Price::ZERO - price });
                sample.nodes += if *starts { 1 } else { -1 };
            }
            waiting += moment.waiting;
            (sample.waiting, sample.evictions) = (sample.waiting.max(waiting), sample.evictions + moment.evictions);
            if moment.ends_span {
                samples.push(Sample { hourly_cost: bill.total().dollars(), ..sample });
                sample.waiting = waiting;
            }
        }
        (dollars, samples)
    }

    fn commitments(&self) -> Vec<Arc<Commitment>> {
        let records =
            self.objects.of_kind(Kind::Commitment.plural()).map(|object| convert::record(Kind::Commitment, object));
        records
            .filter_map(
                |record| {
                    if let Ok(Record::Commitment(record)) = record { record.commitment.clone().ok() } else { None }
                },
            )
            .collect()
    }
}
