//! The AMIs that a class selects, and which of them an instance type runs.

use std::time::Duration;
use std::{cmp::Reverse, collections::BTreeMap};

use aws_sdk_ec2::types::{ArchitectureValues, Filter};
use futures::FutureExt;
use k8s_openapi::api::core::v1::NodeSelectorRequirement;

use super::instances::timestamp;
use super::{
    aliases::{self, requirement},
    cache::{BRIEFLY, Cache},
    clients::Clients,
    error::{During, unless},
    tags::{filter, term_filters},
};
use crate::model::has_passed;
use crate::{
    api::{AmiSelectorTerm, AmiStatus},
    cloud::CloudError,
    convert,
    model::{InstanceType, Timestamp, keys},
};

pub struct Images {
    ec2: aws_sdk_ec2::Client,
    ssm: aws_sdk_ssm::Client,
    /// Each is an image's id, and when the parameter was set to it.
    parameters: Cache<Option<(String, Option<Timestamp>)>>,
    minimum_age: Duration,
    searches: Cache<Vec<Image>>,
}

#[derive(Clone)]
struct Image {
    id: String,
    name: Option<String>,
    arch: &'static str,
    created: Option<Timestamp>,
    deprecated: bool,
    owner: Option<String>,
}

impl Image {
    fn status(&self, requirements: Vec<NodeSelectorRequirement>) -> AmiStatus {
        let deprecated = self.deprecated.then_some(true);
        AmiStatus { id: self.id.clone(), name: self.name.clone(), deprecated, requirements }
    }
}

impl Images {
    pub fn new(clients: &Clients, minimum_age: Duration) -> Self {
        let (ec2, ssm) = (clients.ec2.clone(), clients.ssm.clone());
        Self { ec2, ssm, minimum_age, parameters: Cache::new(|_| BRIEFLY), searches: Cache::new(|_| BRIEFLY) }
    }

    /// One image for each architecture and variant that the alias has. `held` are those that the class has now.
    pub async fn of_alias(
        &self,
        alias: &str,
        kubernetes_version: &str,
        held: &[AmiStatus],
    ) -> Result<Vec<AmiStatus>, CloudError> {
        let mut published = Vec::new();
        for variant in aliases::variants(alias, kubernetes_version) {
            if let Some((id, released)) = self.parameter(&variant.parameter).await? {
                published.push((id, released, variant.requirements));
            }
        }
        if published.is_empty() {
            return Ok(Vec::new());
        }
        let mut ids: Vec<&str> = published.iter().map(|(id, ..)| id.as_str()).collect();
        ids.sort_unstable();
        ids.dedup();
        let images = self.search(vec![filter("image-id", &ids)], Vec::new()).await?;
        let mut described = Vec::new();
        for (id, released, requirements) in published {
            let Some(latest) = images.iter().find(|image| image.id == id) else { continue };
            // A class that has it already, as from Karpenter, does not go back.
            let is_young = alias.ends_with("@latest")
                && !self.is_aged(released.max(latest.created))
                && held.iter().all(|one| one.id != id);
            let releases = if is_young { self.releases(latest).await? } else { Vec::new() };
            let earlier = stand_in(latest, &releases, held, |created| self.is_aged(created));
            described.push(earlier.unwrap_or(latest).status(requirements));
        }
        Ok(described)
    }

    fn is_aged(&self, since: Option<Timestamp>) -> bool {
        since.is_none_or(|since| self.minimum_age.is_zero() || has_passed(since, self.minimum_age, Timestamp::now()))
    }

    /// The images whose names differ from this one's in the version alone.
    async fn releases(&self, image: &Image) -> Result<Vec<Image>, CloudError> {
        let (Some(line), Some(owner)) = (image.name.as_deref().and_then(release_line), image.owner.clone()) else {
            return Ok(Vec::new());
        };
        let mut releases = self.search(vec![filter("name", &[&format!("{line}*")])], vec![owner]).await?;
        releases.retain(|one| one.name.as_deref().and_then(release_line) == Some(line));
        Ok(releases)
    }

