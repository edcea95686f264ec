//! Launches one instance for one client token, however often it is asked to.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    sync::Arc,
    time::Duration,
};

use aws_sdk_ec2::operation::create_fleet::CreateFleetOutput;
use futures::{FutureExt, future::join_all};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{
    Aws,
    clients::write_bucket,
    error::{During, ErrorClass, incomplete},
    fleet_reply::{complaint, launched_instance},
    order::{CREATE_FLEET, Order},
    refusals::{self, Attempt, Complaint},
};
use crate::{
    api::SubnetStatus,
    cloud::{CloudError, Launch, LaunchRequest, Refusal, ec2::AmiFamily},
    model::keys,
    token_bucket::TokenBucket,
    units::backoff::Backoff,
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
    outcome: Option<Launch>,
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

impl Aws {
    pub(super) async fn launch_once(&self, request: &LaunchRequest) -> Result<Launch, CloudError> {
        let progress = self.launches.progress(&request.token);
        let mut progress = progress.lock().await;
        if let Some(outcome) = &progress.outcome {
            return Ok(outcome.clone());
        }
        progress.in_doubt |= request.in_doubt;
        let order = match progress.order.clone() {
            Some(order) => order,
            None => match self.prepare(request).await {
                Ok(order) => Arc::new(order),
                Err(error) if ErrorClass::of(&error).is_transient() => return Err(error),
                Err(_) if progress.in_doubt => return Ok(Launch::TokenInUse),
                Err(error) => return Ok(Launch::Refused(vec![refusals::general(&error, request.capacity_type)])),
            },
        };
        progress.order = Some(order.clone());
        let outcome = self.place(request, &order, &mut progress.in_doubt).boxed().await?;
        progress.order = None;
        progress.outcome = Some(outcome.clone());
        Ok(outcome)
    }

    async fn prepare(&self, request: &LaunchRequest) -> Result<Order, CloudError> {
        // Resolving classes keeps these fresh, and a service that hangs meanwhile must not hold up launches.
        let cluster = self.cluster.access_at_hand(AmiFamily::of(&request.class.spec)).await?;
        let types = self.instance_types.at_hand().await?;
        let mut subnets: BTreeMap<String, String> = BTreeMap::new();
        for choice in &request.choices {
            // The zone's cheapest choice is the likeliest, and each of its pods takes an address.
            let addresses = choice.instance_type.capacity.get(keys::PODS).units();
            if !subnets.contains_key(&choice.zone)
                && let Some(subnet) = self.network.addresses.take(subnets_of(request), &choice.zone, addresses)
            {
                subnets.insert(choice.zone.clone(), subnet);
            }
        }
        self.draw_up(request, &cluster, &types, &subnets)
    }

    /// Sends the order until EC2 gives a verdict on it. Throttling is none, and must not cost the token: an earlier
    /// process may have used it.
    async fn place(&self, request: &LaunchRequest, order: &Order, in_doubt: &mut bool) -> Result<Launch, CloudError> {
        let mut sends = 0;
        loop {
            let error = match self.send(&request.token, order, in_doubt).boxed().await {
                Ok(reply) => return self.read_reply(request, order, &reply).await,
                Err(error) => error,
            };
            let class = ErrorClass::of(&error);
            if class == ErrorClass::TokenMismatch || (*in_doubt && !self.will_pass(class)) {
                return Ok(Launch::TokenInUse);
            }
            let refusals = self.learn(request, order, vec![Complaint { error: error.clone(), about: None }], false);
            if !self.will_pass(class) {
                return Ok(Launch::Refused(refusals));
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

    /// A reply with status 200 may hold an instance, errors, both or neither.
    async fn read_reply(
        &self,
        request: &LaunchRequest,
        order: &Order,
        reply: &CreateFleetOutput,
    ) -> Result<Launch, CloudError> {
        let complaints: Vec<Complaint<'_>> = reply.errors().iter().map(|error| complaint(order, error)).collect();
        let launched = reply.instances().iter().find_map(|entry| Some((entry, entry.instance_ids().first()?)));
        let Some((entry, id)) = launched else {
            if complaints.iter().any(|complaint| ErrorClass::of(&complaint.error) == ErrorClass::TokenMismatch) {
                return Ok(Launch::TokenInUse);
            }
            return Ok(Launch::Refused(self.learn(request, order, complaints, false)));
        };
        let refusals = self.learn(request, order, complaints, true);
        let instance = match launched_instance(order, entry, id) {
            Some(instance) => instance,
            None => self.instances.get(id).boxed().await?.ok_or_else(|| incomplete(CREATE_FLEET, "type or zone"))?,
        };
        Ok(Launch::Started { instance, refusals })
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
        let attempt = Attempt { placements, capacity_type: order.capacity_type, launched };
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
        attempt.refusals(&complaints, |zone| addresses.has_room(subnets_of(request), zone))
    }
}

fn subnets_of(request: &LaunchRequest) -> &[SubnetStatus] {
    request.class.status.as_ref().map(|status| status.subnets.as_slice()).unwrap_or_default()
}
