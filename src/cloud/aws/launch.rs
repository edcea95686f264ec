//! Launches one fleet for one client token, however often it is asked to.

use std::{collections::HashMap, mem, sync::Arc, time::Duration};

use aws_sdk_ec2::operation::create_fleet::CreateFleetOutput;
use futures::{FutureExt, future::join_all};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::instances::provider_id;
use super::zones::{Zones, subnets_of};
use super::{
    Aws,
    clients::write_bucket,
    error::{During, ErrorClass, incomplete},
    fleet_reply::{complaint, launched_instance},
    order::{CREATE_FLEET, Order},
    refusals::{self, Attempt, Complaint},
};
use crate::cloud::{Fleet, FleetRequest};
use crate::{
    cloud::CloudError, cloud::Launch, cloud::LaunchRequest, cloud::Refusal, cloud::ec2::AmiFamily, model::keys,
    token_bucket::TokenBucket, units::backoff::Backoff,
};

const SENDS: u32 = 4;
const RESENDS: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(4));
/// Counted from a token's last use.
const REMEMBER: Duration = Duration::from_secs(1800);

type SharedProgress = Arc<tokio::sync::Mutex<Progress>>;

/// What became of each recent token.
pub struct Launches {
    tokens: Mutex<HashMap<String, (SharedProgress, Instant)>>,
    pacer: TokenBucket,
}

#[derive(Default)]
struct Progress {
    /// Kept until there is an outcome, because EC2 honours a token only for an identical request.
    order: Option<Arc<Order>>,
    /// A send went unanswered, so an instance may exist whatever later sends are told.
    in_doubt: bool,
    outcome: Option<Fleet>,
}

impl Launches {
    pub fn new() -> Self {
        Self { tokens: Mutex::default(), pacer: write_bucket() }
    }

    fn progress(&self, token: &str) -> SharedProgress {
        let now = Instant::now();
        let mut tokens = self.tokens.lock();
        tokens.retain(|_, (_, used)| now.duration_since(*used) < REMEMBER);
        let (progress, used) = tokens.entry(token.to_owned()).or_insert_with(|| (Arc::default(), now));
        *used = now;
        progress.clone()
    }
}

/// Whether a reply names an instance, or a reason for having none that will not pass in a moment.
fn is_verdict(order: &Order, reply: &CreateFleetOutput) -> bool {
    reply.instances().iter().any(|entry| !entry.instance_ids().is_empty())
        || reply.errors().iter().any(|error| !ErrorClass::of(&complaint(order, error).error).is_transient())
}

impl Aws {
    pub(super) async fn launch_once(&self, fleet: &FleetRequest) -> Result<Fleet, CloudError> {
        let request = &fleet.each;
        let progress = self.launches.progress(&request.token);
        let mut progress = progress.lock().await;
        if let Some(outcome) = &progress.outcome {
            return Ok(outcome.clone());
        }
        progress.in_doubt |= request.in_doubt;
        let order = match progress.order.clone() {
            Some(order) => order,
            None => match self.prepare(fleet).await? {
                Ok(order) => Arc::new(order),
                Err(_) if progress.in_doubt => return Ok(Fleet::TokenInUse),
                Err(refusals) => return Ok(Launch::Refused(refusals).into()),
            },
        };
        progress.order = Some(order.clone());
        let outcome = self.place(request, &order, &mut progress.in_doubt).boxed().await?;
        progress.order = None;
        progress.outcome = Some(outcome.clone());
        if matches!(&outcome, Fleet::Answered { instances, .. } if instances.is_empty()) {
            request
                .choices
                .iter()
                .take(1)
                .filter_map(|one| one.instance_type.label(keys::PLACEMENT_GROUP))
                .for_each(|id| self.placement_groups.unpin(id));
        }
        Ok(outcome)
    }

    /// The order, or why there can be none. The outer error will pass.
    async fn prepare(&self, fleet: &FleetRequest) -> Result<Result<Order, Vec<Refusal>>, CloudError> {
        let drawn_up = async {
            // Resolving classes keeps these fresh, and a service that hangs meanwhile must not hold up launches.
            let cluster = self.cluster.access_at_hand(AmiFamily::of(&fleet.each.class.spec)).await?;
            let types = self.instance_types.at_hand().await?;
            let Zones { subnets, count, refusals } = self.zones_for(fleet, &cluster, &types);
            if subnets.is_empty() && !refusals.is_empty() {
                return Ok(Err(refusals));
            }
            let mut order = self.draw_up(fleet, &cluster, &types, &subnets)?;
            (order.count, order.refusals) = (count, refusals);
            Ok::<_, CloudError>(Ok(order))
        };
        match drawn_up.await {
            Err(error) if !ErrorClass::of(&error).is_transient() => {
                Ok(Err(vec![refusals::general(&error, fleet.each.capacity_type)]))
            }
            outcome => outcome,
        }
    }