    /// The best image for each architecture among those that match a term.
    pub async fn of_terms(&self, terms: &[AmiSelectorTerm]) -> Result<Vec<AmiStatus>, CloudError> {
        let mut images = Vec::new();
        for term in terms {
            let id = match &term.ssm_parameter {
                Some(name) => match self.parameter(name).await? {
                    Some((id, _)) => Some(id),
                    None => continue,
                },
                None => term.id.clone(),
            };
            let owners = match &term.owner {
                Some(owner) => vec![owner.clone()],
                // Anyone can publish an image under any name.
                None if id.is_none() && term.name.is_some() => vec!["self".to_owned(), "amazon".to_owned()],
                None => Vec::new(),
            };
            let filters = term_filters(&term.tags, &[("image-id", id.as_deref()), ("name", term.name.as_deref())]);
            images.extend(self.search(filters, owners).await?);
        }
        Ok(best_by_arch(images))
    }

    async fn parameter(&self, name: &str) -> Result<Option<(String, Option<Timestamp>)>, CloudError> {
        Ok(self.parameters.get(name, self.read_parameter(name).boxed()).await?.as_ref().clone())
    }

    /// Only a parameter that does not exist is skipped. Skipping one that was throttled would look like drift.
    async fn read_parameter(&self, name: &str) -> Result<Option<(String, Option<Timestamp>)>, CloudError> {
        let reply = self.ssm.get_parameter().name(name).send().await.during("GetParameter");
        let parameter = unless(reply, "ParameterNotFound")?.and_then(|reply| reply.parameter);
        let read = parameter
            .and_then(|one| Some((one.value()?.trim().to_owned(), one.last_modified_date().and_then(timestamp))));
        Ok(read.filter(|(id, _)| is_image_id(id)))
    }

    async fn search(&self, filters: Vec<Filter>, owners: Vec<String>) -> Result<Vec<Image>, CloudError> {
        let key = format!("{filters:?} {owners:?}");
        Ok(self.searches.get(&key, self.describe(filters, owners).boxed()).await?.to_vec())
    }

    async fn describe(&self, filters: Vec<Filter>, owners: Vec<String>) -> Result<Vec<Image>, CloudError> {
        let request = self
            .ec2
            .describe_images()
            .set_filters(Some(filters))
            .filters(filter("state", &["available"]))
            .set_owners(Some(owners).filter(|owners| !owners.is_empty()))
            .include_deprecated(true);
        let images = request.into_paginator().page_size(1000).items().send().try_collect().await;
        let time = |text: Option<&str>| text.and_then(|text| text.parse::<Timestamp>().ok());
        let now = Timestamp::now();
        let usable = images.during("DescribeImages")?.into_iter().filter_map(|image| {
            Some(Image {
                arch: match image.architecture()? {
                    ArchitectureValues::X8664 => "amd64",
                    ArchitectureValues::Arm64 => "arm64",
                    _ => return None,
                },
                created: time(image.creation_date()),
                deprecated: time(image.deprecation_time()).is_some_and(|since| since <= now),
                id: image.image_id?,
                name: image.name,
                owner: image.owner_id,
            })
        });
        Ok(usable.collect())
    }
}

/// The release to use while the parameter that names `latest` is young. `None` if there is no reason to wait.
fn stand_in<'a>(
    latest: &Image,
    releases: &'a [Image],
    held: &[AmiStatus],
    is_aged: impl Fn(Option<Timestamp>) -> bool,
) -> Option<&'a Image> {
    let own = releases.iter().find(|one| held.iter().any(|held| held.id == one.id));
    // A recall sets the parameter back, which does not make its image young. The recalled one may have been deleted.
    let is_recall = match own {
        Some(own) => own.created > latest.created,
        None => {
            let line = latest.name.as_deref().and_then(release_line);
            let has_lost_own = held.iter().any(|one| one.name.as_deref().and_then(release_line) == line);
            (has_lost_own && is_aged(latest.created)) || releases.iter().any(|one| one.created > latest.created)
        }
    };
    if is_recall {
        return None;
    }
    let is_between = |one: &Image| one.created < latest.created && own.is_none_or(|own| own.created < one.created);
    let mut between: Vec<&Image> = releases.iter().filter(|one| is_between(one)).collect();
    between.sort_by_key(|one| one.created);
    // The release after its own may be a recalled one. More mean that they come faster than they age.
    between
        .into_iter()
        .skip(usize::from(own.is_some()))
        .filter(|one| !one.deprecated && is_aged(one.created))
        .max_by_key(|one| one.created)
        .or(own)
}

