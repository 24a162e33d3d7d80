apiVersion: v2
name: insitu
description: Retests a live distributed system after it changes
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
