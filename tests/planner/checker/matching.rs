//! Selectors and tolerations, as Kubernetes defines them.

use headroom::model::{Effect, Labels, NodeTerms, PodSelector, PodShape, Selector, Snapshot, Taint, Test, Toleration};

pub fn selects(selector: &Selector, labels: &Labels) -> bool {
    selector.0.iter().all(|requirement| match (&requirement.test, labels.get(&requirement.key)) {
        (Test::NotIn(_) | Test::DoesNotExist, None) | (Test::Exists, Some(_)) => true,
        (_, None) | (Test::DoesNotExist, Some(_)) => false,
        (Test::In(values), Some(value)) => values.contains(value),
        (Test::NotIn(values), Some(value)) => !values.contains(value),
        (Test::AtLeast(least), Some(value)) => value.parse::<i64>().is_ok_and(|number| number >= *least),
        (Test::AtMost(most), Some(value)) => value.parse::<i64>().is_ok_and(|number| number <= *most),
    })
}

pub fn allows(terms: &NodeTerms, labels: &Labels) -> bool {
    terms.0.iter().any(|term| selects(term, labels))
}

pub fn tolerates(pod: &PodShape, taints: &[Taint]) -> bool {
    let mut hard = taints.iter().filter(|taint| taint.effect != Effect::PreferNoSchedule);
    hard.all(|taint| pod.tolerations.iter().any(|toleration| covers(toleration, taint)))
}

fn covers(toleration: &Toleration, taint: &Taint) -> bool {
    [None, Some(&taint.key)].contains(&toleration.key.as_ref())
        && [None, Some(&taint.value)].contains(&toleration.value.as_ref())
        && [None, Some(taint.effect)].contains(&toleration.effect)
}

/// Whether an affinity term or a spread constraint is about this pod.
pub fn is_about(snapshot: &Snapshot, selector: &PodSelector, pod: &PodShape) -> bool {
    let in_selected_namespace = selector.namespace_selector.as_ref().is_some_and(|namespaces| {
        let mut labels = snapshot.namespaces.get(&pod.namespace).cloned().unwrap_or_default();
        labels.insert("kubernetes.io/metadata.name".to_owned(), pod.namespace.clone());
        selects(namespaces, &labels)
    });
    (in_selected_namespace || selector.namespaces.contains(&pod.namespace)) && selects(&selector.labels, &pod.labels)
}
