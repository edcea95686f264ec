//! The further fields of the kubelet's configuration, which AL2023 passes on. One of a wrong type would stop the
//! kubelet, so each is checked here first.

use serde_json::Value;

use crate::units::cpu_set::parse_cpu_set;
use crate::units::duration::parse_duration;

const SWITCHES: &str = "cgroupsPerQOS enableContentionProfiling enableControllerAttachDetach enableDebugFlagsHandler \
    enableDebuggingHandlers enableProfilingHandler enableServer enableSystemLogHandler enableSystemLogQuery failCgroupV1 \
    failSwapOn kernelMemcgNotification localStorageCapacityIsolation makeIPTablesUtilChains mergeDefaultEvictionSettings \
    protectKernelDefaults registerNode rotateCertificates runOnce seccompDefault serializeImagePulls serverTLSBootstrap \
    singleProcessOOMKill";
const NUMBERS: &str = "containerLogMaxFiles containerLogMaxWorkers eventBurst eventRecordQPS healthzPort iptablesDropBit \
    iptablesMasqueradeBit kubeAPIBurst kubeAPIQPS maxOpenFiles maxParallelImagePulls memoryThrottlingFactor \
    nodeLeaseDurationSeconds nodeStatusMaxImages oomScoreAdj podPidsLimit port readOnlyPort registryBurst registryPullQPS";
const DURATIONS: &str = "containerLogMonitorInterval cpuCFSQuotaPeriod cpuManagerReconcilePeriod \
    evictionPressureTransitionPeriod fileCheckFrequency httpCheckFrequency imageMaximumGCAge imageMinimumGCAge \
    nodeStatusReportFrequency nodeStatusUpdateFrequency runtimeRequestTimeout shutdownGracePeriod \
    shutdownGracePeriodCriticalPods streamingConnectionIdleTimeout syncFrequency volumeStatsAggPeriod";
const TEXTS: &str = "address cgroupDriver cgroupRoot clusterDomain configMapAndSecretChangeDetectionStrategy \
    containerLogMaxSize containerRuntimeEndpoint contentType cpuManagerPolicy hairpinMode healthzBindAddress \
    imagePullCredentialsVerificationPolicy imageServiceEndpoint kubeReservedCgroup kubeletCgroups memoryManagerPolicy \
    memoryReservationPolicy podCIDR podLogsDir providerID resolvConf showHiddenMetricsForVersion \
    staticPodPath staticPodURL systemCgroups systemReservedCgroup tlsCertFile tlsMinVersion tlsPrivateKeyFile \
    topologyManagerPolicy topologyManagerScope volumePluginDir";
const LISTS: &str = "allowedUnsafeSysctls enforceNodeAllocatable preloadedImagesVerificationAllowlist reservedMemory \
    shutdownGracePeriodByPodPriority tlsCipherSuites tlsCurvePreferences";
const MAPS: &str = "authentication authorization cpuManagerPolicyOptions crashLoopBackOff evictionMinimumReclaim featureGates \
    logging memorySwap qosReserved staticPodURLHeader topologyManagerPolicyOptions tracing userNamespaces";

/// What is wrong with a field, if anything is.
pub fn fault(name: &str, value: &Value) -> Option<String> {
    let is_cpu_set = |text: &str| text.is_empty() || parse_cpu_set(text).is_some();
    let kinds = [
        (SWITCHES, "true or false", value.is_boolean()),
        (NUMBERS, "a number", value.is_number()),
        (DURATIONS, "a duration such as 30s", value.as_str().is_some_and(|text| parse_duration(text).is_ok())),
        (TEXTS, "text", value.is_string()),
        ("reservedSystemCPUs", "a list of CPUs such as \"0-1,4\"", value.as_str().is_some_and(is_cpu_set)),
        (LISTS, "a list", value.is_array()),
        (MAPS, "a map", value.is_object()),
    ];
    match kinds.into_iter().find(|(names, ..)| names.split(' ').any(|known| known == name)) {
        Some((_, expected, holds)) => (!holds).then(|| format!("must be {expected}")),
        None if name == "registerWithTaints" => Some("cannot be set; give the pool the taints".to_owned()),
        None => Some("is not a field of the kubelet's configuration".to_owned()),
    }
}
