# The recommended DisruptionPolicy. Install the chart with surge.enabled=true, and see docs/disruption.md.
apiVersion: headroom.sh/v1alpha1
kind: DisruptionPolicy
metadata:
  name: production
spec:
  # Single replicas get a Ready successor before they are evicted.
  surge: WhenNeeded
  # A new image or template goes to one node first, and the roll halts if that does harm.
  rollout: { canary: 1, soak: 15m }
  # Nodes are replaced one by one during the last day before their expireAfter.
  expiry: { lead: 24h }
  # Savings cost no Job its work, and disturb no workload twice in an hour.
  jobs: Finish
  podCooldown: 1h
  undersizedNodes: Replace
  # To roll and expire only at night:
  # windows:
  #   - { reasons: [Drifted, Expired], schedule: "0 22 * * mon-thu", duration: 6h, timeZone: Europe/Berlin }
