//! The tags that the IAM policy is conditioned on, and filters on tags.

use aws_sdk_ec2::types::{Filter, ResourceType, Tag, TagSpecification};

use crate::{
    api::EC2NodeClass,
    model::{Labels, keys},
};

pub const CLUSTER: &str = "eks:eks-cluster-name";
pub const CLAIM: &str = "karpenter.sh/nodeclaim";
pub const NAME: &str = "Name";

pub fn ownership_key(cluster: &str) -> String {
    format!("kubernetes.io/cluster/{cluster}")
}

pub fn class_name(class: &EC2NodeClass) -> &str {
    class.metadata.name.as_deref().unwrap_or_default()
}

/// The class's own tags, and those that say whose a resource is.
pub fn of_class(cluster: &str, class: &EC2NodeClass) -> Labels {
    let mut tags = class.spec.tags.clone();
    tags.insert(ownership_key(cluster), "owned".to_owned());
    tags.insert(CLUSTER.to_owned(), cluster.to_owned());
    tags.insert(keys::NODE_CLASS.to_owned(), class_name(class).to_owned());
    tags
}

pub fn of_pool(cluster: &str, class: &EC2NodeClass, pool: &str) -> Labels {
    let mut tags = of_class(cluster, class);
    tags.insert(keys::NODE_POOL.to_owned(), pool.to_owned());
    tags
}

pub fn tag(key: &str, value: &str) -> Tag {
    Tag::builder().key(key).value(value).build()
}

pub fn list(tags: &Labels) -> Vec<Tag> {
    tags.iter().map(|(key, value)| tag(key, value)).collect()
}

pub fn specifications(resources: &[ResourceType], tags: &Labels) -> Vec<TagSpecification> {
    resources
        .iter()
        .map(|resource| TagSpecification::builder().resource_type(resource.clone()).set_tags(Some(list(tags))).build())
        .collect()
}

pub fn value<'a>(tags: &'a [Tag], key: &str) -> Option<&'a str> {
    tags.iter().find(|tag| tag.key() == Some(key))?.value()
}

/// Whether a node class of this cluster made the resource. EKS Auto Mode sets the cluster's and the pool's tag too.
pub fn is_managed(tags: &[Tag], cluster: &str) -> bool {
    value(tags, CLUSTER) == Some(cluster)
        && [keys::NODE_POOL, keys::NODE_CLASS].iter().all(|key| value(tags, key).is_some())
}

pub fn filter(name: &str, values: &[&str]) -> Filter {
    Filter::builder().name(name).set_values(Some(values.iter().map(|&value| value.to_owned()).collect())).build()
}

pub fn tag_filter(key: &str, value: &str) -> Filter {
    filter(&format!("tag:{key}"), &[value])
}

/// The filters of one selector term: its tags, and those of its fields that are set.
pub fn term_filters(tags: &Labels, fields: &[(&str, Option<&str>)]) -> Vec<Filter> {
    let by_field = fields.iter().filter_map(|&(name, value)| Some(filter(name, &[value?])));
    let by_tag = tags
        .iter()
        .map(|(key, value)| if value == "*" { filter("tag-key", &[key.as_str()]) } else { tag_filter(key, value) });
    by_field.chain(by_tag).collect()
}
