{{- $name := include "insitu.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "insitu.metadata" (list . "agent") | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "insitu.metadata" (list . "coordinator") | nindent 2 }}
---
# The coordinator's pod keeps a join token here. The chart has no data for it, so upgrades leave it be.
apiVersion: v1
kind: Secret
metadata: {{- include "insitu.metadata" (list . "join") | nindent 2 }}
type: Opaque
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "insitu.metadata" (list . "join") | nindent 2 }}
rules:
  - { apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-join], verbs: [patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "insitu.metadata" (list . "join") | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-join }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}-coordinator, namespace: {{ quote .Release.Namespace }} }

{{- range .Values.watch.namespaces | default (list .Release.Namespace) }}
{{- /* Releases in other namespaces may have the same name, and watch here too. */}}
{{- $role := printf "%s:%s-watch" $.Release.Namespace $name }}
{{- $metadata := include "insitu.metadata" (list $ "watch") | fromYaml | merge (dict "name" $role "namespace" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  - { apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [list, watch] }
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch] }
  - { apiGroups: [""], resources: [configmaps, pods, services{{ if $.Values.watch.secrets }}, secrets{{ end }}], verbs: [list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $role }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}-coordinator, namespace: {{ quote $.Release.Namespace }} }
{{- end }}
