//! Launch templates: named after their content, created once, and deleted when nothing uses them.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use aws_sdk_ec2::types::{LaunchTemplate, RequestLaunchTemplateData, ResourceType};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    clients::write_bucket,
    digest,
    error::{During, allow},
    instances::timestamp,
    tags,
};
use crate::{
    cloud::CloudError,
    model::{Labels, Timestamp, keys},
    token_bucket::TokenBucket,
};

const PREFIX: &str = "karpenter.k8s.aws/";
const KEEP_UNUSED: Duration = Duration::from_secs(600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(300);

pub struct Template {
    pub name: String,
    data: RequestLaunchTemplateData,
    tags: Labels,
    exists: AtomicBool,
    /// Held while it is created, so that a burst of launches makes one call.
    creating: tokio::sync::Mutex<()>,
}

impl Template {
    /// `content` must differ whenever `data` or `tags` do.
    pub fn new(content: &str, data: RequestLaunchTemplateData, tags: Labels) -> Self {
        let name = format!("{PREFIX}{}", digest(content));
        Self { name, data, tags, exists: AtomicBool::new(false), creating: Default::default() }
    }

    /// Makes the next launch create it again.
    pub fn mark_missing(&self) {
        self.exists.store(false, Ordering::Relaxed);
    }
}

pub struct Templates {
    ec2: aws_sdk_ec2::Client,
    cluster: String,
    /// By name, each with the time of its last use.
    known: Mutex<HashMap<String, (Arc<Template>, Instant)>>,
    next_sweep: Mutex<Instant>,
    creating: TokenBucket,
    deleting: TokenBucket,
}

impl Templates {
    pub fn new(ec2: aws_sdk_ec2::Client, cluster: &str) -> Self {
        Self {
            ec2,
            cluster: cluster.to_owned(),
            known: Mutex::default(),
            next_sweep: Mutex::new(Instant::now() + SWEEP_INTERVAL),
            creating: write_bucket(),
            deleting: write_bucket(),
        }
    }

    /// The one copy of the template with this content.
    pub fn share(&self, template: Template) -> Arc<Template> {
        let now = Instant::now();
        let mut known = self.known.lock();
        let (shared, used) = known.entry(template.name.clone()).or_insert_with(|| (Arc::new(template), now));
        *used = now;
        shared.clone()
    }

    pub async fn ensure(&self, template: &Template) -> Result<(), CloudError> {
        let _creating = template.creating.lock().await;
        if !template.exists.load(Ordering::Relaxed) {
            self.create(template).boxed().await?;
            template.exists.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Now and then deletes the cluster's unused templates in the background, those of earlier leaders too.
    pub fn sweep_when_due(self: &Arc<Self>) {
        let mut next_sweep = self.next_sweep.lock();
        if Instant::now() < *next_sweep {
            return;
        }
        *next_sweep = Instant::now() + SWEEP_INTERVAL;
        let templates = self.clone();
        tokio::spawn(async move {
            if let Err(error) = templates.sweep().await {
                tracing::warn!(controller = "nodeclass", error = %error, "could not delete unused launch templates");
            }
        });
    }

    /// Deletes every template of a class.
    pub async fn release(&self, class: &str) -> Result<(), CloudError> {
        let mut names: Vec<String> = Vec::new();
        for listed in self.list().await? {
            if tags::value(listed.tags(), keys::NODE_CLASS) == Some(class) {
                names.extend(listed.launch_template_name);
            }
        }
        // The listing may lack the youngest.
        self.known.lock().retain(|name, (template, _)| {
            let of_class = template.tags.get(keys::NODE_CLASS).is_some_and(|owner| owner == class);
            if of_class && template.exists.load(Ordering::Relaxed) && !names.contains(name) {
                names.push(name.clone());
            }
            !of_class
        });
        try_each(names, |name| self.delete(name)).await
    }

    async fn sweep(&self) -> Result<(), CloudError> {
        self.known.lock().retain(|_, (template, used)| Arc::strong_count(template) > 1 || used.elapsed() < KEEP_UNUSED);
        try_each(self.list().await?, |listed| self.delete_if_unused(listed)).await
    }

    async fn delete_if_unused(&self, listed: LaunchTemplate) -> Result<(), CloudError> {
        let created = listed.create_time().and_then(timestamp);
        let old = created.is_some_and(|created| Timestamp::now().duration_since(created).unsigned_abs() > KEEP_UNUSED);
        let unused = listed.launch_template_name.filter(|name| old && !self.known.lock().contains_key(name));
        match unused {
            Some(name) => self.delete(name).await,
            None => Ok(()),
        }
    }

    async fn list(&self) -> Result<Vec<LaunchTemplate>, CloudError> {
        let request = self.ec2.describe_launch_templates().filters(tags::tag_filter(tags::CLUSTER, &self.cluster));
        let listed = request.into_paginator().page_size(200).items().send().try_collect().await;
        let mut listed = listed.during("DescribeLaunchTemplates")?;
        listed.retain(|template| {
            template.launch_template_name().is_some_and(|name| name.starts_with(PREFIX))
                && tags::is_managed(template.tags(), &self.cluster)
        });
        Ok(listed)
    }

    async fn create(&self, template: &Template) -> Result<(), CloudError> {
        self.creating.take().await;
        let request = self
            .ec2
            .create_launch_template()
            .launch_template_name(&template.name)
            .launch_template_data(template.data.clone())
            .set_tag_specifications(Some(tags::specifications(&[ResourceType::LaunchTemplate], &template.tags)));
        allow(
            request.send().await.during("CreateLaunchTemplate"),
            &["InvalidLaunchTemplateName.AlreadyExistsException"],
        )
    }

    async fn delete(&self, name: String) -> Result<(), CloudError> {
        self.deleting.take().await;
        let reply = self.ec2.delete_launch_template().launch_template_name(name).send().await;
        allow(reply.during("DeleteLaunchTemplate"), &["InvalidLaunchTemplateName.NotFoundException"])
    }
}

/// Acts on every item in turn, whichever fail, and returns the first error.
async fn try_each<T, E, F: Future<Output = Result<(), E>>>(
    items: Vec<T>,
    mut act: impl FnMut(T) -> F,
) -> Result<(), E> {
    let mut outcome = Ok(());
    for item in items {
        let result = act(item).await;
        outcome = outcome.and(result);
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_that_cannot_be_deleted_does_not_spare_the_rest() {
        let mut tried = Vec::new();
        let outcome = try_each(vec!["denied", "locked", "free"], |name| {
            tried.push(name);
            std::future::ready(if name == "free" { Ok(()) } else { Err(name) })
        })
        .now_or_never();
        assert_eq!(outcome, Some(Err("denied")));
        assert_eq!(tried, ["denied", "locked", "free"]);
    }
}
