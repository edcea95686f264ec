//! The planner, judged from outside: examples, and properties of random clusters. Every plan goes through the checker.

mod catalog;
mod checker;
mod cluster;
mod examples;
mod generator;
mod layering;
mod moves;
mod outcome;
mod properties;
