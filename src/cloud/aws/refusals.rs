//! Turns the errors of a launch into the offerings to avoid, no more and no fewer than each error covers.

use std::collections::BTreeMap;

use super::{error::ErrorClass, order::Placement};
use crate::{
    cloud::{CloudError, Refusal, ec2::TypeName},
    model::{CapacityType, OutageKind, OutageScope},
};

/// The categories that share EC2's vCPU quota for standard instances.
const STANDARD_CATEGORIES: [&str; 11] = ["a", "c", "d", "h", "i", "im", "is", "m", "r", "t", "z"];
/// EC2 gives this for a shortage, and also for the other choices of a fleet that failed for a reason that it names once.
const VAGUE: &str = "UnfulfillableCapacity";
const SPOT_ROLE_ADVICE: &str = "create the service-linked role for spot.amazonaws.com";

pub struct Complaint<'a> {
    pub error: CloudError,
    /// The placements that it is about; `None` when EC2 did not say.
    pub about: Option<Vec<&'a Placement>>,
}

impl Complaint<'_> {
    /// The complaint that says why this one's placements failed.
    fn explained_by<'b>(&'b self, cause: Option<&'b Self>) -> &'b Self {
        cause.filter(|_| self.error.code == VAGUE).unwrap_or(self)
    }

    fn is_cause(&self) -> bool {
        matches!(
            ErrorClass::of(&self.error),
            ErrorClass::Permission
                | ErrorClass::BadConfiguration
                | ErrorClass::FamilyQuota
                | ErrorClass::AccountQuota
                | ErrorClass::SpotRoleMissing
                | ErrorClass::ProfileMissing
        )
    }
}

/// The request that drew the complaints.
pub struct Attempt<'a> {
    pub placements: Vec<&'a Placement>,
    pub capacity_type: CapacityType,
    pub launched: bool,
    /// See [`Order::is_particular`](super::order::Order::is_particular).
    pub is_particular: bool,
}

