apiVersion: v2
name: headroom
description: A node autoscaler for EKS that serves Karpenter's API and says why a pod has no node
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [autoscaler, eks, karpenter]