/// An image's name without its version, such as `-v20260101`, `-v1.50.0-431fe75a` or `-2026.01.15`.
fn release_line(name: &str) -> Option<&str> {
    let versioned =
        name.rsplit_once("-v").filter(|(_, version)| version.starts_with(|first: char| first.is_ascii_digit()));
    Some(versioned.or_else(|| name.rsplit_once('-'))?.0)
}

/// A parameter's value becomes a filter, in which `*` would match a stranger's image.
fn is_image_id(value: &str) -> bool {
    value.strip_prefix("ami-").is_some_and(|rest| !rest.is_empty() && rest.chars().all(|c| c.is_ascii_alphanumeric()))
}

fn best_by_arch(mut images: Vec<Image>) -> Vec<AmiStatus> {
    images.sort_by_cached_key(|image| (image.deprecated, Reverse(image.created), image.id.clone()));
    let mut best = BTreeMap::new();
    for image in &images {
        best.entry(image.arch).or_insert_with(|| image.status(vec![requirement(keys::ARCH, "In", &[image.arch])]));
    }
    best.into_values().collect()
}

/// The first image that suits the type.
pub fn image_for<'a>(images: &'a [AmiStatus], instance_type: &InstanceType) -> Option<&'a AmiStatus> {
    convert::image_for(images, |key| instance_type.label(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_image_wins_unless_it_is_deprecated() {
        let image = |id: &str, arch, second, deprecated| Image {
            id: id.to_owned(),
            name: None,
            arch,
            created: Timestamp::from_second(second).ok(),
            deprecated,
            owner: None,
        };
        let best = best_by_arch(vec![
            image("old", "amd64", 1, false),
            image("new", "amd64", 2, false),
            image("withdrawn", "amd64", 3, true),
            image("only", "arm64", 1, true),
        ]);
        assert_eq!(best.iter().map(|image| image.id.as_str()).collect::<Vec<_>>(), ["new", "only"]);
    }

    #[test]
    fn a_young_parameter_moves_a_class_only_after_a_recall_or_when_it_falls_behind() {
        let image = |number: i64| Image {
            id: number.to_string(),
            name: Some(format!("node-v{number}")),
            arch: "amd64",
            created: Timestamp::from_second(number).ok(),
            deprecated: false,
            owner: None,
        };
        // Releases up to 3 are old enough.
        for (case, published, latest, held, expected) in [
            ("a release", vec![1, 2, 4], 4, Some(2), 2),
            ("a release that was built long before", vec![1, 2, 3], 3, Some(2), 2),
            ("a new class", vec![1, 2, 4], 4, None, 2),
            ("a recall", vec![1, 2, 3], 2, Some(3), 2),
            ("a recall that deleted the image", vec![1, 2], 2, Some(3), 2),
            ("a new class after a recall", vec![1, 2, 3], 2, None, 2),
            ("the release after a recall", vec![1, 2, 3, 4], 4, Some(2), 2),
            ("two young releases after a recall", vec![1, 2, 3, 4, 5], 5, Some(2), 2),
            ("releases that come faster than they age", vec![1, 2, 3, 4, 5], 5, Some(1), 3),
            ("and none of which has aged", vec![3, 4, 5, 6], 6, Some(3), 3),
        ] {
            let (latest, releases) = (image(latest), published.into_iter().map(image).collect::<Vec<_>>());
            let held = Vec::from_iter(held.map(|number| image(number).status(Vec::new())));
            let taken = stand_in(&latest, &releases, &held, |created| created <= image(3).created);
            assert_eq!(taken.unwrap_or(&latest).id, image(expected).id, "{case}");
        }
    }

    #[test]
    fn a_parameter_must_hold_one_image_id() {
        assert!(is_image_id("ami-0123456789abcdef0"));
        assert!(!["ami-*", "ami-", "{}"].into_iter().any(is_image_id));
    }
}