    /// Sends the order until EC2 gives a verdict on it. Throttling is none, and must not cost the token: an earlier
    /// process may have used it.
    async fn place(&self, request: &LaunchRequest, order: &Order, in_doubt: &mut bool) -> Result<Fleet, CloudError> {
        let mut sends = 0;
        loop {
            let is_replay = *in_doubt;
            let error = match self.send(&request.token, order, in_doubt).boxed().await {
                // AWS promises only that a replay launches nothing more, not that it tells of the first call again.
                Ok(reply) if is_replay && !is_verdict(order, &reply) => {
                    return Ok(Fleet::TokenInUse);
                }
                Ok(reply) => return self.read_reply(request, order, &reply).await,
                Err(error) => error,
            };
            let class = ErrorClass::of(&error);
            if class == ErrorClass::TokenMismatch || (*in_doubt && !self.will_pass(class)) {
                return Ok(Fleet::TokenInUse);
            }
            let refusals = self.learn(request, order, vec![Complaint { error: error.clone(), about: None }], false);
            if !self.will_pass(class) {
                return Ok(Launch::Refused(refusals).into());
            }
            sends += 1;
            if sends == SENDS {
                return Err(error);
            }
            sleep(RESENDS.pause(sends).mul_f64(fastrand::f64())).await;
        }
    }

    fn will_pass(&self, class: ErrorClass) -> bool {
        class.is_transient()
            || class == ErrorClass::TemplateMissing
            || (class == ErrorClass::ProfileMissing && self.profiles.are_settling())
    }

    async fn send(&self, token: &str, order: &Order, in_doubt: &mut bool) -> Result<CreateFleetOutput, CloudError> {
        let creations: Vec<_> =
            order.groups.iter().map(|group| self.templates.ensure(&group.template).boxed()).collect();
        join_all(creations).await.into_iter().collect::<Result<(), CloudError>>()?;
        self.launches.pacer.take().await;
        // Set before the call, in case this future is dropped during it.
        let doubted_before = mem::replace(in_doubt, true);
        let reply = order.request(&self.clients.ec2_once).client_token(token).send().await.during(CREATE_FLEET);
        if reply.as_ref().is_err_and(|error| ErrorClass::of(error) != ErrorClass::OutcomeUnknown) {
            *in_doubt = doubted_before;
        }
        reply
    }

    /// A reply with status 200 may hold instances, errors, both or neither.
    async fn read_reply(
        &self,
        request: &LaunchRequest,
        order: &Order,
        reply: &CreateFleetOutput,
    ) -> Result<Fleet, CloudError> {
        let complaints: Vec<Complaint<'_>> = reply.errors().iter().map(|error| complaint(order, error)).collect();
        let launched: Vec<_> =
            reply.instances().iter().flat_map(|entry| entry.instance_ids().iter().map(move |id| (entry, id))).collect();
        if launched.is_empty()
            && complaints.iter().any(|complaint| ErrorClass::of(&complaint.error) == ErrorClass::TokenMismatch)
        {
            return Ok(Fleet::TokenInUse);
        }
        let refusals = self.learn(request, order, complaints, !launched.is_empty());
        let lookups = launched.into_iter().map(|(entry, id)| async move {
            match launched_instance(order, entry, id) {
                Some(instance) => Ok(instance),
                None => self
                    .instances
                    .get(&provider_id("", id))
                    .await?
                    .ok_or_else(|| incomplete(CREATE_FLEET, "type or zone")),
            }
        });
        let instances =
            join_all(lookups.collect::<Vec<_>>()).await.into_iter().collect::<Result<Vec<_>, CloudError>>()?;
        let cluster = self.cluster.access_at_hand(AmiFamily::of(&request.class.spec)).await?;
        let types = self.instance_types.at_hand().await?;
        for instance in &instances {
            let Some(subnet) = &instance.subnet_id else { continue };
            let taken = self.likely_addresses(request, &cluster, &types, &instance.instance_type);
            self.network.addresses.spend(subnet, taken, self.least_addresses(request, &cluster));
        }
        Ok(Fleet::Answered { instances, refusals })
    }

    /// Acts on what can be mended here, and returns the rest as refusals.
    fn learn<'a>(
        &self,
        request: &LaunchRequest,
        order: &'a Order,
        mut complaints: Vec<Complaint<'a>>,
        launched: bool,
    ) -> Vec<Refusal> {
        let placements = order.placements().map(|(_, placement)| placement).collect();
        let attempt =
            Attempt { placements, capacity_type: order.capacity_type, launched, is_particular: order.is_particular };
        let addresses = &self.network.addresses;
        for complaint in &complaints {
            match ErrorClass::of(&complaint.error) {
                // Other clients of the account draw on the same bucket, and it is empty.
                ErrorClass::Throttled if complaint.error.action == CREATE_FLEET => {
                    self.launches.pacer.take_up_to(usize::MAX);
                }
                ErrorClass::TemplateMissing => order.groups.iter().for_each(|group| group.template.mark_missing()),
                ErrorClass::SubnetFull => {
                    attempt.affected(complaint).iter().for_each(|one| addresses.mark_full(&one.subnet))
                }
                _ => {}
            }
        }
        complaints.retain(|complaint| !self.will_pass(ErrorClass::of(&complaint.error)));
        [attempt.refusals(&complaints, |zone| addresses.has_room(subnets_of(request), zone)), order.refusals.clone()]
            .concat()
    }
}
