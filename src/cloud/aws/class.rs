//! Resolves a node class into its status and its catalog.

use std::sync::Arc;

use futures::FutureExt;

use super::{
    Aws,
    catalog::{Recipe, zones_of},
    cluster::is_ipv6,
    error::ErrorClass,
    tags::class_name,
};
use crate::{
    api::{
        AmiStatus, EC2NodeClass, EC2NodeClassStatus,
        condition::{self, VALIDATION},
    },
    cloud::{CloudError, ResolvedClass, ec2::AmiFamily},
    model::{Catalog, Timestamp},
};

const AMIS: &str = "AMIsReady";
const SUBNETS: &str = "SubnetsReady";
const SECURITY_GROUPS: &str = "SecurityGroupsReady";
const PROFILE: &str = "InstanceProfileReady";
const LOOKUPS: [&str; 4] = [AMIS, SUBNETS, SECURITY_GROUPS, PROFILE];

/// Why a condition is False.
#[derive(Clone, Debug)]
pub struct Problem {
    pub reason: String,
    pub message: String,
}

impl Problem {
    pub fn new(reason: &str, message: impl ToString) -> Self {
        Self { reason: reason.to_owned(), message: message.to_string() }
    }

    /// An error that will pass says nothing about the class, and stays an error.
    pub fn of(reason: &str, error: CloudError) -> Result<Self, CloudError> {
        if ErrorClass::of(&error).is_transient() { Err(error) } else { Ok(Self::new(reason, error)) }
    }
}

impl Aws {
    pub(super) async fn resolve_class(&self, class: &EC2NodeClass) -> Result<ResolvedClass, CloudError> {
        // What cannot be looked up just now keeps its old value, or the class's nodes would seem to have drifted.
        let mut status = class.status.clone().unwrap_or_default();
        status.conditions.retain(|held| held.type_ == VALIDATION || LOOKUPS.contains(&held.type_.as_str()));
        self.look_up(class, &mut status).boxed().await?;
        let outcome = match self.verify(class, &status).boxed().await {
            Ok(outcome) => outcome,
            Err(error) => Err(Problem::of("LookupFailed", error)?),
        };
        record(&mut status, class, VALIDATION, outcome.as_ref().err());
        Ok(ResolvedClass { status, catalog: outcome.ok() })
    }

    async fn look_up(&self, class: &EC2NodeClass, status: &mut EC2NodeClassStatus) -> Result<(), CloudError> {
        let (amis, subnets, groups, profile) = tokio::join!(
            self.amis(class).boxed(),
            self.network.subnets(&class.spec.subnet_selector_terms).boxed(),
            self.network.security_groups(&class.spec.security_group_selector_terms).boxed(),
            self.profiles.of(class).boxed(),
        );
        let problem = store(amis, &mut status.amis, "AMINotFound", "amiSelectorTerms")?;
        record(status, class, AMIS, problem.as_ref());
        let problem = store(subnets, &mut status.subnets, "SubnetsNotFound", "subnetSelectorTerms")?;
        record(status, class, SUBNETS, problem.as_ref());
        let problem =
            store(groups, &mut status.security_groups, "SecurityGroupsNotFound", "securityGroupSelectorTerms")?;
        record(status, class, SECURITY_GROUPS, problem.as_ref());
        let problem = match profile {
            Ok(profile) => {
                status.instance_profile = profile;
                None
            }
            Err(error) => Some(Problem::of("InstanceProfileCreationFailed", error)?),
        };
        record(status, class, PROFILE, problem.as_ref());
        Ok(())
    }

    async fn amis(&self, class: &EC2NodeClass) -> Result<Vec<AmiStatus>, CloudError> {
        let terms = &class.spec.ami_selector_terms;
        match terms.iter().find_map(|term| term.alias.as_deref()) {
            Some(alias) => self.images.of_alias(alias, &self.cluster.version().await?).await,
            None => self.images.of_terms(terms).await,
        }
    }

    /// The class's catalog, if it can launch with what was looked up.
    async fn verify(
        &self,
        class: &EC2NodeClass,
        status: &EC2NodeClassStatus,
    ) -> Result<Result<Arc<Catalog>, Problem>, CloudError> {
        if let Some(lookup) = LOOKUPS.into_iter().find(|lookup| !condition::is_true(&status.conditions, lookup)) {
            return Ok(Err(Problem::new("DependenciesNotReady", format!("{lookup} is not True"))));
        }
        let access = self.cluster.access(AmiFamily::of(&class.spec)).await?;
        let types = self.instance_types.get().await?;
        let recipe = Recipe {
            region: self.clients.region.clone(),
            spec: class.spec.clone(),
            zones: zones_of(&status.subnets),
            images: status.amis.clone(),
            ipv6: is_ipv6(&access),
            settings: self.options.shapes,
            types: types.clone(),
            prices: self.prices.tables(),
        };
        let catalog = self.catalogs.get(class_name(class), recipe);
        let resolved = EC2NodeClass { status: Some(status.clone()), ..class.clone() };
        let rehearsal = self.rehearse(resolved, &catalog, &access, &types).await;
        Ok(rehearsal.map(|()| catalog))
    }
}

/// Keeps what a selector found, and says what is wrong if it found nothing.
fn store<T>(
    found: Result<Vec<T>, CloudError>,
    held: &mut Vec<T>,
    reason: &str,
    field: &str,
) -> Result<Option<Problem>, CloudError> {
    match found {
        Ok(found) => {
            *held = found;
            Ok(held.is_empty().then(|| Problem::new(reason, format!("nothing matches spec.{field}"))))
        }
        Err(error) => Problem::of("LookupFailed", error).map(Some),
    }
}

fn record(status: &mut EC2NodeClassStatus, class: &EC2NodeClass, type_: &str, problem: Option<&Problem>) {
    let (reason, message) = problem.map_or((type_, ""), |problem| (problem.reason.as_str(), problem.message.as_str()));
    let generation = class.metadata.generation;
    condition::set(&mut status.conditions, type_, problem.is_none(), reason, message, generation, Timestamp::now());
}
