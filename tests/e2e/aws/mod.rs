//! The real AWS SDK against the double in `tests/aws_double`, whose instances join the control plane.

mod access;
mod burst;
mod classes;
mod contract;
mod disruption;
mod double;
mod faults;
mod features;
mod launches;
mod losses;
mod main_job;
mod refusals;
mod site;
mod smoke;
