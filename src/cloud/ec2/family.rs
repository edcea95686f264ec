//! The kinds of image that a node class can launch.

use crate::api::EC2NodeClassSpec;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum AmiFamily {
    Al2023,
    Bottlerocket,
    Custom,
}

impl AmiFamily {
    /// The family that the class names, else that of its alias. Validation refuses any other, so those read as AL2023.
    pub fn of(spec: &EC2NodeClassSpec) -> Self {
        let aliased = spec.ami_selector_terms.iter().find_map(|term| term.alias.as_deref()?.split('@').next());
        match spec.ami_family.as_deref().or(aliased) {
            Some("Bottlerocket" | "bottlerocket") => Self::Bottlerocket,
            Some("Custom") => Self::Custom,
            _ => Self::Al2023,
        }
    }

    /// The device that holds the kubelet's data, where the image is known.
    pub fn data_device(self) -> Option<&'static str> {
        match self {
            Self::Al2023 => Some("/dev/xvda"),
            Self::Bottlerocket => Some("/dev/xvdb"),
            Self::Custom => None,
        }
    }
}
