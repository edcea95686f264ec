//! Whether the controller may do what it needs to, in the cluster and in AWS.

use futures::future::join_all;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::{Api, api::PostParams};

use super::{
    Check, DoctorArgs, Finding, Severity,
    installs::{Install, Installs, TIMEOUT, USUAL_LEASE},
    rights,
};
use crate::{cluster::within, state::Store};

/// `account` is a namespace and a name.
pub async fn rbac(client: &kube::Client, account: Option<(String, String)>, installs: &Installs) -> Vec<Finding> {
    let mut check = Check::new("rbac");
    let Some((namespace, name)) = account else {
        return check.skip(
            "headroom is not installed; its chart grants what it needs",
            "to check an account of your own, pass --service-account",
        );
    };
    let is_on = |variable: &str| installs.headroom.as_ref().is_some_and(|own| own.is_on(variable));
    let home = installs.headroom.as_ref().map_or(namespace.as_str(), Install::home);
    let lease = installs.either().map_or((namespace.as_str(), USUAL_LEASE), Install::lease);
    let wanted = rights::wanted(is_on, home, lease);

    let reviews = Api::<SubjectAccessReview>::all(client.clone());
    let ask = async |attributes: &ResourceAttributes| {
        let spec = SubjectAccessReviewSpec {
            user: Some(format!("system:serviceaccount:{namespace}:{name}")),
            groups: Some(vec![
                "system:authenticated".to_owned(),
                "system:serviceaccounts".to_owned(),
                format!("system:serviceaccounts:{namespace}"),
            ]),
            resource_attributes: Some(attributes.clone()),
            ..Default::default()
        };
        within(TIMEOUT, reviews.create(&PostParams::default(), &SubjectAccessReview { spec, ..Default::default() }))
            .await
    };
    let mut denied = [Vec::new(), Vec::new()];
    for ((asked, is_optional), answer) in
        wanted.iter().zip(join_all(wanted.iter().map(|(attributes, _)| ask(attributes))).await)
    {
        match answer {
            Err(error) => {
                return check.skip(
                    format!("rights could not be asked about: {error}"),
                    "run it as someone who may create subjectaccessreviews",
                );
            }
            Ok(review) if review.status.as_ref().is_some_and(|status| status.allowed) => {}
            Ok(_) => {
                let resource: Vec<_> = asked.resource.iter().chain(&asked.subresource).map(String::as_str).collect();
                denied[usize::from(*is_optional)].push(format!(
                    "{} {}",
                    asked.verb.as_deref().unwrap_or_default(),
                    resource.join("/")
                ));
            }
        }
    }
    for (rights, severity) in
        denied.into_iter().zip([Severity::Blocker, Severity::Warning]).filter(|(rights, _)| !rights.is_empty())
    {
        check.add(
            severity,
            format!("{namespace}/{name} may not {}", rights.join(", ")),
            "bind the chart's roles to it; docs/install.md says what each right is for",
        );
    }
    check.or(format!("{namespace}/{name} has the rights that it needs"))
}

pub async fn aws(args: &DoctorArgs, store: &Store, installs: &Installs) -> Vec<Finding> {
    let mut check = Check::new("aws");
    let setting = |given: &Option<String>, variable| {
        given.clone().or_else(|| Some(installs.either()?.variable(variable)?.to_owned()))
    };
    if args.offline {
        return check.skip("--offline is set", "");
    }
    let Some(cluster) = setting(&args.cluster_name, "CLUSTER_NAME") else {
        return check.skip("the EKS cluster's name is not known", "pass --cluster-name");
    };
    let queue = setting(&args.interruption_queue, "INTERRUPTION_QUEUE");
    if queue.is_none() {
        check.add(
            Severity::Warning,
            "there is no interruption queue, so spot nodes end without a drain",
            "set settings.interruptionQueue",
        );
    }
    probe(check, &cluster, queue.as_deref(), store).await
}

#[cfg(not(feature = "aws"))]
async fn probe(check: Check, _: &str, _: Option<&str>, _: &Store) -> Vec<Finding> {
    check.skip("this build has no AWS client", "")
}

#[cfg(feature = "aws")]
async fn probe(mut check: Check, cluster: &str, queue: Option<&str>, store: &Store) -> Vec<Finding> {
    const RETRY: &str = "run it with the controller's credentials and region, or pass --offline";
    let classes: Vec<_> = store.classes().map(AsRef::as_ref).collect();
    let tried = match tokio::time::timeout(TIMEOUT, crate::cloud::aws::check_access(cluster, queue, &classes)).await {
        Ok(Ok(tried)) => tried,
        Ok(Err(error)) => return check.skip(format!("AWS cannot be reached: {error}"), RETRY),
        Err(_) => return check.skip("AWS does not answer", RETRY),
    };
    for (access, error) in tried.iter().filter_map(|access| Some((access, access.error.as_ref()?))) {
        let loss = access.loss.map(|loss| format!(", so {loss}")).unwrap_or_default();
        let fix = match access.action {
            "sqs:GetQueueUrl" => {
                "create the queue, or correct its name, and allow the SQS actions of docs/iam-policy.json on it"
                    .to_owned()
            }
            action => format!(
                "allow {action} as docs/iam-policy.json does; this shell's identity was used, which may not be the controller's"
            ),
        };
        check.add(
            if access.loss.is_some() { Severity::Warning } else { Severity::Blocker },
            format!("{} failed with {}{loss}", access.action, error.code),
            fix,
        );
    }
    check.or(format!(
        "{} that were tried work for this shell's identity",
        crate::explain::text::count(tried.len(), "action")
    ))
}
