//! The kinds of image that a node class can launch.

use crate::api::EC2NodeClassSpec;

/// The size of the disk that holds the kubelet's data, unless the class gives one.
pub(super) const DATA_DISK_GIB: i32 = 20;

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

    /// The devices of a class without mappings, each with its size in GiB. The last holds the kubelet's data.
    pub fn default_disks(self) -> &'static [(&'static str, i32)] {
        match self {
            Self::Al2023 => &[("/dev/xvda", DATA_DISK_GIB)],
            Self::Bottlerocket => &[("/dev/xvda", 4), ("/dev/xvdb", DATA_DISK_GIB)],
            Self::Custom => &[],
        }
    }

    /// The device that holds the kubelet's data, where the image is known.
    pub fn data_device(self) -> Option<&'static str> {
        self.default_disks().last().map(|(device, _)| *device)
    }
}