impl<'a> Attempt<'a> {
    pub fn affected(&self, complaint: &Complaint<'a>) -> Vec<&'a Placement> {
        if let Some(about) = &complaint.about {
            return about.clone();
        }
        let mut named = self.placements.clone();
        named.retain(|placement| complaint.error.message.contains(&placement.subnet));
        if named.is_empty() && !self.launched { self.placements.clone() } else { named }
    }

    /// `has_room` says whether a zone has a further subnet to try.
    pub fn refusals(&self, complaints: &[Complaint<'a>], has_room: impl Fn(&str) -> bool) -> Vec<Refusal> {
        let mut refusals = BTreeMap::new();
        let cause = complaints.iter().find(|complaint| !self.launched && complaint.is_cause());
        let explained: Vec<&Complaint<'a>> = complaints.iter().map(|entry| entry.explained_by(cause)).collect();
        for (entry, &complaint) in complaints.iter().zip(&explained) {
            let class = ErrorClass::of(&complaint.error);
            let kind = if class == ErrorClass::NoCapacity && !self.is_particular {
                OutageKind::NoCapacity
            } else {
                OutageKind::LaunchFailed
            };
            let scopes = if complaint.error.message.contains("spread placement group") {
                // It holds seven instances in a zone, of whatever types.
                let zones = self.affected(entry).into_iter().map(|one| Some(one.zone.clone()));
                zones.map(|zone| OutageScope { zone, ..OutageScope::default() }).collect()
            } else if self.is_general(class, complaint, &explained) {
                vec![whole(self.capacity_type)]
            } else {
                self.affected(entry).into_iter().filter_map(|one| self.scope(class, one, &has_room)).collect()
            };
            for scope in scopes {
                refusals.entry((kind, scope.clone())).or_insert_with(|| refusal(kind, scope, &complaint.error));
            }
        }
        refusals.into_values().collect()
    }

    /// Whether other instance types would fare no better. Trying them all would only delay the reason, or buy a GPU.
    fn is_general(&self, class: ErrorClass, complaint: &Complaint<'a>, all: &[&Complaint<'a>]) -> bool {
        match class {
            _ if self.launched => false,
            ErrorClass::AccountQuota | ErrorClass::SpotRoleMissing | ErrorClass::ProfileMissing => true,
            ErrorClass::FamilyQuota => self.affected(complaint).iter().any(|one| is_standard(&one.instance_type)),
            ErrorClass::Permission | ErrorClass::BadConfiguration => {
                let alike = all.iter().filter(|other| other.error.code == complaint.error.code).count();
                let several_types =
                    self.placements.windows(2).any(|pair| matches!(pair, [a, b] if a.instance_type != b.instance_type));
                complaint.about.is_none() || (several_types && alike >= self.placements.len())
            }
            _ => false,
        }
    }

    fn scope(&self, class: ErrorClass, placement: &Placement, has_room: impl Fn(&str) -> bool) -> Option<OutageScope> {
        let (instance_type, zone) = (Some(placement.instance_type.clone()), Some(placement.zone.clone()));
        let capacity_type = Some(self.capacity_type);
        match class {
            ErrorClass::NoCapacity | ErrorClass::Permission | ErrorClass::BadConfiguration => {
                Some(OutageScope { instance_type, zone, capacity_type })
            }
            ErrorClass::FamilyQuota => Some(OutageScope { instance_type, zone: None, capacity_type }),
            ErrorClass::SubnetFull if !has_room(&placement.zone) => {
                Some(OutageScope { zone, ..OutageScope::default() })
            }
            _ => None,
        }
    }
}

/// A refusal of the whole capacity type, for the pool that met it.
pub fn general(error: &CloudError, capacity_type: CapacityType) -> Refusal {
    refusal(OutageKind::LaunchFailed, whole(capacity_type), error)
}

/// A refusal of one zone, for the pool that met it.
pub fn of_zone(zone: &str, code: &str, detail: String) -> Refusal {
    let scope = OutageScope { zone: Some(zone.to_owned()), ..OutageScope::default() };
    Refusal { kind: OutageKind::LaunchFailed, scope, code: code.to_owned(), detail }
}

fn whole(capacity_type: CapacityType) -> OutageScope {
    OutageScope { capacity_type: Some(capacity_type), ..OutageScope::default() }
}

fn refusal(kind: OutageKind, scope: OutageScope, error: &CloudError) -> Refusal {
    let detail =
        if ErrorClass::of(error) == ErrorClass::SpotRoleMissing { SPOT_ROLE_ADVICE } else { error.message.as_str() };
    Refusal { kind, scope, code: error.code.clone(), detail: detail.to_owned() }
}

fn is_standard(instance_type: &str) -> bool {
    TypeName::parse(instance_type).category.is_some_and(|category| STANDARD_CATEGORIES.contains(&category))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloud::aws::error::failure;

    /// The refusals, as `kind type/zone/capacity type`, that a code draws on some placements. Only zone b has room.
    fn refused(code: &str, about: Option<&[usize]>, launched: bool) -> Vec<String> {
        match about {
            Some(about) => refused_each(&about.iter().map(|&index| (code, Some(index))).collect::<Vec<_>>(), launched),
            None => refused_each(&[(code, None)], launched),
        }
    }

    /// The same for entries with codes of their own.
    fn refused_each(entries: &[(&str, Option<usize>)], launched: bool) -> Vec<String> {
        let placements = [("m5.large", "a"), ("m5.large", "b"), ("g5.xlarge", "a")].map(|(name, zone)| Placement {
            instance_type: name.to_owned(),
            zone: zone.to_owned(),
            subnet: format!("subnet-{zone}"),
            rank: 0,
        });
        let complaints: Vec<Complaint<'_>> = entries
            .iter()
            .map(|&(code, index)| Complaint {
                error: failure("CreateFleet", code, "no"),
                about: index.map(|index| vec![&placements[index]]),
            })
            .collect();
        let attempt = Attempt {
            placements: placements.iter().collect(),
            capacity_type: CapacityType::Spot,
            launched,
            is_particular: false,
        };
        let describe = |Refusal { kind, scope, .. }: Refusal| {
            let parts =
                [scope.instance_type.as_deref(), scope.zone.as_deref(), scope.capacity_type.map(CapacityType::as_str)];
            format!("{kind:?} {}", parts.map(|part| part.unwrap_or("*")).join("/"))
        };
        attempt.refusals(&complaints, |zone| zone == "b").into_iter().map(describe).collect()
    }

    #[test]
    fn a_shortage_covers_only_what_was_asked_for() {
        assert_eq!(refused("InsufficientInstanceCapacity", Some(&[1]), true), ["NoCapacity m5.large/b/spot"]);
        assert_eq!(refused("UnfulfillableCapacity", None, false).len(), 3);
        assert!(refused("UnfulfillableCapacity", None, true).is_empty());
    }

    #[test]
    fn a_full_subnet_closes_its_zone_only_if_it_was_the_last() {
        assert_eq!(refused("InsufficientFreeAddressesInSubnet", Some(&[0, 1, 2]), false), ["LaunchFailed */a/*"]);
    }

    #[test]
    fn a_quota_covers_every_zone() {
        assert_eq!(refused("VcpuLimitExceeded", Some(&[2]), false), ["LaunchFailed g5.xlarge/*/spot"]);
        assert_eq!(refused("VcpuLimitExceeded", Some(&[0, 1]), true), ["LaunchFailed m5.large/*/spot"]);
        assert_eq!(refused("VcpuLimitExceeded", Some(&[0, 1]), false), ["LaunchFailed */*/spot"]);
    }

    #[test]
    fn an_error_that_meets_every_choice_covers_the_capacity_type() {
        assert_eq!(refused("InvalidParameterValue", Some(&[0]), false), ["LaunchFailed m5.large/a/spot"]);
        assert_eq!(refused("InvalidParameterValue", Some(&[0, 1, 2]), false), ["LaunchFailed */*/spot"]);
        assert_eq!(refused("UnauthorizedOperation", None, false), ["LaunchFailed */*/spot"]);
    }

    #[test]
    fn vague_entries_share_the_cause_that_is_named_beside_them() {
        let beside = |code: &str, launched: bool| {
            let vague = "UnfulfillableCapacity";
            refused_each(&[(vague, Some(0)), (vague, Some(1)), (code, Some(2))], launched)
        };
        for code in ["InvalidParameterCombination", "UnauthorizedOperation", "VolumeLimitExceeded"] {
            assert_eq!(beside(code, false), ["LaunchFailed */*/spot"], "{code}");
        }
        // The quota that was named is not that for standard instances.
        assert_eq!(
            beside("VcpuLimitExceeded", false),
            ["LaunchFailed g5.xlarge/*/spot", "LaunchFailed m5.large/*/spot"]
        );
        let shortages = |refusals: Vec<String>| refusals.iter().filter(|one| one.starts_with("NoCapacity")).count();
        assert_eq!(shortages(beside("InvalidParameterCombination", true)), 2);
        assert_eq!(shortages(beside("InsufficientInstanceCapacity", false)), 3);
    }

    #[test]
    fn passing_trouble_blocks_nothing() {
        for code in ["RequestLimitExceeded", "InternalError", "InvalidLaunchTemplateName.NotFoundException"] {
            assert!(refused(code, Some(&[0, 1, 2]), false).is_empty(), "{code}");
        }
    }
}
