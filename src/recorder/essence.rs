//! What is recorded of an object. Only fields that are listed here get in, so no environment, command or secret does.

use serde_json::{Map, Value, json};

use crate::{
    convert::Kind,
    model::{Timestamp, digest, keys},
};

/// The kinds of controller that a replay has, and so whose pods are not recorded.
pub const MAKERS: [&str; 6] = ["DaemonSet", "Deployment", "Job", "Node", "ReplicaSet", "StatefulSet"];

const ANNOTATIONS: [&str; 3] =
    [keys::DO_NOT_DISRUPT, "controller.kubernetes.io/pod-deletion-cost", "storageclass.kubernetes.io/is-default-class"];
const POD_FIELDS: &str = "affinity hostNetwork nodeSelector overhead preemptionPolicy priorityClassName resourceClaims resources runtimeClassName schedulingGates terminationGracePeriodSeconds tolerations topologySpreadConstraints";
const CLASS_FIELDS: &str = "amiFamily amiSelectorTerms blockDeviceMappings capacityReservationSelectorTerms instanceProfile instanceStorePolicy kubelet placementGroupSelector role securityGroupSelectorTerms subnetSelectorTerms";
const CLAIM_FIELDS: &str = "accessModes resources storageClassName volumeName";

/// `None` for an object that has no part in a replay, or no longer has.
pub fn of(kind: Kind, object: &Value, now: Timestamp) -> Option<Value> {
    let (spec, status) = (&object["spec"], &object["status"]);
    let controller = items(&object["metadata"]["ownerReferences"])
        .find(|owner| owner["controller"] == true)
        .and_then(|owner| owner["kind"].as_str());
    object["metadata"]["deletionTimestamp"].is_null().then_some(())?;
    let mut recorded = kind;
    let mut body = match kind {
        Kind::Namespace => json!({}),
        Kind::PriorityClass => pick(object, "globalDefault preemptionPolicy value"),
        Kind::RuntimeClass => pick(object, "handler overhead scheduling"),
        Kind::StorageClass => pick(object, "allowedTopologies provisioner volumeBindingMode"),
        Kind::PersistentVolume => {
            let mut own = pick(spec, "accessModes capacity nodeAffinity storageClassName");
            if spec["csi"].is_object() {
                own["csi"] = pick(&spec["csi"], "driver");
            }
            json!({ "spec": own })
        }
        // That of an ephemeral volume goes with its pod.
        Kind::PersistentVolumeClaim if controller == Some("Pod") => return None,
        Kind::PersistentVolumeClaim => json!({ "spec": pick(spec, CLAIM_FIELDS) }),
        Kind::DeviceClass => json!({ "spec": pick(spec, "extendedResourceName selectors") }),
        Kind::ResourceClaimTemplate => {
            json!({ "spec": { "spec": { "devices": pick(&spec["spec"]["devices"], "requests") } } })
        }
        // One that was made from a template goes with its pod.
        Kind::ResourceClaim if controller.is_some() => return None,
        Kind::ResourceClaim => json!({ "spec": { "devices": pick(&spec["devices"], "requests") } }),
        Kind::Ec2NodeClass => json!({ "spec": pick(spec, CLASS_FIELDS) }),
        Kind::Node => node(object),
        Kind::PodTemplate => json!({ "template": template(&object["template"]) }),
        Kind::ReplicaSet if controller == Some("Deployment") => return None,
        Kind::DaemonSet | Kind::Deployment | Kind::ReplicaSet | Kind::StatefulSet => {
            let mut own = pick(spec, "podManagementPolicy progressDeadlineSeconds replicas selector strategy");
            own["template"] = template(&spec["template"]);
            let claim = |claim: &Value| json!({ "metadata": pick(&claim["metadata"], "name"), "spec": pick(&claim["spec"], CLAIM_FIELDS) });
            if spec["volumeClaimTemplates"].is_array() {
                own["volumeClaimTemplates"] = items(&spec["volumeClaimTemplates"]).map(claim).collect();
            }
            json!({ "spec": own })
        }
        // How long its pods take is only known afterwards, so a Job is recorded as the pods that it has.
        Kind::Job => {
            json!({ "spec": { "parallelism": status["active"].as_u64().filter(|active| *active > 0)?, "template": template(&spec["template"]) } })
        }
        Kind::Pod if status["phase"] == "Succeeded" || status["phase"] == "Failed" => return None,
        Kind::Pod => match controller {
            None => json!({ "spec": pod_spec(spec) }),
            Some(maker) if MAKERS.contains(&maker) => return None,
            // Its controller would make another if it were evicted.
            Some(_) => {
                recorded = Kind::ReplicaSet;
                json!({ "spec": { "replicas": 1, "template": template(object) } })
            }
        },
        _ => pick(object, "spec"),
    };
    (body["apiVersion"], body["kind"]) = (json!(recorded.api_version()), json!(recorded.name()));
    body["metadata"] = metadata(&object["metadata"], "labels name namespace");
    if let Some(created) = object["metadata"]["creationTimestamp"]
        .as_str()
        .and_then(|time| time.parse().ok())
        .filter(|_| kind == Kind::Node)
    {
        body["metadata"]["annotations"][keys::RECORDED_AGE] =
            json!(format!("{}s", now.duration_since(created).as_secs().max(0)));
    }
    Some(body)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// `fields` has spaces between its names.
fn pick(object: &Value, fields: &str) -> Value {
    let present = fields.split(' ').filter(|field| !object[field].is_null());
    present.map(|field| (field.to_owned(), object[field].clone())).collect::<Map<_, _>>().into()
}

fn metadata(metadata: &Value, fields: &str) -> Value {
    let mut own = pick(metadata, fields);
    for (key, value) in metadata["annotations"].as_object().into_iter().flatten() {
        if ANNOTATIONS.contains(&key.as_str()) || key.starts_with("sim.headroom.sh/") {
            own["annotations"][key] = value.clone();
        }
    }
    own
}

/// Without the taints that it has only for now.
fn node(node: &Value) -> Value {
    let is_lasting = |taint: &&Value| {
        let key = taint["key"].as_str().unwrap_or_default();
        !["node.kubernetes.io/", "karpenter.sh/", "headroom.sh/"].iter().any(|prefix| key.starts_with(prefix))
    };
    let mut status = pick(&node["status"], "allocatable capacity");
    status["conditions"] = json!([{ "type": "Ready", "status": "True" }]);
    json!({ "spec": { "taints": items(&node["spec"]["taints"]).filter(is_lasting).collect::<Vec<_>>() }, "status": status })
}

fn template(template: &Value) -> Value {
    json!({ "metadata": metadata(&template["metadata"], "labels"), "spec": pod_spec(&template["spec"]) })
}

fn pod_spec(spec: &Value) -> Value {
    let container = |container: &Value| {
        let mut own = pick(container, "name resources restartPolicy");
        // A new image is a rollout, whatever it is called.
        own["image"] = json!(digest(container["image"].as_str().unwrap_or_default()));
        let ports: Vec<_> = items(&container["ports"]).filter(|port| !port["hostPort"].is_null()).collect();
        if !ports.is_empty() {
            own["ports"] = json!(ports);
        }
        own
    };
    let mut own = pick(spec, POD_FIELDS);
    for field in ["containers", "initContainers"].into_iter().filter(|field| spec[field].is_array()) {
        own[field] = items(&spec[field]).map(container).collect();
    }
    let claimed: Vec<_> = items(&spec["volumes"]).filter_map(claimed_volume).collect();
    if !claimed.is_empty() {
        own["volumes"] = json!(claimed);
    }
    own
}

/// `None` for a volume without a claim, which has no bearing on where the pod runs.
fn claimed_volume(volume: &Value) -> Option<Value> {
    if volume["ephemeral"].is_object() {
        let spec = pick(&volume["ephemeral"]["volumeClaimTemplate"]["spec"], CLAIM_FIELDS);
        return Some(json!({ "name": volume["name"], "ephemeral": { "volumeClaimTemplate": { "spec": spec } } }));
    }
    volume["persistentVolumeClaim"].is_object().then(|| volume.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_could_be_a_secret_is_kept() {
        let container = json!({ "name": "app", "image": "SECRET", "command": ["SECRET"], "args": ["SECRET"], "env": [{ "name": "A", "value": "SECRET" }], "resources": { "requests": { "cpu": "1" } } });
        let metadata = json!({ "name": "web", "annotations": { "note": "SECRET", (keys::DO_NOT_DISRUPT): "true" } });
        let spec = json!({ "containers": [container], "initContainers": [container], "volumes": [{ "name": "SECRET", "secret": {} }] });
        let template = json!({ "metadata": metadata, "spec": spec });
        for (kind, object) in [
            (Kind::Deployment, json!({ "metadata": metadata, "spec": { "template": template } })),
            (Kind::Job, json!({ "metadata": metadata, "spec": { "template": template }, "status": { "active": 2 } })),
            (Kind::Pod, template.clone()),
            (
                Kind::Ec2NodeClass,
                json!({ "metadata": metadata, "spec": { "userData": "SECRET", "tags": { "a": "SECRET" } } }),
            ),
            (Kind::StorageClass, json!({ "metadata": metadata, "parameters": { "key": "SECRET" } })),
        ] {
            let recorded = of(kind, &object, Timestamp::UNIX_EPOCH).unwrap().to_string();
            assert!(!recorded.contains("SECRET") && recorded.contains(keys::DO_NOT_DISRUPT), "{recorded}");
        }
    }

    #[test]
    fn an_ephemeral_volume_is_kept_as_its_template_and_not_as_its_claim() {
        let record = |kind, object: Value| of(kind, &object, Timestamp::UNIX_EPOCH);
        let volumes = |template: Value| json!([{ "name": "tmp", "ephemeral": { "volumeClaimTemplate": template } }]);
        let spec = json!({ "storageClassName": "local", "resources": { "requests": { "storage": "9Gi" } } });
        let written = volumes(json!({ "metadata": { "annotations": { "note": "SECRET" } }, "spec": spec }));
        let pod = record(Kind::Pod, json!({ "metadata": { "name": "a" }, "spec": { "volumes": written } })).unwrap();
        assert_eq!(pod["spec"]["volumes"], volumes(json!({ "spec": spec })));

        let claim = |owner: &str| json!({ "metadata": { "ownerReferences": [{ "kind": owner, "controller": true }] } });
        assert_eq!(record(Kind::PersistentVolumeClaim, claim("Pod")), None);
        assert!(record(Kind::PersistentVolumeClaim, claim("StatefulSet")).is_some());
    }
}
